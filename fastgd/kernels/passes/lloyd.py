"""A step of k-means in one read: each row's nearest centre, and the sums that move the centres.

Centres are compared in float32, which is twice as fast. A row whose two best are too close for
that is measured again in float64, so the choice is always float64's.
"""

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
    where_greater,
    zeros_for,
)
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.simd.tile import aligned_zeros, lanes_of, pack, pack_transposed, tile, upcoming
from fastgd.kernels.storage import Rows, is_a
from fastgd.runtime.jit import allocating_by_type, helper, kernel

#: A block's two panels have about this many cells each, to stay in cache.
_PANEL_CELLS = 2048
#: A strip's fields: the best and second scores, the best's label, and then LANES centres' scores.
_BEST, _SECOND, _LABEL, _SCORES = range(4)
#: Two float32 scores differ by less than this, for each product in them, only through rounding.
_ROUNDING = 2.0**-22
#: Below this, products have lost digits to float32's range.
_TINY = 1e-30


@helper
def _keep_best(fields: Any, strip: int, first: int, height: int) -> None:
    """Compare the scores of `height` centres, from `first` on, with the best so far."""
    zeros, lanes, own = zeros_for(fields, 1), lanes_of(fields), line(fields)
    for at in range(0, strip, lanes):
        best, second, label = zeros - np.inf, zeros - np.inf, zeros
        if first:
            best = load(zeros, own, _BEST * strip + at, lanes)
            second = load(zeros, own, _SECOND * strip + at, lanes)
            label = load(zeros, own, _LABEL * strip + at, lanes)
        centre = zeros + float(first)
        for place in range(height):
            score = load(zeros, own, (_SCORES + place) * strip + at, lanes)
            loser = where_greater(best, score, score, best)
            second = where_greater(loser, second, loser, second)
            label = where_greater(score, best, centre, label)
            best, centre = where_greater(score, best, score, best), centre + 1.0
        store(own, best, _BEST * strip + at, lanes)
        store(own, second, _SECOND * strip + at, lanes)
        store(own, label, _LABEL * strip + at, lanes)


@helper
def _write_labels(
    fields: Any, strip: int, panel: Any, depth: int, reach: float, labels: Any
) -> None:
    """A row in doubt gets -1. `reach` is the longest centre's square."""
    zeros, lanes, own = zeros_for(fields, 1), lanes_of(fields), line(fields)
    for at in range(0, strip, lanes):
        size = zeros + reach  # with the row's square, it bounds the terms of any score
        for level in range(depth - 1):
            cells = load(zeros, line(panel), level * strip + at, lanes)
            size = multiply_add(cells, cells, size)
        lead = load(zeros, own, _BEST * strip + at, lanes) - load(
            zeros, own, _SECOND * strip + at, lanes
        )
        label = load(zeros, own, _LABEL * strip + at, lanes)
        doubt = size * (_ROUNDING * (depth + 2)) + _TINY
        store(line(labels), where_greater(lead, doubt, label, zeros - 1.0), at, lanes)


@helper
def _label_block(
    X: Any, block: Any, panel: Any, planes: Any, reach: float, fields: Any, labels: Any
) -> None:
    """The nearest centre has the highest score x·c − ½·c·c. LANES centres are tried at a time."""
    strip, depth = TILE_VECTORS * lanes_of(panel), planes.shape[1]
    for row in range(0, block[1] - block[0], strip):
        for first in range(0, len(planes), LANES):
            height = lesser(LANES, len(planes) - first)
            A = lines(square(), planes, first * depth, depth, height), intp(1)
            C = lines(square(), fields, _SCORES * strip, strip, height)
            ahead = upcoming(X, block[1] + row + first % strip)
            tile(A, (panel, row * depth, strip), depth, C, strip, False, ahead)
            _keep_best(fields, strip, first, height)
        _write_labels(fields, strip, panel[row * depth :], depth, reach, labels[row:])


@helper
def _apart(rows: Any, row: int, centres: Any, centre: int, at: int) -> Any:
    """A vector of a row less a centre. `rows` is flat cells, their stride, width and shift."""
    values, stride, columns, shift = rows
    cells = load(vector(), line(values), row * stride + at, columns - at)
    cells = cells - load(vector(), line(shift), at, LANES)
    return cells - load(vector(), line(centres), centre * centres.shape[1] + at, LANES)


@helper
def _distance(rows: Any, row: int, centres: Any, centre: int) -> float:
    squares = vector()
    for at in range(0, centres.shape[1], LANES):
        apart = _apart(rows, row, centres, centre, at)
        squares = multiply_add(apart, apart, squares)
    return first_lane(row_sums(squares))


@helper
def _nearest(rows: Any, row: int, centres: Any) -> int:
    least, nearest = np.inf, intp(0)
    for centre in range(len(centres)):
        distance = _distance(rows, row, centres, centre)
        if distance < least:
            least, nearest = distance, centre
    return nearest


@helper
def _add_rows(
    rows: Any, weights: Any, labels: Any, count: int, centres: Any, sums: Any, totals: Any
) -> float:
    """Add each row's difference from its centre to that centre's sums. Returns the cost."""
    width, cost = centres.shape[1], vector()
    for row in range(count):
        label, weight = intp(labels[row]), weights[row] if weights.size else 1.0
        if label < 0:
            labels[row] = label = _nearest(rows, row, centres)
        totals[uintp(label)] += weight
        own = vector()
        for at in range(0, width, LANES):
            apart, place = _apart(rows, row, centres, label, at), label * width + at
            weighted = apart * weight
            own = multiply_add(weighted, apart, own)
            store(line(sums), load(vector(), line(sums), place, LANES) + weighted, place, LANES)
        cost += own
    return first_lane(row_sums(cost))


@allocating_by_type
def _as_rows(X: Any, block: Any, shift: Any, room: Any) -> Any:
    """A block as `_apart` takes it. Column-major data is turned into `room`."""

    def of_rows(X: Any, block: Any, shift: Any, room: Any) -> Any:
        return X.values[block[0] * X.stride :], X.stride, X.columns, shift

    def of_columns(X: Any, block: Any, shift: Any, room: Any) -> Any:
        pack((X, None, None), block, (intp(0), X.columns), room, (block[1] - block[0], shift.size))
        return room, shift.size, X.columns, shift

    return of_rows if is_a(X, Rows) else of_columns


@kernel
def lloyd_sums(X: Any, shift: Any, weights: Any, centres: Any, planes: Any, out: Any) -> Any:
    """Each centre's weighted sum of differences and its weight, and the sum of squared distances.

    `centres` is shifted. It and `shift` are padded to whole vectors. A row of `planes` is a centre
    and −½ of its square, in float32. Unless `out` is empty, it gets the labels.
    """
    strip, depth, width = TILE_VECTORS * lanes_of(planes), planes.shape[1], centres.shape[1]
    step = greater(1, lesser(256, _PANEL_CELLS // depth) // strip) * strip
    panel, cells = aligned_zeros(step * depth, planes), aligned_zeros(step * width + LANES, centres)
    fields, labels = aligned_zeros((_SCORES + LANES) * strip, planes), aligned_zeros(step, planes)
    reach = 0.0
    for centre in range(len(planes)):
        reach = greater(reach, -2.0 * planes[centre, depth - 1])
    for row in range(step):
        panel[(row // strip * depth + depth - 1) * strip + row % strip] = 1.0
    sums, totals, cost = np.zeros(centres.shape), np.zeros(len(centres)), 0.0
    view, columns = (X, shift, None), (intp(0), X.columns)
    for start in range(0, X.rows, step):
        block = start, lesser(start + step, X.rows)
        pack_transposed(view, block, columns, panel, (depth, strip))
        _label_block(X, block, panel, planes, reach, fields, labels)
        rows = _as_rows(X, block, shift, cells)
        cost += _add_rows(rows, weights[start:], labels, block[1] - start, centres, sums, totals)
        for row in range(block[1] - start if out.size else 0):
            out[start + row] = labels[row]
    return sums, totals, cost
