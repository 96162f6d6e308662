"""Plain Newton steps on a small problem, all in one call: Python would take longer than they do.

It goes on only while the Hessian is well conditioned, and leaves anything else to the general
solver. The proof of its answer is the same as any other's.

`problem` is ((X, y, weights, offset), shift, loss, (total weight, strengths, intercept)).
`terms` is (2, outputs, rows): each row's curvature and, for softmax, its probabilities.
"""

from typing import Any

import numpy as np

from fastgd.kernels.algebra import cholesky
from fastgd.kernels.passes import fused
from fastgd.kernels.passes.fused import COST, GRADIENT
from fastgd.kernels.products import gram
from fastgd.kernels.simd.scalars import greater
from fastgd.kernels.solvers import lasso
from fastgd.kernels.storage import NO_EXTRAS, NOTHING
from fastgd.runtime.jit import allocating, by_symbol, helper, steering

_cost_sums, _finish = by_symbol(fused.cost_sums), by_symbol(fused.finish)
_dense_gram, _mirrored = by_symbol(gram.dense_gram), by_symbol(gram.mirrored)
_pivoted_root, _substitute = by_symbol(cholesky.pivoted_root), by_symbol(cholesky.substitute)
_lasso_step = by_symbol(lasso.lasso_step)

#: A Hessian is used again only while every row has this share of its curvature left.
_KEPT = 0.75
_MOST_STEPS, _MOST_CUTS = 40, 12
#: The least pivot, and the range in which costs and curvatures keep all their digits.
_WEAKEST, TINY, HUGE = 1e-8, 1e-250, 1e250
_EPSILON = float(np.finfo(float).eps)


@allocating
def _evaluate(problem: Any, theta: Any, gradient: Any, terms: Any) -> float:
    (X, y, weights, offset), shift, loss, (weight, strengths, intercept) = problem
    sums = _cost_sums(X, y, weights, offset, shift, theta, loss[0], loss[1], True, None, terms)
    _finish(sums, theta, weight, strengths, intercept)
    cost = 0.0
    for output in range(theta.shape[0]):
        cost += sums[output, COST]
        for j in range(theta.shape[1]):
            gradient[output * theta.shape[1] + j] = sums[output, GRADIENT + j]
    return cost


@allocating
def _hessian(problem: Any, precision: Any, terms: Any, coupled: bool, lower: Any, H: Any) -> None:
    (X, _, weights, _), shift, _, (weight, strengths, intercept) = problem
    size, between = 1 + X.columns, np.empty(X.rows if coupled else 0)
    count, first = len(H) // size, 0 if intercept else 1
    for i in range(len(H)):
        for j in range(len(H)):
            H[i, j] = strengths[1, i % size] if i == j else 0.0
    for a in range(count):
        # Probabilities sum to one, so the blocks between classes also give each class's own.
        for b in range(a + coupled, count if coupled else a + 1):
            for row in range(between.size):
                both = terms[1, a, row] * terms[1, b, row]
                between[row] = both * weights[row] if weights.size else both
            factors = between if coupled else terms[0, a]
            upper = _dense_gram(X, shift, factors, NO_EXTRAS, NOTHING, True, precision)
            block = _mirrored(upper, size, True)
            for i in range(first, size):
                for j in range(first, size):
                    mean = block[i, j] / weight
                    H[a * size + i, a * size + j] += mean
                    if coupled:
                        H[b * size + i, b * size + j] += mean
                        H[a * size + i, b * size + j] = H[b * size + i, a * size + j] = -mean
    for j in range(size if coupled else 0):
        # Adding the same to every class changes nothing, so that direction is given a curvature.
        if strengths[0, j] == 0.0 and lower[j] < 0.0:
            stiffness = H[j, j]
            for a in range(j, len(H), size):
                for b in range(j, len(H), size):
                    H[a, b] += stiffness


@helper
def least_pivot(H: Any, shift: Any, size: int, scale: Any) -> float:
    """The least share of a variable that is more than rounding, or NaN if H is out of range."""
    least = _WEAKEST
    for j in range(len(H)):
        if H[j, j] and not TINY < H[j, j] < HUGE:
            return np.nan
        scale[j] = H[j, j] if H[j, j] else 1.0
        if shift is not None and j % size and H[j, j]:
            level = H[j - j % size, j - j % size]
            error = 16 * _EPSILON * shift[j % size - 1]
            least = greater(least, error * error * level / H[j, j])
    return least


@allocating
def _step(metric: Any, bounds: Any, theta: Any, gradient: Any, step: Any) -> float:
    """Write the Newton step, and return the fall that it promises: NaN if H cannot tell."""
    H, root, order = metric
    for at in range(theta.size):
        if gradient[at] and not H[at, at]:
            return np.nan
    if bounds is None:
        solved, gain = _substitute(root, order, gradient.reshape(1, gradient.size)), 0.0
        for at in range(theta.size):
            step[at] = -solved[0, at]
            gain -= 0.5 * step[at] * gradient[at]
    else:
        gain = _lasso_step(H, theta, gradient, bounds[0], bounds[1], step)
    return gain


@helper
def _retained(before: Any, now: Any) -> float:
    """The least share of any row's curvature that is left."""
    least = 1.0
    for i in range(before.size):
        if now[i] < least * before[i]:
            least = now[i] / before[i] if before[i] > 0.0 else 0.0
    return least


@steering
def newton(
    X: Any,
    y: Any,
    weights: Any,
    offset: Any,
    shift: Any,
    loss: Any,
    finishing: Any,
    lower: Any,
    bounds: Any,
    precision: Any,
    start: Any,
    coupled: bool,
    aim: float,
    enough: float,
    hessian_passes: float,
    rough: bool,
) -> Any:
    """Each point's flat theta, gradient and cost side by side, or none; and the passes. Then the
    last Newton step, its gain, the Hessian, and the place of the point at which that was measured.

    It ends when the gain is under `aim` of J, after a step from under `enough`. `bounds` is None,
    or l1 and the lower bound for each row of the Hessian, which costs `hessian_passes`.
    A `rough` run is only for a start, and ends at a gain of `enough`.
    """
    problem, count = ((X, y, weights, offset), shift, loss, finishing), start.size
    (outputs, size), H = start.shape, np.empty((count, count))
    points, work = np.empty((1 + _MOST_STEPS, 2 * count + 1)), np.empty((3, count))
    curvatures = np.empty(3 * outputs * X.rows)
    measured = curvatures[: outputs * X.rows]
    terms = curvatures[measured.size :].reshape(2, outputs, X.rows)
    step, scale, least = work[0], work[1], work[2]
    for at in range(count):
        points[0, at] = start[at // size, at % size]
    points[0, -1] = _evaluate(problem, start, points[0][count:], terms)
    metric, passes, measured_at = (H, H, np.empty(0, np.intp)), 1, 0
    last_gain, left, length, rounding = np.inf, 0.0, 1.0, 0.0
    for index in range(_MOST_STEPS if TINY < points[0, -1] < HUGE else 0):
        theta, gradient, cost = points[index][:count], points[index][count:-1], points[index, -1]
        gain = _step(metric, bounds, theta, gradient, step) if left >= _KEPT else np.inf
        allowed = aim * cost + rounding
        if gain <= allowed and last_gain <= enough * cost:
            return points[: index + 1], passes, step, gain, H, measured_at
        # A Hessian is kept if, at the present rate, steps will finish sooner than a new one would.
        serving = gain < np.inf and gain * (gain / last_gain) ** hessian_passes <= allowed
        if not serving:
            _hessian(problem, precision, terms, coupled, lower, H)
            measured_at = index
            passes, weakest = passes + 1, least_pivot(H, shift, size, scale)
            if not weakest < 1e-4:
                break
            for i in range(measured.size):
                measured[i] = curvatures[measured.size + i]
            if bounds is None:
                varying = 0
                for j in range(count):
                    least[j], varying = weakest, varying + (H[j, j] > 0.0)
                root, order = _pivoted_root(H, scale, least)
                if order.size < varying:
                    break
                metric = H, root, order
            gain = _step(metric, bounds, theta, gradient, step)
        if not gain < np.inf:
            break
        if rough and gain <= enough * cost:
            return points[: index + 1], passes, step, gain, H, measured_at
        reached, rounding = points[index + 1], 0.0
        for at in range(count):
            error = 2 * _EPSILON * (theta[at] + step[at])
            rounding += error * error * H[at, at]
        noise = 1e-13 * cost + 4 * np.sqrt(cost * rounding) + rounding
        for _ in range(_MOST_CUTS):
            for at in range(count):
                reached[at] = theta[at] + length * step[at]
            tried = reached[:count].reshape(outputs, size)
            reached[-1], passes = _evaluate(problem, tried, reached[count:], terms), passes + 1
            if cost - reached[-1] >= (1.0 if length > 1.0 else 0.1 * length) * gain - noise:
                break
            length *= 0.5 if reached[-1] < 2 * cost or length > 1.0 else 0.2
        else:
            break
        left = _retained(measured, curvatures[measured.size :]) if length == 1.0 else 0.0
        # A fall well beyond the promise means an exponential tail, where whole steps are too short.
        on_tail = cost - reached[-1] > (1.2 if length <= 1.0 else 1.6) * gain > 1e-3 * cost
        last_gain, length = gain, 2.0 if on_tail and bounds is None else 1.0
    return points[:0], passes, step, 0.0, H, measured_at
