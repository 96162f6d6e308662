"""The minimum of a quadratic plus l1 on sparse columns, without forming its Hessian.

Coordinate descent finds which variables are not zero, but crawls on correlated columns. So it takes
turns with conjugate gradients on those variables, which keep their signs.

The intercept follows every move at no cost: each column counts as centred, by taking its weighted
mean times the sum of the rows' pulls from its slope.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.solvers.lasso import shrink
from fastgd.runtime.jit import allocating, helper, kernel

#: Sweeps go on until under this share of the variables change sign, or for at most so many.
_SETTLED_SHARE, _MOST_SWEEPS = 0.01, 10
#: A run of conjugate gradients ends at this share of its first squared residual.
_RUN_SHARE = 1e-4
#: A sweep is the last if it adds under this share of the fall, times the root of that beside J.
_LAST_SWEEP = 0.05
_MOST_ROUNDS, _FIRST_RUN, _LONGEST_RUN = 200, 10, 400


class Model(NamedTuple):
    """Compressed columns and the rows' curvatures; then a number for each column."""

    values: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    #: The Hessian's diagonal and the gradient, for centred columns and with l2.
    diagonal: np.ndarray
    gradient: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    lower: np.ndarray
    start: np.ndarray


@helper
def _dot(model: Any, j: int, pulls: Any) -> float:
    """Centred column j times `pulls`, whose last entry is the sum of the others."""
    first = second = 0.0
    entry, end = model.starts[j], model.starts[j + 1]
    while entry + 1 < end:  # two sums, since each addition waits for the last
        first += model.values[np.uintp(entry)] * pulls[model.rows[np.uintp(entry)]]
        second += model.values[np.uintp(entry + 1)] * pulls[model.rows[np.uintp(entry + 1)]]
        entry += 2
    if entry < end:
        first += model.values[entry] * pulls[model.rows[entry]]
    return first + second - model.means[j] * pulls[-1]


@helper
def _move(model: Any, j: int, change: float, total_weight: float, pulls: Any) -> None:
    for entry in range(np.uintp(model.starts[j]), np.uintp(model.starts[j + 1])):
        row = model.rows[entry]
        pulls[row] += change * model.values[entry] * model.weights[row]
    pulls[-1] += change * model.means[j] * total_weight


@helper
def _pulls_of(model: Any, members: Any, changes: Any, pulls: Any) -> None:
    """The weighted change of the scores, for `changes` of the `members`."""
    for row in range(pulls.size):
        pulls[row] = 0.0
    for t in range(members.size):
        j, change = members[t], changes[t]
        for entry in range(np.uintp(model.starts[j]), np.uintp(model.starts[j + 1])):
            pulls[model.rows[entry]] += change * model.values[entry]
    total = 0.0
    for row in range(model.weights.size):
        pulls[row] *= model.weights[row]
        total += pulls[row]
    pulls[-1] = total


@helper
def _slope(model: Any, j: int, theta: Any, pulls: Any) -> float:
    return model.gradient[j] + model.l2[j] * (theta[j] - model.start[j]) + _dot(model, j, pulls)


@helper
def _sweep(model: Any, members: Any, total_weight: float, theta: Any, pulls: Any) -> Any:
    """The fall, how many signs changed, and the largest KKT violation as a share of l1."""
    fall, flips, worst = 0.0, 0, 0.0
    for j in members:
        curvature, old, slope = model.diagonal[j], theta[j], _slope(model, j, theta, pulls)
        new = shrink(old - slope / curvature, model.l1[j] / curvature, model.lower[j])
        if new != old:
            _move(model, j, new - old, total_weight, pulls)
            fall -= (new - old) * (slope + 0.5 * curvature * (new - old))
            fall -= model.l1[j] * (abs(new) - abs(old))
            worst = greater(worst, abs(new - old) * curvature / model.l1[j])
            theta[j], flips = new, flips + (new * old <= 0.0)
    return fall, flips, worst


@allocating
def _conjugate(model: Any, support: Any, most: int, theta: Any, pulls: Any) -> Any:
    """Improve the variables in `support`. Returns the fall, and whether none reached zero."""
    count, scratch = support.size, np.empty(pulls.size)
    work = np.zeros((5, count))
    slopes, residual, direction, product, step = work[0], work[1], work[2], work[3], work[4]
    size = 0.0
    for t in range(count):
        j = support[t]
        slopes[t] = _slope(model, j, theta, pulls) + model.l1[j] * (1.0 if theta[j] > 0 else -1.0)
        residual[t] = -slopes[t]
        size += residual[t] * residual[t] / model.diagonal[j]
    first = last = size
    for _ in range(most):
        if not size > _RUN_SHARE * first:
            break
        for t in range(count):
            direction[t] = residual[t] / model.diagonal[support[t]] + size / last * direction[t]
        _pulls_of(model, support, direction, scratch)
        bend = 0.0
        for t in range(count):
            product[t] = _dot(model, support[t], scratch) + model.l2[support[t]] * direction[t]
            bend += product[t] * direction[t]
        if not bend > 0.0:
            break
        length, last, size, crossed = size / bend, size, 0.0, 0
        for t in range(count):
            step[t] += length * direction[t]
            residual[t] -= length * product[t]
            size += residual[t] * residual[t] / model.diagonal[support[t]]
            crossed += (theta[support[t]] + step[t]) * theta[support[t]] < 0.0
        if crossed > 1 + 4 * _SETTLED_SHARE * count:
            break
    length = 1.0
    for _ in range(_MOST_SWEEPS):  # the step is cut back until it helps, with its crossings stopped
        fall, stopped = 0.0, False
        for t in range(count):
            own = theta[support[t]]
            crosses = (own + length * step[t]) * own < 0.0
            direction[t], stopped = -own if crosses else length * step[t], stopped or crosses
        _pulls_of(model, support, direction, scratch)
        for t in range(count):
            rise = _dot(model, support[t], scratch) + model.l2[support[t]] * direction[t]
            fall -= direction[t] * (slopes[t] + 0.5 * rise)
        if fall > 0.0:
            for t in range(count):
                theta[support[t]] += direction[t]
            for row in range(pulls.size):
                pulls[row] += scratch[row]
            return fall, not stopped
        length *= 0.3
    return 0.0, False


@kernel
def moments(values: Any, rows: Any, starts: Any, weights: Any, means: Any, squares: Any) -> None:
    """Write each column's weighted sum, and that of its squares."""
    for j in range(means.size):
        first = second = 0.0
        for entry in range(np.uintp(starts[j]), np.uintp(starts[j + 1])):
            weighted = values[entry] * weights[rows[entry]]
            first, second = first + weighted, second + weighted * values[entry]
        means[j], squares[j] = first, second


@kernel
def minimise(model: Any, members: Any, total_weight: float, limits: Any, theta: Any) -> float:
    """Move the `members` of theta, which starts as `model.start`, and return the model's fall.

    `limits` is (J, the fall under which the result has to serve as a proof, the KKT violation that
    such a one may have). Any other is solved the more closely the smaller its fall is beside J.
    """
    cost, small, allowed = limits
    pulls, support = np.zeros(model.weights.size + 1), np.empty(members.size, np.intp)
    fall, most = 0.0, _FIRST_RUN
    for _ in range(_MOST_ROUNDS):
        gained, count = 0.0, 0
        for _ in range(_MOST_SWEEPS):
            own, flips, worst = _sweep(model, members, total_weight, theta, pulls)
            gained, fall = gained + own, fall + own
            if fall > small and own <= _LAST_SWEEP * np.sqrt(fall / cost) * fall:
                return fall
            if flips <= _SETTLED_SHARE * members.size:
                break
        if worst <= allowed:
            break
        for j in members:
            support[count], count = j, count + (theta[j] != 0.0)
        own, clean = _conjugate(model, support[:count], most, theta, pulls)
        fall, gained, most = fall + own, gained + own, lesser(most * (1 + clean), _LONGEST_RUN)
        if fall > small and gained <= lesser(0.5, 3 * np.sqrt(fall / cost)) * fall:
            break
    return fall
