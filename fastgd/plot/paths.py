"""Coefficients and held-out losses along a path of penalties."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastgd.api.cross_validation import CrossValidation, standard_errors
from fastgd.api.paths import Path
from fastgd.plot.common import axes_or_new, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The first so many coefficients to grow get a colour and a name, and the next so many a grey line.
_NAMED, _DRAWN = 10, 300


def _strength_axis(ax: Any, strengths: np.ndarray) -> None:
    ax.set_xscale(
        **{"value": "log"}
        if strengths.all()
        else {"value": "symlog", "linthresh": strengths[strengths > 0].min(initial=1)}
    )
    ax.set_xlabel("strength of the penalty")
    ax.xaxis.set_inverted(True)


def path(path: Path | CrossValidation, ax: Axes | None = None) -> Axes:
    """Each coefficient, from the strongest penalty to the weakest."""
    path, ax = path.path if isinstance(path, CrossValidation) else path, axes_or_new(ax)
    model = path.model(0)
    coef = path.thetas[:, model.has_intercept :].reshape(len(path), -1)
    outputs = [f" [{own}]" for own in model.output_names()] or [""]
    names = [
        name + own for name in model.parameter_names()[model.has_intercept :] for own in outputs
    ]
    order = np.lexsort((-np.abs(coef).max(axis=0), -np.count_nonzero(coef, axis=0)))
    ax.plot(path.strengths, coef[:, order[_NAMED:_DRAWN]], color="0.8", linewidth=0.7)
    for at in order[:_NAMED]:
        ax.plot(path.strengths, coef[:, at], label=literal(names[at]))
    _strength_axis(ax, path.strengths)
    ax.set_ylabel("coefficient")
    ax.legend(fontsize="small")
    return ax


def cv(cv: CrossValidation, ax: Axes | None = None) -> Axes:
    """The mean held-out loss, with bars of one standard error, and the choice."""
    ax, errors = axes_or_new(ax), standard_errors(cv.losses)
    ax.errorbar(cv.strengths, cv.losses.mean(axis=1), errors, fmt=".", ecolor="0.75")
    ax.axvline(cv.strength, color="C3", linestyle="--", label=f"chosen: {cv.strength:.3g}")
    _strength_axis(ax, cv.strengths)
    ax.set_ylabel("held-out loss")
    ax.legend()
    return ax
