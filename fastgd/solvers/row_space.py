"""Newton's method with one unknown for each row, whose steps cost rows³ and no pass."""

import math

import numpy as np

from fastgd.kernels.newton import KEPT
from fastgd.objective.problem import Point, Problem
from fastgd.objective.row_space import RowSpace, Singular
from fastgd.objective.vectors import inner
from fastgd.solvers.driver import CONVERGED, STALLED, Steps
from fastgd.solvers.guide import LEAST_DAMPING, next_damping
from fastgd.solvers.line_search import Trial, search

_MOST_STEPS, _MOST_LIFTS = 200, 4
#: The relative gap to aim for, which leaves the coefficients about seven digits.
_AIM = 1e-15


def _advance(space: RowSpace, point: Point, step: np.ndarray, gain: float) -> Trial | None:
    def along(length: float) -> Trial:
        reached = space.evaluate(point.theta + length * step)
        return Trial(length, reached, inner(reached.gradient, step))

    # A trial costs next to nothing here, so the search is close.
    return search(along, Trial(0.0, point, -2 * gain), 1e-12 * abs(point.cost), 0.1, 1e6)


def _settle(space: RowSpace, point: Point, damping: float) -> Point:
    """Step until only rounding is left to gain."""
    last_gain = math.inf
    for _ in range(_MOST_STEPS):
        change = (curvature := space.curvature(point.theta, damping)) / space.metric
        if not (change.min() > 0.9 and change.max() < 1.1):
            space.factor(curvature)
        step, gain = space.step(point)
        small = (
            gain <= _AIM * abs(point.cost) + space.rounding(point.theta)
            or last_gain / 2 < gain < 1e-11 * point.cost
        )
        if not small and (trial := _advance(space, point, step, gain)):
            point, last_gain, damping = trial.point, gain, next_damping(damping, trial.length)
        elif damping > LEAST_DAMPING:
            damping = LEAST_DAMPING
        else:
            break
    return point


def _arrived(space: RowSpace, point: Point, enough: float) -> bool:
    if not space.penalised:  # its steps are damped, so only an exact fit is proof
        return point.cost <= 1e4 * space.rounding(point.theta)
    allowed = enough / 100 * abs(point.cost) + space.rounding(point.theta)
    step, gain = space.step(point)
    states = point.theta, point.theta + step
    kept = min((space.curvature(state, LEAST_DAMPING) / space.metric).min() for state in states)
    return bool(kept >= KEPT and abs(gain) <= allowed)


def descend(problem: Problem, start: Point, intercepts: np.ndarray, enough: float) -> Steps:
    """Yields one point, if it is better than `start`. It is within `enough` unless it stalls."""
    space, theta, stop = RowSpace(problem), None, STALLED
    point = space.evaluate(space.start(intercepts))
    damping = LEAST_DAMPING if problem.loss.is_squared else 1e-2
    try:
        for _ in range(_MOST_LIFTS):
            # Rounding in the inner products is found and mended through the true scores.
            theta, state = space.lift(_settle(space, point, damping).theta)
            point, damping = space.evaluate(state), LEAST_DAMPING
            if _arrived(space, point, enough):
                stop = CONVERGED
                break
    except Singular:
        pass
    if theta is not None and (reached := problem.evaluate(theta)).cost <= start.cost:
        yield reached
    return stop
