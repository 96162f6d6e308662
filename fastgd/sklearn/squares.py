"""The estimators of the squared loss."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model

from fastgd.api import direct
from fastgd.api.fit import Fitted
from fastgd.sklearn.base import Translation, total_weight


class Squares(Translation):
    def _shape_like(self, y: np.ndarray, coef_too: bool) -> None:
        """scikit-learn keeps the axis of a y with one column, in some attributes."""
        if y.ndim == 2 and coef_too:
            self.coef_ = np.atleast_2d(self.coef_)
        if not self.fit_intercept:
            self.intercept_ = 0.0
        elif y.ndim == 2:
            self.intercept_ = np.atleast_1d(self.intercept_)

    def predict(self, X: Any) -> np.ndarray:
        """(rows,) or (rows, targets), for X of (rows, features)."""
        return self._scores(X)


class LinearRegression(Squares, linear_model.LinearRegression):
    """Ordinary least squares, as `sklearn.linear_model.LinearRegression`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to y of (rows,) or (rows, targets)."""
        data = self._data(X, y, sample_weight, one_target=False)
        fitted = self._solve(data, "squared", root=True)
        self._shape_like(data.y, coef_too=True)
        self._root, self._most = fitted.gram_root(), min(data.X.shape)
        return self._narrow(data.X)

    @property
    def rank_(self) -> int:
        """The rank of the centred X."""
        if self._root is None:
            raise AttributeError(
                "rank_ and singular_ are not known for a fit with thousands of both rows and "
                "features, or a wide sparse one: use numpy.linalg.svd"
            )
        return len(self._root) - self.fit_intercept

    @property
    def singular_(self) -> np.ndarray:
        """The singular values of the centred X."""
        rank, root = self.rank_, np.asarray(self._root)
        ones, rest = root[:, :1], root[:, 1:]
        centred = rest - ones @ (ones.T @ rest) / (ones**2).sum() if ones.any() else rest
        values = np.linalg.svd(centred, compute_uv=False)[:rank]
        return np.pad(values, (0, max(0, self._most - len(values))))


class Ridge(Squares, linear_model.Ridge):
    """Least squares with an l2 penalty, as `sklearn.linear_model.Ridge`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to y of (rows,) or (rows, targets)."""
        data = self._data(X, y, sample_weight, one_target=False)
        strengths, columns = (
            np.ravel(self.alpha) / total_weight(data),
            data.y.reshape(len(data.y), -1),
        )
        plain = len(strengths) == 1 and self.fit_intercept and not self.positive
        if plain and (model := direct.least_squares(*data[:3], strengths[0])):
            self._adopt(model)
        elif len(strengths) == 1:
            self._solve(data, "squared", l2=strengths[0])
        elif len(strengths) == columns.shape[1]:
            pairs = zip(columns.T, strengths, strict=True)
            models = [
                self._solve(data._replace(y=own), "squared", l2=l2).model for own, l2 in pairs
            ]
            self.coef_ = np.array([model.coef for model in models])
            self.intercept_ = np.array([model.intercept for model in models])
        else:
            raise ValueError(
                f"alpha has {len(strengths)} values, but y has {columns.shape[1]} targets"
            )
        self._shape_like(data.y, coef_too=False)
        self.n_iter_, self.solver_ = np.full(columns.shape[1], self._steps_taken), "fastgd"
        return self._narrow(data.X)


class _Sparse(Squares):
    dual_gap_: Any
    n_iter_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit X of (rows, features) to y of (rows,) or (rows, targets)."""
        data = self._data(X, y, sample_weight, one_target=False)
        l1, l2 = self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)
        fitted = self._solve(data, "squared", l1, l2)
        self._shape_like(data.y, coef_too=False)
        gaps, steps = self._duality_gaps(fitted, l1, l2), self._steps_taken
        self.dual_gap_, self.n_iter_ = (
            (gaps[0], steps) if len(gaps) == 1 else (gaps, [steps] * len(gaps))
        )
        return self._narrow(data.X)

    def _duality_gaps(self, fitted: Fitted, l1: float, l2: float) -> np.ndarray:
        """For the dual point that is the residual, shrunk if it has to be to stay feasible."""
        coef, slopes = fitted.point.theta[:, 1:], fitted.point.gradient[:, 1:]
        if l2 or not l1:
            data = slopes - l2 * coef
            excess = np.maximum((-data if self.positive else np.abs(data)) - l1, 0.0)
            terms = l1 * np.abs(coef) + (l2 * coef / 2 + data) * coef + excess**2 / (2 * l2 or 1)
            return np.asarray(np.abs(terms.sum(axis=1)))
        pull = (-slopes if self.positive else np.abs(slopes)).max(axis=1, initial=1e-300)
        shrink, sizes = np.minimum(1.0, l1 / pull), l1 * np.abs(coef).sum(axis=1)
        smooth = fitted.point.cost - sizes.sum()  # of all targets, which can only overstate a gap
        return np.abs((1 - shrink) ** 2 * smooth + sizes + shrink * (slopes * coef).sum(axis=1))


class ElasticNet(_Sparse, linear_model.ElasticNet):
    """Least squares with l1 and l2 penalties, as `sklearn.linear_model.ElasticNet`."""


class Lasso(_Sparse, linear_model.Lasso):
    """Least squares with an l1 penalty, as `sklearn.linear_model.Lasso`."""
