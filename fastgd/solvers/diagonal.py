"""L-BFGS on a fit, in the metric of each column's own curvature, or of each class's Hessian."""

from typing import Any

import numpy as np

from fastgd.kernels.newton import KEPT
from fastgd.objective.metrics import BlockMetric, DiagonalMetric, coupled_size
from fastgd.objective.problem import Point, Problem
from fastgd.solvers import estimates
from fastgd.solvers.driver import PLAUSIBLE, Stop
from fastgd.solvers.newton import INVISIBLE, MOST_PROVED, PROMISED, separation_scale
from fastgd.solvers.quasi_newton import Landscape
from fastgd.solvers.start import plain_start


def landscape(problem: Problem, first: Point, tol: float | None) -> Landscape:
    squared, first_cost = problem.loss.is_squared, abs(first.cost)
    if squared:
        first_cost = problem.evaluate(plain_start(problem)).cost
    separation = separation_scale(problem, first_cost)
    blocks = (
        coupled_size(problem) > MOST_PROVED
        and problem.penalty.smooth
        and not squared
        and problem.outputs > 1
        and problem.size <= 512
    )

    def metric(point: Point) -> BlockMetric | DiagonalMetric:
        kind = (
            BlockMetric
            if blocks and problem.outputs * problem.size**2 < 1 << 25
            else DiagonalMetric
        )
        return kind(problem, point.theta, 1e-2)

    def allowed(point: Point) -> tuple[float, float]:
        cost, floor = abs(point.cost), max(1e-24 * first_cost, INVISIBLE * separation)
        aim = (tol or PROMISED) / 20 * cost
        if squared and tol is None:
            aim = min(aim, 1e-18 * first_cost)
        return aim + floor, (tol or PROMISED) / 20 * cost + floor + 1e-18 * first_cost

    def verdict(earlier: Point, point: Point, gain: float) -> Stop | None:
        if not separation:
            return PLAUSIBLE
        step = -metric(point).solve(problem.penalty.steepest(point.theta, point.gradient))
        left, kept = problem.retention(earlier.theta, point.theta, point.theta + step)
        if min(left, kept) >= KEPT / 2 and point.cost > 100 * INVISIBLE * separation:
            return PLAUSIBLE
        if gain > 10 * INVISIBLE * max(abs(point.cost), separation):
            return None
        return Stop("separation", point.theta - earlier.theta + step)

    def proved(point: Point, steepest: np.ndarray, own: Any) -> bool:
        bounded = isinstance(own, DiagonalMetric) and problem.penalty.l2[1:].all()
        return bool(
            bounded and own.most_gap(steepest, problem.penalty.l2) <= 15 * allowed(point)[0]
        )

    penalty = None if problem.penalty.smooth else problem.penalty
    # A dense column has cells in all rows, so its curvature only follows the rows' mean at first.
    renewal = 0 if squared else 1 if problem.is_sparse or blocks else 15
    # Each pair that L-BFGS remembers is read twice in a step, which should stay less than a pass.
    pairs = estimates.one_pass(problem) / (problem.size * problem.outputs) + 1e5 / problem.size
    memory = int(np.clip(pairs / 2, 6, 30 if problem.size * problem.outputs < 100_000 else 10))
    return Landscape(problem.evaluate, metric, allowed, verdict, penalty, renewal, proved, memory)
