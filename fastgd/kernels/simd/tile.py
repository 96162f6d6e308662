"""The register tile under every matrix-matrix product, and the packing that feeds it.

A *panel* is a block of a matrix cut into strips as wide as the tile: (strips, depth, strip), flat.
"""

from typing import Any

import numpy as np

from fastgd.kernels.products.block import sparse_cell
from fastgd.kernels.products.dense import cells, line_shifts, matrix_lines
from fastgd.kernels.simd.memory import add_outer, line, lines, load, prefetch, store
from fastgd.kernels.simd.registers import (
    LANES,
    TILE_VECTORS,
    square,
    transposed,
    vector,
    width,
    zeros_for,
)
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.storage import Columns, Rows, is_a
from fastgd.runtime.jit import allocating, by_type, helper


@helper
def lanes_of(array: Any) -> int:
    """How many of an array's values make a vector."""
    return width(zeros_for(array, 1))


@helper
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@helper
def strip_width(array: Any, columns: int) -> int:
    return lesser(TILE_VECTORS * lanes_of(array), round_up(columns, lanes_of(array)))


@allocating
def aligned_empty(size: int, precision: Any) -> Any:
    """An array that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(size + 64 // precision.itemsize, precision.dtype)
    skip = -np.intp(spare.ctypes.data) % 64 // precision.itemsize
    return spare[skip : skip + size]


@allocating
def aligned_zeros(size: int, precision: Any) -> Any:
    zeros = aligned_empty(size, precision)
    for at in range(size):
        zeros[at] = 0
    return zeros


@helper
def panel_index(shape: Any, row: int, column: int) -> int:
    """Where a cell lies in a panel whose `shape` is (depth, strip)."""
    depth, strip = shape
    return (column // strip * depth + row) * strip + column % strip


@helper
def _finish(sums: Any, C: Any, at: int, count: int, add: bool) -> None:
    store(C, sums + load(sums, C, at, count - at) if add else sums, at, count - at)


@helper
def _tile(sums: Any, A: Any, B: Any, depth: int, C: Any, count: int, add: bool, ahead: Any) -> None:
    """`sums` is a tuple of zeros, with LANES rows for each vector of the tile's width."""
    (a_lines, a_step), (panel, b_at, b_step) = A, B
    lanes, b_line = width(sums[0]), lines(vector(), panel, b_at, 0, 1)
    for at in range(0, len(sums) * lanes, lanes):
        prefetch(sums[0], C, at, 0, 1)
    for level in range(depth):
        prefetch(vector(), ahead[0], level * ahead[1], 0, 1)
        sums = add_outer(sums, a_lines, level * a_step, b_line, level * b_step)
    _finish(sums[0], C, 0, count, add)
    if len(sums) > 1:
        _finish(sums[-1], C, (len(sums) - 1) * lanes, count, add)
    if len(sums) > 2:
        _finish((sums + sums)[1], C, lanes, count, add)


@helper
def tile(A: Any, B: Any, depth: int, C: Any, count: int, add: bool, ahead: Any) -> None:
    """Set the first `count` values of the LANES lines C to A @ B, or `add` it to them.

    A is (lines, step along the depth), and B is (panel, start, step). Meanwhile the memory at
    `ahead`, which is (line, step), is fetched for the caller's later use.
    """
    zeros, lanes = zeros_for(B[0], LANES), lanes_of(B[0])
    if TILE_VECTORS > 2 and count > 2 * lanes:
        _tile((zeros, zeros, zeros), A, B, depth, C, count, add, ahead)
    elif TILE_VECTORS > 1 and count > lanes:
        _tile((zeros, zeros), A, B, depth, C, count, add, ahead)
    else:
        _tile((zeros,), A, B, depth, C, count, add, ahead)


@helper
def _pack_straight(view: Any, which: Any, span: Any, panel: Any, shape: Any, ahead: Any) -> None:
    """Each of the lines `which` becomes a level of the panel. Cells `ahead` are prefetched."""
    (first, last), (begin, end), (depth, strip) = which, span, shape
    for index in range(first, last, LANES):
        height = lesser(LANES, last - index)
        source = matrix_lines(square(), view[0], index, height)
        shifts = line_shifts(square(), view, index, height)
        target = lines(square(), panel, (index - first) * strip, strip, height)
        base = 0
        for left in range(begin, end, strip):
            for at in range(left, lesser(left + strip, end), LANES):
                if ahead is not None:
                    prefetch(vector(), source, at + ahead, 0, 1)
                store(target, cells(view, source, shifts, at, end - at), base + at - left, LANES)
            base += depth * strip


@helper
def _pack_turned(view: Any, which: Any, span: Any, panel: Any, shape: Any, ahead: int) -> None:
    """Each position in `span` becomes a level of the panel. Cells `ahead` are prefetched."""
    (first, last), (begin, end), strip = which, span, shape[1]
    for index in range(first, last, LANES):
        height = lesser(LANES, last - index)
        source = matrix_lines(square(), view[0], index, height)
        shifts = line_shifts(square(), view, index, height)
        base = panel_index(shape, 0, index - first)
        for at in range(begin, end, LANES):
            prefetch(vector(), source, at + ahead, 0, 1)
            values = transposed(cells(view, source, shifts, at, end - at))
            target = lines(square(), panel, base + (at - begin) * strip, strip, end - at)
            store(target, values, 0, LANES)


@helper
def _scatter(view: Any, rows: Any, panel: Any, by_row: Any, shape: Any) -> None:
    """Write sparse rows to a panel of zeros. With `by_row` None, its levels are columns."""
    X, shift, _ = view
    for row in range(rows[0], rows[1]):
        for entry in range(X.starts[row], X.starts[row + 1]):
            column = np.intp(X.indices[entry])
            if by_row is None:
                at = column * shape[1] + row - rows[0]
            else:
                at = panel_index(shape, row - rows[0], column)
            panel[np.uintp(at)] = sparse_cell(X, shift, None, entry)


@by_type
def pack(view: Any, rows: Any, columns: Any, panel: Any, shape: Any) -> Any:
    """Copy the ranges `rows` and `columns` of a view to a panel. Padding is arbitrary.

    Of sparse rows, it takes all columns.
    """

    def of_rows(view: Any, rows: Any, columns: Any, panel: Any, shape: Any) -> None:
        _pack_straight(view, rows, columns, panel, shape, None)

    def of_columns(view: Any, rows: Any, columns: Any, panel: Any, shape: Any) -> None:
        _pack_turned(view, columns, rows, panel, shape, rows[1] - rows[0])

    def of_sparse(view: Any, rows: Any, columns: Any, panel: Any, shape: Any) -> None:
        for at in range(panel.size):
            panel[at] = 0
        _scatter(view, rows, panel, True, shape)

    return of_rows if is_a(view[0], Rows) else of_columns if is_a(view[0], Columns) else of_sparse


@by_type
def pack_transposed(view: Any, rows: Any, columns: Any, panel: Any, shape: Any) -> Any:
    """As `pack`, with a level for each column. Sparse rows have to fit one strip."""

    def of_rows(view: Any, rows: Any, columns: Any, panel: Any, shape: Any) -> None:
        _pack_turned(view, rows, columns, panel, shape, greater(4 * LANES * view[0].stride, 1024))

    def of_columns(view: Any, rows: Any, columns: Any, panel: Any, shape: Any) -> None:
        _pack_straight(view, columns, rows, panel, shape, rows[1] - rows[0])

    def of_sparse(view: Any, rows: Any, columns: Any, panel: Any, shape: Any) -> None:
        for at in range(columns[1] * shape[1]):
            panel[at] = 0
        _scatter(view, rows, panel, None, shape)

    return of_rows if is_a(view[0], Rows) else of_columns if is_a(view[0], Columns) else of_sparse


@by_type
def upcoming(X: Any, row: Any) -> Any:
    """A tile's `ahead` that walks on from `row`. It stands still unless rows follow each other."""

    def of_rows(X: Any, row: Any) -> Any:
        start = lines(zeros_for(X.values, 1), X.values, row * X.stride, 0, 1)
        return start, 64 // X.values.itemsize if X.stride == X.columns else 0

    return of_rows if is_a(X, Rows) else lambda X, row: (line(X.values), 0)
