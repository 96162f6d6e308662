"""The two products on a block of rows, for every storage: scores, and sums down the columns."""

from typing import Any

from numba import float64, intp

from fastgd.kernels.dense import add_blend, add_dots
from fastgd.kernels.memory import line, load, prefetch, store
from fastgd.kernels.registers import LANES, first_lane, row_sums, vector
from fastgd.kernels.storage import Columns, Rows, is_a
from fastgd.losses.workspace import BLOCK
from fastgd.runtime.jit import by_type, helper, inlined

#: Which lines of the next block a visit to this one prefetches.
FIRST_VISIT, SECOND_VISIT, ONLY_VISIT = range(3)

# A block of rows and the next, as it arrives, stay in the first-level cache.
_ROW_BLOCK_BYTES = 16 * 1024
# Columns need long runs to keep memory busy, so their blocks live in the second-level cache.
_COLUMN_BLOCK_BYTES, _SHORTEST_RUN = 256 * 1024, 64


@by_type
def block_rows(X: Any) -> Any:
    """How many rows to work on at once."""

    def of_rows(X: Any) -> Any:
        fitting = _ROW_BLOCK_BYTES // max(1, X.columns * X.values.itemsize)
        return max(LANES, min(BLOCK, fitting - fitting % LANES))

    def of_columns(X: Any) -> Any:
        fitting = _COLUMN_BLOCK_BYTES // max(1, X.columns * X.values.itemsize)
        return max(_SHORTEST_RUN, min(BLOCK, fitting - fitting % 16))

    return of_rows if is_a(X, Rows) else of_columns if is_a(X, Columns) else lambda X: BLOCK


@inlined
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
        X = view[0]
        fetch = (block[2] - block[0] + (visit == SECOND_VISIT)) * X.stride, visit == ONLY_VISIT
        add_dots(view, block[:2], (intp(0), X.columns), coef, scores, fetch)

    def of_columns(view: Any, block: Any, coef: Any, scores: Any, visit: Any) -> None:
        X = view[0]
        fetch = block[2] - block[0], True
        add_blend(view, (intp(0), X.columns), block[:2], coef, scores, fetch)

    def of_sparse(view: Any, block: Any, coef: Any, scores: Any, visit: Any) -> None:
        X, shift, squared = view
        for row in range(block[0], block[1]):
            total = 0.0
            for entry in range(X.starts[row], X.starts[row + 1]):
                total += sparse_cell(X, shift, squared, entry) * coef[X.indices[entry]]
            scores[row - block[0]] += total

    return of_rows if is_a(view[0], Rows) else of_columns if is_a(view[0], Columns) else of_sparse


@by_type
def add_column_sums(view: Any, block: Any, factors: Any, sums: Any, visit: Any) -> Any:
    """sums += factors @ view[block]. `sums` has LANES values to spare."""

    def of_rows(view: Any, block: Any, factors: Any, sums: Any, visit: Any) -> None:
        X = view[0]
        fetch = (block[2] - block[0] + (visit == SECOND_VISIT)) * X.stride, visit == ONLY_VISIT
        add_blend(view, block[:2], (intp(0), X.columns), factors, sums, fetch)

    def of_columns(view: Any, block: Any, factors: Any, sums: Any, visit: Any) -> None:
        X = view[0]
        fetch = block[2] - block[0], True
        add_dots(view, (intp(0), X.columns), block[:2], factors, sums, fetch)

    def of_sparse(view: Any, block: Any, factors: Any, sums: Any, visit: Any) -> None:
        X, shift, squared = view
        for row in range(block[0], block[1]):
            factor = factors[row - block[0]]
            for entry in range(X.starts[row], X.starts[row + 1]):
                sums[X.indices[entry]] += factor * sparse_cell(X, shift, squared, entry)

    return of_rows if is_a(view[0], Rows) else of_columns if is_a(view[0], Columns) else of_sparse


@helper
def fill(target: Any, count: int, constant: float, source: Any, start: int) -> None:
    """target[:count] = constant + source[start:], in whole vectors. `source` may be empty."""
    for at in range(0, count, LANES):
        values = vector() + constant
        if source.size:
            values += load(values, line(source), start + at, count - at)
            prefetch(line(source), start + at + 2 * BLOCK, 0, 1)
        store(line(target), values, at, LANES)


@helper
def copy(source: Any, count: int, target: Any) -> None:
    """target[:count] = source[:count], in the target's dtype."""
    for at in range(0, count, LANES):
        store(line(target), load(vector(), line(source), at, count - at), at, count - at)


@helper
def total(values: Any, count: int) -> float:
    """The sum of values[:count]."""
    even = odd = vector()
    for at in range(0, count, 2 * LANES):
        even += load(even, line(values), at, count - at)
        odd += load(odd, line(values), at + LANES, count - at - LANES)
    return first_lane(row_sums(even + odd))


@helper
def dot(left: Any, right: Any) -> float:
    """The dot product of two contiguous vectors, over the length of `left`."""
    sums = vector()
    for at in range(0, left.size, LANES):
        count = left.size - at
        sums += load(sums, line(left), at, count) * load(sums, line(right), at, count)
    return first_lane(row_sums(sums))
