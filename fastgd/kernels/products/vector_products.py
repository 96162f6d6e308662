"""A matrix times a few vectors, from the right and from the left, in one read of the matrix.

`fields` is (an array, where the first output's values for a block start, the distance to the next).
"""

from typing import Any

import numpy as np
from numba import intp, types

from fastgd.kernels.products.block import add_column_sums, add_scores, block_rows, stretch_rows
from fastgd.kernels.products.dense import ALL_LINES, NO_LINES
from fastgd.kernels.simd.registers import LANES, LONG
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.simd.streams import fill_rows, in_streams, stream_rows_of, true_row, write_rows
from fastgd.kernels.simd.tile import aligned_empty, round_up
from fastgd.kernels.storage import Columns, Rows, Sparse, Table, is_a
from fastgd.losses.workspace import BLOCK
from fastgd.runtime.jit import allocating, by_type, helper, kernel

# Dots of long lines write nothing as they go, and run fastest when left to the hardware's own
# prefetcher. Everything else is prefetched as in the fused loop.
_LONG_ROW_BYTES = 384
#: While all outputs use a band of columns, it stays in cache: their stretches in the second level,
#: or their part of a block of rows in the first.
_BAND_OF_COLUMNS, _BAND_OF_ROWS = 8, 384


@allocating
def new_fields(outputs: int, rows: int) -> Any:
    distance = round_up(rows, LANES * LANES) + LONG
    return aligned_empty(outputs * distance, np.empty(0)), intp(0), distance


@by_type
def _band_width(X: Any, outputs: Any) -> Any:
    if is_a(X, Sparse) or is_a(X, Table):
        return lambda X, outputs: greater(1, X.columns)
    width = _BAND_OF_ROWS if is_a(X, Rows) else _BAND_OF_COLUMNS
    return lambda X, outputs: width if outputs > 1 else greater(1, X.columns)


@by_type
def _some_columns(X: Any, left: Any, width: Any) -> Any:
    def of_rows(X: Any, left: Any, width: Any) -> Any:
        return Rows(
            X.values[left:], X.stride, X.rows, lesser(width, X.columns - left), X.stream_rows
        )

    def of_columns(X: Any, left: Any, width: Any) -> Any:
        first, count = X.first + (0 if X.addresses.size else left * X.stride), X.columns - left
        return Columns(X.values, X.stride, X.rows, lesser(width, count), first, X.addresses[left:])

    return of_rows if is_a(X, Rows) else of_columns


@by_type
def _band(view: Any, left: Any, width: Any) -> Any:
    """The view of `width` columns from `left` on. Only dense data is split."""
    if is_a(view[0], Sparse) or is_a(view[0], Table):
        return lambda view, left, width: view
    if view[1] == types.none:
        return lambda view, left, width: (_some_columns(view[0], left, width), None, view[2])
    return lambda view, left, width: (_some_columns(view[0], left, width), view[1][left:], view[2])


@helper
def start_scores(X: Any, block: Any, theta: Any, offset: Any, fields: Any) -> None:
    """Set each output's field to its intercept, plus the offset."""
    for output in range(len(theta)):
        own = fields[0][fields[1] + output * fields[2] :]
        fill_rows(own, block[1] - block[0], theta[output, 0], offset, block[0], stream_rows_of(X))


@helper
def add_all_scores(view: Any, block: Any, theta: Any, fields: Any, visit: int) -> None:
    """Each output's field += view[block] @ its coefficients."""
    width = _band_width(view[0], len(theta))
    for left in range(0, view[0].columns, width):
        for output in range(len(theta)):
            own, coef = fields[0][fields[1] + output * fields[2] :], theta[output][1 + left :]
            add_scores(_band(view, left, width), block, coef, own, NO_LINES if output else visit)


@helper
def add_all_sums(view: Any, block: Any, fields: Any, sums: Any, at: int, visit: int) -> None:
    """Each output's row of `sums`, from position `at` on, += its field @ view[block]."""
    width = _band_width(view[0], len(sums))
    for left in range(0, view[0].columns, width):
        for output in range(len(sums)):
            own, total = fields[0][fields[1] + output * fields[2] :], sums[output][at + left :]
            part = _band(view, left, width)
            add_column_sums(part, block, own, total, NO_LINES if output else visit)


@by_type
def _plan(X: Any, outputs: Any, summing: Any) -> Any:
    """The rows in a block, and the lines to prefetch."""

    def of_rows(X: Any, outputs: Any, summing: Any) -> Any:
        if summing or X.columns * X.values.itemsize < _LONG_ROW_BYTES:
            return block_rows(X), intp(ALL_LINES)
        return intp(BLOCK) if outputs == 1 else block_rows(X), intp(NO_LINES)

    def of_others(X: Any, outputs: Any, summing: Any) -> Any:
        return stretch_rows(X, outputs), intp(ALL_LINES)

    return of_rows if is_a(X, Rows) else of_others


@helper
def _write_scores(view: Any, theta: Any, offset: Any, plan: Any, out: Any, by_row: bool) -> None:
    X, outputs, (step, visit, fields) = view[0], len(theta), plan
    for start in range(0, X.rows, step):
        stop = lesser(start + step, X.rows)
        start_scores(X, (start, stop), theta, offset, fields)
        add_all_scores(view, (start, stop, stop), theta, fields, visit)
        for output in range(outputs):
            own = fields[0][output * fields[2] :]
            if by_row and outputs > 1:
                for row in range(start, stop):
                    out[true_row(stream_rows_of(X), row) * outputs + output] = own[row - start]
            else:
                write_rows(own, stop - start, out[output * X.rows :], start, stream_rows_of(X))


@kernel
def scores(X: Any, shift: Any, theta: Any, offset: Any, out: Any, by_row: bool) -> None:
    """theta[:, 0] + (X - shift) @ theta[:, 1:].T + offset, into the flat array `out`.

    `out` is laid out as (rows, outputs) if `by_row`, and otherwise as (outputs, rows).
    """
    step, visit = _plan(X, len(theta), False)
    plan = step, visit, new_fields(len(theta), lesser(step, X.rows))
    _write_scores((in_streams(X, step), shift, None), theta, offset, plan, out, by_row)


@helper
def _add_sums(view: Any, factors: Any, plan: Any, sums: Any) -> None:
    X, (step, visit, fields) = view[0], plan
    for start in range(0, X.rows, step):
        block = start, lesser(start + step, X.rows), start + step
        for output in range(len(factors)):
            own = fields[0][output * fields[2] :]
            fill_rows(own, block[1] - start, 0.0, factors[output], start, stream_rows_of(X))
        add_all_sums(view, block, fields, sums, intp(1), visit)


@kernel
def add_to_sums(X: Any, shift: Any, squared: Any, factors: Any, sums: Any) -> None:
    """sums[:, 1:] += factors @ (X - shift), with the cells squared unless `squared` is None.

    `factors` is (outputs, rows), and `sums` is from `new_sums`.
    """
    step, visit = _plan(X, len(factors), True)
    plan = step, visit, new_fields(len(factors), lesser(step, X.rows))
    _add_sums((in_streams(X, step), shift, squared), factors, plan, sums)


def new_sums(outputs: int, columns: int) -> np.ndarray:
    """Zeros, with a place for the ones before the columns, and room for a vector after them."""
    return np.zeros((outputs, 1 + columns + LONG))
