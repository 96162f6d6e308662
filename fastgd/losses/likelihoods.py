"""Each family's log-likelihood where every mean equals its y. A fit's is that less its losses.

Each function takes y, the weights as precisions or trials, and the dispersion: for the
negative binomial, its α.
"""

from typing import Any

import numpy as np


def _log_gamma(values: Any) -> Any:
    from scipy import special

    return special.gammaln(values)


def _x_log_x(values: np.ndarray) -> np.ndarray:
    return np.asarray(values * np.log(np.where(values > 0, values, 1.0)))


def entropy(y: np.ndarray) -> np.ndarray:
    """The log loss that remains when proportions are predicted exactly."""
    return -_x_log_x(y) - _x_log_x(1 - y)


def normal(y: np.ndarray, weights: Any, dispersion: float) -> Any:
    return -0.5 * np.log(2 * np.pi * dispersion / weights)


def poisson(y: np.ndarray, weights: Any, dispersion: float) -> Any:
    most = int(y.max(initial=0))
    if (
        most < len(y.ravel()) / 4 and (y == (counts := y.astype(np.intp))).all()
    ):  # a table is quicker
        return weights * poisson(np.arange(1.0 + most), 1.0, 1.0)[counts]
    return weights * (_x_log_x(y) - y - _log_gamma(y + 1))


def negative_binomial(y: np.ndarray, weights: Any, alpha: float) -> Any:
    if not alpha:
        return poisson(y, weights, 1.0)
    from scipy import special

    size, counted = 1 / alpha, np.where(y > 0, y, 1.0)
    orderings = -special.betaln(counted, size) - np.log(counted)
    terms = orderings - size * np.log1p(alpha * counted) - counted * np.log1p(size / counted)
    return weights * np.where(y > 0, terms, 0.0)


def gamma(y: np.ndarray, weights: Any, dispersion: float) -> Any:
    shape = weights / dispersion
    return shape * np.log(shape) - shape - _log_gamma(shape) - np.log(y)


def binomial(y: np.ndarray, weights: Any, dispersion: float) -> Any:
    """The log loss has the entropy in it, so only the number of orderings is left to add."""
    if ((y == 0) | (y == 1)).all():
        return 0.0
    return _log_gamma(weights + 1) - _log_gamma(weights * y + 1) - _log_gamma(weights * (1 - y) + 1)


def categorical(y: np.ndarray, weights: Any, dispersion: float) -> Any:
    return 0.0
