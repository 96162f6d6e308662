"""A problem's fits along a path of penalties, by whichever way suits its shape."""

import functools
from collections.abc import Sequence

import numpy as np

from fastgd.objective import scales
from fastgd.objective.gram_sums import GramSums, target_centres
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point, Problem
from fastgd.solvers import default
from fastgd.solvers.driver import run_quietly
from fastgd.solvers.paths.from_gram import from_gram
from fastgd.solvers.paths.lockstep import in_lockstep
from fastgd.solvers.paths.one_by_one import Solved, one_by_one
from fastgd.solvers.paths.screening import screened
from fastgd.solvers.paths.spectral import is_ridge_path, ridge_in_row_space
from fastgd.solvers.plan import MANY, MOST_CHEAP, MOST_ROOMY
from fastgd.solvers.proof import PROMISED
from fastgd.solvers.start import first_point, plain_start

#: With fewer rows than this for each parameter, a Hessian changes too fast along a path to share.
_TALL = 10
#: Ridge has no strength that makes all coefficients 0, so its grid starts as if at this l1_ratio.
_LEAST_RATIO = 1e-3
#: An l1 of this many times the largest slope keeps every coefficient at zero.
_OVERWHELMING = 1e6


def _is_tall(problem: Problem) -> bool:
    streamed, parameters = not problem.source.in_memory, problem.size * problem.coupled_outputs
    sparse = problem.design.sparse and problem.design.factors is None and not streamed
    most = MANY if sparse and problem.penalty.has_l1 else MOST_CHEAP  # coordinates need no Hessian
    return parameters <= most and (streamed or problem.source.size.rows >= _TALL * parameters)


def suits_gram(problem: Problem) -> bool:
    """Whether Gram sums of all columns are the quickest way."""
    if not problem.loss.is_squared or problem.design.absorbed:
        return False
    if not problem.source.in_memory:
        return problem.size <= MOST_ROOMY
    return problem.size <= min(MOST_CHEAP, max(MANY, problem.source.size.rows))


def _unscreened(
    tol: float | None, problems: Sequence[Problem], strengths: np.ndarray, start: np.ndarray
) -> list[Solved]:
    problem, known = problems[0], None
    if problem.loss.is_squared and not problem.design.sparse and problem.size <= MOST_ROOMY:
        sums = GramSums.of(problem.design, centres := target_centres(problem.design))
        known = from_gram(sums, centres, [own.penalty for own in problems], start)
    elif (
        _is_tall(problem)
        and problem.loss.is_plain
        and not (problem.design.absorbed or problem.loss.is_squared)
    ):
        return in_lockstep(problems, strengths, start, tol)
    ratios = strengths[1:] / strengths[:-1]
    even = len(ratios) > 1 and ratios.min() > 0.8 and np.ptp(ratios) < 0.01
    return one_by_one(problems, start, tol if _is_tall(problem) else tol or PROMISED, known, even)


class Tracer:
    """`problem` has an l1 and an l2 of 1 on each feature, which strengths multiply.

    `gram` is its Gram sums, with their column of ones, and their centres, if those are known.
    """

    def __init__(
        self, problem: Problem, standardize: bool, gram: tuple[GramSums, np.ndarray] | None = None
    ) -> None:
        if gram is None and suits_gram(problem):
            centres = target_centres(problem.design)
            gram = GramSums.of(problem.design.with_ones(), centres), centres
        if gram:
            (sums := gram[0]).refuse_out_of_range(problem)
            moments = sums.gram[0] / sums.weight, sums.gram.diagonal() / sums.weight
            gram = gram if problem.intercept else (sums.without_ones(), gram[1])
        self.problem, self._gram, self._unit = problem, gram, problem.penalty
        if standardize:
            deviations = scales.deviations_from(*moments) if gram else scales.deviations(problem)
            self._unit = problem.penalty.standardised(deviations)

    def penalty(self, strength: float, l1_ratio: float) -> Penalty:
        return self._unit.times(strength * l1_ratio, strength * (1 - l1_ratio))

    @functools.cached_property
    def _null(self) -> Point:
        """The best fit whose penalised coefficients are all zero, and the data's slopes there."""
        problem = self.problem
        if self._gram:
            sums, theta = self._gram[0], np.zeros(problem.shape)
            means = sums.cross[:, 0] / sums.weight
            theta[:, 0] = self._gram[1] + means
            return Point(theta, np.nan, (np.outer(means, sums.gram[0]) - sums.cross) / sums.weight)
        point = first_point(problem.without_penalty(), plain_start(problem))
        if not (problem.intercept and point.cost):
            return point
        if problem.design.absorbed:
            l1 = _OVERWHELMING * (np.abs(point.gradient[:, 1 : problem.shown]).max(initial=0) or 1)
            null = problem.with_penalty(problem.penalty.times(l1, 0.0))
        else:
            null = problem.without_features()
        best, stop, *_ = run_quietly(default.solve(null, None, None), default.MAX_STEPS)
        theta = np.pad(best.theta, [(0, 0), (0, problem.size - null.size)])
        return problem.without_penalty(stop.loss).evaluate(theta)

    def strongest(self, l1_ratio: float) -> float:
        """The least strength that makes every coefficient 0, or 0 if none is needed."""
        slopes, l1 = self._null.gradient, self._unit.l1
        pulls = (-slopes if self._unit.positive else np.abs(slopes))[:, l1 > 0] / l1[l1 > 0]
        return float(pulls.max(initial=0.0)) / max(l1_ratio, _LEAST_RATIO)

    def trace(
        self, strengths: np.ndarray, l1_ratio: float, tol: float | None, start: Solved | None = None
    ) -> list[Solved]:
        """The fit at each of `strengths`, which fall. `start` is one at a stronger penalty."""
        found = self._traced(strengths, l1_ratio, tol, start)
        # Within the tolerance a coefficient may be a hair off zero, where zero is known to be
        # right.
        for at in (
            np.flatnonzero(strengths >= self.strongest(l1_ratio))
            if l1_ratio >= _LEAST_RATIO
            else ()
        ):
            found[at] = found[at]._replace(point=Point(self._null.theta, *found[at].point[1:3]))
        return found

    def _traced(
        self, strengths: np.ndarray, l1_ratio: float, tol: float | None, start: Solved | None
    ) -> list[Solved]:
        problems = [self.problem.with_penalty(self.penalty(own, l1_ratio)) for own in strengths]
        problem, theta = self.problem, (start.point if start else self._null).theta
        if self._gram:
            known = from_gram(*self._gram, [own.penalty for own in problems], theta)
            return one_by_one(problems, theta, tol, known)
        wide = problem.size > MANY and (problem.design.sparse or not _is_tall(problem))
        copyable = problem.source.in_memory and problem.design.factors is None
        if wide and copyable and problem.loss.is_plain and l1_ratio and strengths[-1]:
            return screened(problems, strengths, theta, functools.partial(_unscreened, tol))
        if problem.loss.is_squared:
            ridge = copyable and is_ridge_path([own.penalty for own in problems])
            rows = problem.source.size.rows
            if ridge and rows <= min(problem.size, MOST_ROOMY):
                return one_by_one(problems, theta, tol, ridge_in_row_space(problems, tol))
            if not ridge or problem.design.sparse:
                return one_by_one(problems, theta, tol)
        return _unscreened(tol, problems, strengths, theta)
