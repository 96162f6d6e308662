"""A Newton step for each of many small problems."""

from typing import Any

import numpy as np

from fastgd.kernels.algebra import cholesky
from fastgd.kernels.simd.scalars import lesser
from fastgd.kernels.solvers import lasso
from fastgd.runtime.jit import by_symbol, kernel

_pivoted_root, _substitute = by_symbol(cholesky.pivoted_root), by_symbol(cholesky.substitute)
_lasso_step = by_symbol(lasso.lasso_step)
#: The columns of the report: the fall in J or NaN, the least pivot, and how many entries the data
#: determines.
GAIN, WEAKEST, RANK = range(3)


@kernel
def newton_steps(
    hessians: Any, gradients: Any, thetas: Any, bounds: Any, trusted: float, steps: Any, report: Any
) -> None:
    """`bounds` is each group's l1, and the lower bounds; or has no l1 if J is smooth.

    An entry with less than `trusted` of its curvature to itself does not move.
    """
    (l1, lower), size = bounds, thetas.shape[1]
    scale, least = np.empty(size), np.empty(size)
    for group in range(len(hessians)):
        H, gain, weakest, rank = hessians[group], 0.0, 1.0, size
        if len(l1):
            gain = _lasso_step(H, thetas[group], gradients[group], l1[group], lower, steps[group])
        else:
            for j in range(size):
                scale[j], least[j] = H[j, j] if H[j, j] > 0.0 else 1.0, trusted
            root, order = _pivoted_root(H, scale, least)
            solved, rank = _substitute(root, order, gradients[group : group + 1]), order.size
            for j in range(size):
                steps[group, j] = -solved[0, j]
                gain += 0.5 * solved[0, j] * gradients[group, j]
            for t in range(rank):
                weakest = lesser(weakest, root[t, order[t]] ** 2 / scale[order[t]])
        report[group, GAIN], report[group, WEAKEST], report[group, RANK] = gain, weakest, rank
