"""A table's numbers, and then its factors' one-hot columns, which are held as codes."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd.data.frames.frame import Numbers
from fastgd.data.matrices.matrix import Matrix, Selection, gathered
from fastgd.data.matrices.spans import split_rows
from fastgd.data.tables.matrix import TableMatrix
from fastgd.errors import BadRow
from fastgd.kernels.storage import LEVELS, Table, read_only
from fastgd.runtime.threads import fold

_CODE_DTYPES = (np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.uint32))
#: Looking a level up and adding to its sum take about as long as reading this many bytes.
_CODE_BYTES = 24
#: Up to this many numbers are converted once. More would be a copy that shows, so each pass does.
_CONVERTED_CELLS = 1 << 20


def float64_columns(
    names: Sequence[str], numeric: Sequence[Numbers], rows: int, kept: np.ndarray | None = None
) -> TableMatrix:
    """Beside codes there is one dtype only, so that fewer kernels have to be compiled."""
    if rows * len(numeric) <= _CONVERTED_CELLS:
        numeric = [np.ascontiguousarray(column[:], np.float64) for column in numeric]
    return TableMatrix(names, numeric, rows, kept, [np.dtype(np.float64)])


class CodedMatrix(Matrix):
    """`counts` says how many columns each factor has. The caller fills in their `codes`."""

    is_sparse = True
    factors: np.ndarray

    def __init__(self, numbers: TableMatrix, counts: Sequence[int]) -> None:
        self.numbers, rows, layout, size = numbers, numbers.shape[0], [], 0
        for count, first in zip(counts, itertools.accumulate(counts, initial=0), strict=False):
            view = _CODE_DTYPES.index(np.min_scalar_type(count))
            layout.append((view, size >> view, first, count))
            size += -(-(rows << view) // 4) * 4
        self.factors = read_only(np.array(layout, np.intp).reshape(-1, 4))
        self._buffer = np.empty(size, np.uint8)
        self.shape, self.in_place = (rows, numbers.shape[1] + sum(counts)), numbers.in_place
        self.row_bytes = numbers.row_bytes + _CODE_BYTES * len(counts)

    @property
    def dense_columns(self) -> int:
        return self.numbers.shape[1]

    @property
    def codes(self) -> list[np.ndarray]:
        """Each factor's, as in `Table`."""
        views = [self._buffer.view(dtype) for dtype in _CODE_DTYPES]
        return [views[view][start:][: self.shape[0]] for view, start, *_ in self.factors.tolist()]

    @functools.cached_property
    def _extremes(self) -> np.ndarray:
        """The least and the greatest of each number."""

        def of_rows(bounds: tuple[int, int]) -> list[Any]:
            return [[(own.min(), own.max()) for own in self.numbers.columns(slice(*bounds))]]

        ranges = split_rows(self.shape[0], self.numbers.row_bytes)
        found = np.reshape(fold(of_rows, ranges, operator.add), (len(ranges), -1, 2))
        return np.array([found[:, :, 0].min(axis=0), found[:, :, 1].max(axis=0)])

    def largest_score(self, shift: np.ndarray, theta: np.ndarray) -> float:
        """A bound on the size of any row's score, for a theta of (outputs, 1 + columns)."""
        dense, sizes = self.dense_columns, np.abs(theta)
        reaches = np.abs(self._extremes - shift[:dense]).max(axis=0)
        total = sizes[:, 0] + (sizes[:, 1 : 1 + dense] * reaches).sum(axis=1)
        for *_, first, count in self.factors.tolist():
            total += sizes[:, 1 + dense + first :][:, :count].max(axis=1, initial=0.0)
        return float(total.max())

    def part(self, start: int, stop: int) -> Table:
        views: Any = tuple(map(read_only(self._buffer).view, _CODE_DTYPES))
        dense = self.numbers.part(start, stop)
        return Table(dense, views, read_only(self.factors), start, stop - start, self.shape[1])

    def _like(self, columns: Sequence[np.ndarray], rows: int) -> CodedMatrix:
        numbers = float64_columns(self.numbers.names, columns, rows)
        return CodedMatrix(numbers, self.factors[:, LEVELS].tolist())

    def subset(self, rows: Selection) -> CodedMatrix:
        cells = self.numbers.take(rows)
        result = self._like(list(cells.T), len(cells))
        for own, codes in zip(result.codes, self.codes, strict=True):
            own[:] = (
                codes[rows] if isinstance(rows, slice) else gathered([codes], rows, own.dtype).T
            )
        return result

    def stacked(self, below: list[Any]) -> CodedMatrix:
        parts = [self, *below]
        columns = zip(*(part.numbers.columns(slice(None)) for part in parts), strict=True)
        result = self._like(
            list(map(np.concatenate, columns)), sum(part.shape[0] for part in parts)
        )
        for own, *codes in zip(result.codes, *(part.codes for part in parts), strict=True):
            np.concatenate(codes, out=own)
        return result

    def take(self, rows: Selection) -> Any:
        """As CSR, with a cell for each column of the table. A row without a level stores a 0."""
        from scipy import sparse

        cells, dense = self.numbers.take(rows), self.dense_columns
        pairs = zip(self.codes, self.factors.tolist(), strict=True)
        coded = [(codes[rows], dense + first) for codes, (*_, first, count) in pairs if count]
        shape = len(cells), dense + len(coded)
        values, indices = np.empty(shape), np.empty(shape, np.int32)
        values[:, :dense], indices[:, :dense] = cells, np.arange(dense)
        for place, (codes, first) in enumerate(coded, dense):
            values[:, place] = codes > 0
            indices[:, place] = np.maximum(codes, 1).astype(np.int32) + (first - 1)
        arrays = values.ravel(), indices.ravel(), np.arange(shape[0] + 1) * shape[1]
        return sparse.csr_array(arrays, shape=(shape[0], self.shape[1]))

    def dense(self, rows: Selection) -> np.ndarray:
        cells = self.numbers.take(rows)
        out, every = np.zeros((len(cells), self.shape[1])), np.arange(len(cells))
        out[:, : self.dense_columns] = cells
        for codes, (*_, first, _) in zip(self.codes, self.factors.tolist(), strict=True):
            own = codes[rows].astype(np.intp)
            out[every[own > 0], self.dense_columns + first - 1 + own[own > 0]] = 1.0
        return out

    def filled(self, columns: np.ndarray) -> np.ndarray:
        return columns[columns < self.dense_columns]

    def refuse_non_finite(self) -> None:
        self.numbers.refuse_non_finite()

    def bad_cell(self, value: float, row: int, column: int) -> BadRow:
        return self.numbers.bad_cell(value, row, column)
