"""What all the estimators share: checking input, and translating to and from a fit."""

import functools
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn import exceptions, linear_model
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fastgd.api.blocks import predict
from fastgd.api.fit import Fitted, Run, fit_without_warning
from fastgd.api.model import Model
from fastgd.api.problems import Definition
from fastgd.data.recognise import is_data_frame
from fastgd.data.sources.source import Chunk

_PLAIN_KINDS = frozenset([bool, int, float, np.float64, str, type(None)])
_valid_parameters: set[tuple[Any, ...]] = set()


def _is_numeric_array(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "biuf" and values.size > 0


def _is_numeric_frame(X: Any) -> bool:
    if not is_data_frame(X) or 0 in X.shape:
        return False
    dtypes = set(getattr(X, "dtypes", [None]))
    return all(
        dtype.kind in "biuf" if isinstance(dtype, np.dtype) else getattr(dtype, "is_float", bool)()
        for dtype in dtypes
    )


def is_float32(X: Any) -> bool:
    dtypes = [X.dtype] if hasattr(X, "dtype") else X.dtypes
    return all(str(dtype).casefold() == "float32" for dtype in dtypes)


@functools.cache
def _dtype_for_float32(namesake: type, solver: str | None) -> Any:
    """What scikit-learn gives for float32 data, which differs between its versions and solvers."""
    options = {"solver": solver} if solver in ("lbfgs", "liblinear", "newton-cholesky") else {}
    if solver and solver != "auto" and not options:
        return np.float32
    namesake = getattr(linear_model, namesake.__name__.removesuffix("CV"))
    X, y = np.array([[0], [1], [2], [3]], np.float32), np.array([1, 2, 1, 2], np.float32)
    return namesake(**options).fit(X, y).coef_.dtype.type


class Translation:
    """fastgd finds NaN in its own pass, so none is made here."""

    if TYPE_CHECKING:
        coef_: Any
        intercept_: Any

        def __getattr__(self, name: str) -> Any: ...

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.array_api_support, tags.input_tags.sparse = False, True
        return tags

    @property
    def _namesake(self) -> type:
        return next(own for own in type(self).__mro__ if own.__module__.startswith("sklearn."))

    def _narrow(self, X: Any) -> Self:
        """Round the result as scikit-learn would for this X."""
        if is_float32(X):
            dtype = _dtype_for_float32(self._namesake, getattr(self, "solver", None))
            self.coef_ = self.coef_.astype(dtype)
            if isinstance(self.intercept_, np.ndarray | np.generic):
                self.intercept_ = self.intercept_.astype(dtype)
        return self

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

    @staticmethod
    def _weights(given: Any, rows: int) -> np.ndarray | None:
        if given is None:
            return None
        weights = np.full(rows, given, float) if np.isscalar(given) else np.asarray(given)
        if weights.shape != (rows,):
            raise ValueError(f"sample_weight has shape {weights.shape}, but X has {rows} rows")
        return weights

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
        weights = self._weights(weights, len(y))
        return Chunk(X, column_or_1d(y, warn=True) if one_target and y.ndim > 1 else y, weights)

    def _start(self, data: Chunk) -> np.ndarray | None:
        """The last fit's theta, if `warm_start` asks for it and it suits the data."""
        if not getattr(self, "warm_start", False) or getattr(self, "coef_", None) is None:
            return None
        theta = self._theta()
        return theta[1 - self.fit_intercept :] if len(theta) == 1 + data.X.shape[1] else None

    def _theta(self) -> np.ndarray:
        coef = self.coef_.toarray() if hasattr(self.coef_, "toarray") else self.coef_
        coef = np.atleast_2d(coef).T
        return np.vstack([np.broadcast_to(getattr(self, "intercept_", 0.0), coef.shape[1]), coef])

    def _run(self, data: Chunk, definition: Definition, run: Run) -> Fitted:
        fitted = fit_without_warning(data, definition, run, {})
        for warning in fitted.warnings:
            warnings.warn(str(warning), exceptions.ConvergenceWarning, stacklevel=4)
        self._adopt(fitted.model)
        return fitted

    def _solve(
        self, data: Chunk, loss: Any, l1: float = 0.0, l2: float = 0.0, root: bool = False
    ) -> Fitted:
        positive = bool(getattr(self, "positive", False))
        definition = Definition(loss, l1, l2, bool(self.fit_intercept), None, positive)
        return self._run(data, definition, Run(start=self._start(data), wants_root=root))

    def _adopt(self, model: Model) -> None:
        self.coef_, self.intercept_ = model.coef.T.copy(), model.intercept.copy()
        self._steps_taken = max(1, len(model.history) - 1)

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X, theta = self._features(X, reset=False), self._theta()
        scores = np.asarray(predict(X, theta[:, 0] if np.ndim(self.coef_) == 1 else theta))
        narrow = getattr(self.coef_, "dtype", None) == np.float32 and is_float32(X)
        return scores.astype(np.float32) if narrow else scores


def total_weight(data: Chunk) -> float:
    total = len(data.y) if data.weights is None else float(data.weights.sum(dtype=float))
    return total if 0 < total < np.inf else 1.0  # the fit itself names what is wrong with them
