"""What textbook and mini-batch descent share: the columns as given, and knowing when to stop."""

import math
from collections.abc import Callable

import numpy as np

from fastgd.objective.problem import Point, Problem
from fastgd.solvers import default
from fastgd.solvers.driver import Diverged, Outcome, Stop, run_quietly


def as_given(problem: Problem, evaluate: Callable[[np.ndarray], Point], theta: np.ndarray) -> Point:
    """J and its gradient for the columns as given, computed on the shifted ones."""
    point = evaluate(problem.inner(theta))
    if problem.design.shift is not None:
        point.gradient[:, 1:] += point.gradient[:, :1] * problem.design.shift
    return Point(point.theta, point.cost, point.gradient, theta)


def optimum_from(problem: Problem, point: Point) -> Outcome:
    return run_quietly(default.solve(problem, point.theta, None), default.MAX_STEPS)


class Arrival:
    """Says when slow descent has converged.

    Small steps prove nothing, since on raw columns they are small long before the optimum. So when
    J first levels off, `optimum` finds the true minimum from there, and the gap is then known.
    """

    def __init__(self, optimum: Callable[[Point], Outcome], tol: float, first_cost: float) -> None:
        self._optimum, self._tol, self._first_cost = optimum, tol, first_cost
        self._found: Outcome | None = None

    def __call__(self, before: Point, point: Point, last: bool = False) -> Stop | None:
        fall = abs(self._first_cost - point.cost)
        allowed = self._tol * abs(point.cost) + max(self._tol**2, 1e-22) * fall
        if self._found is None:
            if abs(before.cost - point.cost) > max(allowed, 1e-6 * fall) and not last:
                return None
            self._found = self._optimum(point)
        if self._found.stop.status == "separation":
            return self._found.stop if point.cost - self._found.point.cost <= 1e-3 * fall else None
        (status, _, proved, *_), least = self._found.stop, self._found.point.cost
        if status != "converged" or point.cost - least > allowed:
            return None
        rest = max(0.0, point.cost - least - (allowed - self._tol * abs(point.cost)))
        return Stop(status, gap=None if proved is None else proved + (rest and rest / least))


def divergence(rate: float, first: float, cost: float, limit: float | None = None) -> Diverged:
    stable = f"It is stable below {limit:.4g}. " if limit else ""
    return Diverged(
        f"descent diverged: at learning_rate={rate:g} the cost went from {first:.6g} to "
        f"{cost:.6g}. {stable}Try a smaller rate, such as {limit / 2 if limit else rate / 10:.3g}, "
        "or leave learning_rate out."
    )


class Growth:
    """Raises when descent at a fixed rate moves away from the minimum.

    Rounding makes J rise a little now and then, so growth has to be large or sustained.
    `limit()` is the largest stable rate, where that can be known.
    """

    def __init__(self, rate: float, first: Point, limit: Callable[[], float | None]) -> None:
        self._rate, self._limit = rate, limit
        self._first = self._last = first.cost
        self._rises = self._steps_above = 0

    def watch(self, point: Point, last: bool) -> None:
        cost, noise = point.cost, 1e-10 * abs(self._last) + 1e-20 * abs(self._first)
        self._rises = self._rises + 1 if cost > self._last + noise else 0
        self._steps_above = self._steps_above + 1 if cost > self._first + noise else 0
        self._last = cost
        finite = math.isfinite(cost)
        if (
            finite
            and self._rises < 10
            and self._steps_above < 200
            and not (last and (self._rises or self._steps_above))
        ):
            return
        limit = self._limit()
        if finite and (self._rate < limit if limit else not self._steps_above and self._rises < 10):
            self._rises = self._steps_above = 0
            return
        raise divergence(self._rate, self._first, cost, limit)
