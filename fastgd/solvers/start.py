"""Where descent starts: at the best intercepts, or at the optimum of a sample of the rows."""

import contextlib
import math

import numpy as np

from fastgd.data.batch import Batch
from fastgd.kernels.centres import fit_intercepts
from fastgd.objective.metrics import coupled_size
from fastgd.objective.problem import Point, Problem
from fastgd.objective.quadratic import target_centres
from fastgd.solvers import small
from fastgd.solvers.guide import Guide, Outgrown
from fastgd.solvers.newton import MOST_PROVED, PROMISED, Tolerance, approach

#: From this many features on, a sample's metric and fused passes beat the whole Gram matrix.
_SAMPLED_SQUARES = 600
#: The most cells in a sample that has to be a copy.
_COPIED_CELLS = 6 << 20
#: How many rows say whether columns overlap, and the most overlap that a diagonal copes with.
_JUDGES, _MOST_OVERLAP = 48, 3.5
#: From this many such columns on, the passes that a sample's Hessian saves do not pay for it.
_DIAGONAL_BEATS_SAMPLE = 400


def sample_rows(size: int, outputs: int, squared: bool, batch: Batch | None, smooth: bool) -> int:
    """How many rows to sample. `size` is for one output; `batch` is all rows, if in memory."""
    dense = batch is None or not batch.X.is_sparse
    if squared and not (batch and dense and smooth and size > _SAMPLED_SQUARES):
        return 0
    parameters = size * (1 if squared else outputs)
    count = max(
        min(max(4096, batch.rows // 32), 16384) if batch else 32768,
        (128 if squared else 64) * size,
        24 * parameters,
    )
    if batch:
        # Each pass divides the gap by count / parameters, and the proof costs rows / count more.
        for passes in (4, 3):
            enough = 1.3 * (parameters**passes * batch.rows / PROMISED) ** (1 / (passes + 1))
            count = max(count, int(enough)) if enough < batch.rows / 16 else count
        count = min(count, batch.rows // (2 if squared else 4)) if batch.rows >= 32768 else 0
    if dense and not (batch and batch.X.row_major):
        count = min(count, _COPIED_CELLS // size)
    return (
        count if count >= (40 if squared else 10) * parameters and parameters <= MOST_PROVED else 0
    )


def sample_of(problem: Problem, count: int) -> Batch | None:
    """About `count` rows, if they are under half of all, and have any weight."""
    few = problem.source.size.rows > 2 * count
    sample = problem.source.survey(count, False).sample if few else None
    return sample if sample and sample.weight else None


def first_point(problem: Problem, theta: np.ndarray) -> Point:
    point = problem.evaluate(theta)
    problem.refuse_non_finite(point.cost, point.gradient)
    return point


def plain_start(problem: Problem) -> np.ndarray:
    """The best theta that has no coefficients, going by some of the rows."""
    assert problem.head is not None
    theta, batch, link = (
        np.zeros(problem.shape),
        problem.sample or problem.head[0],
        problem.loss.link,
    )
    if problem.intercept and link == "identity":
        theta[:, 0] = target_centres(problem)
    elif problem.intercept:
        targets = batch.targets_of(0, min(batch.rows, 1 << 20))
        fit_intercepts(*targets, link == "logit", theta)
    return theta


def nearly_independent(problem: Problem, slopes: np.ndarray) -> bool:
    """Whether a diagonal suits these dense columns, going by a few rows and a step down `slopes`.

    Independent columns move the scores by the root of their squares. Correlated ones, which all
    slope together, move them by far more.
    """
    assert problem.head is not None
    X = problem.head[0].X
    cells = X.dense(slice(0, None, max(1, X.shape[0] // _JUDGES))) - problem.shifts
    with np.errstate(all="ignore"):
        cells -= (centres := cells.mean(axis=0) * problem.intercept)
        squares = np.einsum("ij,ij->j", cells, cells)
        centred = slopes[:, 1:] - centres * slopes[:, :1]
        step = np.where((squares > 0) & (slopes[:, 1:] != 0), centred / squares, 0.0)
        moves = np.einsum("ij,kj->ik", cells, step)
        return bool((moves**2).sum() < _MOST_OVERLAP * (step**2 * squares).sum())


def _rough_optimum(rows: Problem, point: Point) -> np.ndarray | None:
    """A theta about as near a sample's optimum as that is to the true one."""
    size, count = coupled_size(rows), rows.source.size.rows
    if small.suits(rows):
        points = small.descend(rows, point.theta, Tolerance(0.0, size / count), rough=True)
        return points[-1].theta if points else None
    if 48 <= size <= count / 30:  # even the sample's Hessian is dear
        rows.sample = sample_of(rows, count // 3)
    with contextlib.suppress(Outgrown):
        return approach(Guide(rows, point, rough=True), point, size / count)
    return None


def sample_start(problem: Problem) -> Point:
    """The sample's own optimum, unless that is no help. Then it may give up the sample."""
    assert problem.sample is not None
    rows, plain = problem.on(problem.sample), plain_start(problem)
    point = rows.evaluate(plain)
    finite = math.isfinite(point.cost + point.gradient.sum())
    many = problem.size > _DIAGONAL_BEATS_SAMPLE and problem.source.in_memory
    plainly = many and problem.penalty.smooth and not (problem.is_sparse or problem.loss.is_squared)
    if plainly and nearly_independent(problem, point.gradient):
        problem.sample = None
    elif finite and (theta := _rough_optimum(rows, point)) is not None:
        tried = problem.evaluate(theta)
        if tried.cost <= point.cost * 1.02 and np.isfinite(tried.gradient).all():
            return tried
    return first_point(problem, plain)
