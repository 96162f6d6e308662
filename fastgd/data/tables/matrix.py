"""A matrix of columns that are separate arrays, then one-hot columns held as codes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.arrays import describe
from fastgd.data.frames.frame import Numbers
from fastgd.data.matrices.matrix import KERNEL_DTYPES, Matrix, Selection, gathered
from fastgd.data.matrices.sparse import SparseMatrix
from fastgd.errors import BadRow
from fastgd.kernels.storage import Columns, Sparse, Storage, held_addresses, read_only

#: Up to this many one-hot columns are written out for each span; more are stored sparsely.
_MOST_DENSE_LEVELS = 32


class Codes(NamedTuple):
    """Which of `count` one-hot columns is set in each row; a negative code sets none."""

    values: np.ndarray
    count: int  # type: ignore[assignment]


def missing_cell(column: str, value: float, row: int) -> BadRow:
    remedy = '. Fill it in, or leave such rows out with missing="drop"' if np.isnan(value) else ""
    fault = "a missing value" if np.isnan(value) else describe(value)
    return BadRow(f"at {{row}}, column {column!r} has {fault}{remedy}", row)


def named_cell(names: Sequence[str], value: float, row: int, column: int) -> BadRow:
    return missing_cell(names[column], value, row)


class TableMatrix(Matrix):
    """`kept` lists the table's rows that the matrix has, if it lacks any."""

    def __init__(
        self,
        names: Sequence[str],
        numeric: Sequence[Numbers],
        codes: Sequence[Codes],
        rows: int,
        kept: np.ndarray | None,
    ) -> None:
        self.names, self.numeric, self.codes, self.kept = names, numeric, codes, kept
        one_hot = sum(column.count for column in codes)
        self.shape = rows if kept is None else len(kept), len(numeric) + one_hot
        self.is_sparse = one_hot > _MOST_DENSE_LEVELS
        self.column_major = not self.is_sparse
        dtypes = {column.dtype for column in numeric}
        self.in_place = (
            not codes and kept is None and len(dtypes) == 1 and dtypes <= {*KERNEL_DTYPES}
        )
        self._dtype = dtypes.pop() if self.in_place else np.dtype(np.float64)
        stored = 32 * (len(numeric) + len(codes))
        self.row_bytes = stored if self.is_sparse else self._dtype.itemsize * self.shape[1]
        self._fixed: Columns | None = None
        if self.in_place and all(isinstance(c, np.ndarray) and c.flags.forc for c in numeric):
            self._fixed = self._addressed(self._columns(slice(None)), rows)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fixed": None}

    def _table_rows(self, rows: Selection) -> Selection:
        return rows if self.kept is None else self.kept[rows]

    def _columns(self, rows: Selection) -> list[np.ndarray]:
        rows = self._table_rows(rows)
        columns = [np.ascontiguousarray(column[rows], self._dtype) for column in self.numeric]
        for values, count in self.codes:
            columns.extend((values[rows] == np.arange(count)[:, None]).astype(self._dtype))
        return columns

    def _addressed(self, columns: list[np.ndarray], rows: int) -> Columns:
        held = held_addresses([column.ctypes.data for column in columns], columns)
        return Columns(read_only(np.empty(0, self._dtype)), 0, rows, len(columns), 0, held)

    def _compressed(self, rows: Selection) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """CSR's three arrays, with a cell for each table column; a row with no level stores 0."""
        rows, numbers = self._table_rows(rows), len(self.numeric)
        coded = [(values[rows], count) for values, count in self.codes if count]
        shape = len(coded[0][0]), numbers + len(coded)
        values, indices = np.empty(shape), np.empty(shape, np.int32)
        for place, column in enumerate(self.numeric):
            values[:, place] = column[rows]
        indices[:, :numbers] = np.arange(numbers)
        first = numbers
        for place, (codes, count) in enumerate(coded, numbers):
            values[:, place], indices[:, place] = codes >= 0, np.maximum(codes, np.int32(0)) + first
            first += count
        return values.ravel(), indices.ravel(), np.arange(shape[0] + 1, dtype=np.int32) * shape[1]

    def part(self, start: int, stop: int) -> Storage:
        if self._fixed:
            return self._fixed._replace(rows=stop - start, first=start)
        if not self.is_sparse:
            return self._addressed(self._columns(slice(start, stop)), stop - start)
        values, *structure = self._compressed(slice(start, stop))
        indices, starts = (read_only(array.view(np.uint32)) for array in structure)
        return Sparse(read_only(values), indices, starts, stop - start, self.shape[1])

    def take(self, rows: Selection) -> Any:
        count = len(range(self.shape[0])[rows] if isinstance(rows, slice) else rows)
        if not (self.codes or isinstance(rows, slice)):
            return gathered(self.numeric, self._table_rows(rows), self._dtype)  # type: ignore[arg-type]
        if not self.is_sparse:
            return np.array(self._columns(rows), self._dtype).reshape(self.shape[1], count).T
        from scipy import sparse

        return sparse.csr_array(self._compressed(rows), shape=(count, self.shape[1]))

    def filled(self, columns: np.ndarray) -> np.ndarray:
        return columns[columns < len(self.numeric)] if self.is_sparse else columns

    def storing(self, columns: np.ndarray) -> Matrix:
        if len(self.filled(columns)) == len(columns):
            return self
        return SparseMatrix(self.take(slice(None))).storing(columns)

    def bad_cell(self, value: float, row: int, column: int) -> BadRow:
        return missing_cell(
            self.names[column], value, row if self.kept is None else int(self.kept[row])
        )
