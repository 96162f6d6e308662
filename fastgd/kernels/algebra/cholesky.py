"""Pivoted Cholesky factors of features-sized matrices.

These are not LAPACK's because OpenBLAS's threads go on spinning after a call, on the cores that
the next pass needs. Columns keep their places: row t of a root belongs to variable `order[t]`.
"""

from typing import Any

import numpy as np

from fastgd.kernels.products.block import dot
from fastgd.runtime.jit import helper, kernel


@helper
def subtract_multiple(target: Any, factor: float, source: Any) -> None:
    for i in range(target.size):
        target[i] -= factor * source[i]


@helper
def _subtract_rows(row: Any, root: Any, rank: int) -> None:
    """row -= root[:rank, rank] @ root[:rank, rank:], four rows for each write."""
    for t in range(0, rank - 3, 4):
        a, b, c, d = root[t][rank:], root[t + 1][rank:], root[t + 2][rank:], root[t + 3][rank:]
        fa, fb, fc, fd = a[0], b[0], c[0], d[0]
        for j in range(row.size):
            row[j] -= (fa * a[j] + fb * b[j]) + (fc * c[j] + fd * d[j])
    for t in range(rank - rank % 4, rank):
        subtract_multiple(row, root[t, rank], root[t][rank:])


@kernel
def pivoted_root(A: Any, scale: Any, least: Any) -> Any:
    """A root of A with a row for each pivot, and the pivots in order.

    The next pivot is the variable with the largest share of its `scale` left unexplained, as long
    as that share is over its `least`.
    """
    size, rank = len(scale), np.intp(0)
    root, order, left = np.zeros((size, size)), np.empty(size, np.intp), np.empty(size)
    for j in range(size):
        order[j], left[j] = j, A[j, j]
    while rank < size:  # columns are swapped into pivot order, so that each row is shorter
        best, largest = -1, 0.0
        for j in range(rank, size):
            share = left[j] / scale[order[j]]
            if share > largest and share > least[order[j]]:
                best, largest = j, share
        if best < 0:
            break
        order[rank], order[best] = order[best], order[rank]
        left[rank], left[best] = left[best], left[rank]
        for t in range(rank):
            root[t, rank], root[t, best] = root[t, best], root[t, rank]
        row, pivot = root[rank][rank:], np.sqrt(left[rank])
        for j in range(row.size):
            row[j] = A[order[rank], order[rank + j]]
        _subtract_rows(row, root, rank)
        scaling = 1.0 / pivot
        for j in range(row.size):
            row[j] *= scaling
            left[rank + j] -= row[j] * row[j]
        row[0] = pivot
        rank += 1
    for t in range(rank):
        for j in range(size):
            left[order[j]] = root[t, j]
        for j in range(size):
            root[t, j] = left[j]
    return root[:rank], order[:rank]


@kernel
def substitute(factor: Any, order: Any, right: Any) -> Any:
    """Solve factor.T @ factor @ x = b on the pivots, for each row b of `right`. The rest is 0."""
    out, work = np.zeros(right.shape), np.empty((2, right.shape[1]))
    rest, halfway = work[0], work[1]
    for case in range(right.shape[0]):
        for j in range(rest.size):
            rest[j] = right[case, j]
        for t in range(order.size):
            halfway[t] = rest[order[t]] / factor[t, order[t]]
            subtract_multiple(rest, halfway[t], factor[t])
        for t in range(order.size - 1, -1, -1):
            out[case, order[t]] = (halfway[t] - dot(factor[t], out[case])) / factor[t, order[t]]
    return out


@kernel
def inner(left: Any, right: Any) -> float:
    """The dot product of two flat arrays."""
    return dot(left, right)
