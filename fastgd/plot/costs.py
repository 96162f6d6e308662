"""The cost at each step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgd import GradientDescent
from fastgd.api.fit import Run, fit_without_warning
from fastgd.api.fit import fit as fit_model
from fastgd.api.problems import Definition
from fastgd.api.surfaces import stable_rate
from fastgd.api.types import Data, PerRow
from fastgd.data.sources.source import Chunk
from fastgd.errors import DivergenceError
from fastgd.plot.common import axes_or_new, steps_to_draw

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastgd import Minimum, Model


def _draw_history(ax: Any, costs: np.ndarray, **style: Any) -> None:
    steps = steps_to_draw(len(costs))
    ax.plot(steps, costs[steps], **{"marker": "." if len(costs) < 40 else None, **style})
    ax.set(xlabel="step", ylabel="cost J")
    ax.locator_params(axis="x", integer=True)
    if costs.min() > 0 and costs.max() > 100 * costs.min():
        ax.set_yscale("log")


def history(model: Model | Minimum, ax: Axes | None = None, **style: Any) -> Axes:
    """The cost at each step, of a `Model`, a `Minimum`, a `DivergenceError` or an array."""
    ax = axes_or_new(ax)
    _draw_history(ax, np.asarray(getattr(model, "history", model), float), **style)
    return ax


def learning_rates(
    X: Data,
    y: PerRow = None,
    rates: Sequence[float] | None = None,
    steps: int = 50,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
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
        if not (limit := stable_rate(unmoved)):
            raise ValueError("only the squared loss has a known stable rate: give the rates=")
        rates, notes = [limit / 200, limit / 4, limit * 1.03], [": too small", ": right", ""]
    ax, lowest, first = axes_or_new(ax), np.inf, 0.0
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
