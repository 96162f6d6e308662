"""The cost over the parameters, with the path of descent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd.api.model import Model
from fastgd.data.sources.source import Chunk
from fastgd.objective.gram_sums import Quadratic
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Problem
from fastgd.plot.common import axes_or_new, problem_in_memory, pyplot, some_rows, steps_to_draw
from fastgd.solvers import default

#: The cost of a loss that is not quadratic is mapped on this many rows.
_MAPPED_ROWS = 20_000
_GRID = 70


def _landscape(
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


def _path(model: Model) -> tuple[np.ndarray, np.ndarray]:
    if model.path is None:
        return model.theta[None], np.array([model.cost])
    steps = steps_to_draw(len(model.path))
    return model.path[steps], model.history[steps]


def _parameter_labels(model: Model) -> list[str]:
    return ["θ₀", "θ₁", "θ₂"][1 - model.has_intercept :]


def contour(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Any = None,
    *,
    l1: Any = 0.0,
    l2: Any = 0.0,
    weights: Any = None,
    offset: Any = None,
) -> Any:
    """The contours of J over a model's two parameters, or its curve over one.

    The path of descent is drawn if the model was fitted with `record_path=True`. The options are
    those that the model was fitted with.
    """
    with np.errstate(all="ignore"):
        grid, costs, best = _landscape(model, Chunk(X, y, weights, offset), l1, l2)
    (path, path_costs), labels, ax = _path(model), _parameter_labels(model), axes_or_new(ax)
    if len(grid) == 1:
        ax.plot(grid[0], costs, label="cost J")
        ax.plot(path[:, 0], path_costs, ".-", color="C3", linewidth=1, label="descent")
        ax.set(xlabel=labels[0], ylabel="cost J")
    else:
        least, most = np.nanmin(costs), np.nanmax(costs[np.isfinite(costs)])
        levels = least + (most - least) * np.geomspace(1e-3, 1, 14)
        ax.contour(
            *grid, costs, levels, colors=pyplot.cm.viridis(np.linspace(0, 0.9, 14)), linewidths=0.8
        )
        ax.plot(*path.T, ".-", color="C3", markersize=3, linewidth=1, label="descent")
        ax.plot(*best, "k*", markersize=10, label="minimum")
        ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.legend()
    return ax


def surface(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Any = None,
    *,
    l1: Any = 0.0,
    l2: Any = 0.0,
    weights: Any = None,
    offset: Any = None,
) -> Any:
    """As `contour`, in three dimensions. An `ax` must have `projection="3d"`."""
    if model.theta.shape != (2,) or (ax is not None and ax.name != "3d"):
        raise ValueError('a surface needs a model of two parameters, and axes with projection="3d"')
    with np.errstate(all="ignore"):
        grid, costs, _ = _landscape(model, Chunk(X, y, weights, offset), l1, l2)
    (path, path_costs), labels, ax = (
        _path(model),
        _parameter_labels(model),
        axes_or_new(ax, projection="3d"),
    )
    ax.plot_surface(*grid, costs, cmap="viridis", alpha=0.7, linewidth=0)
    ax.plot(*path.T, path_costs, ".-", color="C3", markersize=3, linewidth=1, zorder=10)
    ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.set_zlabel("cost J", labelpad=12)
    ax.set_box_aspect(None, zoom=0.88)  # or the labels fall off the figure
    return ax
