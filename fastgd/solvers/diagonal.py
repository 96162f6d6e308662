"""L-BFGS on a fit, in the metric of each column's own curvature, or of each class's Hessian."""

from itertools import count
from typing import Any

import numpy as np

from fastgd.kernels.newton import KEPT
from fastgd.objective.metrics import BlockMetric, DiagonalMetric, coupled_size
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner
from fastgd.solvers import estimates
from fastgd.solvers.driver import CONVERGED, PLAUSIBLE, STALLED, Stop
from fastgd.solvers.newton import INVISIBLE, MOST_PROVED, PROMISED, separation_scale
from fastgd.solvers.quasi_newton import Landscape
from fastgd.solvers.start import plain_start, sample_of

#: Steps that gain less than this share of J only follow the gradient's rounding.
_OUT_OF_DIGITS = 1e-24
#: A sample with this many rows for each column gives the classes' first Hessians. A fit that needs
#: more than these few is slow, perhaps by the sample's fault, and gets those of all rows.
_BLOCK_ROWS, _SAMPLED_BLOCKS = 24, 6


def landscape(
    problem: Problem, first: Point, tol: float | None, even: bool, final: bool
) -> Landscape:
    """`even` is as for `DiagonalMetric`. Unless `final`, a Hessian will check an estimate."""
    squared, first_cost = problem.loss.is_squared, abs(first.cost)
    if squared and not np.array_equal(plain := plain_start(problem), first.theta):
        first_cost = problem.evaluate(plain).cost
    separation = separation_scale(problem, first_cost)
    several = problem.outputs > 1 and not squared and coupled_size(problem) > MOST_PROVED
    small = problem.size <= 512 and problem.outputs * problem.size**2 < 1 << 25
    blocks = several and small and problem.penalty.smooth and not even
    bounded = bool(problem.penalty.l2[1:].all() and not blocks)

    earliest: DiagonalMetric | None = None
    sample, measured = sample_of(problem, _BLOCK_ROWS * problem.size) if blocks else None, count()

    def metric(point: Point) -> BlockMetric | DiagonalMetric:
        nonlocal earliest
        if blocks:
            rows = problem.on(sample) if sample and next(measured) < _SAMPLED_BLOCKS else problem
            return BlockMetric(problem, rows, point.theta, 1e-2)
        own = DiagonalMetric(problem, point.theta, 1e-2, even)
        if separation:
            own.restrain(earliest := earliest or own)
        return own

    def allowed(point: Point) -> tuple[float, float]:
        cost, floor = abs(point.cost), max(1e-24 * first_cost, INVISIBLE * separation)
        aim = (tol or PROMISED) / 20 * cost
        if squared and tol is None:
            aim = min(aim, 1e-18 * first_cost)
        return aim + floor, (tol or PROMISED) / 20 * cost + floor + 1e-18 * first_cost

    def verdict(earlier: Point, point: Point, gain: float) -> Stop | None:
        if bounded and gain > _OUT_OF_DIGITS * abs(point.cost):  # a proof may yet be had
            return None
        if problem.loss.link == "logit" and point.cost < 100 * INVISIBLE * separation:
            return Stop("separation", point.theta)  # of all rows, which needs no Hessian to see
        if squared or not final:
            return PLAUSIBLE
        step = -metric(point).solve(problem.penalty.steepest(point.theta, point.gradient))
        left, kept = problem.retention(earlier.theta, point.theta, point.theta + step)
        if min(left, kept) >= KEPT / 2 and point.cost > 100 * INVISIBLE * separation:
            return PLAUSIBLE
        if gain > (10 * INVISIBLE * max(abs(point.cost), separation) if separation else 0.0):
            return None
        return Stop("separation", point.theta - earlier.theta + step) if separation else STALLED

    def early(point: Point, steepest: np.ndarray, own: Any) -> Stop | None:
        aim = allowed(point)[0]
        if bounded:
            return CONVERGED if own.most_gap(steepest, problem.penalty.l2) <= 15 * aim else None
        if final or point.cost < 1e-6 * separation:
            return None
        return None if inner(steepest, own.solve(steepest)) > 2 * aim else PLAUSIBLE

    penalty = None if problem.penalty.smooth else problem.penalty
    # A dense column has cells in all rows, so its curvature only follows the rows' mean at first.
    renewal = 0 if squared else 1 if problem.is_sparse or blocks else 15
    # Each pair that L-BFGS remembers is read twice in a step, which should stay less than a pass.
    pairs = estimates.one_pass(problem) / (problem.size * problem.outputs) + 1e5 / problem.size
    memory = int(np.clip(pairs / 2, 6, 30 if problem.size * problem.outputs < 100_000 else 10))
    return Landscape(problem.evaluate, metric, allowed, verdict, penalty, renewal, early, memory)
