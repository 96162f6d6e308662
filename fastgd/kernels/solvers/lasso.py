"""The exact minimum of a quadratic plus l1, within bounds.

Coordinate descent guesses which variables are not zero, but crawls on correlated columns. So an
active-set method finishes the job. It keeps the Cholesky factor of the free variables, and changes
it by one column whenever a variable is freed or reaches zero.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.kernels.algebra.cholesky import subtract_multiple
from fastgd.kernels.algebra.triangular import backward, forward, plain_root
from fastgd.kernels.products.block import dot
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.solvers.active_set import ActiveSet, approach, remove
from fastgd.runtime.jit import allocating, by_symbol, helper, kernel

_plain_root = by_symbol(plain_root)
_SWEEPS, _ROUNDS = 30, 5000
#: From this many variables on, the register tile factors them faster than appending does.
_MANY = 48
#: A pivot below this share of the terms that cancel in it may be only H's rounding.
_TRUSTED = 1e-11
#: The share that such a variable is given. Its step then runs on until some variable reaches zero.
_STAND_IN = 1e-13


class Model(NamedTuple):
    hessian: np.ndarray
    gradient: np.ndarray
    l1: np.ndarray
    lower: np.ndarray


class State(NamedTuple):
    theta: np.ndarray
    #: theta less the start, and the model's slopes there.
    step: np.ndarray
    slope: np.ndarray
    #: Each free variable's sign, and 1 for each variable that has a kink.
    signs: np.ndarray
    kinked: np.ndarray


@helper
def shrink(value: float, threshold: float, lower: float) -> float:
    """Move `value` towards zero by `threshold`, stopping there, and keep it at least `lower`."""
    return greater(lower, value - lesser(greater(value, -threshold), threshold))


@helper
def _sweep(model: Any, slope: Any, theta: Any) -> bool:
    """One round of coordinate descent, which keeps `slope` true. Returns whether a sign changed."""
    H, _, l1, lower = model
    changed = False
    for j in range(theta.size):
        if H[j, j] > 0.0:
            new = shrink(theta[j] - slope[j] / H[j, j], l1[j] / H[j, j], lower[j])
            if new != theta[j]:
                changed |= new * theta[j] <= 0.0
                subtract_multiple(slope, theta[j] - new, H[j])
                theta[j] = new
        elif l1[j] > 0.0:
            theta[j] = 0.0
    return changed


@helper
def _is_trusted(H: Any, free: Any, count: int, left: float) -> bool:
    """Whether `left`, the squared pivot of the factor's column `count`, is more than rounding."""
    R, members, _, work = free
    terms, weakest, blend = H[members[count], members[count]], 1.0, work[1][:count]
    for t in range(count):
        blend[t], weakest = R[t, count], lesser(weakest, R[t, t] ** 2 / H[members[t], members[t]])
    if left * weakest > 100 * _TRUSTED * terms:  # only a weak pivot makes large terms
        return True
    backward(R, blend)
    for t in range(count):
        terms += blend[t] * blend[t] * H[members[t], members[t]]
    return left > _TRUSTED * terms


@helper
def _append(model: Any, free: Any, count: int, j: int) -> bool:
    """Make variable j the factor's next. Returns whether the others cannot stand in for it."""
    H, (R, members, _, work) = model.hessian, free
    column, members[count] = work[0][:count], j
    for t in range(count):
        column[t] = H[j, members[t]]
    forward(R, column)
    for t in range(count):
        R[t, count] = column[t]
    left = H[j, j] - dot(column, column)
    distinct = _is_trusted(H, free, count, left)
    R[count, count] = np.sqrt(left if distinct else _STAND_IN * H[j, j])
    return distinct


@helper
def _settle(free: Any, count: int, theta: Any, signs: Any) -> int:
    """Go to the minimum over the free variables, fixing any that reach zero. Returns how many."""
    _, members, pulls, _ = free
    while True:
        length, first = approach(free, count, theta, signs)
        for t in range(count):
            pulls[t] *= 1.0 - length
        if first < 0:
            return count
        signs[members[first]] = 0.0
        remove(free, count, first, None)
        count -= 1


@helper
def _measure(model: Any, start: Any, theta: Any, step: Any, slope: Any) -> float:
    """Set `step` and the quadratic's `slope` for theta, and return the fall since `start`."""
    H, gradient, l1, _ = model
    rise = 0.0
    for j in range(theta.size):
        step[j], slope[j] = theta[j] - start[j], gradient[j]
        rise += gradient[j] * step[j] + l1[j] * (abs(theta[j]) - abs(start[j]))
    for j in range(theta.size):
        if step[j]:
            subtract_multiple(slope, -step[j], H[j])
            rise += 0.5 * step[j] * dot(H[j], step)
    return -rise


@helper
def _polish(H: Any, free: Any, count: int, start: Any, state: Any) -> None:
    """Take what is left of the last solve. The slopes feel all of it, even below theta's digits."""
    (R, members, pulls, _), (theta, step, slope, signs, _) = free, state
    backward(R, pulls[:count])
    for t in range(count):
        j = members[t]
        subtract_multiple(slope, pulls[t], H[j])
        if signs[j] * (theta[j] - pulls[t]) >= 0.0:
            theta[j] -= pulls[t]
        step[j], pulls[t] = theta[j] - start[j], 0.0


@helper
def _rounding(H: Any, step: Any) -> float:
    """What H's own rounding can add to a step's fall."""
    total = 0.0
    for j in range(step.size):
        total += step[j] * step[j] * H[j, j]
    return 1e-16 * total


@helper
def _violation(model: Any, j: int, slope: float) -> float:
    """By how much a fixed variable's slope outweighs l1, and its rounding, in its own scale."""
    H, gradient, l1, lower = model
    pull = -slope if lower[j] == 0.0 else abs(slope)
    return (pull - l1[j] - 1e-14 * (l1[j] + abs(gradient[j]))) / np.sqrt(H[j, j])


@allocating
def _factor_at_once(H: Any, free: Any, listed: int) -> int:
    """Factor the `listed` members, up to one that is in doubt. Returns how many that is."""
    R, members = free.factor, free.members
    own, root = np.empty((listed, listed)), np.zeros((listed, listed))
    for t in range(listed):
        for u in range(t, listed):
            own[t, u] = H[members[t], members[u]]
    _plain_root(own, root)
    for t in range(listed):
        for u in range(t, listed):
            R[t, u] = root[t, u]
        if not (R[t, t] > 0.0 and _is_trusted(H, free, t, R[t, t] ** 2)):
            return t
    return listed


@allocating
def _guess(model: Any, free: Any, start: Any, state: Any) -> int:
    """Free what coordinate descent leaves away from zero. Returns how many, or -1 if in doubt."""
    (H, gradient, l1, lower), (theta, _, slope, signs, kinked), members = model, state, free.members
    for j in range(theta.size):
        theta[j], slope[j] = start[j], gradient[j]
        kinked[j] = H[j, j] > 0.0 and (l1[j] > 0.0 or lower[j] == 0.0)
    for _ in range(_SWEEPS):
        if not _sweep(model, slope, theta):
            break
    listed = 0
    for kind in range(3):  # first those that are never fixed at zero, and last the newcomers
        for j in range(theta.size):
            own = (1 if start[j] else 2) if kinked[j] else 0
            if own == kind and H[j, j] > 0.0 and (theta[j] or not kind):
                members[listed], listed = j, listed + 1
    count = _factor_at_once(H, free, listed) if listed >= _MANY else 0
    for place in range(count, listed):
        j = members[place]
        if _append(model, free, count, j):
            count += 1
        elif kinked[j]:
            theta[j] = 0.0
        else:
            return -1
    for t in range(count):
        signs[members[t]] = kinked[members[t]] * (1.0 if theta[members[t]] > 0.0 else -1.0)
    return count


@helper
def _admit(model: Any, free: Any, count: int, start: Any, state: Any, least: float) -> int:
    """Free, one by one, the variables with a KKT violation of `least`, settling after each.

    Returns the new count, or -1 if a variable stayed although the others can stand in for it.
    """
    (H, gradient, l1, _), (theta, step, slope, signs, kinked) = model, state
    R, pulls, moved = free.factor, free.pulls, False
    for j in range(theta.size):
        if not kinked[j] or signs[j] or _violation(model, j, slope[j]) < least:
            continue
        own = gradient[j] + dot(H[j], step) if moved else slope[j]
        if _violation(model, j, own) < least:
            continue
        distinct = _append(model, free, count, j)
        signs[j], moved = -1.0 if own > 0.0 else 1.0, True
        explained = dot(free.scratch[0][:count], pulls)
        pulls[count] = (own + l1[j] * signs[j] - explained) / R[count, count]
        stand_in = 1.5 * R[count, count]
        count = _settle(free, count + 1, theta, signs)
        if not distinct and signs[j] and R[count - 1, count - 1] < stand_in:
            return -1
        for i in range(theta.size):
            step[i] = theta[i] - start[i]
    return count


@kernel
def lasso_step(H: Any, start: Any, gradient: Any, l1: Any, lower: Any, out: Any) -> float:
    """Write the step from `start` to the minimum to `out`, and return the fall.

    The fall is NaN if it hangs on a direction whose curvature only `lasso_root` could tell.
    """
    size, model = start.size, Model(H, gradient, l1, lower)
    R, members, work = np.empty((size, size)), np.empty(size, np.intp), np.zeros((9, size))
    state = theta, step, slope, signs, kinked = State(work[3], work[4], work[5], work[6], work[7])
    free, pulls = ActiveSet(R, members, work[8], work), work[8]
    count, settled = _guess(model, free, start, state), False
    best, idle, noise = -np.inf, 0, 0.0
    for j in range(size):
        noise += 1e-15 * (l1[j] + abs(gradient[j])) * abs(start[j])
    for _ in range(_ROUNDS if count >= 0 else 0):
        fall, most = _measure(model, start, theta, step, slope), 0.0
        for t in range(count):
            pulls[t] = slope[members[t]] + l1[members[t]] * signs[members[t]]
        forward(R, pulls[:count])
        exact = settled and dot(pulls[:count], pulls) <= 1e-8 * abs(fall) + noise
        if exact:
            _polish(H, free, count, start, state)
        for j in range(size if settled else 0):
            if fall >= best - 1e-12 * abs(best):
                out[j] = step[j]
            if kinked[j] and not signs[j]:
                most = greater(most, _violation(model, j, slope[j]))
        if settled:
            best, idle = greater(best, fall), 0 if fall > best else idle + 1
        if idle > 3:
            break
        # What rounding left of the last solve is solved for again.
        if not exact:
            count, settled = _settle(free, count, theta, signs), True
        elif most > 1e-5 * np.sqrt(_rounding(H, step)):  # or else it is the rounding of H @ step
            count = _admit(model, free, count, start, state, 0.4 * most)
            if count < 0:
                break
        elif fall >= greater(0.999 * best, 1e4 * _rounding(H, step)) - noise:
            return greater(best, 0.0)
        else:
            break
    return np.nan
