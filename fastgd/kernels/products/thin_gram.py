"""The Gram matrix of a few columns, which would leave most of the register tile empty.

Here vectors run down the rows. A block is laid out as one line for each column, then one for the
weights and two for weighted columns, and each entry is the dot product of two lines.
"""

from typing import Any

import numpy as np
from numba import intp, types

from fastgd.kernels.products.block import fill
from fastgd.kernels.simd.memory import line, lines, load, store
from fastgd.kernels.simd.registers import LANES, multiply_add, padded_square, row_sums, vectors
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.simd.streams import fill_rows, in_streams, stream_rows_of
from fastgd.kernels.simd.tile import aligned_empty, pack_transposed, round_up
from fastgd.kernels.storage import NOTHING, Rows
from fastgd.runtime.jit import allocating, allocating_by_type, by_type, helper

#: Up to this many columns, this beats the tile.
MOST_THIN = 40
_BLOCK_CELLS = 3072


@helper
def _add_four(out: Any, at: int, sums: Any) -> None:
    total = row_sums(padded_square(sums))
    store(line(out), load(total, line(out), at, LANES) + total, at, LANES)


@helper
def _add_products(panel: Any, stride: int, count: int, size: int, out: Any) -> None:
    """Add the block's upper triangle to `out`, two rows by four columns at a time."""
    one, padded = vectors(1), size + LANES
    weights = line(panel[size * stride :])
    weighted = lines(vectors(2), panel, (size + 1) * stride, stride, 2)
    upper, lower = line(panel[(size + 1) * stride :]), line(panel[(size + 2) * stride :])
    for top in range(0, size, 2):
        pair = lines(vectors(2), panel, top * stride, stride, size - top)
        for at in range(0, count, LANES):
            cells = load(one, pair, at, LANES) * load(one, weights, at, LANES)
            store(weighted, cells, at, LANES)
        for left in range(top, size, 4):
            four = lines(vectors(4), panel, left * stride, stride, size - left)
            first = second = vectors(4)
            for at in range(0, count, LANES):
                cells = load(one, four, at, LANES)
                first = multiply_add(cells, load(one, upper, at, LANES), first)
                second = multiply_add(cells, load(one, lower, at, LANES), second)
            _add_four(out, top * padded + left, first)
            _add_four(out, (top + 1) * padded + left, second)


@allocating_by_type
def _viewed(extras: Any, stream_rows: Any) -> Any:
    """`extras` as it is if its lines are contiguous, and otherwise as `Rows` of its transpose."""

    def turned(extras: Any, stream_rows: Any) -> Any:
        (count, rows), streams = extras.shape, intp(0 if stream_rows is None else stream_rows)
        return Rows(extras.T.reshape(extras.size), count, rows, count, streams)

    return (lambda extras, stream_rows: extras) if extras.layout == "C" else turned


@by_type
def _pack_extras(
    extras: Any, centres: Any, rows: Any, panel: Any, stride: Any, stream_rows: Any
) -> Any:
    def of_lines(
        extras: Any, centres: Any, rows: Any, panel: Any, stride: Any, stream_rows: Any
    ) -> None:
        for at in range(len(extras)):
            target = panel[at * stride :]
            fill_rows(target, rows[1] - rows[0], -centres[at], extras[at], rows[0], stream_rows)

    def of_rows(
        extras: Any, centres: Any, rows: Any, panel: Any, stride: Any, stream_rows: Any
    ) -> None:
        columns = np.intp(0), extras.columns
        pack_transposed((extras, centres, None), rows, columns, panel, (columns[1], stride))

    return of_lines if isinstance(extras, types.Array) else of_rows


@helper
def _add_blocks(operands: Any, size: int, depth: int, panel: Any, out: Any) -> None:
    (X, shift, weights, extras, centres, ones), stride = operands, depth + LANES
    for column in range(size - ones, size + 1):
        fill(panel[column * stride :], depth, 1.0, NOTHING, np.intp(0))
    for start in range(0, X.rows, depth):
        count, columns = lesser(depth, X.rows - start), (np.intp(0), X.columns)
        pack_transposed((X, shift, None), (start, start + count), columns, panel, (size, stride))
        rows, stream_rows = (start, start + count), stream_rows_of(X)
        _pack_extras(extras, centres, rows, panel[X.columns * stride :], stride, stream_rows)
        if weights.size:
            fill_rows(panel[size * stride :], count, 0.0, weights, start, stream_rows)
        for column in range(size + 1 if count % LANES else 0):  # the last vector's spare lanes
            store(line(panel), vectors(1), column * stride + count, LANES)
        _add_products(panel, stride, count, size, out)


@allocating
def thin_gram(X: Any, shift: Any, weights: Any, extras: Any, centres: Any, ones: bool) -> Any:
    size = X.columns + len(extras) + ones
    depth = round_up(lesser(X.rows + 1, greater(128, lesser(256, _BLOCK_CELLS // size))), LANES**2)
    out = np.zeros((size + LANES) * (size + LANES))
    panel = aligned_empty((size + 3) * (depth + LANES), out)
    streamed = in_streams(X, depth)
    operands = streamed, shift, weights, _viewed(extras, stream_rows_of(streamed)), centres, ones
    _add_blocks(operands, size, depth, panel, out)
    return out
