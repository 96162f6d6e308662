"""Weighted Gram matrices of [X - shift | extras - centres | ones], upper triangle only."""

from typing import Any

import numpy as np
from numba import types

from fastgd.kernels.products.block import sparse_cell
from fastgd.kernels.products.thin_gram import thin_gram
from fastgd.kernels.simd.memory import line, lines, load, store
from fastgd.kernels.simd.registers import LANES, square, zeros_for
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.simd.tile import (
    aligned_zeros,
    lanes_of,
    pack,
    panel_index,
    round_up,
    strip_width,
    tile,
    upcoming,
)
from fastgd.runtime.jit import allocating, allocating_by_type, helper, kernel

# Deep enough to hide the tile's visit to the result; a strip still fits the first-level cache.
_DEPTH = 128
# From this many columns on, neither the panel nor the result is near. Blocks are then deeper, and
# a band of strips stays in the second-level cache while the panel goes past it once.
_CACHED_SIZE, _LONG_DEPTH, _BAND_STRIPS = 600, 256, 8


@helper
def _depth(size: int) -> int:
    return _DEPTH if size <= _CACHED_SIZE else _LONG_DEPTH


@helper
def _pack_column(values: Any, centre: float, count: int, panel: Any, strip: int) -> None:
    for row in range(count):
        panel[np.uintp(row * strip)] = values[row] - centre


@helper
def _weigh(panel: Any, weights: Any, count: int, shape: Any, weighted: Any) -> None:
    precision, lanes, (depth, strip) = zeros_for(panel, 1), lanes_of(panel), shape
    for base in range(0, panel.size, depth * strip):
        for row in range(count):
            for at in range(base + row * strip, base + (row + 1) * strip, lanes):
                store(
                    line(weighted),
                    load(precision, line(panel), at, lanes) * weights[row],
                    at,
                    lanes,
                )


@helper
def _add_upper(left: Any, right: Any, count: int, size: int, out: Any, X: Any, row: int) -> None:
    """out += left.T @ right on and above the diagonal, while X is fetched from `row` on."""
    strip, lanes = strip_width(right, size), lanes_of(right)
    shape, padded, last_row = (_depth(size), strip), round_up(size, lanes), row + _depth(size)
    rows_fetched = greater(1, count * 64 // greater(1, X.columns * X.values.itemsize))
    band = strip if size <= _CACHED_SIZE else _BAND_STRIPS * strip
    for first in range(0, padded, band):
        last = lesser(first + band, padded)
        for top in range(0, lesser(last, size), LANES):
            A = lines(square(), left, panel_index(shape, 0, top), 1, LANES), strip
            for begin in range(greater(first, top - top % strip), last, strip):
                column, end = greater(begin, top - top % lanes), lesser(begin + strip, last)
                B = right, panel_index(shape, 0, column), strip
                C = lines(square(), out, top * padded + column, padded, LANES)
                start, step = upcoming(X, row)
                tile(A, B, count, C, end - column, True, (start, step if row < last_row else 0))
                row = lesser(row + rows_fetched, last_row)


@allocating
def _tiled_gram(
    X: Any, shift: Any, weights: Any, extras: Any, centres: Any, ones: bool, precision: Any
) -> Any:
    size = X.columns + extras.shape[0] + ones
    strip, padded = strip_width(precision, size), round_up(size, lanes_of(precision))
    shape = depth, _ = _depth(size), strip
    panel = aligned_zeros(round_up(size, strip) * depth, precision)
    weighted = aligned_zeros(panel.size, precision) if weights.size else panel
    out = aligned_zeros(padded * padded, precision)
    for start in range(0, X.rows, depth):
        count = lesser(depth, X.rows - start)
        pack((X, shift, None), (start, start + count), (np.intp(0), X.columns), panel, shape)
        for extra in range(extras.shape[0]):
            target = panel[panel_index(shape, 0, X.columns + extra) :]
            _pack_column(extras[extra][start:], centres[extra], count, target, strip)
        if ones:
            target = panel[panel_index(shape, 0, size - 1) :]
            for row in range(count):
                target[np.uintp(row * strip)] = 1.0
        if weights.size:
            _weigh(panel, weights[start:], count, shape, weighted)
        _add_upper(weighted, panel, count, size, out, X, start + count)
    return out


@allocating_by_type
def _gram(operands: Any, precision: Any) -> Any:
    if precision == types.none:
        return lambda operands, precision: thin_gram(*operands)
    return lambda operands, precision: _tiled_gram(*operands, precision)


@kernel
def dense_gram(
    X: Any, shift: Any, weights: Any, extras: Any, centres: Any, ones: bool, precision: Any
) -> Any:
    """`extras` is (columns, rows). The result is padded. Sparse rows are spread out block by block.

    The register tile does the arithmetic in `precision`'s dtype. With None, the thin kernel does.
    """
    return _gram((X, shift, weights, extras, centres, ones), precision)


@kernel
def sparse_gram(
    X: Any, shift: Any, weights: Any, extras: Any, centres: Any, ones: bool, padded: int
) -> Any:
    """As `dense_gram`, in float64, at the cost of the square of each row's stored cells."""
    size = X.columns + extras.shape[0] + ones
    out = np.zeros(padded * padded)
    where, values = np.empty(size, np.intp), np.empty(size)
    for row in range(X.rows):
        count = 0
        for entry in range(X.starts[row], X.starts[row + 1]):
            where[count], values[count] = X.indices[entry], sparse_cell(X, shift, None, entry)
            count += 1
        for extra in range(size - X.columns):
            where[count] = X.columns + extra
            values[count] = extras[extra, row] - centres[extra] if extra < len(extras) else 1.0
            count += 1
        for a in range(count):
            weighted = values[a] * weights[row] if weights.size else values[a]
            for b in range(np.uintp(a), np.uintp(count)):
                low, high = lesser(where[a], where[b]), greater(where[a], where[b])
                out[np.uintp(low * padded + high)] += weighted * values[b]
    return out


@kernel
def mirrored(upper: Any, size: int, ones: bool) -> Any:
    """The whole symmetric matrix from a flat upper triangle, with the column of `ones` first."""
    padded, out = np.intp(np.sqrt(upper.size)), np.empty((size, size))
    last = size - ones
    for a in range(last):
        source, target = upper[a * padded + a :], out[a + ones][a + ones :]
        for b in range(target.size):
            target[b] = source[b]
    for a in range(size if ones else 0):
        out[0, (a + 1) % size] = upper[a * padded + last]
    for top in range(0, size, 8):  # few rows at once, so that they do not evict each other
        for j in range(top + 1, size):
            for i in range(np.uintp(top), np.uintp(lesser(top + 8, j))):
                out[np.uintp(j), i] = out[i, np.uintp(j)]
    return out
