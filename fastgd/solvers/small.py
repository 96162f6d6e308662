"""Small problems, which one compiled call solves if they are well behaved."""

import numpy as np

from fastgd.data.batch import Batch
from fastgd.data.products import gram_layout
from fastgd.kernels.newton import newton
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.newton import Tolerance

#: Beyond this estimate for a Hessian and its factor, threads and reuse gain more than Python loses.
_MOST_NANOSECONDS = 400_000
#: Up to this many cells, least squares gets every last digit, in double-double arithmetic.
PRECISE_CELLS = 1000


def _hessian_nanoseconds(problem: Problem, rows: int) -> float:
    size, outputs = problem.size, 1 if problem.loss.is_squared else problem.outputs
    blocks = outputs * (outputs - 1) // 2 if problem.loss.is_softmax else outputs
    return rows * blocks * (1 + size * (size + 16) / 70) + (size * outputs) ** 3 / 40


def _pass_nanoseconds(problem: Problem, batch: Batch) -> float:
    return batch.rows * problem.outputs * (2 + batch.X.row_bytes / 40)


def suits(problem: Problem) -> bool:
    if not problem.source.in_memory:
        return False
    batch = problem.source.first()
    passing = _pass_nanoseconds(problem, batch)
    if problem.loss.is_squared:  # its rival makes one pass in place of three
        return batch.rows * problem.size > PRECISE_CELLS and passing < _MOST_NANOSECONDS / 12
    return _hessian_nanoseconds(problem, batch.rows) + passing < _MOST_NANOSECONDS


def descend(
    problem: Problem, theta: np.ndarray, tolerance: Tolerance, rough: bool = False
) -> list[Point]:
    """The points from `theta` to the optimum, or none if it is not plainly well behaved."""
    batch, loss, penalty = problem.source.first(), problem.loss, problem.penalty
    bounds, lower = None, penalty.lower
    if not penalty.smooth:
        copies = 1 if loss.is_squared else problem.outputs
        bounds = np.concatenate([penalty.l1] * copies), np.concatenate([lower] * copies)
    dearness = 1 + _hessian_nanoseconds(problem, batch.rows) / _pass_nanoseconds(problem, batch)
    points, passes, arrived = newton(
        *batch.whole(),
        problem.shift,
        loss.compiled(),
        problem.finishing(),
        lower,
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
