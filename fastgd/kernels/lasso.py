"""The exact minimum of a quadratic plus l1, within bounds.

Coordinate descent guesses which variables are not zero, but crawls on correlated columns. So an
active-set method finishes the job. It keeps the Cholesky factor of the free variables, and changes
it by one column whenever a variable is freed or reaches zero.

`model` is (H, root, gradient, l1, lower). H squares the condition number, so where the caller has a
more accurate `root` of it, weak pivots are measured on that. Otherwise `root` is empty.
`free` is (R, members, pulls, work): the factor, its variables, R.T⁻¹ of their slopes, and scratch.
`state` is (theta, its step from the start, the slopes, the signs if free, which have kinks).
"""

from typing import Any

import numpy as np

from fastgd.kernels.block import dot
from fastgd.kernels.cholesky import subtract_multiple
from fastgd.kernels.scalars import greater, lesser
from fastgd.kernels.triangular import backward, forward, plain_root
from fastgd.runtime.jit import allocating, helper, kernel
from fastgd.runtime.linking import apart

_plain_root = apart(plain_root)
_SWEEPS, _ROUNDS = 30, 5000
#: From this many variables on, the register tile factors them faster than appending does.
_MANY = 48
#: With less than this share of its curvature left, H cannot tell a variable from the others.
_TRUSTED = 1e-9
#: A weak pivot magnifies rounding in later ones. The product of two shares has to be over this.
_TRUSTED_PAIR = 1e-12
#: The share that such a variable is given. Its step then runs on until some variable reaches zero.
_STAND_IN = 1e-13


@helper
def shrink(value: float, threshold: float, lower: float) -> float:
    """Move `value` towards zero by `threshold`, stopping there, and keep it at least `lower`."""
    return greater(lower, value - lesser(greater(value, -threshold), threshold))


@helper
def _sweep(model: Any, slope: Any, theta: Any) -> bool:
    """One round of coordinate descent, which keeps `slope` true. Returns whether a sign changed."""
    H, _, _, l1, lower = model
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
def _remeasure(model: Any, free: Any, column: Any, j: int) -> float:
    """Correct R's new `column` from the root, and return its squared pivot, or 0 for rounding."""
    (H, root, _, _, _), (R, members, _, work) = model, free
    blend, overlap = work[1][: column.size], work[2][: column.size]
    left = size = 0.0
    for _ in range(3):
        for t in range(column.size):
            blend[t], overlap[t] = column[t], 0.0
        backward(R, blend)
        left, size = 0.0, np.sqrt(H[j, j])
        for row in range(len(root)):
            rest = root[row, j]
            for t in range(column.size):
                rest -= blend[t] * root[row, members[t]]
            for t in range(column.size):
                overlap[t] += rest * root[row, members[t]]
            left += rest * rest
        forward(R, overlap)
        for t in range(column.size):
            column[t] += overlap[t]
            size += abs(blend[t]) * np.sqrt(H[members[t], members[t]])
    return left if left > 1e-27 * size * size else 0.0


@helper
def _append(model: Any, free: Any, count: int, j: int) -> bool:
    """Make variable j the factor's next. Returns whether the others cannot stand in for it."""
    H, root, (R, members, _, work) = model[0], model[1], free
    column, weakest = work[0][:count], 1.0
    for t in range(count):
        column[t] = H[j, members[t]]
        weakest = lesser(weakest, R[t, t] * R[t, t] / H[members[t], members[t]])
    forward(R, column)
    left = H[j, j] - dot(column, column)
    if not left > greater(_TRUSTED, _TRUSTED_PAIR / weakest) * H[j, j]:
        left = _remeasure(model, free, column, j) if root.size else 0.0
    for t in range(count):
        R[t, count] = column[t]
    R[count, count], members[count] = np.sqrt(left if left else _STAND_IN * H[j, j]), j
    return left > 0.0


@helper
def _remove(free: Any, count: int, place: int) -> None:
    """Take a column out of the factor, and rotate its rows back into a triangle."""
    R, members, pulls, _ = free
    for t in range(count):
        row = R[t][greater(place, t - 1) : count]
        for i in range(row.size - 1):
            row[i] = row[i + 1]
    for t in range(place, count - 1):
        members[t] = members[t + 1]
        upper, lower = R[t][t : count - 1], R[t + 1][t : count - 1]
        length = np.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        cosine, sine = upper[0] / length, lower[0] / length
        a, b = pulls[t], pulls[t + 1]
        pulls[t], pulls[t + 1] = cosine * a + sine * b, cosine * b - sine * a
        for i in range(upper.size):
            a, b = upper[i], lower[i]
            upper[i], lower[i] = cosine * a + sine * b, cosine * b - sine * a


@helper
def _settle(free: Any, count: int, theta: Any, signs: Any) -> int:
    """Go to the minimum over the free variables, fixing any that reach zero. Returns how many."""
    R, members, pulls, work = free
    while True:
        step = work[0][:count]
        for t in range(count):
            step[t] = -pulls[t]
        backward(R, step)
        length, first = 1.0, -1
        for t in range(count):
            j = members[t]
            if signs[j] * step[t] < 0.0 and -theta[j] / step[t] <= length:
                length, first = -theta[j] / step[t], t
        for t in range(count):
            j = members[t]
            moved = theta[j] + length * step[t]
            theta[j] = 0.0 if t == first or signs[j] * moved < 0.0 else moved
            pulls[t] *= 1.0 - length
        if first < 0:
            return count
        signs[members[first]] = 0.0
        _remove(free, count, first)
        count -= 1


@helper
def _measure(model: Any, start: Any, theta: Any, step: Any, slope: Any) -> float:
    """Set `step` and the quadratic's `slope` for theta, and return the fall since `start`."""
    H, root, gradient, l1, _ = model
    rise = 0.0
    for j in range(theta.size):
        step[j], slope[j] = theta[j] - start[j], gradient[j]
        rise += gradient[j] * step[j] + l1[j] * (abs(theta[j]) - abs(start[j]))
    for t in range(len(root) if root.size else len(H)):
        line = root[t] if root.size else H[t]
        if root.size or step[t]:
            image = dot(line, step)
            amount = image if root.size else step[t]
            subtract_multiple(slope, -amount, line)
            rise += 0.5 * amount * image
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
def _blur(H: Any, step: Any) -> float:
    """What H's own rounding can add to a step's fall."""
    total = 0.0
    for j in range(step.size):
        total += step[j] * step[j] * H[j, j]
    return 1e-16 * total


@helper
def _urge(model: Any, j: int, slope: float) -> float:
    """By how much a fixed variable's slope outweighs l1, beyond rounding, in its own scale."""
    H, _, gradient, l1, lower = model
    pull = -slope if lower[j] == 0.0 else abs(slope)
    return (pull - l1[j] - 1e-14 * (l1[j] + abs(gradient[j]))) / np.sqrt(H[j, j])


@allocating
def _factor_at_once(H: Any, free: Any, state: Any) -> int:
    """Free all that may be, if they are many and well conditioned. Returns how many were."""
    R, members, (theta, _, _, signs, kinked), count = free[0], free[1], state, 0
    for j in range(theta.size):
        if H[j, j] > 0.0 and (theta[j] or not kinked[j]):
            members[count], count = j, count + 1
    if count < _MANY:
        return 0
    own, root = np.empty((count, count)), np.zeros((count, count))
    for t in range(count):
        for u in range(t, count):
            own[t, u] = H[members[t], members[u]]
    if not _plain_root(own, root):
        return 0
    for t in range(count):
        if not root[t, t] * root[t, t] > np.sqrt(_TRUSTED_PAIR) * own[t, t]:
            return 0
    for t in range(count):
        signs[members[t]] = kinked[members[t]] * (1.0 if theta[members[t]] > 0.0 else -1.0)
        for u in range(t, count):
            R[t, u] = root[t, u]
    return count


@allocating
def _guess(model: Any, free: Any, start: Any, state: Any) -> int:
    """Free what coordinate descent leaves away from zero. Returns how many, or -1 if in doubt."""
    (H, root, gradient, l1, lower), (theta, _, slope, signs, kinked) = model, state
    for j in range(theta.size):
        theta[j], slope[j] = start[j], gradient[j]
        kinked[j] = H[j, j] > 0.0 and (l1[j] > 0.0 or lower[j] == 0.0)
    for _ in range(_SWEEPS):
        if not _sweep(model, slope, theta):
            break
    count = _factor_at_once(H, free, state)
    for kind in range(0 if count else 2):  # those that are never fixed at zero come first
        for j in range(theta.size):
            if kinked[j] == kind and H[j, j] > 0.0 and (theta[j] or not kind):
                if _append(model, free, count, j):
                    signs[j], count = kind * (1.0 if theta[j] > 0.0 else -1.0), count + 1
                elif kind or root.size:
                    theta[j] = 0.0 if kind else start[j]
                else:
                    return -1
    return count


@helper
def _admit(model: Any, free: Any, count: int, start: Any, state: Any, least: float) -> Any:
    """Free, one by one, the variables with an urge of `least`, settling after each.

    Returns the new count, and any variable that stayed although the others can stand in for it.
    """
    (H, root, gradient, l1, _), (theta, step, slope, signs, kinked) = model, state
    R, pulls, moved, level = free[0], free[2], False, root.size > 0 and not dot(l1, l1)
    for j in range(theta.size):
        if not kinked[j] or signs[j] or _urge(model, j, slope[j]) < least:
            continue
        own = gradient[j] + dot(H[j], step) if moved else slope[j]
        if _urge(model, j, own) < least:
            continue
        distinct = _append(model, free, count, j)
        if level and not distinct:  # where no score changes, only l1 could make a slope
            continue
        signs[j], moved = -1.0 if own > 0.0 else 1.0, True
        explained = dot(free[3][0][:count], pulls)
        pulls[count] = (own + l1[j] * signs[j] - explained) / R[count, count]
        stand_in = 1.5 * R[count, count]
        count = _settle(free, count + 1, theta, signs)
        if not distinct and signs[j] and R[count - 1, count - 1] < stand_in:
            return count, j
        for i in range(theta.size):
            step[i] = theta[i] - start[i]
    return count, -1


@kernel
def lasso_step(
    H: Any, root: Any, start: Any, gradient: Any, l1: Any, lower: Any, out: Any
) -> float:
    """Write the step from `start` to the minimum to `out`, and return the fall.

    The fall is NaN if it hangs on a direction whose curvature only a `root` could tell.
    """
    size, model = start.size, (H, root, gradient, l1, lower)
    R, members, work = np.empty((size, size)), np.empty(size, np.intp), np.zeros((9, size))
    state = theta, step, slope, signs, kinked = work[3], work[4], work[5], work[6], work[7]
    free, pulls = (R, members, work[8], work), work[8]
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
                most = greater(most, _urge(model, j, slope[j]))
        if settled:
            best, idle = greater(best, fall), 0 if fall > best else idle + 1
        if idle > 3:
            break
        # What rounding left of the last solve is solved for again.
        if not exact:
            count, settled = _settle(free, count, theta, signs), True
        elif most:
            count, stray = _admit(model, free, count, start, state, 0.4 * most)
            if stray >= 0 and not root.size:
                break
            if stray >= 0:
                theta[stray] = signs[stray] = kinked[stray] = 0.0  # only rounding told it apart
                count, settled = count - 1, False
        elif fall >= greater(0.999 * best, 0.0 if root.size else 1e4 * _blur(H, step)) - noise:
            return greater(best, 0.0)
        else:
            break
    # If it never got back to the start's level, that is no sign of a minimum there.
    return (abs(best) if best < -noise else greater(best, 0.0)) if root.size else np.nan
