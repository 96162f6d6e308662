"""The slope of the negative binomial's mean negative log-likelihood in its α."""

import numpy as np

from fastgd.data.batch import Batch
from fastgd.losses import formulas
from fastgd.losses.loss import Loss
from fastgd.objective.problem import Problem

#: Under this α the digamma functions cancel, and their asymptotic series has all digits.
_SMALL_ALPHA = 0.01

type Histogram = tuple[np.ndarray, np.ndarray]


def _merged(first: Histogram, second: Histogram) -> Histogram:
    values, places = np.unique(np.append(first[0], second[0]), return_inverse=True)
    return values, np.bincount(places, np.append(first[1], second[1]))


def _histogram(batch: Batch) -> Histogram:
    y = np.asarray(batch.y, float)
    if y.max() < len(y) and (y == (counts := y.astype(np.intp))).all():
        totals = np.bincount(counts, batch.weights)
        return np.flatnonzero(totals).astype(float), totals[totals > 0]
    return _merged((y, np.ones(len(y)) if batch.weights is None else batch.weights), (y[:0], y[:0]))


def _bend(x: np.ndarray) -> np.ndarray:
    """(x − log(1 + x)) / x²"""
    series = 0.5 - x * (1 / 3 - x * (0.25 - x * (0.2 - x / 6)))
    return np.where(x < 1e-3, series, (x - np.log1p(x)) / x**2)


def _rising_sums(y: np.ndarray, alpha: float) -> np.ndarray:
    """The sum of j / (1 + αj) for j below y, also where y is not whole."""
    from scipy import special

    if alpha > _SMALL_ALPHA:
        return np.asarray(
            (y - (special.digamma(y + 1 / alpha) - special.digamma(1 / alpha)) / alpha) / alpha
        )
    share = 1 / (1 + alpha * y)
    tail = -(1 - share**2) / 12 + alpha**2 * (1 - share**4) / 120 - alpha**4 * (1 - share**6) / 252
    return np.asarray(y**2 * _bend(alpha * y) - y * share / 2 + tail)


class DispersionSlope:
    """Making it takes a pass for the values of y, and each call takes one for the means."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._values, weights = problem.source.reduce(_histogram, _merged)
        self._shares = weights / weights.sum()

    def __call__(self, theta: np.ndarray, alpha: float) -> float:
        rows = self._problem.with_loss(Loss(formulas.dispersion_slope, parameter=alpha))
        own = rows.sums(theta, sloped=False)[0, 0] / rows.source.size.weight
        return float(own - (self._shares * _rising_sums(self._values, alpha)).sum())
