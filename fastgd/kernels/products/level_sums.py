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

#: A table of more levels than this is far from cache, so its rows are fetched before their turn.
_NEAR_TABLE = 1 << 13


@helper
def _look_up(codes: Any, count: int, places: Any, out: Any) -> None:
    for row in range(count):
        out[row] = places[codes[row]]


@helper
def _load_places(X: Any, order: Any, places: Any, start: int, count: int, out: Any) -> None:
    """For each factor in `order`, the table's row for each of the block's levels."""
    for turn in range(order.size):
        factor = X.factors[order[turn]]
        first = factor[CODES_START] + X.first + start
        own = places[factor[FIRST_LEVEL] + order[turn] :]
        if factor[VIEW] == 0:
            _look_up(X.codes[0][first:], count, own, out[turn])
        elif factor[VIEW] == 1:
            _look_up(X.codes[1][first:], count, own, out[turn])
        else:
            _look_up(X.codes[2][first:], count, own, out[turn])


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
def _add_quads(sums: Any, base: int, records: Any, at: int, quads: int) -> None:
    for own in range(0, 4 * quads, 4):
        total = load(quad(), sums, base + own, 4) + load(quad(), records, at + own, 4)
        store(sums, total, base + own, 4)


@helper
def _add_records(table: Any, first: Any, second: Any, count: int, records: Any, quads: int) -> None:
    """For one factor or two. Two take turns, so a level that repeats need not wait for its sum."""
    sums, source, width = line(table), line(records), table.shape[1]
    for row in range(count):
        _add_quads(sums, intp(first[row]) * width, source, row * 4 * quads, quads)
        if second is not None:
            _add_quads(sums, intp(second[row]) * width, source, row * 4 * quads, quads)


@helper
def _add_factors(table: Any, rows: Any, count: int, records: Any, quads: int) -> None:
    for factor in range(1, len(rows), 2):
        _add_records(table, rows[factor - 1], rows[factor], count, records, quads)
    if len(rows) % 2:
        _add_records(table, rows[len(rows) - 1], None, count, records, quads)


@helper
def _add_pairs(table: Any, step: int, own: Any, earlier: Any, count: int, weights: Any) -> None:
    """The products of one factor's levels with those of the `earlier` ones, three at a time."""
    left = len(earlier)
    while left:
        a, b, c = earlier[left - 1], earlier[greater(left - 2, 0)], earlier[greater(left - 3, 0)]
        for row in range(count):
            sums, weight = table[own[row]], weights[row]
            sums[uintp(step + a[row])] += weight
            if left > 1:
                sums[uintp(step + b[row])] += weight
            if left > 2:
                sums[uintp(step + c[row])] += weight
        left = greater(left - 3, 0)


@helper
def _add_block(rows: Any, crossed: int, count: int, weights: Any, records: Any, table: Any) -> None:
    step = records.size // BLOCK
    if step == 4:  # the usual sizes are compiled without their loop
        _add_factors(table, rows, count, records, intp(1))
    elif step == 8:
        _add_factors(table, rows, count, records, intp(2))
    else:
        _add_factors(table, rows, count, records, step // 4)
    for factor in range(1, len(rows)):
        _add_pairs(table, step, rows[factor], rows[: lesser(factor, crossed)], count, weights)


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
    rows, records = np.empty((order.size, BLOCK), np.uint32), np.zeros(BLOCK * step)
    own, column = np.empty(BLOCK + LONG), np.empty(BLOCK + LONG)
    for start in range(0, X.rows, BLOCK):
        count = lesser(BLOCK, X.rows - start)
        fill(own, count, 0.0 if weights.size else 1.0, weights, start)
        _load_places(X, order, places, start, count, rows)
        for factor in range(crossed, order.size if len(table) > _NEAR_TABLE else 0):
            for row in range(count):
                prefetch(vector(), line(table), intp(rows[factor, row]) * table.shape[1], 0, 1)
        _load_records((X.dense, shift, None), extras, centres, (start, count), own, column, records)
        _add_block(rows, crossed, count, own, records, table)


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
