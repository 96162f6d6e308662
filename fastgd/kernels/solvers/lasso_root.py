"""The minimum of ½‖root @ step + residual‖² plus l1, within bounds, where digits are scarce.

A Hessian squares the condition number. This keeps a QR factor of the root's free columns instead,
and only ever moves downhill from the start, so the fall that it adds up cannot cancel.

`model` is (columns, errors, l1, lower): the root's transpose, and each column's rounding error.
`free` is an `ActiveSet`, with Q's columns as the rows of `basis`. `state` is (theta, its signs,
the residual, the fall so far).
"""

from typing import Any

import numpy as np

from fastgd.kernels.algebra.cholesky import subtract_multiple
from fastgd.kernels.algebra.triangular import backward, forward
from fastgd.kernels.products.block import dot
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.solvers.active_set import ActiveSet, approach, remove, slide
from fastgd.runtime.jit import helper, kernel

_ROUNDS = 20_000
#: What is known of a variable: that it can be tried, has been to no avail, or is in the factor.
_OUTSIDE, _TRIED, _MEMBER = 0.0, 1.0, 2.0


@helper
def _append(model: Any, free: Any, basis: Any, count: int, j: int) -> bool:
    """Make variable j the factor's next, unless the others can stand in for it.

    In that case `work[1]` is left with the step that moves j by 1 and changes no score.
    """
    (columns, errors, _, _), (R, members, _, work) = model, free
    rest, blend = basis[count], work[1][:count]
    for i in range(rest.size):
        rest[i] = columns[j, i]
    for t in range(count):
        blend[t] = 0.0
    for _ in range(2):  # the second round takes out what rounding left of the first
        for t in range(count):
            overlap = dot(basis[t], rest)
            subtract_multiple(rest, overlap, basis[t])
            blend[t] -= overlap
            R[t, count] = -blend[t]
    backward(R, blend)
    length, error = np.sqrt(dot(rest, rest)), errors[j]
    for t in range(count):
        error += abs(blend[t]) * errors[members[t]]
    members[count], work[1][count], R[count, count] = j, 1.0, length
    if count == rest.size or not length > error:
        return False
    for i in range(rest.size):
        rest[i] /= length
    return True


@helper
def _exchange(model: Any, free: Any, count: int, state: Any) -> int:
    """Slide down l1 where no score changes. Returns the place of the variable that reaches zero."""
    (_, errors, l1, _), (_, members, _, work), (theta, signs, _, fall) = model, free, state
    step, slope, noise = work[1][: count + 1], 0.0, 0.0
    for t in range(count + 1):
        j = members[t]
        if abs(step[t]) * errors[j] < 1e-13 * errors[members[count]]:
            step[t] = 0.0
        slope, noise = slope + l1[j] * signs[j] * step[t], noise + 1e-12 * l1[j] * abs(step[t])
    if not abs(slope) > noise:
        return -1
    for t in range(count + 1):
        step[t] *= -1.0 if slope > 0.0 else 1.0
    length, first = slide(members, step, np.inf, theta, signs)
    fall[0] += length * abs(slope) if first >= 0 else 0.0
    return first


@helper
def _settle(model: Any, free: Any, basis: Any, count: int, state: Any, status: Any) -> int:
    """Go to the minimum over the free variables, fixing any that reach zero. Returns how many."""
    (R, members, pulls, _), (theta, signs, residual, fall) = free, state
    for t in range(count):
        pulls[t] = model[2][members[t]] * signs[members[t]]
    forward(R, pulls[:count])
    for t in range(count):
        pulls[t] += dot(basis[t], residual)
    while True:
        length, first = approach(free, count, theta, signs)
        for t in range(count):
            fall[0] += length * (1.0 - 0.5 * length) * pulls[t] * pulls[t]
            subtract_multiple(residual, length * pulls[t], basis[t])
            pulls[t] *= 1.0 - length
        if first < 0:
            return count
        status[members[first]] = _TRIED
        remove(free, count, first, basis)
        count -= 1


@helper
def _admit(model: Any, free: Any, basis: Any, count: int, state: Any, status: Any, j: int) -> int:
    """Free variable j, in place of another if need be. Returns the new count."""
    status[j] = _TRIED
    while not _append(model, free, basis, count, j):
        first = _exchange(model, free, count, state)
        if not 0 <= first < count:
            return count
        status[free[1][first]] = _TRIED
        remove(free, count, first, basis)
        count -= 1
    status[j] = _MEMBER
    return count + 1


@helper
def _violation(model: Any, state: Any, j: int) -> float:
    """How steeply J falls if variable j alone moves, in its own scale. Also sets its sign."""
    (columns, _, l1, lower), (theta, signs, residual, _) = model, state
    slope, scale = dot(columns[j], residual), np.sqrt(dot(columns[j], columns[j]))
    if l1[j] > 0.0 or lower[j] == 0.0:
        rising = theta[j] > 0.0 if theta[j] else slope < 0.0 or lower[j] == 0.0
        signs[j] = 1.0 if rising else -1.0
    slope += l1[j] * signs[j]
    pull = -slope * signs[j] if signs[j] and not theta[j] else abs(slope)
    return (pull - 1e-14 * l1[j]) / (scale if scale else 1e-300)


@kernel
def lasso_root_step(
    columns: Any, errors: Any, residual: Any, start: Any, l1: Any, lower: Any, out: Any
) -> float:
    """Write the step from `start` to the minimum to `out`, and return the fall."""
    (size, rank), model = columns.shape, (columns, errors, l1, lower)
    most = 1 + lesser(size, rank)
    R, basis, work = np.empty((most, most)), np.empty((most, rank)), np.zeros((7, size + 1))
    free, status, violations = (
        ActiveSet(R, np.empty(most, np.intp), work[2], work),
        work[3],
        work[4],
    )
    state = theta, signs, _, fall = out, work[5], residual, work[6]
    count, before = 0, 0.0
    for j in range(size):
        theta[j] = start[j]
    for kinked in (False, True):  # those that are never fixed at zero come first
        for j in range(size):
            _violation(model, state, j)
            if (kinked and theta[j] and signs[j]) or not (kinked or signs[j]):
                count = _admit(model, free, basis, count, state, status, j)
    count = _settle(model, free, basis, count, state, status)
    for index in range(_ROUNDS):
        fallen, steepest = fall[0] > before * (1 + 1e-10) or not index, 0.0
        for j in range(size):
            status[j] = _OUTSIDE if fallen and status[j] == _TRIED else status[j]
            violations[j] = _violation(model, state, j) if status[j] == _OUTSIDE else 0.0
            steepest = greater(steepest, violations[j])
        if not steepest > 1e-15 * np.sqrt(dot(residual, residual)):
            break
        before = fall[0]
        for j in range(size):
            if violations[j] >= 0.4 * steepest and _violation(model, state, j) >= 0.4 * steepest:
                count = _admit(model, free, basis, count, state, status, j)
                count = _settle(model, free, basis, count, state, status)
    for j in range(size):
        out[j] -= start[j]
    return fall[0]
