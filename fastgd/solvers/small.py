"""Small problems, which one compiled call solves if they are well behaved."""

from typing import Any

import numpy as np

from fastgd.data.products import gram_layout
from fastgd.kernels import small_squares
from fastgd.kernels.newton import newton
from fastgd.kernels.storage import NO_EXTRAS, Storage, read_only
from fastgd.objective.problem import Point, Problem
from fastgd.solvers import estimates
from fastgd.solvers.newton import Tolerance

#: Beyond this estimate for a Hessian and its factor, threads and reuse gain more than Python loses.
_MOST_NANOSECONDS = 400_000
#: Up to this many cells, least squares gets every last digit, in double-double arithmetic.
PRECISE_CELLS = 1000


def suits_squares(rows: int, size: int, outputs: int) -> bool:
    quick = estimates.gram(rows, size + outputs) + estimates.factor(size) < 0.75 * _MOST_NANOSECONDS
    return quick and 0 < outputs <= max(32, size) and size <= max(64, 1.5 * rows)


def suits(problem: Problem) -> bool:
    if problem.wants_root or not problem.source.in_memory:
        return False
    rows, size = problem.source.size.rows, problem.size
    if problem.loss.is_squared:
        return problem.source.first().offset is None and suits_squares(rows, size, problem.outputs)
    quick = estimates.hessian(problem) + estimates.one_pass(problem) < _MOST_NANOSECONDS
    return quick and size <= max(64, 1.5 * rows)


def squares(
    X: Storage, y: np.ndarray, weights: np.ndarray, plain: Any, shift: np.ndarray, *penalty: Any
) -> tuple[np.ndarray, np.ndarray, int]:
    """As `small_squares.solve`, and the passes. `plain` is X as a matrix that NumPy can convert."""
    precise, like = y.size * (1 + X.columns) <= PRECISE_CELLS, gram_layout(1 + X.columns + len(y))
    cells = read_only(np.ascontiguousarray(plain, float)) if precise else NO_EXTRAS
    found, costs = small_squares.solve(X, y, weights, cells, shift, *penalty, like)
    return found, costs, 1 + precise


def _by_squares(problem: Problem, bounds: Any) -> tuple[list[Point], int]:
    batch = problem.source.first()
    X, y, weights, _ = batch.whole()
    plain = batch.X.dense(slice(None)) if y.size * problem.size <= PRECISE_CELLS else None
    y, terms = read_only(y.astype(float, copy=False)), problem.finishing()[1:]
    found, (first, cost), passes = squares(X, y, weights, plain, problem.shifts, terms, bounds)
    (theta, given, gradient), zeros = found, np.zeros(problem.shape)
    points = [
        Point(zeros, float(first), zeros + np.nan),
        Point(theta, float(cost), gradient, given),
    ]
    return points if cost >= 0 else [], passes


def _by_newton(
    problem: Problem, bounds: Any, theta: np.ndarray, tolerance: Tolerance, rough: bool
) -> tuple[list[Point], int]:
    points, passes = newton(
        *problem.source.first().whole(),
        problem.shift if problem.is_sparse else problem.shifts,
        problem.loss.compiled(),
        problem.finishing(),
        problem.penalty.lower,
        bounds,
        gram_layout(problem.size),
        theta,
        problem.loss.is_softmax,
        *tolerance,
        1 + estimates.hessian(problem) / estimates.one_pass(problem),
        rough,
    )
    parts, costs = points[:, :-1].reshape(-1, 2, *problem.shape), points[:, -1].tolist()
    return [Point(parts[at, 0], cost, parts[at, 1]) for at, cost in enumerate(costs)], passes


def descend(
    problem: Problem, theta: np.ndarray, tolerance: Tolerance, rough: bool = False
) -> list[Point]:
    """The points from `theta` to the optimum, or none if it is not plainly well behaved.

    The squared loss starts at zero, where its gradient is not worked out.
    """
    penalty, meter = problem.penalty, problem.source.meter
    if problem.loss.is_squared:
        points, passes = _by_squares(problem, None if penalty.smooth else penalty.bounds(1))
    else:
        bounds = None if penalty.smooth else penalty.bounds(problem.outputs)
        points, passes = _by_newton(problem, bounds, theta, tolerance, rough)
    meter.passes += passes
    meter.read(passes * problem.source.size.rows)
    return points
