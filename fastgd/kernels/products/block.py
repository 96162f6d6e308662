"""The two products on a block of rows, for every storage: scores, and sums down the columns."""

from typing import Any

from numba import float64, intp

from fastgd.kernels.products.coded import add_level_effects, add_level_totals
from fastgd.kernels.products.dense import ALL_LINES, NO_LINES, add_blend, add_dots
from fastgd.kernels.products.narrow import add_narrow_scores, add_narrow_sums, narrow_stop
from fastgd.kernels.simd.memory import line, load, prefetch, store
from fastgd.kernels.simd.registers import (
    LANES,
    LONG,
    PREFETCH_SUFFICES,
    first_lane,
    long_vector,
    row_sums,
)
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.storage import Columns, Rows, Sparse, Table, is_a
from fastgd.losses.workspace import BLOCK
from fastgd.runtime.jit import by_type, helper

# A block of rows and the next, as it arrives, stay in the first-level cache.
_BLOCK_BYTES = 12 * 1024
# Memory follows this many columns side by side. With more, it is only fast on long runs of each.
_FEW_COLUMNS = 24 if PREFETCH_SUFFICES else 16
STRETCH_BYTES = 32 * 1024
# With wider rows, the next block of columns would push this one out of the second-level cache.
_CACHED_ROW_BYTES = 1600
# How far ahead to prefetch in a stream of rows, at most, and in a column of such wide rows.
_STREAM_AHEAD_BYTES, _COLUMN_AHEAD_BYTES = 3072, 512


@helper
def _fitting_rows(X: Any) -> int:
    return lesser(BLOCK, _BLOCK_BYTES // greater(1, X.columns * X.values.itemsize))


@by_type
def block_rows(X: Any) -> Any:
    """How many rows to work on at once."""

    def of_rows(X: Any) -> Any:
        return greater(LANES, _fitting_rows(X) // LANES * LANES)

    def of_columns(X: Any) -> Any:
        return _fitting_rows(X) // LONG * LONG if X.columns <= _FEW_COLUMNS else BLOCK

    return of_rows if is_a(X, Rows) else of_columns if is_a(X, Columns) else lambda X: BLOCK


@by_type
def stretch_rows(X: Any, outputs: Any) -> Any:
    """How many rows to multiply at once: a block, or several if a column's runs would be short."""

    def of_columns(X: Any, outputs: Any) -> Any:
        if X.columns <= _FEW_COLUMNS:
            return block_rows(X)
        blocks = lesser(STRETCH_BYTES // X.values.itemsize, 32768 // outputs) // BLOCK
        return greater(1, blocks) * BLOCK

    return of_columns if is_a(X, Columns) else lambda X, outputs: block_rows(X)


@by_type
def _plan_fetch(X: Any, block: Any, visit: Any) -> Any:
    """How far ahead to prefetch, and for which lines."""

    def of_rows(X: Any, block: Any, visit: Any) -> Any:
        ahead = (block[2] - block[0]) * X.stride
        if X.stream_rows:
            return lesser(ahead // LANES, _STREAM_AHEAD_BYTES // X.values.itemsize), visit
        return ahead, visit

    def of_columns(X: Any, block: Any, visit: Any) -> Any:
        if block[1] - block[0] > BLOCK:
            return intp(0), intp(NO_LINES)
        if X.columns * X.values.itemsize <= _CACHED_ROW_BYTES:
            return block[2] - block[0], visit
        return _COLUMN_AHEAD_BYTES // X.values.itemsize, intp(ALL_LINES if visit else NO_LINES)

    return of_columns if is_a(X, Columns) else of_rows


@helper
def sparse_cell(X: Any, shift: Any, squared: Any, entry: Any) -> Any:
    """A stored value. Only columns that are stored in every row may have a shift."""
    value = float64(X.values[entry])
    if shift is not None:
        value -= shift[X.indices[entry]]
    return value if squared is None else value * value


@by_type
def add_scores(view: Any, block: Any, coef: Any, scores: Any, visit: Any) -> Any:
    """scores += view[block] @ coef, where `block` is (start, stop, the next block's start)."""

    def of_rows(view: Any, block: Any, coef: Any, scores: Any, visit: Any) -> None:
        X, rest = view[0], narrow_stop(view[0], block)
        if rest > block[0]:
            add_narrow_scores(view, block, rest, coef, scores)
        fetch, own = _plan_fetch(X, block, visit), scores[rest - block[0] :]
        add_dots(view, (rest, block[1]), (intp(0), X.columns), coef, own, fetch)

    def of_columns(view: Any, block: Any, coef: Any, scores: Any, visit: Any) -> None:
        X = view[0]
        fetch = _plan_fetch(X, block, visit)
        add_blend(view, (intp(0), X.columns), block[:2], coef, scores, fetch)

    def of_sparse(view: Any, block: Any, coef: Any, scores: Any, visit: Any) -> None:
        X, shift, squared = view
        for row in range(block[0], block[1]):
            total = 0.0
            for entry in range(X.starts[row], X.starts[row + 1]):
                total += sparse_cell(X, shift, squared, entry) * coef[X.indices[entry]]
            scores[row - block[0]] += total

    def of_table(view: Any, block: Any, coef: Any, scores: Any, visit: Any) -> None:
        add_scores((view[0].dense, view[1], view[2]), block, coef, scores, visit)
        add_level_effects(view[0], block, coef, scores)

    ways = {Rows: of_rows, Columns: of_columns, Sparse: of_sparse, Table: of_table}
    return ways[view[0].instance_class]


@by_type
def add_column_sums(view: Any, block: Any, factors: Any, sums: Any, visit: Any) -> Any:
    """sums += factors @ view[block]. `sums` has LONG values to spare."""

    def of_rows(view: Any, block: Any, factors: Any, sums: Any, visit: Any) -> None:
        X, rest = view[0], narrow_stop(view[0], block)
        if rest > block[0]:
            add_narrow_sums(view, block, rest, factors, sums)
        fetch, own = _plan_fetch(X, block, visit), factors[rest - block[0] :]
        add_blend(view, (rest, block[1]), (intp(0), X.columns), own, sums, fetch)

    def of_columns(view: Any, block: Any, factors: Any, sums: Any, visit: Any) -> None:
        X = view[0]
        fetch = _plan_fetch(X, block, visit)
        add_dots(view, (intp(0), X.columns), block[:2], factors, sums, fetch)

    def of_sparse(view: Any, block: Any, factors: Any, sums: Any, visit: Any) -> None:
        X, shift, squared = view
        for row in range(block[0], block[1]):
            factor = factors[row - block[0]]
            for entry in range(X.starts[row], X.starts[row + 1]):
                sums[X.indices[entry]] += factor * sparse_cell(X, shift, squared, entry)

    def of_table(view: Any, block: Any, factors: Any, sums: Any, visit: Any) -> None:
        add_column_sums((view[0].dense, view[1], view[2]), block, factors, sums, visit)
        add_level_totals(view[0], block, factors, sums)

    ways = {Rows: of_rows, Columns: of_columns, Sparse: of_sparse, Table: of_table}
    return ways[view[0].instance_class]


@helper
def fill(target: Any, count: int, constant: float, source: Any, start: int) -> None:
    """target[:count] = constant + source[start:], in whole vectors. `source` may be empty."""
    for at in range(0, count, LONG):
        values = long_vector() + constant
        if source.size:
            values += load(values, line(source), start + at, count - at)
            prefetch(values, line(source), start + at + 2 * BLOCK, 0, 1)
        store(line(target), values, at, LONG)


@helper
def copy(source: Any, count: int, target: Any) -> None:
    """target[:count] = source[:count], in the target's dtype."""
    for at in range(0, count, LONG):
        store(line(target), load(long_vector(), line(source), at, count - at), at, count - at)


@helper
def total(values: Any, count: int) -> float:
    """The sum of values[:count]."""
    sums = long_vector()
    for at in range(0, count, LONG):
        sums += load(sums, line(values), at, count - at)
    return first_lane(row_sums(sums))


@helper
def dot(left: Any, right: Any) -> float:
    """The dot product of two contiguous vectors, over the length of `left`."""
    if left.size <= LANES:  # a vector load would wait for any recent stores of single values
        few = 0.0
        for at in range(left.size):
            few += left[at] * right[at]
        return few
    sums = long_vector()
    for at in range(0, left.size, LONG):
        count = left.size - at
        sums += load(sums, line(left), at, count) * load(sums, line(right), at, count)
    return first_lane(row_sums(sums))
