"""The default solver: it picks the method that reaches the optimum soonest."""

import math
from collections.abc import Generator

import numpy as np

from fastgd.objective.metrics import MOST_DENSE, coupled_size
from fastgd.objective.problem import Point, Problem
from fastgd.solvers import by_class, diagonal, estimates, least_squares, row_space, small
from fastgd.solvers.driver import CONVERGED, PLAUSIBLE, STALLED, Steps, Stop, run_quietly
from fastgd.solvers.guide import Guide, Outgrown, needs_working_set
from fastgd.solvers.newton import MOST_PROVED, PROMISED, Tolerance, newton
from fastgd.solvers.quasi_newton import quasi_newton
from fastgd.solvers.start import (
    first_point,
    nearly_independent,
    plain_start,
    sample_of,
    sample_start,
)

MAX_STEPS = 10_000
#: From this many parameters on a diagonal is tried first.
_DIAGONAL_FIRST = 200
#: L-BFGS is only worth a try on wide data if the alternative costs this many of its steps.
_LEAST_BUDGET = 50
#: It seldom takes fewer steps than this on any data.
_FEWEST_STEPS = 20
#: The relative gap to aim for, under each number of cells.
_AIMS = ((5000, 1e-20), (50_000, 1e-16), (1e6, 1e-13), (math.inf, 1e-11))


def _tolerance(problem: Problem, tol: float | None, sampled: bool) -> Tolerance:
    if tol is not None:
        return Tolerance(tol / 2, tol)
    # Where steps are cheap, or the last of them is a whole Newton step, more digits are taken.
    cells = problem.source.size.rows * problem.size * problem.outputs
    aim = 0.9 * PROMISED if sampled else next(aim for most, aim in _AIMS if cells < most)
    return Tolerance(1e-18 if problem.loss.is_squared else aim, PROMISED)


def _affords(problem: Problem, numbers: int) -> bool:
    """Whether matrices of this many numbers are small, or at least no larger than the data."""
    cells = 0 if problem.is_sparse else problem.source.size.rows * problem.size
    return numbers <= max(MOST_DENSE**2, min(2 * cells, (2 * MOST_DENSE) ** 2))


def _is_underdetermined(problem: Problem) -> bool:
    return problem.size > max(256, 1.5 * problem.source.size.rows)


def _suits_row_space(problem: Problem) -> bool:
    rows, penalty, squared = problem.source.size.rows, problem.penalty, problem.loss.is_squared
    if not (penalty.smooth and problem.size > max(64, rows if squared else rows / 2)):
        return False
    alike = penalty.l2[1:].all() if penalty.has_l2 else squared and _is_underdetermined(problem)
    whole = problem.head is not None and problem.head[0].rows == rows
    return bool(alike and whole and _affords(problem, coupled_size(problem, rows) * rows))


def _diagonal_before_row_space(problem: Problem) -> bool:
    dear = estimates.row_space_fit(problem) > _LEAST_BUDGET * estimates.diagonal_step(problem)
    if not (dear and problem.penalty.has_l2) or problem.is_sparse:
        return dear and problem.penalty.has_l2
    # If the columns differ much in scale, no diagonal suits both the rows and the penalty.
    cells = problem.typical_cells()
    strengths = np.sort(np.einsum("ij,ij->j", cells, cells) / problem.penalty.l2[1:]) + len(cells)
    return bool(strengths[-len(strengths) // 10] < 1e3 * strengths[len(strengths) // 10])


def _diagonal_first(problem: Problem) -> bool:
    size, rows, squared = coupled_size(problem), problem.source.size.rows, problem.loss.is_squared
    if squared and not problem.is_sparse:  # a dense Gram pass is hard to beat
        return size > MOST_DENSE or (size > MOST_PROVED and rows > 4 * size)
    if size > MOST_PROVED:
        return True
    # Of many optima, the diagonal would not find the squared loss's smallest.
    unique = not squared or problem.penalty.l2[1:].all()
    return bool(
        size > _DIAGONAL_FIRST and unique and problem.source.in_memory and not problem.sample
    )


class _Relay:
    """Methods in turn, each from the latest point of the one before."""

    def __init__(self, problem: Problem, first: Point, tol: float | None) -> None:
        self.problem, self.first, self.point, self.tol = problem, first, first, tol

    def follow(self, steps: Steps) -> Steps:
        while True:
            try:
                self.point = next(steps)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            yield self.point

    def by_diagonal(self, nanoseconds: float, final: bool, even: bool = False) -> Steps:
        budget = nanoseconds / estimates.diagonal_step(self.problem)
        if budget < _FEWEST_STEPS:
            return STALLED
        landscape = diagonal.landscape(self.problem, self.first, self.tol, even, final)
        return (yield from self.follow(quasi_newton(landscape, self.point, budget)))

    def without_hessian(self, wide: bool) -> Generator[Point, None, Stop | None]:
        """Why the fit has ended, or None if the Hessian of the features has to finish it.

        Nearly independent columns need no more than a diagonal, so that is tried for as long as it
        promises to be the cheaper.
        """
        problem, size, stop = self.problem, coupled_size(self.problem), STALLED
        affordable, has_l2 = _affords(problem, size**2), problem.penalty.has_l2
        # Without a penalty, wide data is fitted exactly or separated, and most directions are null.
        singular = not (problem.loss.is_squared or has_l2) and _is_underdetermined(problem)
        # An estimate gets its proof from the Hessian, unless that costs many times the fit.
        final = singular or not (affordable and (size <= MOST_PROVED or wide))
        if wide and _diagonal_before_row_space(problem):
            even = problem.size > problem.source.size.rows and not problem.is_sparse
            stop = yield from self.by_diagonal(estimates.row_space_fit(problem), final, even)
        if wide and stop == STALLED:
            intercepts, enough = plain_start(problem)[:, 0], self.tol or PROMISED
            stop = yield from self.follow(
                row_space.descend(problem, self.point, intercepts, enough)
            )
        # Of many optima, the diagonal would not find the smallest.
        if stop == STALLED and (has_l2 or not (wide and affordable)):
            dense = estimates.dense_fit(problem) * (20 if singular else 1)
            stop = yield from self.by_diagonal(dense if affordable else math.inf, final)
        if not affordable or (stop != STALLED and (final or stop != PLAUSIBLE)):
            return stop
        spare = problem.source.in_memory and not (problem.sample or problem.loss.is_squared)
        if stop != STALLED and spare:
            problem.sample = sample_of(problem, 4 * size)  # enough to prove an optimal point
        return None

    def with_kinks(self) -> Generator[Point, None, Stop | None]:
        """As `without_hessian`, for l1 or bounds."""
        problem, stop, final = self.problem, STALLED, True
        if problem.size > _DIAGONAL_FIRST and problem.source.in_memory and not problem.is_sparse:
            slopes = problem.penalty.steepest(self.point.theta, self.point.gradient)
            wanted = int(((slopes != 0) | (self.point.theta != 0)).sum(axis=1).max())
            if 1 < wanted < problem.source.size.rows and nearly_independent(problem, slopes):
                final = coupled_size(problem, wanted) > MOST_PROVED
                stop = yield from self.by_diagonal(2 * estimates.dense_fit(problem, wanted), final)
        if stop == STALLED and by_class.suits(problem):
            steps, final = by_class.descend(problem, self.point, self.tol or PROMISED), True
            stop = yield from self.follow(steps)
        in_play = coupled_size(problem, int(self.point.theta.any(axis=0).sum()))
        estimated = stop == PLAUSIBLE and final and in_play > MOST_PROVED
        return stop if estimated or stop == CONVERGED else None


def descend(problem: Problem, point: Point, tol: float | None) -> Steps:
    """From `point`, which is not yielded again, to the optimum."""
    relay, wide = _Relay(problem, point, tol), _suits_row_space(problem)
    if problem.penalty.smooth and (wide or _diagonal_first(problem)):
        if stop := (yield from relay.without_hessian(wide)):
            return stop
        if problem.loss.is_squared:
            return (yield from least_squares.solve(problem, None))
    if not problem.penalty.smooth and (stop := (yield from relay.with_kinks())):
        return stop
    try:
        guide = Guide(problem, relay.point)
        tolerance = _tolerance(problem, tol, guide.sampled)
        return (yield from relay.follow(newton(guide, relay.point, tolerance)))
    except Outgrown:
        return (yield from relay.by_diagonal(math.inf, True))


def optimum(problem: Problem) -> Point:
    return run_quietly(solve(problem, None, None), MAX_STEPS).point


def _by_gram(problem: Problem) -> bool:
    if not problem.loss.is_squared or _suits_row_space(problem):
        return False
    return not (_diagonal_first(problem) if problem.penalty.smooth else needs_working_set(problem))


def solve(problem: Problem, start: np.ndarray | None, tol: float | None) -> Steps:
    """`start` is a theta for the shifted columns."""
    sample, first = problem.sample, start
    if start is None and problem.loss.is_squared:
        first = np.zeros(problem.shape)
    if small.suits(problem) and (start is None or not problem.loss.is_squared):
        theta = plain_start(problem) if first is None else first
        if points := small.descend(problem, theta, _tolerance(problem, tol, False)):
            yield from points
            return CONVERGED
    if _by_gram(problem):
        return (yield from least_squares.solve(problem, first))
    if start is None and sample and sample.rows == problem.source.size.rows:
        start = optimum(problem.on(sample)).theta  # a short stream, now all in memory
    if start is None and sample:
        point = sample_start(problem)
    else:
        point = first_point(problem, plain_start(problem) if start is None else start)
    yield point
    return (yield from descend(problem, point, tol))
