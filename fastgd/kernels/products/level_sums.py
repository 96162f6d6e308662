"""The part of a `Table`'s Gram matrix that its one-hot columns are in.

It is summed in a table with a row for each level. A row starts with the level's products with the
dense columns, the extras and the ones, padded to a multiple of four. Then come its products with
the levels of earlier factors. Row 0, and the first of those places, take what belongs to no level.
"""

from typing import Any

import numpy as np
from numba import intp, uintp

from fastgd.kernels.products.block import fill
from fastgd.kernels.products.dense import cells, line_shifts, matrix_lines
from fastgd.kernels.simd.memory import line, load, prefetch, store
from fastgd.kernels.simd.registers import LANES, LONG, quad, vector
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.storage import CODES_START, FIRST_LEVEL, VIEW
from fastgd.losses.workspace import BLOCK
from fastgd.runtime.jit import helper, kernel

#: A large table is far from cache, so a level's row is fetched this many rows before its turn.
_ROWS_AHEAD = 16


@helper
def _look_up(codes: Any, count: int, places: Any, out: Any, step: int) -> None:
    for row in range(count):
        out[uintp(row * step)] = places[codes[row]]


@helper
def _load_places(X: Any, order: Any, places: Any, start: int, count: int, out: Any) -> None:
    """For each row of the block, the table's row for its level of each factor in `order`."""
    for turn in range(order.size):
        factor = X.factors[order[turn]]
        first = factor[CODES_START] + X.first + start
        own = places[factor[FIRST_LEVEL] + order[turn] :]
        if factor[VIEW] == 0:
            _look_up(X.codes[0][first:], count, own, out[turn:], order.size)
        elif factor[VIEW] == 1:
            _look_up(X.codes[1][first:], count, own, out[turn:], order.size)
        else:
            _look_up(X.codes[2][first:], count, own, out[turn:], order.size)


@helper
def _deal(column: Any, weights: Any, count: int, records: Any, step: int) -> None:
    for row in range(count):
        records[uintp(row * step)] = column[row] * weights[row]


@helper
def _load_records(
    view: Any, extras: Any, centres: Any, block: Any, weights: Any, column: Any, records: Any
) -> None:
    """For each row of the block, its weighted dense cells, extras and one, side by side."""
    dense, (start, count), step = view[0], block, records.size // BLOCK
    for index in range(dense.columns):
        source = matrix_lines(vector(), dense, index, 1)
        shift = line_shifts(vector(), view, index, 1)
        for at in range(0, count, LANES):
            store(line(column), cells(view, source, shift, start + at, count - at), at, LANES)
        _deal(column, weights, count, records[index:], step)
    for index in range(len(extras)):
        fill(column, count, -centres[index], extras[index], start)
        _deal(column, weights, count, records[dense.columns + index :], step)
    for row in range(count):
        records[uintp(row * step + dense.columns + len(extras))] = weights[row]


@helper
def _add_block(
    rows: Any, factors: int, crossed: int, count: int, weights: Any, records: Any, table: Any
) -> None:
    (flat, width), step = table, records.size // BLOCK
    sums, source = line(flat), line(records)
    for row in range(count):
        own, weight = rows[row * factors :], weights[row]
        ahead = rows[lesser(row + _ROWS_AHEAD, count - 1) * factors :]
        for factor in range(crossed, factors):
            prefetch(vector(), sums, intp(ahead[factor]) * width, 0, 1)
        for factor in range(factors):
            base = intp(own[factor]) * width
            for at in range(0, step, 4):
                total = load(quad(), sums, base + at, 4) + load(quad(), source, row * step + at, 4)
                store(sums, total, base + at, 4)
            for earlier in range(lesser(factor, crossed)):
                flat[uintp(base + step + own[earlier])] += weight


@kernel
def add_level_sums(
    X: Any,
    shift: Any,
    weights: Any,
    extras: Any,
    centres: Any,
    order: Any,
    crossed: int,
    places: Any,
    table: Any,
) -> None:
    """Add to `table` for the factors in `order`, of which the first `crossed` have places in a row.

    `places` gives the table's row for each code of one factor after another, code 0 included.
    """
    step = (X.dense.columns + len(extras) + 4) // 4 * 4
    rows, records = np.empty(BLOCK * order.size, np.uint32), np.zeros(BLOCK * step)
    own, column = np.empty(BLOCK + LONG), np.empty(BLOCK + LONG)
    flat = table.reshape(table.size), greater(1, table.shape[1])
    for start in range(0, X.rows, BLOCK):
        count = lesser(BLOCK, X.rows - start)
        fill(own, count, 0.0 if weights.size else 1.0, weights, start)
        _load_places(X, order, places, start, count, rows)
        _load_records((X.dense, shift, None), extras, centres, (start, count), own, column, records)
        _add_block(rows, order.size, crossed, count, own, records, flat)


@kernel
def spread_out(table: Any, levels: Any, others: Any, corner: Any, padded: int) -> Any:
    """The flat upper triangle of the whole Gram matrix.

    `levels` is the column for each row of `table` but the first. `others` is that for each entry of
    a record, and `corner` their own upper triangle. The ones are last, and may have no column.
    """
    out, side, step = (
        np.zeros(padded * padded),
        intp(np.sqrt(corner.size)),
        (others.size + 3) // 4 * 4,
    )
    for a in range(others.size):
        for b in range(a, others.size - (others[-1] < 0)):
            out[others[a] * padded + others[b]] = corner[a * side + b]
    for row in range(levels.size):
        sums, own = table[1 + row], levels[row]
        out[own * padded + own] = sums[others.size - 1]
        for a in range(others.size - (others[-1] < 0)):
            out[lesser(own, others[a]) * padded + greater(own, others[a])] = sums[a]
        for a in range(lesser(row, sums.size - step - 1)):
            out[lesser(own, levels[a]) * padded + greater(own, levels[a])] = sums[step + 1 + a]
    return out
