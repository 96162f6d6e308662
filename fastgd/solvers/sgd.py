"""Mini-batch descent."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgd.kernels.passes.epoch import Rule
from fastgd.metrics.dense import DenseMetric
from fastgd.metrics.diagonal import DiagonalMetric
from fastgd.objective.curvature import Scoring
from fastgd.objective.epochs import epoch_on
from fastgd.objective.problem import Point, Problem
from fastgd.options import check_count, check_positive
from fastgd.solvers.driver import STALLED, Steps, Stop
from fastgd.solvers.first_order import (
    Arrival,
    as_given,
    divergence,
    optimum_from,
)
from fastgd.solvers.stages import FLOAT32_SIZE
from fastgd.solvers.start import first_point, plain_start

_EMPTY = np.empty((0, 0))
_MOST_DENSE = 512
_DAMPING = 0.1
#: With a true metric, an epoch at rate·steps = this shrinks the error by e to that power.
_REACH = 8


def _plain_rule(problem: Problem, rate: float) -> Rule:
    penalty, size = problem.penalty, problem.source.size
    scales, zeros = np.ones(problem.shape), np.zeros(problem.shape)
    scales[:, 0] = problem.intercept
    bounds = penalty.l1, penalty.l2, penalty.lower
    return Rule(float(rate), _EMPTY, scales, zeros, *bounds, _EMPTY, zeros, size.weight / size.rows)


def _scaled_rule(problem: Problem, point: Point) -> Rule:
    """A rule that steps in the metric of J's curvature at `point`."""
    rule = _plain_rule(problem, 1.0)
    if problem.penalty.smooth and problem.size * problem.coupled_outputs <= _MOST_DENSE:
        rows = problem.on_sample()
        rough = rows is not problem and problem.size >= FLOAT32_SIZE and not problem.design.sparse
        dense = DenseMetric.measured(rows, point.theta, _DAMPING, rough=rough)
        if rows is not problem and dense.overlooks(point):
            dense = DenseMetric.measured(problem, point.theta, _DAMPING)
        return rule._replace(inverse=dense.inverse())
    metric = DiagonalMetric(problem, point.theta, _DAMPING)
    scales, centres = (
        np.broadcast_to(v, problem.shape).copy() for v in (metric.scales, metric.centres)
    )
    return rule._replace(scales=scales, centres=centres)


@dataclasses.dataclass(frozen=True)
class SGD:
    """Mini-batch descent. A step of the fit is one epoch.

    Args:
        batch_size: Rows for each update. By default 256, or more if the model is large.
        epochs: Run exactly this many. With None, run until the cost is within `tol` (1e-6).
        learning_rate: With a rate, each update is θ ← θ − α∇J of the batch, on the data as given.
            With None, updates are scaled by the curvature and have their noise cancelled, and no
            epoch raises the cost.
        seed: Fixes the shuffling.
    """

    batch_size: int | None = None
    epochs: int | None = None
    learning_rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_count(self.batch_size, "batch_size", 1)
        check_count(self.epochs, "epochs", 0)
        check_positive(self.learning_rate, "learning_rate")
        check_count(self.seed, "seed", 0, optional=False)

    @property
    def max_steps(self) -> int:
        return 1000 if self.epochs is None else self.epochs

    def _batch_size(self, problem: Problem) -> int:
        if self.batch_size:
            return int(min(self.batch_size, problem.source.size.rows))
        # An update touches every parameter, which the batch's own work should outweigh.
        size = problem.size * problem.coupled_outputs
        row_bytes = max(8, problem.design.row_bytes)
        update = size if size <= _MOST_DENSE else 16 * problem.size / row_bytes
        return min(256 * math.ceil(update / 256), problem.source.size.rows)

    def _epoch(
        self, problem: Problem, shift: Any, rule: Rule, theta: np.ndarray, index: int
    ) -> Any:
        step = functools.partial(
            epoch_on, Scoring(problem.loss, shift), rule, self._batch_size(problem)
        )
        return problem.source.scan(step, (theta, [self.seed, index]))[0]

    def _at_fixed_rate(self, problem: Problem, start: np.ndarray | None) -> Iterator[Point]:
        assert self.learning_rate
        point = as_given(
            problem, problem.evaluate, np.zeros(problem.shape) if start is None else start
        )
        problem.refuse_non_finite(point.cost, point.gradient)
        yield point
        rule = _plain_rule(problem, self.learning_rate)
        first, epochs_above = point.cost, 0
        for index in itertools.count(1):
            theta = self._epoch(problem, None, rule, point.given, index)  # type: ignore[arg-type]
            point = as_given(problem, problem.evaluate, theta)
            # Batches make the cost jitter, so only a cost well above the first counts as growth.
            epochs_above = 0 if point.cost <= 2 * abs(first) + 1e-20 else epochs_above + 1
            if not math.isfinite(point.cost) or epochs_above >= min(5, self.max_steps - index + 1):
                raise divergence(self.learning_rate, first, point.cost)
            yield point

    def _scaled(self, problem: Problem, start: np.ndarray | None) -> Iterator[Point]:
        theta = plain_start(problem) if start is None else problem.inner(start)
        point = first_point(problem, theta)
        yield point
        rate = min(1.0, _REACH * self._batch_size(problem) / problem.source.size.rows)
        last_fall, rule = math.inf, None
        for index in itertools.count(1):
            if rule is None or not problem.loss.is_squared:
                rule = _scaled_rule(problem, point)
            # Far from the optimum an anchor cancels little noise; but a stream may be sorted.
            if index > 1 or start is not None or not problem.source.in_memory:
                known = point.gradient - problem.penalty.l2 * point.theta
                rule = rule._replace(anchor=point.theta, anchor_gradient=known)
            for _ in range(12):
                theta = self._epoch(
                    problem, problem.design.shift, rule._replace(rate=rate), point.theta, index
                )
                reached = problem.evaluate(theta)
                if (fall := point.cost - reached.cost) >= -1e-13 * abs(point.cost):
                    rate = min(1.0, 2 * rate) if fall > 0.2 * last_fall else rate
                    point, last_fall = reached, fall
                    break
                rate /= 4
            yield point

    def solve(self, problem: Problem, start: np.ndarray | None, tol: float | None) -> Steps:
        """`start` is a theta for the columns as given."""
        epochs = (self._at_fixed_rate if self.learning_rate else self._scaled)(problem, start)
        point = next(epochs)
        yield point
        if self.epochs is not None:
            yield from itertools.islice(epochs, self.epochs)
            return Stop("steps")
        arrival = Arrival(functools.partial(optimum_from, problem), tol or 1e-6, point.cost)
        for reached in epochs:
            yield reached
            if stop := arrival(point, reached):
                return stop
            if reached is point:
                break
            point = reached
        return STALLED
