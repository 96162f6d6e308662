"""Small least-squares problems in one call: Python would take longer than their arithmetic.

As `newton`, it only answers where that is plainly safe, and leaves the rest to the general solver.
"""

from typing import Any

import numpy as np

from fastgd.kernels.algebra import cholesky
from fastgd.kernels.passes import compensated, fused
from fastgd.kernels.passes.fused import COST, GRADIENT
from fastgd.kernels.products import gram
from fastgd.kernels.products.block import dot
from fastgd.kernels.simd.scalars import greater
from fastgd.kernels.solvers import lasso
from fastgd.kernels.solvers.newton import HUGE, TINY, least_pivot
from fastgd.kernels.storage import NOTHING
from fastgd.runtime.jit import allocating, by_symbol, helper, kernel

_dense_gram, _mirrored = by_symbol(gram.dense_gram), by_symbol(gram.mirrored)
_pivoted_root, _substitute = by_symbol(cholesky.pivoted_root), by_symbol(cholesky.substitute)
_squared_sums, _unshifted = by_symbol(compensated.squared_sums), by_symbol(compensated.unshifted)
_finish, _lasso_step = by_symbol(fused.finish), by_symbol(lasso.lasso_step)

#: With no pivot below this, the Gram matrix alone gives about ten digits of each coefficient.
WELL_CONDITIONED = 1e-5
#: A cost this far below the terms that it is the sum of has lost too many digits.
CANCELLED = 1e-5


@helper
def _model(sums: Any, finishing: Any, H: Any, gradients: Any) -> bool:
    """Write J's Hessian and its gradients at the centres. Returns whether all are in range."""
    (weight, strengths, intercept), size = finishing, len(H)
    for i in range(len(sums)):
        own = H[i] if i < size else gradients[i - size]
        for j in range(size):
            counted = intercept or (i and j)
            own[j] = sums[i, j] / (weight if i < size else -weight) if counted else 0.0
            if own[j] and not TINY < sums[i, i] / weight < HUGE:
                return False
        if i < size:
            H[i, i] += strengths[1, i]
    return True


@helper
def _expand(sums: Any, H: Any, output: int, step: Any, gradient: Any, finishing: Any) -> float:
    """Move an output's `gradient` by `step`, and return its cost there: NaN if that cancels."""
    (weight, strengths, _), size = finishing, len(H)
    terms = sums[size + output, size + output] / weight
    cost = 0.5 * terms
    for j in range(size):
        rise = dot(H[j], step)
        cost += step[j] * (gradient[j] + 0.5 * rise) + strengths[0, j] * abs(step[j])
        gradient[j] += rise
        terms += step[j] * step[j] * H[j, j]
    return cost if cost >= CANCELLED * terms else np.nan


@allocating
def _steps(metric: Any, bounds: Any, theta: Any, gradients: Any) -> Any:
    """Each output's step to its minimum, and the fall in J: NaN if the Hessian cannot tell."""
    H, root, order = metric
    steps, fall = _substitute(root, order, gradients), 0.0
    for output in range(len(steps)):
        step = steps[output]
        if bounds is None:
            fall += 0.5 * dot(step, gradients[output])
            for j in range(step.size):
                step[j] = 0.0 - step[j]
        else:
            fall += _lasso_step(H, theta[output], gradients[output], bounds[0], bounds[1], step)
    return steps, fall


@allocating
def _measure(rows: Any, shift: Any, theta: Any, finishing: Any, gradients: Any) -> float:
    """J and its gradients from the residuals, in double-double arithmetic."""
    parts, cost = _squared_sums(rows[0], rows[1], rows[2], rows[2][:0], shift, theta), 0.0
    for output in range(len(theta)):
        for j in range(parts.shape[2]):
            parts[0, output, j] += parts[1, output, j]
    _finish(parts[0], theta, finishing[0], finishing[1], finishing[2])
    for output in range(len(theta)):
        cost += parts[0, output, COST]
        for j in range(theta.shape[1]):
            gradients[output, j] = parts[0, output, GRADIENT + j]
    return cost


@kernel
def solve(
    X: Any, y: Any, weights: Any, cells: Any, shift: Any, terms: Any, bounds: Any, precision: Any
) -> Any:
    """theta, the same for unshifted columns, and the gradient; then J at zero and at theta.

    The second is NaN if there is no answer. If `cells` is not empty, it holds X as a 2-D array, and
    theta gets every last digit. `terms` is (the penalty's strengths, whether there is an
    intercept), and `bounds` is None, or l1 and the lower bounds.
    """
    outputs, size, (strengths, intercept) = len(y), 1 + X.columns, terms
    found, H = np.zeros((3, outputs, size)), np.empty((size, size))
    theta, gradients, work = found[0], found[2], np.zeros((3, greater(size, outputs)))
    centres, scale, least, history = work[0], work[1][:size], work[2], np.zeros(2)
    for output in range(outputs if intercept else 0):
        theta[output, 0] = centres[output] = y[output, X.rows // 2]
    # The choice makes `centres` read-only, so that larger fits' compiled kernel serves.
    upper = _dense_gram(X, shift, weights, y, centres if outputs else NOTHING, True, precision)
    sums, history[1] = _mirrored(upper, size + outputs, True), np.nan
    weight, negatives = sums[0, 0], 0
    for row in range(weights.size):
        negatives += weights[row] < 0.0
    finishing = weight, strengths, intercept
    in_range = not negatives and _model(sums, finishing, H, gradients)
    if not (in_range and least_pivot(H, shift, size, scale) < WELL_CONDITIONED):
        return found, history
    varying = 0
    for j in range(size):
        least[j], varying = WELL_CONDITIONED, varying + (H[j, j] > 0.0)
    metric = H, H[:0], np.empty(0, np.intp)
    if bounds is None:
        root, order = _pivoted_root(H, scale, least)
        if order.size < varying:
            return found, history
        metric = H, root, order
    (steps, fall), cost = _steps(metric, bounds, theta, gradients), 0.0
    for output in range(outputs):
        at, centre = size + output, centres[output]
        history[0] += 0.5 * (sums[at, at] + centre * (2 * sums[at, 0] + centre * weight)) / weight
        cost += _expand(sums, H, output, steps[output], gradients[output], finishing)
        for j in range(size):
            theta[output, j] += steps[output, j]
            steps[output, j] = 0.0
    if cells.size and fall >= 0.0:
        cost = _measure((cells, y, weights), shift, theta, finishing, gradients)
        steps, fall = _steps(metric, bounds, theta, gradients)
        cost = greater(0.0, cost - fall) if cost < HUGE and fall >= 0.0 else np.nan
    # The last step may be below theta's rounding, yet matter to an intercept far from the data.
    given = _unshifted(theta, steps, shift)
    for output in range(outputs):
        for j in range(size):
            found[1, output, j] = given[output, j]
            theta[output, j] += steps[output, j]
    history[1] = cost if fall >= 0.0 and history[0] < HUGE else np.nan
    return found, history
