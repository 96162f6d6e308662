"""A matrix whose columns are separate arrays, as a table's numbers are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd.data.arrays import describe
from fastgd.data.frames.frame import Numbers
from fastgd.data.matrices.matrix import KERNEL_DTYPES, Matrix, Selection, gathered
from fastgd.errors import BadRow
from fastgd.kernels.storage import Columns, held_addresses, read_only


def missing_cell(column: str, value: float, row: int) -> BadRow:
    remedy = '. Fill it in, or leave such rows out with missing="drop"' if np.isnan(value) else ""
    fault = "a missing value" if np.isnan(value) else describe(value)
    return BadRow(f"at {{row}}, column {column!r} has {fault}{remedy}", row)


def named_cell(names: Sequence[str], value: float, row: int, column: int) -> BadRow:
    return missing_cell(names[column], value, row)


class TableMatrix(Matrix):
    """`kept` lists the table's rows that the matrix has, if it lacks any.

    Kernels read the columns as they are if all have one of the `dtypes`, and otherwise as float64.
    """

    column_major = True

    def __init__(
        self,
        names: Sequence[str],
        numeric: Sequence[Numbers],
        rows: int,
        kept: np.ndarray | None = None,
        dtypes: Sequence[np.dtype] = KERNEL_DTYPES,
    ) -> None:
        self.names, self.numeric, self.kept = names, numeric, kept
        self.shape = rows if kept is None else len(kept), len(numeric)
        own = {column.dtype for column in numeric} or {dtypes[0]}
        self.in_place = kept is None and len(own) == 1 and own <= {*dtypes}
        self._dtype = own.pop() if self.in_place else np.dtype(np.float64)
        self.row_bytes = self._dtype.itemsize * self.shape[1]
        self._fixed: Columns | None = None
        if self.in_place and all(isinstance(c, np.ndarray) and c.flags.forc for c in numeric):
            self._fixed = self._addressed(self.columns(slice(None)), rows)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fixed": None}

    def _table_rows(self, rows: Selection) -> Selection:
        return rows if self.kept is None else self.kept[rows]

    def columns(self, rows: Selection) -> list[np.ndarray]:
        rows = self._table_rows(rows)
        return [np.ascontiguousarray(column[rows], self._dtype) for column in self.numeric]

    def _addressed(self, columns: list[np.ndarray], rows: int) -> Columns:
        held = held_addresses([column.ctypes.data for column in columns], columns)
        return Columns(read_only(np.empty(0, self._dtype)), 0, rows, len(columns), 0, held)

    def part(self, start: int, stop: int) -> Columns:
        if self._fixed:
            return self._fixed._replace(rows=stop - start, first=start)
        return self._addressed(self.columns(slice(start, stop)), stop - start)

    def take(self, rows: Selection) -> np.ndarray:
        if not isinstance(rows, slice):
            return gathered(self.numeric, self._table_rows(rows), self._dtype)  # type: ignore[arg-type]
        count = len(range(self.shape[0])[rows])
        return np.array(self.columns(rows), self._dtype).reshape(self.shape[1], count).T

    def bad_cell(self, value: float, row: int, column: int) -> BadRow:
        return missing_cell(
            self.names[column], value, row if self.kept is None else int(self.kept[row])
        )
