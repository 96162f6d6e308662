"""The penalty and the bounds on the coefficients."""

from typing import Any

import numpy as np

from fastgd.data.arrays import as_numbers, as_vector


def _strengths(value: Any, name: str, features: int) -> np.ndarray:
    """One strength for each entry of a row of theta: none for the intercept."""
    out = np.zeros(1 + features)
    if type(value) is float and value == 0:
        return out
    given = as_numbers(value, name)
    out[1:] = as_vector(given, name, features, "feature") if given.ndim else given
    if not (valid := (out >= 0) & (out < np.inf)).all():
        raise ValueError(f"{name} must be finite and at least 0, not {out[~valid][0]}")
    return out


class Penalty:
    """l1·|coef| + ½·l2·coef², and coef ≥ `lower`. Each array is (1 + features,)."""

    def __init__(self, features: int, l1: Any = 0.0, l2: Any = 0.0, positive: bool = False) -> None:
        self.strengths = np.array([_strengths(l1, "l1", features), _strengths(l2, "l2", features)])
        self.l1, self.l2 = self.strengths
        self.has_l1, self.has_l2 = bool(np.count_nonzero(self.l1)), bool(np.count_nonzero(self.l2))
        self.positive = bool(positive)
        self.smooth = not (self.has_l1 or self.positive)

    @property
    def lower(self) -> np.ndarray:
        lower = np.full(len(self.l1), 0.0 if self.positive else -np.inf)
        lower[0] = -np.inf
        return lower

    @property
    def free(self) -> np.ndarray:
        """Which coefficients have no penalty, and so may have no finite optimum."""
        return np.asarray((self.l1[1:] == 0) & (self.l2[1:] == 0))

    @property
    def kinked(self) -> np.ndarray:
        """Which entries have a kink or a bound at zero."""
        return np.asarray((self.l1 > 0) | (self.lower == 0))

    def steepest(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The smallest subgradient of J: zero where a coefficient is right to stay at zero."""
        at_zero = gradient - np.clip(gradient, -self.l1, np.inf if self.positive else self.l1)
        at_zero[:, 0] = gradient[:, 0]
        return np.where(theta == 0, at_zero, gradient + self.l1 * np.sign(theta))

    def shrunk(self, theta: np.ndarray, rate: float) -> np.ndarray:
        """The proximal step: theta moved towards zero by rate·l1, and kept within the bounds."""
        if self.smooth:
            return theta
        return np.maximum(theta - np.clip(theta, -rate * self.l1, rate * self.l1), self.lower)
