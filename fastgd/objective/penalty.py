"""The penalty and the bounds on the coefficients."""

import copy
import math
from typing import Any

import numpy as np

from fastgd.data.arrays import as_numbers, as_vector


def _set_strengths(out: np.ndarray, value: Any, name: str) -> bool:
    """Write one strength for each feature, and return whether any is above zero."""
    if isinstance(value, float | int) and 0 <= value < math.inf:
        out.fill(value)
        return bool(value and len(out))
    given = as_numbers(value, name)
    out[:] = as_vector(given, name, len(out), "feature") if given.ndim else given
    if not (valid := (out >= 0) & (out < np.inf)).all():
        raise ValueError(f"{name} must be finite and at least 0, not {out[~valid][0]}")
    return bool(out.any())


class Penalty:
    """l1·|coef| + ½·l2·coef², and coef ≥ `lower`. Each array is (1 + features,).

    The last features may be `absorbed` effects, which have neither.
    """

    def __init__(
        self, features: int, l1: Any = 0.0, l2: Any = 0.0, positive: bool = False, absorbed: int = 0
    ) -> None:
        shown = slice(1, 1 + features - absorbed)
        self.strengths, self.lower = np.zeros((2, 1 + features)), np.empty(1 + features)
        self.l1, self.l2 = self.strengths[0], self.strengths[1]
        self.has_l1 = _set_strengths(self.l1[shown], l1, "l1")
        self.has_l2 = _set_strengths(self.l2[shown], l2, "l2")
        self.positive = bool(positive)
        self.smooth = not (self.has_l1 or self.positive)
        self.lower.fill(-math.inf)
        self.lower[shown] = 0.0 if positive else -math.inf

    def _with(self, strengths: np.ndarray, lower: np.ndarray) -> Penalty:
        other = copy.copy(self)
        other.strengths, (other.l1, other.l2), other.lower = strengths, strengths, lower
        other.has_l1, other.has_l2 = strengths.any(axis=1).tolist()
        other.smooth = not (other.has_l1 or other.positive)
        return other

    def times(self, l1: Any, l2: Any) -> Penalty:
        """With l1 and l2 multiplied by a number each, or by one for each entry."""
        return self._with(np.array([self.l1 * l1, self.l2 * l2]), self.lower)

    def standardised(self, deviations: np.ndarray) -> Penalty:
        """The same penalty on the coefficients of columns that are divided by these."""
        return self.times(deviations, deviations**2)

    def plus_l2(self, l2: np.ndarray) -> Penalty:
        return self._with(np.array([self.l1, self.l2 + l2]), self.lower)

    def spread_out(self, places: np.ndarray, size: int) -> Penalty:
        """With its entries at `places` among `size`. The others are free."""
        strengths, lower = np.zeros((2, size)), np.full(size, -math.inf)
        strengths[:, places], lower[places] = self.strengths, self.lower
        return self._with(strengths, lower)

    def of_entries(self, entries: np.ndarray) -> Penalty:
        return self._with(self.strengths.take(entries, axis=1), self.lower[entries])

    def held(self, pull: np.ndarray) -> np.ndarray:
        """As much of a `pull` on each entry as its kink or bound can hold at zero."""
        return np.asarray(
            np.clip(
                pull,
                np.where(self.lower == 0, -np.inf, -self.l1) if self.positive else -self.l1,
                self.l1,
            )
        )

    @property
    def free(self) -> np.ndarray:
        """Which coefficients have no penalty, and so may have no finite optimum."""
        return np.asarray((self.l1[1:] == 0) & (self.l2[1:] == 0))

    @property
    def kinked(self) -> np.ndarray:
        """Which entries have a kink or a bound at zero."""
        return np.asarray((self.l1 > 0) | (self.lower == 0))

    def bounds(self, outputs: int, entries: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """l1 and the lower bound of `entries`, for one output after another."""
        l1, lower = [self.l1[entries]] * outputs, [self.lower[entries]] * outputs
        return np.concatenate(l1), np.concatenate(lower)

    def steepest(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The smallest subgradient of J: zero where a coefficient is right to stay at zero."""
        at_zero = gradient + self.held(-gradient)
        return np.where(theta == 0, at_zero, gradient + self.l1 * np.sign(theta))

    def shrunk(self, theta: np.ndarray, rate: float) -> np.ndarray:
        """The proximal step: theta moved towards zero by rate·l1, and kept within the bounds."""
        if self.smooth:
            return theta
        return np.maximum(theta - np.clip(theta, -rate * self.l1, rate * self.l1), self.lower)

    def duality_gap(self, theta: np.ndarray, pull: np.ndarray) -> tuple[float, float]:
        """penalty(theta) + penalty*(pull) − pull·theta, where there is a penalty or bound.

        Without l2, the conjugate is infinite for a pull beyond l1. Such a pull is taken as cut back
        to l1, and the second result is the largest share of l1 that had to be cut.
        """
        rest = pull - (held := self.held(pull))
        curved, terms = self.l2 > 0, self.l1 * np.abs(theta) - held * theta
        terms[:, curved] += (self.l2 * theta - rest)[:, curved] ** 2 / (2 * self.l2[curved])
        straight = self.kinked & ~curved
        terms[:, straight] += np.abs(rest * theta)[:, straight]
        cuts = np.abs(rest[:, straight])
        shares = np.divide(cuts, self.l1[straight], out=np.zeros(cuts.shape), where=cuts > 0)
        return float(terms.sum()), float(shares.max(initial=0.0))

    def price_of(self, residual: np.ndarray, cost: float) -> float:
        """About what a `residual` of the optimality conditions adds to the duality gap."""
        curved = self.l2 > 0
        straight = (self.l1 > 0) & ~curved
        share = np.abs(residual[:, straight] / self.l1[straight]).max(initial=0.0)
        return float((residual[:, curved] ** 2 / (2 * self.l2[curved])).sum() + 2 * share * cost)
