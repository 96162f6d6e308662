"""Sums for many small groups. With `starts`, rows come sorted, and it says where each begins."""

from typing import Any

import numpy as np
from numba import intp, uintp

from fastgd.kernels.products import gram
from fastgd.kernels.simd.memory import line, lines, load, prefetch, spread, store
from fastgd.kernels.simd.registers import LANES, LONG, long_vector, multiply_add, square, vector
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.simd.tile import aligned_zeros, pack, round_up
from fastgd.kernels.storage import NO_EXTRAS, NOTHING, Rows
from fastgd.runtime.jit import by_symbol, helper, kernel

_dense_gram = by_symbol(gram.dense_gram)
#: A group's record is rows of padded width: its weight and count, a row of its own that the sums
#: are taken around, their sums, and then their products.
_WEIGHT, _PIVOT, _SUMS, PRODUCTS = range(4)
#: Rows are packed this many at a time. A record's first lines are fetched this many rows ahead.
_PACKED_ROWS, _AHEAD = 128, 12


@kernel
def order_by_group(codes: Any, count: int) -> Any:
    """Where each code's rows start when sorted, and their order: nothing if they are sorted."""
    starts, falls = np.zeros(count + 2, np.intp), 0
    for row in range(codes.size):
        starts[codes[row] + np.uintp(2)] += 1
        falls += row > 0 and codes[row] < codes[row - 1]
    for code in range(count + 1):
        starts[code + 1] += starts[code]
    order = np.empty(codes.size if falls else 0, np.intp)
    for row in range(order.size):
        order[np.uintp(starts[codes[row] + np.uintp(1)])] = row
        starts[codes[row] + np.uintp(1)] += 1
    return starts[:-1] if falls else starts[1:], order


@helper
def _upper(upper: Any, padded: int, a: int, b: int) -> float:
    return upper[a * padded + b] if a < b else upper[b * padded + a]


@kernel
def group_moments(
    cells: Any, width: int, weights: Any, starts: Any, precision: Any, means: Any, products: Any
) -> Any:
    """Each group's weight, the means of its flat rows of `width`, and their centred products.

    Sums are taken around a row of the group's own, so that far-off groups keep their digits.
    """
    totals = np.empty(starts.size - 1)
    for group in range(totals.size):
        first, last = starts[group], starts[group + 1]
        own, pivot = weights[first:last], first
        while own.size and pivot < last - 1 and not own[pivot - first]:
            pivot += 1
        rows, shift = (
            Rows(cells[first * width :], width, last - first, width, intp(0)),
            cells[pivot * width :],
        )
        upper = _dense_gram(rows, shift, own, NO_EXTRAS, NOTHING, True, precision)
        padded = intp(np.sqrt(upper.size))
        totals[group] = total = upper[width * padded + width]
        for a in range(width):
            mean = upper[a * padded + width] / total if total else 0.0
            means[group, a] = shift[a] + mean
            for b in range(a, width):
                centred = upper[a * padded + b] - mean * upper[b * padded + width]
                products[group, a, b] = products[group, b, a] = centred
    return totals


@helper
def _add_to_record(record: Any, cells: Any, weight: float, padded: int) -> None:
    """Only the upper triangle of the products is complete."""
    own, row, is_first = line(record), line(cells), record[0] == 0.0
    record[0], record[1] = record[0] + weight, record[1] + 1.0
    for at in range(0, padded, LANES):
        values = load(vector(), row, at, LANES)
        if is_first:
            store(own, values, _PIVOT * padded + at, LANES)
        apart = values - load(values, own, _PIVOT * padded + at, LANES)
        store(row, apart, at, LANES)
        weighted, sums = apart * weight, _SUMS * padded + at
        store(own, load(values, own, sums, LANES) + weighted, sums, LANES)
        for top in range(0, at + 1, LANES):
            products = lines(square(), record, (PRODUCTS + top) * padded, padded, LANES)
            column = spread(square(), lines(square(), cells, top, 1, LANES), 0)
            total = multiply_add(column, weighted, load(square(), products, at, LANES))
            store(products, total, at, LANES)


@kernel
def add_to_records(
    X: Any, targets: Any, weights: Any, codes: Any, first: int, records: Any
) -> None:
    """Add rows in any order to the `records` of the codes from `first` on, and pass over the rest.

    The (columns, rows) `targets` follow X's columns.
    """
    width, size = X.columns + len(targets), records.shape[1]
    padded, count = round_up(width, LANES), uintp(len(records))
    cells, mine = (
        aligned_zeros(_PACKED_ROWS * padded + LANES, records),
        np.empty(_PACKED_ROWS, np.intp),
    )
    for start in range(0, X.rows, _PACKED_ROWS):
        stop, found = lesser(start + _PACKED_ROWS, X.rows), 0
        for row in range(start, stop):
            mine[uintp(found)] = row
            found += uintp(codes[uintp(row)] - first) < count and not (
                weights.size and weights[row] == 0
            )
        if not found:
            continue
        pack(
            (X, None, None),
            (start, stop),
            (intp(0), X.columns),
            cells,
            (intp(_PACKED_ROWS), padded),
        )
        for place in range(len(targets)):
            for row in range(start, stop):
                cells[uintp((row - start) * padded + X.columns + place)] = targets[
                    place, uintp(row)
                ]
        for place in range(found):
            row = mine[uintp(place)]
            later = (codes[uintp(lesser(row + _AHEAD, X.rows - 1))] - first) * size
            prefetch(long_vector(), line(records), later, 0, 1)
            prefetch(long_vector(), line(records), later + LONG, 0, 1)
            record, weight = (
                records[uintp(codes[uintp(row)] - first)],
                weights[row] if weights.size else 1.0,
            )
            own = cells[uintp((row - start) * padded) :]
            if padded == LANES:  # the same, but with no loops left once it is compiled
                _add_to_record(record, own, weight, intp(LANES))
            else:
                _add_to_record(record, own, weight, padded)


@kernel
def moments_of_records(records: Any, totals: Any, rows: Any, means: Any, products: Any) -> None:
    """As `group_moments`, with each group's count of rows."""
    width = means.shape[1]
    padded = round_up(width, LANES)
    for group in range(len(records)):
        own = records[group]
        totals[group], rows[group] = own[_WEIGHT], own[_WEIGHT + 1]
        for a in range(width):
            mean = own[_SUMS * padded + a] / own[_WEIGHT] if own[_WEIGHT] else 0.0
            means[group, a] = own[_PIVOT * padded + a] + mean
            for b in range(a, width):
                centred = own[(PRODUCTS + a) * padded + b] - mean * own[_SUMS * padded + b]
                products[group, a, b] = products[group, b, a] = centred


@kernel
def group_scores(cells: Any, starts: Any, shifts: Any, thetas: Any, out: Any) -> None:
    """Add each row's score to `out`, by its own group's shift and theta."""
    width = shifts.shape[1]
    for group in range(starts.size - 1):
        shift, theta = shifts[group], thetas[group]
        for row in range(starts[group], starts[group + 1]):
            own, total = cells[row * width :], theta[0]
            for j in range(width):
                total += (own[j] - shift[j]) * theta[1 + j]
            out[row] += total


@kernel
def group_derivatives(cells: Any, starts: Any, shifts: Any, terms: Any, precision: Any) -> Any:
    """From the rows' weighted losses, slopes and curvatures, for each group a stack of vectors.

    First its cost, then its gradient, then how far each shifted column reaches, then its Hessian.
    """
    (values, slopes, curvatures), width = terms, shifts.shape[1]
    out = np.zeros((starts.size - 1, 4 + width, 1 + width))
    for group in range(len(out)):
        first, last, shift, own = starts[group], starts[group + 1], shifts[group], out[group]
        for row in range(first, last):
            own[0, 0] += values[row]
            own[1, 0] += slopes[row]
            for j in range(width):
                cell = cells[row * width + j] - shift[j]
                own[1, 1 + j] += slopes[row] * cell
                own[2, 1 + j] = greater(own[2, 1 + j], abs(cell))
        rows = Rows(cells[first * width :], width, last - first, width, intp(0))
        upper = _dense_gram(
            rows, shift, curvatures[first:last], NO_EXTRAS, NOTHING, True, precision
        )
        own[2, 0], padded = 1.0, intp(np.sqrt(upper.size))
        for a in range(1 + width):
            for b in range(1 + width):  # the ones come last in `upper`, and first here
                own[3 + a, b] = _upper(upper, padded, a - 1 if a else width, b - 1 if b else width)
    return out
