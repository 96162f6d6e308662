"""Fitting new rows beside a quadratic model of the loss of all earlier ones.

For the squared loss that model is exact. For others, each batch is expanded near the optimum of its
day, which is ever nearer to the last one.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from fastgd.metrics.dense import DenseMetric
from fastgd.metrics.metric import Metric, Proposal
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point, Problem
from fastgd.objective.scales import deviations_from, plain_moments
from fastgd.objective.vectors import inner
from fastgd.solvers.descent import Method, Situation, Verdict, descend
from fastgd.solvers.driver import STALLED, Outcome, Steps, Stop, run_quietly
from fastgd.solvers.start import plain_start

#: Newton's method needs under ten steps, unless some rows are separated.
_MOST_STEPS = 40
#: The relative gain at which it stops, and that at which it may once steps have stopped gaining.
_AIM, _ENOUGH = 1e-14, 1e-9
#: A batch is expanded where a ridge worth this many rows holds theta. Far out on a tail, as after
#: a few separable rows, it would leave no curvature to remember.
_RIDGE_ROWS = 0.25


class Past(NamedTuple):
    """Weighted sums over the rows so far: of the loss and its derivatives at `theta`."""

    theta: np.ndarray
    cost: float
    gradient: np.ndarray
    hessian: np.ndarray
    #: Those of each shifted column and of its square. Their first entries are the total weight.
    moments: np.ndarray

    @classmethod
    def empty(cls, problem: Problem) -> Past:
        hessian = np.zeros((problem.coupled_outputs, problem.size) * 2)
        return cls(
            plain_start(problem), 0.0, np.zeros(problem.shape), hessian, np.zeros((2, problem.size))
        )

    def times(self, factor: float) -> Past:
        return Past(self.theta, *(factor * own for own in self[1:]))  # type: ignore[arg-type, operator]

    def spread_out(self, places: np.ndarray, size: int) -> Past:
        """With its entries at `places` among `size`. The others are new columns, zero so far."""

        def spread(values: np.ndarray, axis: int = -1) -> np.ndarray:
            out = np.zeros((*values.swapaxes(axis, -1).shape[:-1], size))
            out[..., places] = values.swapaxes(axis, -1)
            return np.ascontiguousarray(out.swapaxes(axis, -1))

        hessian = spread(spread(self.hessian), 1)
        return Past(
            spread(self.theta), self.cost, spread(self.gradient), hessian, spread(self.moments)
        )

    def at(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        step, side = theta - self.theta, self.hessian.shape[0] * self.hessian.shape[1]
        rise = np.einsum("ij,kj->ki", self.hessian.reshape(side, side), step.reshape(-1, side))
        rise = rise.reshape(theta.shape)
        return self.cost + inner(step, self.gradient + rise / 2), self.gradient + rise


class _Update:
    def __init__(self, rows: Problem, past: Past) -> None:
        self.rows, self.past, moments = rows.without_penalty(), past, np.array(plain_moments(rows))
        self.own_weight = rows.source.size.weight
        self.moments = past.moments + self.own_weight * moments
        self.weight, self._quadratic = self.moments[0, 0], None

    def sums(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        point, (cost, gradient) = self.rows.evaluate(theta), self.past.at(theta)
        return cost + self.own_weight * point.cost, gradient + self.own_weight * point.gradient

    def hessian(self, theta: np.ndarray, damping: float) -> np.ndarray:
        if self._quadratic is not None:
            return self._quadratic
        hessian = self.past.hessian + self.own_weight * self.rows.hessian(theta, damping)
        self._quadratic = hessian if self.rows.loss.is_squared else None  # type: ignore[assignment]
        return np.asarray(hessian)

    def minimise(self, penalty: Penalty, start: np.ndarray, fixed: np.ndarray) -> Outcome:
        """The entries of the mask `fixed` stay at zero."""
        problem = self.rows.with_penalty(penalty)

        def evaluate(theta: np.ndarray) -> Point:
            cost, gradient = self.sums(theta)
            cost = (
                max(0.0, cost / self.weight)
                + (penalty.l1 * abs(theta) + penalty.l2 / 2 * theta**2).sum()
            )
            return Point(theta, float(cost), (gradient / self.weight + penalty.l2 * theta) * ~fixed)

        def measure(point: Point, damping: float, _: float) -> Metric:
            hessian = self.hessian(point.theta, damping) / self.weight
            hessian[:, fixed] = hessian[..., fixed] = 0.0
            # As a rough metric it asks no rows, which could speak only for this batch.
            return DenseMetric(problem, point.theta, hessian, damping, rough=True)

        def judge(
            point: Point, metric: Metric, proposal: Proposal, situation: Situation
        ) -> Verdict:
            limit = (_ENOUGH if situation.stuck else _AIM) * point.cost + metric.rounding(
                point.theta
            )
            return Verdict(Stop("converged"), proposal) if proposal.gain <= limit else Verdict()

        def steps() -> Steps:
            yield (first := evaluate(start * ~fixed))
            self.rows.refuse_non_finite(first.cost, first.gradient)
            method = Method(
                evaluate, measure, judge, lambda point: _AIM * point.cost, penalty, 0.05
            )
            method = dataclasses.replace(method, is_quadratic=problem.loss.is_squared, memory=0)
            return (yield from descend(method, first)) or STALLED

        return run_quietly(steps(), _MOST_STEPS)


def update(rows: Problem, past: Past, fixed: np.ndarray, standardize: bool) -> tuple[Outcome, Past]:
    """The optimum of all rows so far, and what to remember of them. `fixed` marks base levels."""
    both, penalty, design = _Update(rows, past), rows.penalty, rows.design
    deviations = deviations_from(*both.moments / both.weight)
    penalty, theta = penalty.standardised(deviations) if standardize else penalty, past.theta
    if rows.loss.family.may_separate:
        numeric = np.arange(rows.size) <= design.dense_columns
        strengths = _RIDGE_ROWS * both.own_weight / rows.source.size.rows / both.weight
        ridge = strengths * np.where(numeric, deviations, 1.0) ** 2
        theta = both.minimise(penalty.plus_l2(ridge * ~fixed), theta, fixed).point.theta
    outcome = both.minimise(penalty, theta, fixed)
    theta = theta if rows.loss.family.may_separate else outcome.point.theta
    return outcome, Past(theta, *both.sums(theta), both.hessian(theta, 0.0), both.moments)
