"""The data, with what was fitted to it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgd.api import prediction
from fastgd.api.model import Model
from fastgd.api.surfaces import problem_in_memory, some_rows
from fastgd.api.types import Data, PerRow
from fastgd.data.batch import Batch, make_batch
from fastgd.data.sources.source import Chunk
from fastgd.plot.common import MOST_POINTS, axes_or_new, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastgd import Model

Expand = Callable[[np.ndarray], np.ndarray]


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
        ax.scatter(*inputs[codes == code].T, s=14, color=f"C{code}", label=literal(label))
    ax.legend()


def fit(
    model: Model,
    X: Data,
    y: PerRow = None,
    ax: Axes | None = None,
    expand: Expand | None = None,
    offset: PerRow = None,
) -> Axes:
    """The data with the fitted line or curve, or for two inputs a classifier's boundary.

    Args:
        X: (rows,) or (rows, inputs). If the first column decides the others, as in a polynomial,
            the curve is drawn over it. Other regressions show y against the prediction.
        expand: For features that are made from one or two inputs: X then holds the inputs, and
            `expand(inputs)` gives the (rows, features).
    """
    is_vector = np.ndim(X) == 1  # type: ignore[arg-type]
    names = (not expand and model.feature_names) or ["x" if is_vector else "x₁", "x₂"]
    if expand:
        batch = make_batch(X, y, None, offset)
        batch = batch.take(some_rows(batch.rows, MOST_POINTS))
        inputs = batch.X.dense(slice(None))
        data = Chunk(expand(inputs[:, 0] if is_vector else inputs), batch.y, None, batch.offset)
    batch = problem_in_memory(model, data if expand else Chunk(X, y, None, offset)).source.first()
    batch, ax = batch.take(some_rows(batch.rows, MOST_POINTS)), axes_or_new(ax)
    features = batch.X.dense(slice(None))
    inputs = inputs if expand else features
    if model.classes is not None and inputs.shape[1] == 2:
        _draw_classes(ax, model, inputs, batch.y, expand or np.asarray)
        ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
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
        expand if is_vector or not expand else lambda x: expand(x[:, None]),
        literal(names[0]),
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
        return prediction.means(model.loss.link_function, scores[:, None])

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
    ax.set(xlabel=name, ylabel=literal(target))
    if model.classes is not None:
        ax.set_yticks([0, 1], map(literal, model.classes.tolist()))
    ax.legend()
