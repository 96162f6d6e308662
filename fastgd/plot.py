"""Pictures of fits, on Matplotlib. Each function takes `ax=` and returns the axes.

X and y are arrays or in-memory data frames. Of many rows, only a sample is drawn.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastgd.api import prediction
from fastgd.api.fit import Run, fit_without_warning
from fastgd.api.fit import fit as fit_model
from fastgd.api.model import Model
from fastgd.api.problems import Definition
from fastgd.data.batch import Batch, make_batch
from fastgd.data.source import Chunk, Memory
from fastgd.errors import DivergenceError, import_extra
from fastgd.objective.centring import typical_rows
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Problem
from fastgd.objective.quadratic import Quadratic
from fastgd.solvers import default
from fastgd.solvers.textbook import GradientDescent, stable_limit

_pyplot = import_extra("matplotlib.pyplot", "plot")

__all__ = ["contour", "fit", "history", "learning_rates", "surface"]

_MOST_POINTS = 3000
#: The cost of a loss that is not quadratic is mapped on this many rows.
_MAPPED_ROWS = 20_000
_GRID = 70
Expand = Callable[[np.ndarray], np.ndarray]


def _axes(ax: Any, **options: Any) -> Any:
    return _pyplot.figure(layout="constrained").add_subplot(**options) if ax is None else ax


def _literal(text: Any) -> str:
    """A name as Matplotlib will show it, and not read it as a formula or hide it from a legend."""
    return ("\u200b" * str(text).startswith("_")) + str(text).replace("$", r"\$")


def _some(count: int, most: int) -> np.ndarray:
    """Indices of up to `most` of `count` rows, in order."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _steps(count: int) -> np.ndarray:
    """The steps worth drawing: the early ones, where most happens, and some of the rest."""
    spread = np.geomspace(1, count, _MOST_POINTS) - 1, np.linspace(0, count - 1, _MOST_POINTS)
    return np.unique(np.round(spread).astype(int))


def _draw_history(ax: Any, costs: np.ndarray, **style: Any) -> None:
    steps = _steps(len(costs))
    ax.plot(steps, costs[steps], **{"marker": "." if len(costs) < 40 else None, **style})
    ax.set(xlabel="step", ylabel="cost J")
    ax.locator_params(axis="x", integer=True)
    if costs.min() > 0 and costs.max() > 100 * costs.min():
        ax.set_yscale("log")


def history(model: Any, ax: Any = None, **style: Any) -> Any:
    """The cost at each step, of a `Model`, a `Minimum`, a `DivergenceError` or an array."""
    ax = _axes(ax)
    _draw_history(ax, np.asarray(getattr(model, "history", model), float), **style)
    return ax


def _problem(model: Model, data: Chunk) -> Problem:
    with contextlib.ExitStack() as stack:
        problem, _ = model.problem_on(data, {}, stack)
    if not problem.source.in_memory:
        raise TypeError("plots take arrays and in-memory data frames: pass a sample of the rows")
    return problem


def _padded(values: np.ndarray, count: int) -> np.ndarray:
    margin = 0.05 * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - margin, values.max() + margin, count)


def _draw_classes(ax: Any, model: Model, inputs: np.ndarray, codes: Any, expand: Expand) -> None:
    assert model.classes is not None
    across, up = np.meshgrid(_padded(inputs[:, 0], 300), _padded(inputs[:, 1], 300))
    scores = model.predict_scores(expand(np.column_stack([across.ravel(), up.ravel()])), offset=0)
    scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    for code, label in enumerate(model.classes.tolist()):
        lead = (scores[:, code] - np.delete(scores, code, axis=1).max(axis=1)).reshape(up.shape)
        if lead.max() > 0:
            ax.contourf(across, up, lead, [0, lead.max()], colors=f"C{code}", alpha=0.12)
        if lead.min() < 0 < lead.max():
            ax.contour(across, up, lead, [0], colors="black", linewidths=1)
        ax.scatter(*inputs[codes == code].T, s=14, color=f"C{code}", label=_literal(label))
    ax.legend()


def fit(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Any = None,
    expand: Expand | None = None,
    offset: Any = None,
) -> Any:
    """The data with the fitted line or curve, or for two inputs a classifier's boundary.

    Args:
        X: (rows,) or (rows, inputs). If the first column decides the others, as in a polynomial,
            the curve is drawn over it. Other regressions show y against the prediction.
        expand: For features that are made from one or two inputs: X then holds the inputs, and
            `expand(inputs)` gives the (rows, features).
    """
    names = (not expand and model.feature_names) or ["x" if np.ndim(X) == 1 else "x₁", "x₂"]
    if expand:
        batch = make_batch(X, y, None, offset)
        batch = batch.take(_some(batch.rows, _MOST_POINTS))
        inputs = batch.X.dense(slice(None))
        data = Chunk(
            expand(inputs[:, 0] if np.ndim(X) == 1 else inputs), batch.y, None, batch.offset
        )
    batch = _problem(model, data if expand else Chunk(X, y, None, offset)).source.first()
    batch, ax = batch.take(_some(batch.rows, _MOST_POINTS)), _axes(ax)
    features = batch.X.dense(slice(None))
    inputs = inputs if expand else features
    if model.classes is not None and inputs.shape[1] == 2:
        _draw_classes(ax, model, inputs, batch.y, expand or np.asarray)
        ax.set(xlabel=_literal(names[0]), ylabel=_literal(names[1]))
        return ax
    if model.theta.ndim > 1:
        raise ValueError(
            "a model with several outputs can be drawn only as a classifier of two inputs"
        )
    _draw_response(
        ax,
        model,
        batch,
        inputs,
        expand if np.ndim(X) == 1 or not expand else lambda x: expand(x[:, None]),
        _literal(names[0]),
    )
    return ax


def _is_curve(inputs: np.ndarray) -> bool:
    """Whether every column changes smoothly along the first."""
    ordered = inputs[np.argsort(inputs[:, 0])]
    travel = np.abs(np.diff(ordered, axis=0)).sum(axis=0)
    return bool((travel <= min(8, 1 + len(inputs) / 8) * np.ptp(ordered, axis=0) * 1.001).all())


def _draw_response(
    ax: Any, model: Model, batch: Batch, inputs: np.ndarray, expand: Expand | None, name: str
) -> None:
    def response(features: Any, offset: Any) -> np.ndarray:
        scores = model.predict_scores(features, offset=0 if offset is None else offset)
        return prediction.means(model.loss.link, scores[:, None])

    across, fitted = inputs[:, 0], response(batch.X, batch.offset)
    if inputs.shape[1] == 1 and batch.offset is None:
        line = _padded(across, 300)
        fitted = response(expand(line) if expand else line, None)
    elif _is_curve(inputs) and batch.offset is None:
        line, fitted = np.sort(across), fitted[np.argsort(across)]
    else:
        across, line, fitted, name = fitted, np.sort(fitted), np.sort(fitted), "prediction"
    ax.scatter(
        across, batch.y, s=14, alpha=min(0.8, 0.2 + 200 / batch.rows), linewidths=0, label="data"
    )
    ax.plot(line, fitted, color="C3", label="fit")
    target = model.schema.target[0] if model.schema and model.schema.target else "y"
    ax.set(xlabel=name, ylabel=_literal(target))
    if model.classes is not None:
        ax.set_yticks([0, 1], map(_literal, model.classes.tolist()))
    ax.legend()


def _landscape(
    model: Model, data: Chunk, l1: Any, l2: Any
) -> tuple[Sequence[np.ndarray], np.ndarray, np.ndarray]:
    """A grid over each parameter, J on it, and the optimum. The grid holds the path of descent."""
    if model.theta.ndim > 1 or len(model.theta) > 2:
        raise ValueError(
            f"the cost can be drawn over one or two parameters, not {model.theta.size}"
        )
    plain = _problem(model, data)
    batch = plain.source.first()
    if not model.loss.is_squared:
        batch = batch.take(_some(batch.rows, _MAPPED_ROWS))
    penalty = Penalty(len(model.coef), l1, l2)
    problem = Problem(Memory(batch), model.loss, penalty, 1, model.has_intercept, plain.shift)
    problem.head = batch, typical_rows(batch)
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
    steps = _steps(len(model.path))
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
    (path, path_costs), labels, ax = _path(model), _parameter_labels(model), _axes(ax)
    if len(grid) == 1:
        ax.plot(grid[0], costs, label="cost J")
        ax.plot(path[:, 0], path_costs, ".-", color="C3", linewidth=1, label="descent")
        ax.set(xlabel=labels[0], ylabel="cost J")
    else:
        least, most = np.nanmin(costs), np.nanmax(costs[np.isfinite(costs)])
        levels = least + (most - least) * np.geomspace(1e-3, 1, 14)
        ax.contour(
            *grid, costs, levels, colors=_pyplot.cm.viridis(np.linspace(0, 0.9, 14)), linewidths=0.8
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
        _axes(ax, projection="3d"),
    )
    ax.plot_surface(*grid, costs, cmap="viridis", alpha=0.7, linewidth=0)
    ax.plot(*path.T, path_costs, ".-", color="C3", markersize=3, linewidth=1, zorder=10)
    ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.set_zlabel("cost J", labelpad=12)
    ax.set_box_aspect(None, zoom=0.88)  # or the labels fall off the figure
    return ax


def learning_rates(
    X: Any,
    y: Any = None,
    rates: Sequence[float] | None = None,
    steps: int = 50,
    ax: Any = None,
    **options: Any,
) -> Any:
    """The cost history of textbook descent at each of `rates`. `options` go to `fit`.

    For the squared loss, the default rates are one too small, one right, and one that diverges.
    """
    notes = [""] * len(rates if rates is not None else ())
    if rates is None:
        unmoved = fit_without_warning(
            Chunk(X, y, options.get("weights"), options.get("offset")),
            Definition(**{k: v for k, v in options.items() if k in Definition._fields}),
            Run(GradientDescent(steps=0)),
            {},
        )
        if not (limit := stable_limit(unmoved.problem)):
            raise ValueError("only the squared loss has a known stable rate: give the rates=")
        rates, notes = [limit / 200, limit / 4, limit * 1.03], [": too small", ": right", ""]
    ax, lowest, first = _axes(ax), np.inf, 0.0
    for rate, note in zip(rates, notes, strict=True):
        try:
            costs = fit_model(X, y, solver=GradientDescent(rate, steps), **options).history
        except DivergenceError as error:
            costs, note = error.history, ": diverges"
        _draw_history(ax, costs, label=f"α = {rate:.3g}{note}", marker=None)
        lowest, first = min(lowest, costs.min()), costs[0]
    ax.set_yscale("linear")
    ax.set_ylim(min(0.0, lowest), 2 * abs(first) or 1.0)  # or one runaway would flatten the rest
    ax.legend()
    return ax
