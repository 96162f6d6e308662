"""What the plots need computed: the cost over a grid, and the largest stable rate."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd.api.fit import Fitted
from fastgd.api.model import Model
from fastgd.data.sources.source import Chunk
from fastgd.objective.gram_sums import Quadratic
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Problem
from fastgd.solvers import default
from fastgd.solvers.textbook import stable_limit

#: The cost of a loss that is not quadratic is mapped on this many rows.
_MAPPED_ROWS = 20_000
_GRID = 70


def some_rows(count: int, most: int) -> np.ndarray:
    """Indices of up to `most` of `count` rows, in order."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def problem_in_memory(model: Model, data: Chunk) -> Problem:
    with contextlib.ExitStack() as stack:
        problem, _ = model.problem_on(data, {}, stack)
    if not problem.source.in_memory:
        raise TypeError("plots take arrays and in-memory data frames: pass a sample of the rows")
    return problem


def cost_surface(
    model: Model, data: Chunk, l1: Any, l2: Any
) -> tuple[Sequence[np.ndarray], np.ndarray, np.ndarray]:
    """A grid over each parameter, J on it, and the optimum. The grid holds the path of descent."""
    if model.theta.ndim > 1 or len(model.theta) > 2:
        raise ValueError(
            f"the cost can be drawn over one or two parameters, not {model.theta.size}"
        )
    plain = problem_in_memory(model, data)
    batch = plain.source.first()
    if not model.loss.is_squared:
        batch = batch.take(some_rows(batch.rows, _MAPPED_ROWS))
    penalty = Penalty(len(model.coef), l1, l2)
    problem = Problem(plain.design.on(batch), model.loss, penalty, 1)
    first = 1 - model.has_intercept
    best = problem.given(default.optimum(problem))[0, first:]
    shown = np.vstack([best, model.theta, 0 * best if model.path is None else model.path])
    reach = np.abs(shown - best).max(axis=0)
    axes = [
        np.linspace(b - 1.3 * r, b + 1.3 * r, _GRID)
        for b, r in zip(best, reach + (reach == 0), strict=True)
    ]
    grid = np.meshgrid(*axes)
    thetas = np.zeros((grid[0].size, problem.size))
    thetas[:, first:] = np.column_stack([values.ravel() for values in grid])
    thetas = problem.inner(thetas)
    if model.loss.is_squared:
        quadratic = Quadratic(problem)
        costs = np.array([quadratic.estimate(theta[None])[0].cost for theta in thetas])
    else:
        costs = np.concatenate(
            [problem.finish(part, problem.sums(part, False))[0] for part in np.split(thetas, _GRID)]
        )
    return grid, np.reshape(costs, grid[0].shape), best


def stable_rate(fitted: Fitted) -> float | None:
    """The largest rate at which textbook descent converges, for the squared loss."""
    return stable_limit(fitted.problem)
