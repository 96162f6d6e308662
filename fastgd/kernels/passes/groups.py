"""Sums for many small groups. Rows come sorted by group, and `starts` says where each begins."""

from typing import Any

import numpy as np
from numba import intp

from fastgd.kernels.products import gram
from fastgd.kernels.simd.scalars import greater
from fastgd.kernels.storage import NO_EXTRAS, NOTHING, Rows
from fastgd.runtime.jit import by_symbol, helper, kernel

_dense_gram = by_symbol(gram.dense_gram)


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
