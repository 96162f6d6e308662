"""Small problems, which one compiled call solves if they are well behaved."""

import numpy as np

from fastgd.data.products import gram_layout
from fastgd.kernels.newton import newton
from fastgd.objective.problem import Point, Problem
from fastgd.solvers import estimates
from fastgd.solvers.newton import Tolerance

#: Beyond this estimate for a Hessian and its factor, threads and reuse gain more than Python loses.
_MOST_NANOSECONDS = 400_000
#: Up to this many cells, least squares gets every last digit, in double-double arithmetic.
PRECISE_CELLS = 1000


def suits(problem: Problem) -> bool:
    if problem.wants_root or not problem.source.in_memory:
        return False
    one_pass, rows = estimates.one_pass(problem), problem.source.size.rows
    # For the squared loss, the other way makes one pass in place of three.
    if problem.loss.is_squared and not (
        rows * problem.size > PRECISE_CELLS and one_pass < _MOST_NANOSECONDS / 10
    ):
        return False
    wide = problem.size > max(64, 1.5 * rows)
    return not wide and estimates.hessian(problem) + one_pass < _MOST_NANOSECONDS


def descend(
    problem: Problem, theta: np.ndarray, tolerance: Tolerance, rough: bool = False
) -> list[Point]:
    """The points from `theta` to the optimum, or none if it is not plainly well behaved."""
    batch, loss, penalty = problem.source.first(), problem.loss, problem.penalty
    bounds = None if penalty.smooth else penalty.bounds(1 if loss.is_squared else problem.outputs)
    dearness = 1 + estimates.hessian(problem) / estimates.one_pass(problem)
    points, passes, arrived = newton(
        *batch.whole(),
        problem.shift if problem.is_sparse else problem.shifts,
        loss.compiled(),
        problem.finishing(),
        penalty.lower,
        bounds,
        gram_layout(problem.size),
        theta,
        loss.is_squared,
        loss.is_softmax,
        *tolerance,
        dearness,
        rough,
    )
    problem.source.meter.passes += passes
    problem.source.meter.read(passes * batch.rows)
    if not arrived:
        return []
    parts = points[:, :-1].reshape(-1, 2, *problem.shape)
    costs = points[:, -1].tolist()
    return [Point(parts[at, 0], cost, parts[at, 1]) for at, cost in enumerate(costs)]
