"""The cost over the parameters, with the path of descent."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api.model import Model
from fastgd.api.surfaces import cost_surface
from fastgd.api.types import Data, PerRow
from fastgd.data.sources.source import Chunk
from fastgd.plot.common import axes_or_new, pyplot, steps_to_draw

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastgd import Model


def _path(model: Model) -> tuple[np.ndarray, np.ndarray]:
    if model.path is None:
        return model.theta[None], np.array([model.cost])
    steps = steps_to_draw(len(model.path))
    return model.path[steps], model.history[steps]


def _parameter_labels(model: Model) -> list[str]:
    return ["θ₀", "θ₁", "θ₂"][1 - model.has_intercept :]


def contour(
    model: Model,
    X: Data,
    y: PerRow = None,
    ax: Axes | None = None,
    *,
    l1: ArrayLike = 0.0,
    l2: ArrayLike = 0.0,
    weights: PerRow = None,
    offset: PerRow = None,
) -> Axes:
    """The contours of J over a model's two parameters, or its curve over one.

    The path of descent is drawn if the model was fitted with `record_path=True`. The options are
    those that the model was fitted with.
    """
    with np.errstate(all="ignore"):
        grid, costs, best = cost_surface(model, Chunk(X, y, weights, offset), l1, l2)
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
    X: Data,
    y: PerRow = None,
    ax: Axes | None = None,
    *,
    l1: ArrayLike = 0.0,
    l2: ArrayLike = 0.0,
    weights: PerRow = None,
    offset: PerRow = None,
) -> Axes:
    """As `contour`, in three dimensions. An `ax` must have `projection="3d"`."""
    if model.theta.shape != (2,) or (ax is not None and ax.name != "3d"):
        raise ValueError('a surface needs a model of two parameters, and axes with projection="3d"')
    with np.errstate(all="ignore"):
        grid, costs, _ = cost_surface(model, Chunk(X, y, weights, offset), l1, l2)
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
