"""Newton's method with one unknown for each row, whose steps cost rows³ and no pass."""

import contextlib
from collections.abc import Generator

import numpy as np

from fastgd.metrics.metric import GivenMetric, Metric, Proposal
from fastgd.metrics.row_space import RowSpace, Singular
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.descent import LEAST_DAMPING, Method, Situation, Verdict, descend
from fastgd.solvers.driver import Stop, run_quietly
from fastgd.solvers.proof import Judge
from fastgd.solvers.start import plain_start

_MOST_STEPS, _MOST_LIFTS = 200, 4
#: The relative gain to go down to, which leaves the coefficients about seven digits; and the one
#: that is only rounding if it no longer halves.
_AIM, _FLOOR = 1e-15, 1e-11
_FIRST_DAMPING, _REUSE = 1e-2, 0.05


def _settled(space: RowSpace, state: Point, damping: float) -> Point:
    """Step until only rounding is left to gain. That is no proof, since K has its own rounding."""

    def measure(point: Point, damping: float, _: float) -> Metric:
        space.measure(point.theta, damping)
        return space

    def judge(point: Point, metric: Metric, proposal: Proposal, situation: Situation) -> Verdict:
        limit = (_FLOOR if situation.stuck else _AIM) * abs(point.cost) + space.rounding(
            point.theta
        )
        if proposal.gain > limit:
            return Verdict()
        return Verdict(floor=0.0) if metric.damping > LEAST_DAMPING else Verdict(hand_over=True)

    def steps() -> Generator[Point, None, Stop]:
        yield state
        return (yield from descend(method, state)) or Stop("steps")

    method = Method(
        space.evaluate,
        measure,
        judge,
        lambda point: _AIM * abs(point.cost),
        reuse=np.inf if space.problem.loss.is_squared else _REUSE,
        memory=0,
        damping=damping,
        is_quadratic=space.problem.loss.is_squared,
    )
    return run_quietly(steps(), _MOST_STEPS).point


def solve(problem: Problem, start: Point, judge: Judge) -> Generator[Point, None, Stop | None]:
    """Yields one point, if it is better than `start`."""
    space, reached, verdict = RowSpace(problem), start, Verdict()
    state = space.evaluate(space.start(plain_start(problem)[:, 0]))
    damping = LEAST_DAMPING if problem.loss.is_squared else _FIRST_DAMPING
    with contextlib.suppress(Singular):
        for _ in range(_MOST_LIFTS):
            # Rounding in the inner products is found and mended through the true scores.
            theta = space.theta_of(amounts := _settled(space, state, damping).theta)
            state, damping = space.evaluate(space.with_true_scores(amounts, theta)), LEAST_DAMPING
            reached, weight = problem.evaluate(theta), problem.source.size.weight
            space.measure(state.theta, damping)
            step, gain, *_ = space.step(state)
            metric = GivenMetric(problem, theta, damping, space.rounding(state.theta) / weight)
            if not space.penalised:  # its steps are damped, so only an exact fit is a proof
                gain, metric.least_gap = state.cost, 1e4 * metric.least_gap
            own = np.zeros(theta.shape) if problem.loss.is_squared else space.theta_of(step)
            verdict = judge(
                reached, metric, Proposal(own, gain / weight), Situation(True, True, False, 0.0)
            )
            if verdict.stop:
                break
    if not (verdict.stop or reached.cost < start.cost):
        return None
    yield reached
    return verdict.stop
