"""A step of k-means in one read: each row's nearest centre, and the sums that move the centres."""

from typing import Any

import numpy as np
from numba import intp, uintp

from fastgd.kernels.simd.memory import line, lines, load, store
from fastgd.kernels.simd.registers import (
    LANES,
    TILE_VECTORS,
    first_lane,
    multiply_add,
    row_sums,
    square,
    vector,
)
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.simd.tile import aligned_zeros, lanes_of, pack, pack_transposed, tile, upcoming
from fastgd.runtime.jit import helper, kernel

#: A block's two panels and its scores have about this many cells each, to stay in cache.
_PANEL_CELLS = 2048


@helper
def _nearest(
    X: Any, block: Any, panel: Any, planes: Any, scores: Any, best: Any, labels: Any
) -> None:
    """The nearest centre has the highest score x·c − ½·c·c. LANES centres are tried at a time."""
    strip, depth, count, step = (
        TILE_VECTORS * lanes_of(panel),
        planes.shape[1],
        block[1] - block[0],
        best.size,
    )
    for row in range(count):
        best[row], labels[row] = -np.inf, 0.0
    for first in range(0, len(planes), LANES):
        height = lesser(LANES, len(planes) - first)
        A = lines(square(), planes, first * depth, depth, height), intp(1)
        for row in range(0, count, strip):
            C, ahead = (
                lines(square(), scores, row, step, height),
                upcoming(X, block[1] + row + first % strip),
            )
            tile(A, (panel, row * depth, strip), depth, C, lesser(strip, count - row), False, ahead)
        for centre in range(height):
            own, label = scores[centre * step :], best.dtype.type(first + centre)
            for row in range(count):
                better = own[row] > best[row]
                best[row], labels[row] = (
                    own[row] if better else best[row],
                    label if better else labels[row],
                )


@helper
def _add_rows(
    cells: Any, weights: Any, labels: Any, count: int, centres: Any, sums: Any, totals: Any
) -> float:
    """Add each row's difference from its centre to that centre's sums. Returns the cost."""
    width, cost = centres.shape[1], vector()
    for row in range(count):
        label, weight = intp(labels[row]), weights[row] if weights.size else 1.0
        totals[uintp(label)] += weight
        for at in range(0, width, LANES):
            own = label * width + at
            apart = load(cost, line(cells), row * width + at, LANES) - load(
                cost, line(centres), own, LANES
            )
            weighted = apart * weight
            cost = multiply_add(weighted, apart, cost)
            store(line(sums), load(cost, line(sums), own, LANES) + weighted, own, LANES)
    return first_lane(row_sums(cost))


@kernel
def lloyd_sums(X: Any, shift: Any, weights: Any, centres: Any, planes: Any, out: Any) -> Any:
    """Each centre's weighted sum of differences and its weight, and the sum of squared distances.

    `centres` is shifted, and padded to whole vectors. A row of `planes` is a centre and −½ of its
    square, in the dtype in which they are compared. Unless `out` is empty, it gets the labels.
    """
    strip, depth, width = TILE_VECTORS * lanes_of(planes), planes.shape[1], centres.shape[1]
    step = greater(1, lesser(256, _PANEL_CELLS // depth) // strip) * strip
    panel, cells = aligned_zeros(step * depth, planes), aligned_zeros(step * width + LANES, centres)
    scores, best, labels = (
        aligned_zeros(LANES * step, planes),
        aligned_zeros(step, planes),
        aligned_zeros(step, planes),
    )
    for row in range(step):
        panel[(row // strip * depth + depth - 1) * strip + row % strip] = 1.0
    sums, totals, cost = np.zeros(centres.shape), np.zeros(len(centres)), 0.0
    view, columns = (X, shift, None), (intp(0), X.columns)
    for start in range(0, X.rows, step):
        block = start, lesser(start + step, X.rows)
        pack_transposed(view, block, columns, panel, (depth, strip))
        _nearest(X, block, panel, planes, scores, best, labels)
        pack(view, block, columns, cells, (step, width))
        for row in range(block[1] - start if width > X.columns else 0):
            store(line(cells), vector(), row * width + X.columns, width - X.columns)
        cost += _add_rows(cells, weights[start:], labels, block[1] - start, centres, sums, totals)
        for row in range(block[1] - start if out.size else 0):
            out[start + row] = labels[row]
    return sums, totals, cost
