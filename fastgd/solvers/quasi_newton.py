"""L-BFGS in a metric that proves nothing: for very wide data, and for any function.

With l1 or bounds it is orthant-wise: a step keeps each coefficient's sign or stops it at zero.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point
from fastgd.objective.vectors import inner
from fastgd.solvers.driver import PLAUSIBLE, STALLED, Steps, Stop
from fastgd.solvers.line_search import Trial, search
from fastgd.solvers.secants import Secants


class Landscape(NamedTuple):
    """What the method needs of a problem."""

    evaluate: Callable[[np.ndarray], Point]
    #: A metric at a point: something with `solve(gradient, free)`.
    metric: Callable[[Point], Any]
    #: The gaps, at a point, to stop at and to be content with.
    allowed: Callable[[Point], tuple[float, float]]
    #: Asked when J has stopped falling between two points: why to stop, or None to go on.
    verdict: Callable[[Point, Point, float], Stop | None] = lambda *_: PLAUSIBLE
    penalty: Penalty | None = None
    #: After how many steps the metric is first measured again; 0 if it is constant.
    renewal: int = 0
    #: Asked of a point, its smallest subgradient and the metric, once a step would gain little.
    early: Callable[[Point, np.ndarray, Any], Stop | None] = lambda *_: None
    #: How many steps L-BFGS remembers.
    memory: int = 30


def _advance(
    landscape: Landscape, point: Point, steepest: np.ndarray, direction: np.ndarray, noise: float
) -> Trial | None:
    penalty = landscape.penalty
    if penalty:
        side = np.sign(np.where(point.theta == 0, -steepest, point.theta)) * penalty.kinked

    def along(length: float) -> Trial:
        theta = point.theta + length * direction
        if not penalty:
            reached = landscape.evaluate(theta)
            return Trial(length, reached, inner(reached.gradient, direction))
        moving = theta * side >= 0
        reached = landscape.evaluate(theta * moving + 0.0)
        return Trial(
            length, reached, inner(reached.gradient + penalty.l1 * side, direction * moving)
        )

    return search(along, Trial(0.0, point, inner(steepest, direction)), noise, 0.9, 1e30)


def _direction(
    landscape: Landscape, metric: Any, secants: Secants, point: Point
) -> tuple[np.ndarray, np.ndarray]:
    """The smallest subgradient, and the direction to search along."""
    penalty, steepest, free = landscape.penalty, point.gradient, None
    if penalty:
        steepest = penalty.steepest(point.theta, point.gradient)
        free = (point.theta != 0) | (steepest != 0) | ~penalty.kinked
    direction = secants.direction(steepest, lambda rest: metric.solve(rest, free), True, free)
    if (
        penalty
        and (wrong := penalty.kinked & (point.theta == 0) & (direction * steepest > 0)).any()
    ):
        free &= ~wrong
        direction = secants.direction(
            steepest * free, lambda rest: metric.solve(rest, free), True, free
        )
        direction[penalty.kinked & (point.theta == 0) & (direction * steepest > 0)] = 0.0
    return steepest, direction


def _hopeless(falls: list[float], aim: float, budget: float) -> bool:
    """Whether, at the present rate, `budget` steps will not bring the falls down to `aim`."""
    steps = len(falls) - 1
    if steps < max(6, budget / 8):
        return False
    window = min(5, steps // 2)
    before, lately = math.fsum(falls[-2 * window : -window]), math.fsum(falls[-window:])
    rate = min(1.0, lately / before) if before else 0.0
    return steps >= budget or lately * rate ** ((budget - steps) / window) > 1e3 * aim


def quasi_newton(landscape: Landscape, point: Point, budget: float = math.inf) -> Steps:
    """Descend from `point`, which is not yielded again. It gives up if `budget` steps won't do."""
    secants, metric = Secants(landscape.memory, point.theta.size), landscape.metric(point)
    falls, renew_at, mark = [0.0], landscape.renewal, point  # each step's fall is from its slopes
    for index in itertools.count():
        if index and index == renew_at:
            metric, renew_at = landscape.metric(point), index + min(index + 1, 25)
        steepest, direction = _direction(landscape, metric, secants, point)
        gain = -0.5 * inner(steepest, direction)
        aim, enough = landscape.allowed(point)
        if gain <= 20 * aim and (stop := landscape.early(point, steepest, metric)):
            return stop
        # The gap is judged by what the last quarter of the steps achieved, since one step's gain
        # says little when the metric is poor.
        recent = math.fsum(falls[-max(3, index // 4) :]) if index else 1e6 * gain
        if max(gain, recent) <= aim and gain >= 0:
            if stop := landscape.verdict(mark, point, gain):
                return stop
        elif recent > 1e3 * aim:
            mark = point
        if _hopeless(falls, aim, budget):
            break
        noise = 1e-13 * abs(point.cost) + 1e-6 * aim
        trial = _advance(landscape, point, steepest, direction, noise) if gain > 0 else None
        if trial is None or np.array_equal(trial.point.theta, point.theta):
            if gain <= enough and gain >= 0:
                return landscape.verdict(mark, point, 0.0) or PLAUSIBLE
            if not secants:
                break
            secants.clear()
            continue
        falls.append(abs(trial.length * (gain - 0.5 * trial.slope)))
        secants.add(point, trial.point)
        point = trial.point
        yield point
    return STALLED
