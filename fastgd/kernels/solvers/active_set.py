"""The moves of an active-set method, which keeps a triangular factor of its free variables.

A variable's sign is 1 or -1 if it may not cross zero, and otherwise 0.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.kernels.algebra.triangular import backward
from fastgd.kernels.simd.scalars import greater
from fastgd.runtime.jit import helper


class ActiveSet(NamedTuple):
    """The variables that are `free`."""

    factor: np.ndarray
    members: np.ndarray
    #: The inverse of the factor's transpose, times their slopes.
    pulls: np.ndarray
    scratch: np.ndarray


@helper
def _rotate(upper: Any, lower: Any, cosine: float, sine: float) -> None:
    for i in range(upper.size):
        a, b = upper[i], lower[i]
        upper[i], lower[i] = cosine * a + sine * b, cosine * b - sine * a


@helper
def remove(free: Any, count: int, place: int, basis: Any) -> None:
    """Take a column out of the factor, and rotate its rows, and any `basis`, back into shape."""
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
        _rotate(upper, lower, cosine, sine)
        if basis is not None:
            _rotate(basis[t], basis[t + 1], cosine, sine)


@helper
def slide(members: Any, step: Any, longest: float, theta: Any, signs: Any) -> Any:
    """Move along `step` until a variable reaches zero. Returns the length, and its place or -1."""
    length, first = longest, -1
    for t in range(step.size):
        j = members[t]
        if signs[j] * step[t] < 0.0 and -theta[j] / step[t] <= length:
            length, first = -theta[j] / step[t], t
    for t in range(step.size if length < np.inf else 0):
        j = members[t]
        moved = theta[j] + length * step[t]
        theta[j] = 0.0 if t == first or signs[j] * moved < 0.0 else moved
    return length, first


@helper
def approach(free: Any, count: int, theta: Any, signs: Any) -> Any:
    """Slide towards the minimum over the free variables."""
    R, members, pulls, work = free
    step = work[0][:count]
    for t in range(count):
        step[t] = -pulls[t]
    backward(R, step)
    return slide(members, step, 1.0, theta, signs)
