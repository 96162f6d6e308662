"""The minimum of a quadratic plus l1 on sparse columns, without forming its Hessian.

Coordinate descent finds which variables are not zero, but crawls on correlated columns. So it takes
turns with conjugate gradients on those variables, which keep their signs.

The intercept follows every move at no cost: each column counts as centred, by taking its weighted
mean times the sum of the rows' pulls from its slope.

For softmax there is a variable for each class and column, class by class. A row's Hessian is then a
diagonal less the outer product of its `couplings`, and the intercept is a column like any other.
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
#: A curvature is only rounding below this share of the terms that it is the difference of.
_CANCELLED = 1e-14
_MOST_ROUNDS, _FIRST_RUN, _LONGEST_RUN = 200, 10, 400


class Model(NamedTuple):
    """Compressed columns; two numbers for each class and row; then some for each variable."""

    values: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    weights: np.ndarray
    #: These have no rows, unless the loss is softmax.
    couplings: np.ndarray
    means: np.ndarray
    #: The Hessian's diagonal and the gradient, for centred columns and with l2.
    diagonal: np.ndarray
    gradient: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    lower: np.ndarray
    start: np.ndarray


@helper
def _place(model: Any, j: int) -> Any:
    """Variable j's class, and where its column's entries start and end."""
    own = 0
    if model.couplings.size:
        own, j = divmod(j, model.starts.size - 1)
    return own, np.uintp(model.starts[j]), np.uintp(model.starts[j + 1])


@helper
def _dot(model: Any, j: int, pulls: Any) -> float:
    """The Hessian's row j times the step that made `pulls`.

    `pulls` has a row for each class, and a last one: for softmax, the couplings times the step; and
    otherwise the sum of the first row, as its first entry.
    """
    own, start, end = _place(model, j)
    first = second = 0.0
    if model.couplings.size:
        for entry in range(start, end):
            row = model.rows[entry]
            pull = pulls[own, row] - model.couplings[own, row] * pulls[-1, row]
            first += model.values[entry] * pull
        return first
    one = np.uintp(1)
    while start + one < end:  # two sums, since each addition waits for the last
        first += model.values[start] * pulls[0, model.rows[start]]
        second += model.values[start + one] * pulls[0, model.rows[start + one]]
        start += one + one
    if start < end:
        first += model.values[start] * pulls[0, model.rows[start]]
    return first + second - model.means[j] * pulls[1, 0]


@helper
def _move(model: Any, j: int, change: float, total_weight: float, pulls: Any) -> None:
    own, start, end = _place(model, j)
    for entry in range(start, end):
        row = model.rows[entry]
        pulls[own, row] += change * model.values[entry] * model.weights[own, row]
    if not model.couplings.size:
        pulls[1, 0] += change * model.means[j] * total_weight
        return
    for entry in range(start, end):
        row = model.rows[entry]
        pulls[-1, row] += change * model.values[entry] * model.couplings[own, row]


@helper
def _pulls_of(model: Any, members: Any, changes: Any, pulls: Any) -> None:
    """What `_move` would give for `changes` of the `members`, with less work for each entry."""
    for own in range(len(pulls)):
        for row in range(pulls.shape[1]):
            pulls[own, row] = 0.0
    for t in range(members.size):
        (own, start, end), change = _place(model, members[t]), changes[t]
        for entry in range(start, end):
            pulls[own, model.rows[entry]] += change * model.values[entry]
    total = 0.0
    for own in range(len(model.weights)):
        if model.couplings.size:
            for row in range(pulls.shape[1]):
                pulls[-1, row] += model.couplings[own, row] * pulls[own, row]
        for row in range(pulls.shape[1]):
            pulls[own, row] *= model.weights[own, row]
            total += pulls[own, row]
    if not model.couplings.size:
        pulls[1, 0] = total


@helper
def _sign(value: float) -> float:
    return 1.0 if value > 0 else -1.0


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
            if model.l1[j]:
                worst = greater(worst, abs(new - old) * curvature / model.l1[j])
            theta[j], flips = new, flips + (new * old <= 0.0)
    return fall, flips, worst


@helper
def _common_curvature(model: Any, column: int, theta: Any) -> float:
    """That of moving a column's non-zero variables alike, or 0 if there are under two."""
    size, count, curvature = model.starts.size - 1, 0, 0.0
    for j in range(column, theta.size, size):
        count += theta[j] != 0.0
    if count < 2:
        return 0.0
    for entry in range(model.starts[column], model.starts[column + 1]):
        row, weight, coupling = model.rows[entry], 0.0, 0.0
        for own in range(len(model.weights)):
            if theta[own * size + column] != 0.0:
                weight += model.weights[own, row]
                coupling += model.couplings[own, row]
        curvature += model.values[entry] ** 2 * greater(weight - coupling**2, _CANCELLED * weight)
    return curvature + count * model.l2[column]


@helper
def _slide(model: Any, theta: Any, pulls: Any) -> float:
    """Move each column's non-zero variables alike, until one reaches zero. Returns the fall.

    Such a move changes softmax only through the other classes, which may be all but impossible. One
    variable at a time would crawl along it.
    """
    size, fall = model.starts.size - 1, 0.0
    for column in range(1, size):
        curvature = _common_curvature(model, column, theta)
        if not curvature > 0.0:
            continue
        slope = 0.0
        for j in range(column, theta.size, size):
            if theta[j] != 0.0:
                slope += _slope(model, j, theta, pulls) + model.l1[j] * _sign(theta[j])
        change = -slope / curvature
        for j in range(column, theta.size, size):
            if (theta[j] + change) * theta[j] < 0.0:
                change = -theta[j]
        for j in range(column, theta.size, size):
            if theta[j] != 0.0:
                _move(model, j, change, 0.0, pulls)
                theta[j] += change
        fall -= change * (slope + 0.5 * curvature * change)
    return fall


@allocating
def _conjugate(model: Any, support: Any, most: int, theta: Any, pulls: Any) -> Any:
    """Improve the variables in `support`. Returns the fall, and whether none reached zero."""
    count, scratch = support.size, np.empty(pulls.shape)
    work = np.zeros((5, count))
    slopes, residual, direction, product, step = work[0], work[1], work[2], work[3], work[4]
    size = 0.0
    for t in range(count):
        j = support[t]
        slopes[t] = _slope(model, j, theta, pulls) + model.l1[j] * _sign(theta[j])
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
            for output in range(len(pulls)):
                for row in range(pulls.shape[1]):
                    pulls[output, row] += scratch[output, row]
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
    pulls = np.zeros((len(model.weights) + 1, model.weights.shape[1]))
    support = np.empty(members.size, np.intp)
    fall, most = 0.0, _FIRST_RUN
    for _ in range(_MOST_ROUNDS):
        gained, count = 0.0, 0
        for _ in range(_MOST_SWEEPS):
            own, flips, worst = _sweep(model, members, total_weight, theta, pulls)
            if model.couplings.size:
                own += _slide(model, theta, pulls)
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
