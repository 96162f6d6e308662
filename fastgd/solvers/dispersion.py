"""A negative binomial fit that estimates its α.

Theta and α are fitted in turn. They are orthogonal in the likelihood, so a few turns are enough.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from fastgd.objective.dispersion import DispersionSlope
from fastgd.objective.problem import Problem
from fastgd.solvers.driver import STALLED, Steps

_MOST_TURNS = 100
#: α has settled when a turn changes it by less than this share, which moves J by its square.
_SETTLED = 1e-7
#: Beyond these, the counts are Poisson's, or nearly all zero.
_LEAST, _MOST = 1e-12, 1e12
#: The first search for α needs only this many digits, since theta has yet to move.
_ROUGH = 1e-2


def _best_alpha(
    slope: Callable[[float], float], guess: float, reach: float, digits: float
) -> float:
    """Where `slope` is zero: bracketed in steps from `reach` on, in its logarithm."""
    from scipy import optimize

    along = functools.cache(lambda at: slope(math.exp(at)))
    near, step = math.log(guess), -math.copysign(reach, along(math.log(guess)))
    while along(near) * along(far := near + step) > 0:
        if not _LEAST < math.exp(far) < _MOST:
            return 0.0 if step < 0 else _MOST
        near, step = far, math.copysign(min(4 * abs(step), 4.0), step)
    return math.exp(optimize.brentq(along, near, far, xtol=digits))


def solve(problem: Problem, start: np.ndarray | None, fit: Callable[..., Steps]) -> Steps:
    """`fit(problem, start)` solves for theta at a fixed α."""
    if problem.outputs > 1:
        raise ValueError("alpha is estimated for one target at a time: give it, or fit each alone")
    alpha, change, slope, theta = 0.0, math.inf, None, start
    for _ in range(_MOST_TURNS):
        steps = fit(problem.with_loss(problem.loss.fixed_at(alpha)), theta)
        try:
            while True:
                yield (point := next(steps))
        except StopIteration as end:
            stop, theta = end.value, point.theta
        stop = stop._replace(loss=dataclasses.replace(problem.loss, parameter=alpha))
        slope = slope or DispersionSlope(problem)
        at = functools.partial(slope, theta)
        if not alpha and not at(0.0) < 0:  # no more spread than Poisson's
            return stop
        reach, digits = (min(change / 4, 1.0), _SETTLED / 10) if alpha else (1.0, _ROUGH)
        better = _best_alpha(at, alpha or 1.0, reach, digits)
        if better == alpha or (alpha and better and abs(math.log(better / alpha)) < _SETTLED):
            return stop
        alpha, change = better, abs(math.log(better / alpha)) if alpha and better else 0.1
    return STALLED._replace(loss=stop.loss)
