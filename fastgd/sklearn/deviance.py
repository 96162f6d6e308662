"""The estimators of Tweedie's deviances."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.utils.validation import column_or_1d

from fastgd.api.blocks import cost
from fastgd.losses import formulas
from fastgd.losses.loss import NAMED, Loss, Tweedie
from fastgd.sklearn.base import Translation


class _Deviance(Translation):
    def _loss(self) -> Loss:
        link, power = getattr(self, "link", "log"), self._power
        # No distribution has a power between 0 and 1, but scikit-learn fits the deviance anyway.
        between = Loss(formulas.tweedie, "log", power, y_range=NAMED["poisson"].y_range)
        loss = between if 0 < power < 1 else Tweedie(power)
        if link == "log" or (link == "auto" and power > 0):
            return loss
        if power == 0:
            return NAMED["squared"]
        return Loss(formulas.tweedie_identity, parameter=power, y_range=loss.y_range)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to y of (rows,)."""
        data = self._data(X, y, sample_weight, one_target=True)
        self._solve(
            data, self._loss(), self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)
        )
        self.n_iter_, self.solver_ = self._steps_taken, "fastgd"
        return self._narrow(data.X)

    def predict(self, X: Any) -> np.ndarray:
        """The mean response: (rows,)."""
        return self._loss().link_function.inverse(self._scores(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D², the share of deviance explained."""
        y, loss = column_or_1d(y, dtype=float), self._loss()
        scores = self._scores(X).astype(float)
        mean = np.average(y, weights=sample_weight)
        plain = np.full(len(y), np.log(mean) if loss.link == "log" else mean)
        left, total = (
            cost(z, y, [1.0], loss, intercept=False, weights=sample_weight) for z in (scores, plain)
        )
        return float(1 - left / total)


class PoissonRegressor(_Deviance, linear_model.PoissonRegressor):
    """As `sklearn.linear_model.PoissonRegressor`."""

    _power = 1


class GammaRegressor(_Deviance, linear_model.GammaRegressor):
    """As `sklearn.linear_model.GammaRegressor`."""

    _power = 2


class TweedieRegressor(_Deviance, linear_model.TweedieRegressor):
    """As `sklearn.linear_model.TweedieRegressor`."""

    @property
    def _power(self) -> float:
        return float(self.power)
