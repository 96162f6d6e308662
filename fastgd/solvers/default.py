"""The default solver: it picks the method that reaches the optimum in the fewest passes."""

import collections
import contextlib
import itertools
import math
from typing import Any

import numpy as np

from fastgd.data.batch import Batch
from fastgd.kernels.centres import fit_intercepts
from fastgd.objective.metrics import MOST_DENSE, BlockMetric, DiagonalMetric, coupled_size
from fastgd.objective.problem import Point, Problem
from fastgd.objective.quadratic import target_centres
from fastgd.solvers import least_squares, row_space, small
from fastgd.solvers.driver import CONVERGED, PLAUSIBLE, STALLED, Steps, Stop, run_quietly
from fastgd.solvers.guide import Guide, Outgrown, needs_working_set
from fastgd.solvers.newton import INVISIBLE, KEPT, Tolerance, approach, newton, separation_scale
from fastgd.solvers.quasi_newton import Landscape, quasi_newton

MAX_STEPS = 10_000
_PROMISED = 1e-9
#: From this many parameters on a diagonal is tried first; up to this many it needs a proof.
_DIAGONAL_FIRST, _MOST_PROVED = 200, 1536
#: From this many features on, a sample's metric and fused passes beat the whole Gram matrix.
_SAMPLED_SQUARES = 256
#: The most cells in a sample that has to be a copy.
_COPIED_CELLS = 6 << 20


def sample_rows(size: int, outputs: int, squared: bool, batch: Batch | None, smooth: bool) -> int:
    """How many rows to sample. `size` is for one output; `batch` is all rows, if in memory."""
    dense = batch is None or not batch.X.is_sparse
    if squared and not (batch and dense and smooth and outputs == 1 and size > _SAMPLED_SQUARES):
        return 0
    parameters = size * outputs
    count = max(16384 if batch else 32768, (128 if squared else 64) * size, 24 * parameters)
    if batch:
        # Each pass divides the gap by count / parameters, and the proof costs rows / count more.
        for passes in (4, 3):
            enough = 1.3 * (parameters**passes * batch.rows / _PROMISED) ** (1 / (passes + 1))
            count = max(count, int(enough)) if enough < batch.rows / 16 else count
        count = min(count, batch.rows // (2 if squared else 4)) if batch.rows >= 32768 else 0
    if dense and not (batch and getattr(batch.X, "row_major", False)):
        count = min(count, _COPIED_CELLS // size)
    return count if count >= 10 * parameters and parameters <= _MOST_PROVED else 0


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


def _tolerance(problem: Problem, tol: float | None, sampled: bool) -> Tolerance:
    if tol is not None:
        return Tolerance(tol / 2, tol)
    # Where steps are cheap, or the last of them is a whole Newton step, more digits are taken.
    cells = problem.source.size.rows * problem.size * problem.outputs
    aim = 0.9 * _PROMISED if sampled else 1e-20 if cells < 5000 else 1e-15 if cells < 1e6 else 1e-12
    return Tolerance(1e-18 if problem.loss.is_squared else aim, _PROMISED)


def _last(start: Point, steps: Steps) -> Point:
    return collections.deque(itertools.islice(itertools.chain([start], steps), MAX_STEPS), 1)[0]


def _sample_start(problem: Problem, tol: float | None) -> Point:
    """The sample's own optimum, unless that is no better than having no coefficients."""
    assert problem.sample is not None
    rows, plain = problem.on(problem.sample), plain_start(problem)
    point = rows.evaluate(plain)
    if not math.isfinite(point.cost + point.gradient.sum()):
        return first_point(problem, plain)
    if problem.sample.rows == problem.source.size.rows:  # a short stream, now all in memory
        return first_point(problem, _last(point, descend(rows, point, tol)).theta)
    size, count = coupled_size(problem), problem.sample.rows
    if 96 <= size <= count / 30:  # even the sample's Hessian is dear
        part = rows.source.survey(count // 3, False).sample
        rows.sample = part if part and part.weight else None
    with contextlib.suppress(Outgrown):
        gap = size / count  # about how near a sample's optimum is to the true one
        if small.suits(rows):
            points = small.descend(rows, plain, Tolerance(0.0, gap), rough=True)
            theta = points[-1].theta if points else None
        else:
            theta = approach(Guide(rows, point, rough=True), point, gap)
        if theta is not None:
            tried = problem.evaluate(theta)
            if tried.cost <= point.cost * 1.02 and np.isfinite(tried.gradient).all():
                return tried
    return first_point(problem, plain)


def _landscape(problem: Problem, first: Point, tol: float | None) -> Landscape:
    squared, first_cost = problem.loss.is_squared, abs(first.cost)
    if squared:
        first_cost = problem.evaluate(plain_start(problem)).cost
    separation = separation_scale(problem, first_cost)
    blocks = (
        coupled_size(problem) > _MOST_PROVED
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
        aim = (tol or _PROMISED) / 20 * cost
        if squared and tol is None:
            aim = min(aim, 1e-18 * first_cost)
        return aim + floor, (tol or _PROMISED) / 20 * cost + floor + 1e-18 * first_cost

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
    return Landscape(problem.evaluate, metric, allowed, verdict, penalty, not squared, proved)


def _tracking(steps: Steps, last: list[Point]) -> Steps:
    """`steps`, keeping its latest point in `last` for the method that takes over."""
    while True:
        try:
            last[0] = next(steps)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        yield last[0]


def _affords_dense(problem: Problem) -> bool:
    """Whether a whole Hessian is small, or at least no larger than the data."""
    size, rows = coupled_size(problem), problem.source.size.rows
    cells = 0 if problem.head is None or problem.head[0].X.is_sparse else rows * problem.size
    return size <= MOST_DENSE or size**2 <= min(2 * cells, (2 * MOST_DENSE) ** 2)


def _diagonal_first(problem: Problem) -> bool:
    size, rows = coupled_size(problem), problem.source.size.rows
    sparse = problem.head is not None and problem.head[0].X.is_sparse
    if problem.loss.is_squared and not sparse:  # a dense Gram pass is hard to beat
        return size > MOST_DENSE or (size > _MOST_PROVED and rows > 30 * size)
    if size > _MOST_PROVED:
        return True
    # Of many optima, the diagonal would not find the squared loss's smallest.
    unique = not problem.loss.is_squared or problem.penalty.l2[1:].all()
    return bool(
        size > _DIAGONAL_FIRST and unique and problem.source.in_memory and not problem.sample
    )


def _by_hessian(problem: Problem) -> Point:
    """The optimum, with no try at a diagonal."""
    if problem.loss.is_squared:
        return run_quietly(least_squares.by_gram(problem, None), MAX_STEPS).point
    point = first_point(problem, plain_start(problem))
    return _last(point, newton(Guide(problem, point), point, Tolerance(1e-14, _PROMISED)))


def descend(problem: Problem, point: Point, tol: float | None) -> Steps:
    """From `point`, which is not yielded again, to the optimum.

    Nearly independent columns need no more than a diagonal, so where a Hessian costs many passes
    that is tried first, for as long as it promises to be the cheaper.
    """
    size, last, squared = coupled_size(problem), [point], problem.loss.is_squared
    wide = row_space.suits(problem)

    def diagonal(budget: float) -> Steps:
        return _tracking(quasi_newton(_landscape(problem, point, tol), last[0], budget), last)

    if problem.penalty.smooth and (wide or _diagonal_first(problem)):
        affordable = _affords_dense(problem)
        budget = 30 + min(size, problem.source.size.rows) / (4 if wide else 30 if squared else 8)
        stop = (
            STALLED
            if wide and squared
            else (yield from diagonal(budget if affordable or wide else math.inf))
        )
        if wide and stop is STALLED:
            lifted = problem.evaluate(row_space.start(problem, _by_hessian))
            if lifted.cost < last[0].cost:
                last[0] = lifted
                yield lifted
            stop = yield from diagonal(budget if affordable else math.inf)
        # Up to _MOST_PROVED parameters, the diagonal's answer still gets its proof.
        if (
            stop is CONVERGED
            or not affordable
            or (stop is not STALLED and (wide or size > _MOST_PROVED))
        ):
            return stop
        if squared:
            return (yield from least_squares.by_gram(problem, None))
    try:
        guide = Guide(problem, last[0])
        steps = newton(guide, last[0], _tolerance(problem, tol, guide.sampled))
        return (yield from _tracking(steps, last))
    except Outgrown:
        return (yield from diagonal(math.inf))


def optimum(problem: Problem) -> Point:
    return run_quietly(solve(problem, None, None), MAX_STEPS).point


def _by_gram(problem: Problem) -> bool:
    if not problem.loss.is_squared or row_space.suits(problem):
        return False
    return not (_diagonal_first(problem) if problem.penalty.smooth else needs_working_set(problem))


def solve(problem: Problem, start: np.ndarray | None, tol: float | None) -> Steps:
    """`start` is a theta for the shifted columns."""
    if small.suits(problem):
        first = np.zeros(problem.shape) if problem.loss.is_squared else plain_start(problem)
        if points := small.descend(
            problem, first if start is None else start, _tolerance(problem, tol, False)
        ):
            yield from points
            return CONVERGED
    if _by_gram(problem):
        if not problem.sample:
            return (
                yield from least_squares.by_gram(
                    problem, np.zeros(problem.shape) if start is None else start
                )
            )
        if start is not None:
            yield first_point(problem, start)
        reached = yield from least_squares.by_sample(problem)
        return CONVERGED if reached else (yield from least_squares.by_gram(problem, None))
    if start is None and problem.sample:
        point = _sample_start(problem, tol)
    else:
        point = first_point(problem, plain_start(problem) if start is None else start)
    yield point
    return (yield from descend(problem, point, tol))
