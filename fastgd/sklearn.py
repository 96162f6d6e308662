"""scikit-learn's linear estimators, fitted by fastgd: change the import and nothing else.

Each is a subclass of its namesake, so its parameters and defaults are those of the installed
scikit-learn. Parameters that only choose or tune a solver are checked and then have no effect.
"""

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastgd.api import direct
from fastgd.api.blocks import predict
from fastgd.api.fit import Fitted, Run, fit_without_warning
from fastgd.api.model import Model
from fastgd.api.prediction import squeezed
from fastgd.api.problems import Definition
from fastgd.data.recognise import is_frame
from fastgd.data.source import Chunk
from fastgd.errors import import_extra
from fastgd.losses import formulas
from fastgd.losses.loss import NAMED, Loss, Tweedie, mean_of
from fastgd.objective.design import design_root

if not TYPE_CHECKING:
    import_extra("sklearn", "sklearn")

from sklearn import exceptions, linear_model, metrics
from sklearn.utils import check_array, compute_class_weight
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

__all__ = [
    "ElasticNet",
    "GammaRegressor",
    "Lasso",
    "LinearRegression",
    "LogisticRegression",
    "PoissonRegressor",
    "Ridge",
    "TweedieRegressor",
]
_PLAIN_KINDS = frozenset([bool, int, float, np.float64, str, type(None)])
_valid_parameters: set[tuple[Any, ...]] = set()


def _is_numeric_array(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "biuf" and values.size > 0


def _is_numeric_frame(X: Any) -> bool:
    if not is_frame(X) or 0 in X.shape:
        return False
    dtypes = set(getattr(X, "dtypes", [None]))
    return all(
        dtype.kind in "biuf" if isinstance(dtype, np.dtype) else getattr(dtype, "is_float", bool)()
        for dtype in dtypes
    )


class _Translation:
    """What all the estimators share. fastgd finds NaN in its own pass, so none is made here."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.array_api_support, tags.input_tags.sparse = False, True
        return tags

    def _check_parameters(self) -> None:
        """scikit-learn's check takes longer than a small fit, so plain values pass it only once."""
        values = [getattr(self, name, None) for name in self._parameter_constraints]
        plain = _PLAIN_KINDS.issuperset(kinds := tuple(map(type, values)))
        if not plain or (key := (type(self), kinds, *values)) not in _valid_parameters:
            self._validate_params()
            if plain and len(_valid_parameters) < 1000:
                _valid_parameters.add(key)

    def _features(self, X: Any, reset: bool) -> Any:
        if reset and _is_numeric_array(X) and X.ndim == 2:  # all that scikit-learn would do
            vars(self).pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X
        if (_is_numeric_array(X) and X.ndim == 2) or _is_numeric_frame(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse=True, ensure_all_finite=False)

    def _data(self, X: Any, y: Any, weights: Any, one_target: bool, labels: bool = False) -> Chunk:
        self._check_parameters()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = self._features(X, reset=True)
        if not (_is_numeric_array(y) and y.ndim in (1, 2)):
            y = check_array(
                y, ensure_2d=False, dtype=None if labels else "numeric", ensure_all_finite=False
            )
        if weights is not None:
            weights = (
                np.full(len(y), weights, float) if np.isscalar(weights) else np.asarray(weights)
            )
            if weights.shape != (len(y),):
                raise ValueError(
                    f"sample_weight has shape {weights.shape}, but y has {len(y)} rows"
                )
        return Chunk(X, column_or_1d(y, warn=True) if one_target and y.ndim > 1 else y, weights)

    def _start(self, data: Chunk) -> np.ndarray | None:
        """The last fit's theta, if `warm_start` asks for it and it suits the data."""
        coef = getattr(self, "coef_", None) if getattr(self, "warm_start", False) else None
        if not isinstance(coef, np.ndarray) or coef.shape[-1] != data.X.shape[1]:
            return None
        return self._theta()[1 - self.fit_intercept :]

    def _theta(self) -> np.ndarray:
        coef = self.coef_.toarray() if hasattr(self.coef_, "toarray") else self.coef_
        coef = np.atleast_2d(coef).T
        return np.vstack([np.broadcast_to(self.intercept_, coef.shape[1]), coef])

    def _solve(
        self, data: Chunk, loss: Any, l1: float = 0.0, l2: float = 0.0, root: bool = False
    ) -> Fitted:
        definition = Definition(
            loss, l1, l2, bool(self.fit_intercept), None, bool(getattr(self, "positive", False))
        )
        fitted = fit_without_warning(
            data, definition, Run(start=self._start(data), wants_root=root), {}
        )
        if fitted.warning:
            warnings.warn(fitted.warning, exceptions.ConvergenceWarning, stacklevel=3)
        self._adopt(fitted.model)
        return fitted

    def _adopt(self, model: Model) -> None:
        self.coef_, self.intercept_ = model.coef.T.copy(), model.intercept.copy()
        self._steps_taken = max(1, len(model.history) - 1)

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X, theta = self._features(X, reset=False), self._theta()
        return np.asarray(predict(X, theta[:, 0] if self.coef_.ndim == 1 else theta))


def _total_weight(data: Chunk) -> float:
    total = len(data.y) if data.weights is None else float(data.weights.sum(dtype=float))
    return total if 0 < total < np.inf else 1.0  # the fit itself names what is wrong with them


class _Squares(_Translation):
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


class LinearRegression(_Squares, linear_model.LinearRegression):
    """Ordinary least squares, as `sklearn.linear_model.LinearRegression`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to y of (rows,) or (rows, targets)."""
        data = self._data(X, y, sample_weight, one_target=False)
        problem = self._solve(data, "squared", root=True).problem
        self._shape_like(data.y, coef_too=True)
        self._root, self._most = design_root(problem), min(data.X.shape)
        return self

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


class Ridge(_Squares, linear_model.Ridge):
    """Least squares with an l2 penalty, as `sklearn.linear_model.Ridge`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to y of (rows,) or (rows, targets)."""
        data = self._data(X, y, sample_weight, one_target=False)
        strengths, columns = (
            np.ravel(self.alpha) / _total_weight(data),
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
        return self


class _Sparse(_Squares):
    dual_gap_: Any
    n_iter_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit X of (rows, features) to y of (rows,) or (rows, targets)."""
        data = self._data(X, y, sample_weight, one_target=False)
        l1, l2 = self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)
        fitted = self._solve(data, "squared", l1, l2)
        self._shape_like(data.y, coef_too=False)
        gaps, steps = self._duality_gaps(fitted, l1), self._steps_taken
        self.dual_gap_, self.n_iter_ = (
            (gaps[0], steps) if len(gaps) == 1 else (gaps, [steps] * len(gaps))
        )
        return self

    def _duality_gaps(self, fitted: Fitted, l1: float) -> np.ndarray:
        """For the dual point that is the residual, shrunk until it is feasible."""
        coef, slopes = fitted.point.theta[:, 1:], fitted.point.gradient[:, 1:]
        pull = (-slopes if self.positive else np.abs(slopes)).max(axis=1, initial=1e-300)
        shrink, sizes = np.minimum(1.0, l1 / pull), l1 * np.abs(coef).sum(axis=1)
        smooth = fitted.point.cost - sizes.sum()  # of all targets, which can only overstate a gap
        return np.abs((1 - shrink) ** 2 * smooth + sizes + shrink * (slopes * coef).sum(axis=1))


class ElasticNet(_Sparse, linear_model.ElasticNet):
    """Least squares with l1 and l2 penalties, as `sklearn.linear_model.ElasticNet`."""


class Lasso(_Sparse, linear_model.Lasso):
    """Least squares with an l1 penalty, as `sklearn.linear_model.Lasso`."""


class LogisticRegression(_Translation, linear_model.LogisticRegression):
    """Logistic and multinomial regression, as `sklearn.linear_model.LogisticRegression`."""

    def _l1_share(self) -> float | None:
        """None for no penalty. Newer versions of scikit-learn use only `l1_ratio` and `C`."""
        penalty = getattr(self, "penalty", "deprecated")
        if penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError('penalty="elasticnet" needs an l1_ratio')
        return {None: None, "l1": 1.0, "l2": 0.0}.get(penalty, self.l1_ratio or 0.0)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to labels y of (rows,)."""
        data = self._data(X, y, sample_weight, one_target=True, labels=True)
        if self.class_weight is not None:
            classes, codes = np.unique(data.y, return_inverse=True)
            given = np.ones(len(codes)) if data.weights is None else data.weights
            if self.class_weight == "balanced":
                totals = np.bincount(codes, given)
                factors = np.divide(
                    totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0
                )
            else:
                factors = compute_class_weight(self.class_weight, classes=classes, y=data.y)
            data = data._replace(weights=given * factors[codes])
        share = self._l1_share()
        strength = 0.0 if share is None else 1 / (self.C * _total_weight(data))
        model = self._solve(
            data, "logistic", strength * (share or 0.0), strength * (1 - (share or 0.0))
        ).model
        self.classes_ = model.classes.astype(data.y.dtype)  # type: ignore[union-attr]
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        self.n_iter_ = np.array([self._steps_taken], np.int32)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """(rows,) for two classes, and otherwise (rows, classes)."""
        return squeezed(self._scores(X))


class _Deviance(_Translation):
    def _loss(self) -> Loss:
        link, loss = getattr(self, "link", "log"), Tweedie(self._power)
        if link == "log" or (link == "auto" and self._power > 0):
            return loss
        if self._power == 0:
            return NAMED["squared"]
        return Loss(formulas.tweedie_identity, parameter=self._power, y_range=loss.y_range)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to y of (rows,)."""
        self._solve(self._data(X, y, sample_weight, one_target=True), self._loss(), l2=self.alpha)
        self.n_iter_ = self._steps_taken
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean response: (rows,)."""
        return mean_of(self._scores(X), self._loss().link)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D², the share of deviance explained."""
        return float(
            metrics.d2_tweedie_score(
                y, self.predict(X), sample_weight=sample_weight, power=self._power
            )
        )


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
