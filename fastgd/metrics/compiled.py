"""Calls of the kernels that solve a small problem whole, on its rows as they lie in memory."""

from typing import Any

import numpy as np

from fastgd.data.batch import Span
from fastgd.data.matrices.matrix import storage_of
from fastgd.data.matrices.products import gram_layout
from fastgd.kernels.solvers import small_squares
from fastgd.kernels.solvers.newton import newton
from fastgd.kernels.storage import NO_EXTRAS, Sparse, Storage, read_only
from fastgd.metrics.metric import GivenMetric, Proposal
from fastgd.objective.problem import Point, Problem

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


def _rows(problem: Problem) -> Span:
    """So few codes are written out, and y is widened, which spares these kernels variants."""
    batch, span = problem.design.head, problem.design.head.whole()
    X = span.X if batch.X.factors is None else storage_of(batch.X.dense(slice(None)))
    return span._replace(X=X, y=read_only(span.y.astype(float, copy=False)))


def _count(problem: Problem, passes: int) -> None:
    problem.source.meter.passes += passes
    problem.source.meter.read(passes * problem.source.size.rows)


def normal_equations(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """As `small_squares.solve`."""
    batch, penalty = problem.design.head, problem.penalty
    X, y, weights, _ = _rows(problem)
    plain = batch.X.dense(slice(None)) if y.size * problem.size <= PRECISE_CELLS else None
    terms = problem.finishing()[1:]
    bounds = None if penalty.smooth else penalty.bounds(1)
    found, costs, passes = squares(X, y, weights, plain, problem.design.shifts, terms, bounds)
    _count(problem, passes)
    return found, costs


def newton_steps(
    problem: Problem,
    hessian_passes: float,
    theta: np.ndarray,
    aim: float,
    enough: float,
    rough: bool = False,
) -> tuple[list[Point], Proposal, GivenMetric | None]:
    """The points from `theta` on, or none; then the next step, and the metric that gave it."""
    design, penalty = problem.design, problem.penalty
    found, passes, step, gain, hessian, measured_at = newton(
        *(rows := _rows(problem)),
        design.shift if isinstance(rows.X, Sparse) else design.shifts,
        problem.loss.compiled(),
        problem.finishing(),
        penalty.lower,
        None if penalty.smooth else penalty.bounds(problem.outputs),
        gram_layout(problem.size),
        theta,
        problem.loss.is_softmax,
        aim,
        enough,
        hessian_passes,
        rough,
    )
    _count(problem, passes)
    parts, costs = found[:, :-1].reshape(-1, 2, *problem.shape), found[:, -1].tolist()
    points = [Point(parts[at, 0], cost, parts[at, 1]) for at, cost in enumerate(costs)]
    diagonal = hessian.diagonal().reshape(problem.shape)
    metric = GivenMetric(problem, points[measured_at].theta, 0.0, 0.0, diagonal) if points else None
    return points, Proposal(step.reshape(problem.shape), gain), metric
