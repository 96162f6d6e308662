"""Pivoted Cholesky factors of features-sized matrices.

These are not LAPACK's because OpenBLAS's threads go on spinning after a call, on the cores that
the next pass needs. Rows are never swapped: row t of the factor belongs to variable `order[t]`.
"""

from typing import Any

import numpy as np

from fastgd.kernels.block import dot
from fastgd.runtime.jit import helper, kernel


@helper
def subtract_multiple(target: Any, factor: float, source: Any) -> None:
    for i in range(target.size):
        target[i] -= factor * source[i]


@kernel
def factor_rows(
    A: Any, left: Any, least: Any, scale: Any, factor: Any, order: Any, rank: int, most: int
) -> int:
    """Extend `factor` from `rank` rows to at most `most`, and return the new rank.

    A lacks what the earlier rows explain. `left` is the share of each variable's `scale` that
    remains to be explained; a variable is a pivot only while that is over its `least`.
    """
    first = rank
    while rank < most:
        pivot, largest = -1, 0.0
        for j in range(left.size):
            if left[j] > least[j] and left[j] > largest:
                pivot, largest = j, left[j]
        if pivot < 0:
            break
        row, root = factor[rank], np.sqrt(largest * scale[pivot])
        for j in range(row.size):
            row[j] = A[pivot, j]
        for earlier in range(first, rank):
            subtract_multiple(row, factor[earlier, pivot], factor[earlier])
        for j in range(row.size):
            row[j] /= root
            left[j] -= row[j] * row[j] / scale[j]
        for earlier in range(rank):
            row[order[earlier]] = 0.0
        row[pivot], left[pivot], order[rank] = root, 0.0, pivot
        rank += 1
    return rank


@kernel
def substitute(factor: Any, order: Any, right: Any) -> Any:
    """Solve factor.T @ factor @ x = b on the pivots, for each row b of `right`. The rest is 0."""
    out, rest, halfway = np.zeros(right.shape), np.empty(right.shape[1]), np.empty(order.size)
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
