"""Newton steps for many strengths at once, so that they share each pass over tall data.

A few strengths are solved first. Those between two solved ones start from an interpolation of the
gradient, which leaves them a step or two, in a Hessian that they share with a neighbour.
"""

import bisect
from collections.abc import Sequence

import numpy as np

from fastgd.metrics.dense import DenseMetric
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.descent import LEAST_DAMPING, Situation
from fastgd.solvers.paths.one_by_one import Solved, one_by_one
from fastgd.solvers.proof import PROMISED, Judge, Tolerance

#: Every so many strengths are solved in each round. The last round takes no Hessians of its own.
_STRIDES = 16, 4, 2, 1
#: A step has to leave less than this share of the gain, or its strength leaves the others.
_PROGRESS = 0.3
#: The gap to which a sample's own path is solved: it is no nearer to the true one anyway.
_SAMPLE_TOL = 1e-5

#: Where the data's Hessian was measured, and that Hessian.
Measured = tuple[np.ndarray, np.ndarray]


class _Lockstep:
    def __init__(
        self, problems: Sequence[Problem], strengths: np.ndarray, tol: float | None
    ) -> None:
        self.problems, self.strengths, self.tol = problems, strengths, tol
        self.rows = problems[0].on_sample()
        self.found, self.measured = dict[int, Solved](), dict[int, Measured]()
        self.slopes = dict[int, tuple[np.ndarray, np.ndarray]]()

    def _measure(self, at: int, theta: np.ndarray) -> None:
        self.measured[at] = theta, self.rows.hessian(theta, LEAST_DAMPING)

    def _metric(self, at: int, source: int) -> DenseMetric:
        theta, hessian = self.measured[source]
        rows = self.rows.with_penalty(self.problems[at].penalty)
        return DenseMetric(rows, theta, hessian.copy(), LEAST_DAMPING)

    def _evaluate(self, thetas: dict[int, np.ndarray]) -> dict[int, Point]:
        sums = self.problems[0].sums_of_each(np.array(list(thetas.values())))
        pairs = zip(thetas.items(), sums, strict=True)
        points = {at: self.problems[at].point(theta, own) for (at, theta), own in pairs}
        for at, (theta, _, gradient, _) in points.items():
            self.slopes[at] = theta, gradient - self.problems[at].penalty.l2 * theta
        return points

    def _descend(self, thetas: dict[int, np.ndarray], metrics: dict[int, DenseMetric]) -> None:
        share = min(1.0, self.rows.source.size.weight / self.problems[0].source.size.weight)
        enough, gains = self.tol or PROMISED, dict.fromkeys(thetas, np.inf)
        while thetas:
            points, thetas = self._evaluate(thetas), {}
            for at, point in points.items():
                if not np.isfinite(point.cost + point.gradient.sum()):
                    continue
                metric = metrics[at]
                step, gain, *_ = proposal = metric.step(point)
                if gain <= 0.8 * enough * share * point.cost and not metric.overlooks(point):
                    judge = Judge(self.problems[at], Tolerance(enough, enough, point.cost))
                    if stop := judge(
                        point, metric, proposal, Situation(False, False, False, 0.0)
                    ).stop:
                        self.found[at] = Solved(point, stop)
                        continue
                if 0 < gain < _PROGRESS * gains[at]:
                    thetas[at], gains[at] = point.theta + step, gain

    def _finish_alone(self, starts: dict[int, np.ndarray]) -> None:
        """Those that left. If a sample has misled most, later Hessians are of all rows."""
        left = [at for at in starts if at not in self.found]
        for at in left:
            (self.found[at],) = one_by_one([self.problems[at]], starts[at], self.tol)
        if left:
            self._evaluate({at: self.found[at].point.theta for at in left})
        if 2 * len(left) > len(starts) and self.rows.source is not self.problems[0].source:
            self.rows = self.problems[0]
            for at in self.measured:
                self._measure(at, self.found[at].point.theta)

    def first_round(self, places: list[int], start: np.ndarray) -> None:
        sampled = self.rows.source is not self.problems[0].source
        own = [self.rows.with_penalty(self.problems[at].penalty) for at in places]
        found = one_by_one(own, start, _SAMPLE_TOL if sampled else self.tol)
        starts = {at: solved.point.theta for at, solved in zip(places, found, strict=True)}
        for at, theta in starts.items():
            self._measure(at, theta)
        if sampled:
            self._descend(starts, {at: self._metric(at, at) for at in places})
            self._finish_alone(starts)
        else:
            self.found |= zip(places, found, strict=True)
            self._evaluate(starts)

    def _interpolated(self, at: int, before: int, after: int) -> tuple[float, Point]:
        """How far a strength is between two others, and a point there, with a guessed gradient."""
        high, low = self.strengths[[before, after]]
        share = (high - self.strengths[at]) / (high - low) if high > low else 0.0
        (first, first_slopes), (last, last_slopes) = self.slopes[before], self.slopes[after]
        theta, bend = (
            first + share * (last - first),
            self.measured[after][1] - self.measured[before][1],
        )
        bowing = np.einsum("aibj,bj->ai", bend, last - first) * share * (1 - share) / 2
        slopes = first_slopes + share * (last_slopes - first_slopes) - bowing
        return share, Point(theta, 0.0, slopes + self.problems[at].penalty.l2 * theta)

    def later_round(self, places: list[int], measures: bool) -> None:
        solved, starts, metrics = sorted(self.found), {}, {}
        for at in places:
            place = bisect.bisect(solved, at)
            before, after = solved[place - 1 : place + 1]
            share, guess = self._interpolated(at, before, after)
            if measures:
                self._measure(at, guess.theta)
            metrics[at] = self._metric(at, at if measures else after if share > 0.5 else before)
            starts[at] = guess.theta + metrics[at].step(guess).step
        self._descend(starts, metrics)
        self._finish_alone(starts)


def in_lockstep(
    problems: Sequence[Problem], strengths: np.ndarray, start: np.ndarray, tol: float | None
) -> list[Solved]:
    """`problems` differ only in their penalties, whose `strengths` fall."""
    state, count = _Lockstep(problems, strengths, tol), len(problems)
    state.first_round(sorted({*range(0, count, _STRIDES[0]), count - 1}), start)
    for stride in _STRIDES[1:]:
        if places := [at for at in range(0, count, stride) if at not in state.found]:
            state.later_round(places, stride > 1)
    return [state.found[at] for at in range(count)]
