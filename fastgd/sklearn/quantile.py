"""Quantile regression."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model

from fastgd.losses.loss import Quantile
from fastgd.sklearn.base import Translation


class QuantileRegressor(Translation, linear_model.QuantileRegressor):
    """As `sklearn.linear_model.QuantileRegressor`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to y of (rows,)."""
        self._solve(
            self._data(X, y, sample_weight, one_target=True), Quantile(self.quantile), self.alpha
        )
        self.n_iter_ = self._steps_taken
        return self

    def predict(self, X: Any) -> np.ndarray:
        """(rows,), for X of (rows, features)."""
        return self._scores(X)
