"""Rows in memory: a matrix with its targets, weights and offsets."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastgd.data.arrays import (
    as_array,
    as_numbers,
    as_vector,
    bad_cell,
    first_true,
    is_sparse,
    refuse_non_finite,
)
from fastgd.data.matrices.matrix import Matrix, Selection, dense_matrix, storage_of
from fastgd.data.matrices.spans import split_rows
from fastgd.data.matrices.sparse import sparse_matrix
from fastgd.kernels.products.matrix_products import transpose
from fastgd.kernels.storage import NOTHING, Storage, Table, read_only
from fastgd.runtime.threads import fold

Result = TypeVar("Result")
_NO_TARGETS = read_only(np.empty((0, 0)))
# What has to be converted is converted in pieces that are still in cache when they are used.
_CONVERTED_BYTES = 4 << 20
#: A piece's scores, slopes and curvatures fit the second-level cache.
_PIECE_ROWS = 1 << 15


class Span(NamedTuple):
    """A range of a batch, as kernels take it. y is (targets, rows)."""

    X: Storage
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray

    def pieces(self) -> Iterator[tuple[slice, Span]]:
        """A table's span is long if it has many levels to sum. Its pieces stay in cache."""
        if not isinstance(X := self.X, Table) or X.rows <= _PIECE_ROWS:
            yield slice(0, X.rows), self
            return
        for start in range(0, X.rows, _PIECE_ROWS):
            own = slice(start, min(start + _PIECE_ROWS, X.rows))
            y = read_only(np.ascontiguousarray(self.y[:, own]))
            yield own, Span(X.between(start, own.stop), y, self.weights[own], self.offset[own])


class Effort(NamedTuple):
    """What a task costs beyond reading its rows, which decides how they are split."""

    #: The time for a row, relative to reading it.
    slowness: float = 1.0
    #: Bytes of temporaries for each row.
    scratch: int = 0
    #: Bytes of sums for each span.
    result: int = 0
    #: Whether the task takes several targets in either order, which saves transposing them.
    any_order: bool = False


def floats(values: np.ndarray | None, start: int, stop: int, dtype: Any = np.float64) -> np.ndarray:
    if values is None:
        return NOTHING
    part = values[start:stop]
    if part.size > max(8192, len(part)) and part.dtype == dtype and part.flags.c_contiguous:
        rows, out = storage_of(part), np.empty(part.shape[::-1], dtype)  # NumPy's copy is slow here
        transpose(rows, out.ravel(), (0, rows.rows), (0, rows.columns))
        return read_only(out)
    part = np.ascontiguousarray(part.T, dtype)
    return read_only(part if part.flags.aligned else part.copy())


@dataclasses.dataclass
class Batch:
    """y is (rows,) or (rows, targets), and may still hold labels. `weight` is the total weight."""

    X: Matrix
    y: np.ndarray | None
    weights: np.ndarray | None
    offset: np.ndarray | None
    weight: float
    #: How many rows with missing cells were left out, and if any were, the places of the rest.
    dropped: int = 0
    kept: np.ndarray | None = None
    blame: Counter[str] = dataclasses.field(default_factory=Counter)
    #: One-hot columns that are no features: the groups that the rows are in.
    keys: Matrix | None = None
    #: Columns that go along unchanged, for all rows, those that were dropped included.
    carried: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    _whole: Span | None = dataclasses.field(default=None, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_whole": None}  # it may hold addresses

    @property
    def rows(self) -> int:
        return self.X.shape[0]

    @property
    def targets(self) -> int:
        return 1 if self.y is None or self.y.ndim == 1 else self.y.shape[1]

    @property
    def labels(self) -> np.ndarray:
        """A classifier's encoded y as each row's class, also where that has a column for each."""
        assert self.y is not None
        return self.y.astype(np.intp) if self.y.ndim == 1 else self.y.argmax(axis=1)

    def targets_of(
        self, start: int, stop: int, any_order: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """y, weights and offset of a range of rows, as kernels take them."""
        y = _NO_TARGETS
        if self.y is not None:  # kernels widen a float32 y themselves, where X makes that usual
            narrow = self.y.dtype == np.float32 and self.X.row_bytes == 4 * self.X.shape[1]
            dtype, flags = np.float32 if narrow else np.float64, self.y.flags
            readable = self.y.dtype == dtype and flags.c_contiguous and flags.aligned
            if any_order and readable and self.y.ndim == 2:
                y = read_only(self.y[start:stop].T)
            else:
                y = floats(self.y, start, stop, dtype).reshape(self.targets, -1)
        return y, floats(self.weights, start, stop), floats(self.offset, start, stop)

    def span(self, start: int, stop: int, any_order: bool = False) -> Span:
        return Span(self.X.part(start, stop), *self.targets_of(start, stop, any_order))

    def whole(self) -> Span:
        """All rows as one span, which is kept: only for a small batch."""
        self._whole = self._whole or self.span(0, self.rows)
        return self._whole

    def ranges(self, effort: Effort) -> list[tuple[int, int]]:
        row_bytes = self.X.row_bytes * effort.slowness + 8 * self.targets + effort.scratch
        least = max(8 * effort.result, 256 * row_bytes * self.X.column_major)
        least = max(least, self.X.least_span_bytes * self.X.in_place)
        if self.X.in_place and effort.scratch < self.X.row_bytes:
            return split_rows(self.rows, row_bytes, least)
        return split_rows(self.rows, row_bytes, least, _CONVERTED_BYTES)

    def over_spans(
        self,
        task: Callable[[Span], Result],
        merge: Callable[[Result, Result], Result],
        effort: Effort,
    ) -> Result:
        """Run `task` on each span, in threads, and merge the results in order."""
        ranges = self.ranges(effort)
        if len(ranges) > 1 or effort.any_order:
            return fold(lambda bounds: task(self.span(*bounds, effort.any_order)), ranges, merge)
        return task(self.whole())

    def take(self, rows: Selection) -> Batch:
        columns = (None if v is None else v[rows] for v in (self.y, self.weights, self.offset))
        taken = make_batch(self.X.subset(rows), *columns)
        taken.keys = self.keys and self.keys.subset(rows)
        return taken

    def weighted(self, factors: np.ndarray) -> Batch:
        """With each row's weight multiplied by its factor."""
        weights = factors.astype(float) if self.weights is None else factors * self.weights
        return dataclasses.replace(self, weights=weights, weight=_total_weight(weights))

    def refuse_non_finite(self) -> None:
        self.X.refuse_non_finite()
        for name, values in (("y", self.y), ("offset", self.offset)):
            if values is not None:
                refuse_non_finite(values, name)


def as_matrix(X: Any, name: str = "X") -> Matrix:
    if type(X) is np.ndarray:
        return dense_matrix(X, name)
    if isinstance(X, Matrix):
        return X
    return sparse_matrix(X, name) if is_sparse(X) else dense_matrix(X, name)


def _as_targets(y: Any, rows: int) -> np.ndarray:
    y = as_array(y, "y")
    if y.ndim not in (1, 2) or len(y) != rows or y.shape[1:] == (0,):
        raise ValueError(f"y has shape {y.shape}, but X has {rows} rows")
    return y[:, 0] if y.shape[1:] == (1,) else y


def _per_row(values: Any, name: str, rows: int) -> np.ndarray | None:
    if values is None:
        return None
    array = as_numbers(values, name)
    return np.broadcast_to(array, rows) if array.ndim == 0 else as_vector(array, name, rows, "row")


def _total_weight(weights: np.ndarray) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        total = float(weights.sum(dtype=np.float64))
    if not np.isfinite(total):
        refuse_non_finite(weights, "weights")
        raise ValueError("the weights' sum is beyond the range of float64: scale them down")
    if weights.size and weights.min() < 0:
        index = first_true(weights < 0)
        raise bad_cell("weights", f"a negative value ({weights[index]})", index)
    return total


def make_batch(X: Any, y: Any = None, weights: Any = None, offset: Any = None) -> Batch:
    """Check the shapes and the weights. Other values are checked by the sums that they spoil."""
    matrix = as_matrix(X)
    rows = matrix.shape[0]
    y = None if y is None else _as_targets(y, rows)
    weights, offset = _per_row(weights, "weights", rows), _per_row(offset, "offset", rows)
    return Batch(matrix, y, weights, offset, rows if weights is None else _total_weight(weights))


def stack(batches: Sequence[Batch]) -> Batch:
    """One batch with the rows of all."""
    if len(batches) == 1:
        return batches[0]

    def joined(name: str, default: float | None) -> np.ndarray | None:
        parts = [(getattr(batch, name), batch.rows) for batch in batches]
        if all(part is None for part, _ in parts):
            return None
        return np.concatenate([np.full(n, default) if part is None else part for part, n in parts])

    X = batches[0].X.stacked([batch.X for batch in batches[1:]])
    return make_batch(X, joined("y", None), joined("weights", 1.0), joined("offset", 0.0))
