"""Small problems, which one compiled call solves if they are well behaved."""

from collections.abc import Generator
from typing import Any

import numpy as np

from fastgd.data.matrices.products import gram_layout
from fastgd.kernels.solvers import small_squares
from fastgd.kernels.solvers.newton import newton
from fastgd.kernels.storage import NO_EXTRAS, Storage, read_only
from fastgd.metrics.metric import GivenMetric, Proposal
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.descent import Situation
from fastgd.solvers.driver import EXACT, Stop
from fastgd.solvers.proof import Judge, Tolerance
from fastgd.solvers.shape import Shape

#: Up to this many cells, least squares gets every last digit, in double-double arithmetic.
PRECISE_CELLS = 1000


def squares(
    X: Storage, y: np.ndarray, weights: np.ndarray, plain: Any, shift: np.ndarray, *penalty: Any
) -> tuple[np.ndarray, np.ndarray, int]:
    """As `small_squares.solve`, and the passes. `plain` is X as a matrix that NumPy can convert."""
    precise, precision = (
        y.size * (1 + X.columns) <= PRECISE_CELLS,
        gram_layout(1 + X.columns + len(y)),
    )
    cells = read_only(np.ascontiguousarray(plain, float)) if precise else NO_EXTRAS
    found, costs = small_squares.solve(X, y, weights, cells, shift, *penalty, precision)
    return found, costs, 1 + precise


def _count(problem: Problem, passes: int) -> None:
    problem.source.meter.passes += passes
    problem.source.meter.read(passes * problem.source.size.rows)


def by_squares(problem: Problem) -> Generator[Point, None, Stop | None]:
    """Zero, where the gradient is not worked out, and the solution of the normal equations."""
    batch, penalty = problem.design.head, problem.penalty
    X, y, weights, _ = batch.whole()
    plain = batch.X.dense(slice(None)) if y.size * problem.size <= PRECISE_CELLS else None
    y, terms = read_only(y.astype(float, copy=False)), problem.finishing()[1:]
    bounds = None if penalty.smooth else penalty.bounds(1)
    found, (first, cost), passes = squares(
        X, y, weights, plain, problem.design.shifts, terms, bounds
    )
    _count(problem, passes)
    if not cost >= 0:
        return None
    (theta, given, gradient), zeros = found, np.zeros(problem.shape)
    yield Point(zeros, float(first), zeros + np.nan)
    yield Point(theta, float(cost), gradient, given)
    return EXACT


def newton_steps(
    problem: Problem,
    shape: Shape,
    theta: np.ndarray,
    aim: float,
    enough: float,
    rough: bool = False,
) -> tuple[list[Point], Proposal, GivenMetric | None]:
    """The points from `theta` on, or none; then the next step, and the metric that gave it."""
    design, penalty = problem.design, problem.penalty
    found, passes, step, gain, hessian, measured_at = newton(
        *design.head.whole(),
        design.shift if shape.sparse else design.shifts,
        problem.loss.compiled(),
        problem.finishing(),
        penalty.lower,
        None if penalty.smooth else penalty.bounds(problem.outputs),
        gram_layout(problem.size),
        theta,
        problem.loss.is_softmax,
        aim,
        enough,
        1 + shape.hessian_time / shape.pass_time,
        rough,
    )
    _count(problem, passes)
    parts, costs = found[:, :-1].reshape(-1, 2, *problem.shape), found[:, -1].tolist()
    points = [Point(parts[at, 0], cost, parts[at, 1]) for at, cost in enumerate(costs)]
    diagonal = hessian.diagonal().reshape(problem.shape)
    metric = GivenMetric(problem, points[measured_at].theta, 0.0, 0.0, diagonal) if points else None
    return points, Proposal(step.reshape(problem.shape), gain), metric


def by_newton(
    problem: Problem, shape: Shape, theta: np.ndarray, tolerance: Tolerance
) -> Generator[Point, None, Stop | None]:
    points, proposal, metric = newton_steps(problem, shape, theta, *tolerance[:2])
    if not metric:
        return None
    judge = Judge(problem, tolerance._replace(first_cost=points[0].cost))
    verdict = judge(last := points[-1], metric, proposal, Situation(True, False, False, 0.0))
    if verdict.stop and (taken := verdict.proposal):
        points[-1] = last._replace(theta=last.theta + taken.step, cost=last.cost - taken.gain)
    yield from points
    return verdict.stop
