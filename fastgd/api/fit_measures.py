"""The deviance and the log-likelihood of a fit."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastgd.data.batch import Effort, Span
from fastgd.losses.likelihoods import entropy
from fastgd.losses.loss import Loss
from fastgd.objective.problem import Problem


class Measures(NamedTuple):
    """Each is None for a loss that has no such thing."""

    deviance: float | None
    log_likelihood: float | None
    aic: float | None
    bic: float | None


def constant_terms(loss: Loss, repeated: bool, dispersion: float, span: Span) -> np.ndarray:
    """A span's saturated log-likelihood, and its least loss. If `repeated`, weights count rows."""
    counted = span.weights > 0 if span.weights.size else slice(None)
    y, weights = (
        span.y[:, counted].astype(float, copy=False),
        span.weights[counted] if span.weights.size else 1.0,
    )
    least = (weights * entropy(y)).sum() if loss.name == "binomial" else 0.0
    if not (saturated := loss.family.saturated):
        return np.array([np.nan, least])
    dispersion = dispersion if loss.family.dispersion == "estimated" else loss.parameter
    terms = (
        weights * saturated(y, 1.0, dispersion) if repeated else saturated(y, weights, dispersion)
    )
    return np.array([np.broadcast_to(terms, y.shape).sum(), least])


def measures(
    problem: Problem,
    sums: tuple[np.ndarray, np.ndarray],
    repeated: bool,
    dispersion: float,
    sizes: tuple[float, int],
) -> Measures:
    """`sums` is each output's losses, and `constant_terms` at a dispersion of 1.

    `sizes` is the rows and the parameters. As in statsmodels, no dispersion counts among those.
    """
    (losses, (saturated, least)), (rows, parameters), loss = sums, sizes, problem.loss
    parameters += loss.is_estimated
    deviance = 2 * float(losses.sum() - least) if loss.family.dispersion else None
    if not loss.family.saturated:
        return Measures(deviance, None, None, None)
    if loss.is_squared:  # at the likelihood's own best variance
        total = saturated - rows / 2 * (np.log(2 * losses / rows) + 1).sum()
    elif loss.family.dispersion == "estimated":
        task = functools.partial(constant_terms, loss, repeated, dispersion)
        total = problem.source.over_spans(task, Effort(scratch=64))[0] - losses.sum() / dispersion
    else:
        total = saturated - losses.sum()
    return Measures(
        deviance,
        float(total),
        float(2 * parameters - 2 * total),
        float(parameters * math.log(rows) - 2 * total),
    )
