"""L-BFGS on a user's own function. It may not be convex, so its minimum has no proof."""

from collections.abc import Callable

import numpy as np

from fastgd.metrics.metric import Metric, Proposal
from fastgd.objective.problem import Point
from fastgd.solvers import descent
from fastgd.solvers.descent import Method, Situation, Verdict
from fastgd.solvers.driver import STALLED, Steps, Stop
from fastgd.solvers.proof import PROMISED

#: The first step changes no entry by more than this share of theta's largest, or of 1.
_FIRST_STEP = 0.05
#: By default it aims for a gain that float64 cannot see, as a share of the cost and of its fall.
_AIM, _AIM_OF_FALL = 1e-18, 1e-28


class _FirstStep(Metric):
    """A metric that knows nothing but theta's size."""

    def __init__(self, point: Point, *_: float) -> None:
        steepest = float(np.abs(point.gradient).max())
        self._rate = _FIRST_STEP * max(1.0, float(np.abs(point.theta).max())) / (steepest or 1.0)

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        return self._rate * gradient


def descend(evaluate: Callable[[np.ndarray], Point], first: Point, tol: float | None) -> Steps:
    def aim(point: Point) -> float:
        return (tol / 1000 if tol else _AIM) * abs(point.cost) + _AIM_OF_FALL * abs(
            first.cost - point.cost
        )

    def judge(point: Point, _: Metric, proposal: Proposal, situation: Situation) -> Verdict:
        # One step's gain says little when the metric is poor, so recent ones have to be small too.
        size = max(abs(point.cost), 1e-6 * abs(first.cost - point.cost))
        enough = situation.failed and 0 <= proposal.gain <= (tol or PROMISED) * size
        return Verdict(Stop("converged") if enough or situation.recent <= aim(point) else None)

    yield first
    method = Method(evaluate, _FirstStep, judge, aim, memory=30)
    return (yield from descent.descend(method, first)) or STALLED
