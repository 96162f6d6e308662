"""Batch gradient descent, as in the textbook."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np

from fastgd.objective.gram_sums import Quadratic
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner
from fastgd.options import check_count, check_positive
from fastgd.solvers.driver import STALLED, Outcome, Steps, Stop
from fastgd.solvers.first_order import (
    Arrival,
    Growth,
    as_given,
    optimum_from,
)

_MOST_FOR_GRAM = 1536
Evaluate = Callable[[np.ndarray], Point]
Shrink = Callable[[np.ndarray, float], np.ndarray]


def stable_limit(problem: Problem) -> float | None:
    """2 / the Hessian's largest eigenvalue, for the squared loss on the columns as given."""
    if not problem.loss.is_squared or problem.size > _MOST_FOR_GRAM:
        return None
    hessian = problem.hessian(np.zeros(problem.shape), 0.0)[0, :, 0]
    shift = np.append(0.0, problem.design.shifts)
    hessian += np.outer(shift, hessian[0])
    hessian += np.outer(hessian[:, 0], shift) + np.diag(problem.penalty.l2)
    return 2 / float(np.linalg.eigvalsh(hessian)[-1])


def _backtrack(
    evaluate: Evaluate, shrink: Shrink, point: Point, rate: float
) -> tuple[Point, float]:
    """A step at the first of rate, rate/2, ... that does not pass the minimum along its line."""
    assert point.given is not None
    while True:
        reached = evaluate(shrink(point.given - rate * point.gradient, rate))
        step = reached.given - point.given
        bend, length = inner(reached.gradient - point.gradient, step), inner(step, step)
        if not length or (
            rate * bend <= length and reached.cost <= point.cost + 1e-13 * abs(point.cost)
        ):
            return reached, rate
        rate = min(rate / 2, max(rate / 100, length / bend)) if 0 < bend < np.inf else rate / 4


@dataclasses.dataclass(frozen=True)
class GradientDescent:
    """Textbook batch descent on the data as given: θ ← θ − α∇J, all of θ at once.

    Args:
        learning_rate: α. With None, each step finds a rate at which the cost falls.
        steps: Run exactly this many. With None, run until convergence.
    """

    learning_rate: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        check_positive(self.learning_rate, "learning_rate")
        check_count(self.steps, "steps", 0)

    @property
    def max_steps(self) -> int:
        return 100_000 if self.steps is None else self.steps

    def solve(self, problem: Problem, start: np.ndarray | None, tol: float | None) -> Steps:
        """`start` is a theta for the columns as given."""
        inner_evaluate, rows = problem.evaluate, problem.source.size.rows
        # The same iterates come from the Gram matrix, at features² a step instead of a pass.
        worthwhile = self.max_steps > 2 + problem.size / 16 and (
            not rows or (rows > 4 * problem.size and rows * problem.size > 50_000)
        )
        if problem.loss.is_squared and problem.size <= _MOST_FOR_GRAM and worthwhile:
            inner_evaluate = Quadratic(problem).evaluate
        evaluate = functools.partial(as_given, problem, inner_evaluate)
        point = evaluate(np.zeros(problem.shape) if start is None else start)
        problem.refuse_non_finite(point.cost, point.gradient)
        optimum = functools.partial(optimum_from, problem)
        limit = functools.cache(functools.partial(stable_limit, problem))
        return (
            yield from self.descend(evaluate, point, tol, optimum, problem.penalty.shrunk, limit)
        )

    def descend(
        self,
        evaluate: Evaluate,
        point: Point,
        tol: float | None,
        optimum: Callable[[Point], Outcome],
        shrink: Shrink = lambda theta, _: theta,
        limit: Callable[[], float | None] = lambda: None,
    ) -> Steps:
        """Descend on any function. Its points have their theta in `given`."""
        yield point
        rate = self.learning_rate or 0.5 / max(1.0, float(np.abs(point.gradient).max()))
        growth, arrival = Growth(rate, point, limit), Arrival(optimum, tol or 1e-12, point.cost)
        for index in itertools.count(1) if self.steps is None else range(1, self.steps + 1):
            before = point
            if self.learning_rate:
                point = evaluate(shrink(point.given - rate * point.gradient, rate))
                if np.isfinite(point.cost):
                    yield point
                growth.watch(point, index == self.steps)
            else:
                point, rate = _backtrack(evaluate, shrink, point, min(1.25 * rate, 1e300))
                yield point
            if self.steps is None:
                still = point.cost == before.cost and np.array_equal(point.given, before.given)  # type: ignore[arg-type]
                if stop := arrival(before, point, still):
                    return stop
                if still and self.learning_rate:
                    return STALLED
        return Stop("steps")
