"""The estimators that choose their own penalty, with scikit-learn's grids, folds and scoring."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.metadata_routing import process_routing

from fastgd.api.blocks import cost
from fastgd.api.fit import Run
from fastgd.api.problems import Definition
from fastgd.api.splits import SplitPaths, split_paths
from fastgd.data.sources.source import Chunk
from fastgd.sklearn.base import Translation
from fastgd.sklearn.logistic import Classifier, LogisticRegression, is_set
from fastgd.sklearn.squares import ElasticNet, Ridge, Squares


def _test_rows(data: Chunk, rows: np.ndarray) -> Chunk:
    X = data.X.tocsr() if hasattr(data.X, "tocsr") else data.X
    X = _safe_indexing(X, rows)
    return Chunk(
        X.to_numpy() if hasattr(X, "columns") else X,
        data.y[rows],
        None if data.weights is None else data.weights[rows],
    )


class _Searching(Translation):
    def _paths(
        self,
        data: Chunk,
        loss: str,
        ratios: Any,
        grid: Callable[..., Any],
        on_sums: bool,
        routed: dict[str, Any],
    ) -> tuple[list[Any], SplitPaths]:
        if routed and not get_config()["enable_metadata_routing"]:
            raise ValueError(f"fit takes {', '.join(routed)} only with metadata routing enabled")
        for_splitter = process_routing(self, "fit", **routed).splitter.split if routed else {}
        splitter = check_cv(self.cv, data.y, classifier=is_classifier(self))
        splits = [
            tuple(map(np.asarray, own)) for own in splitter.split(data.X, data.y, **for_splitter)
        ]
        classes, positive = getattr(self, "classes_", None), bool(getattr(self, "positive", False))
        definition = Definition(loss, 0.0, 0.0, bool(self.fit_intercept), classes, positive)
        return splits, split_paths(data, definition, splits, ratios, grid, on_sums)  # type: ignore[arg-type]

    def _scored(
        self, like: Any, scoring: Any, data: Chunk, splits: Any, thetas: np.ndarray
    ) -> np.ndarray:
        """(splits, ratios, strengths), by a scorer that is given `like` with each theta."""
        scorer, scores = check_scoring(like, scoring), np.empty(thetas.shape[:3])
        like.n_features_in_, flat = (
            self.n_features_in_,
            data.y.ndim == 1 and not is_classifier(like),
        )
        for at, (_, test) in enumerate(splits):
            X, y, weights, _ = _test_rows(data, test)
            options = (
                {} if weights is None or not _takes_weights(scorer) else {"sample_weight": weights}
            )
            for place in np.ndindex(scores.shape[1:]):
                theta = thetas[at][place][0] if flat else thetas[at][place]
                like.coef_, like.intercept_ = theta[..., 1:], theta[..., 0]
                scores[at][place] = scorer(like, X, y, **options)
        return scores


def _takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


def _checked_alphas(alphas: Any) -> np.ndarray:
    values = check_array(np.atleast_1d(alphas), ensure_2d=False, dtype=float, input_name="alphas")
    if (values < 0).any():
        raise ValueError(f"alphas must be at least 0, not {values.min()}")
    return np.asarray(values)


class _SparseCV(_Searching, Squares):
    def _grid(self, l1_ratio: float, strongest: float) -> np.ndarray:
        if not isinstance(self.alphas, numbers.Integral):
            return np.sort(_checked_alphas(self.alphas))[::-1]
        if not l1_ratio:
            raise ValueError("with l1_ratio=0 there is no automatic grid: give the alphas")
        strongest *= max(l1_ratio, 1e-3) / l1_ratio
        if strongest <= (least := float(np.finfo(float).resolution)):
            return np.full(self.alphas, least)
        return np.geomspace(strongest, strongest * self.eps, int(self.alphas))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit X of (rows, features) to y of (rows,)."""
        data = self._data(X, y, sample_weight, one_target=True)
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0))
        splits, (alphas, thetas, losses) = self._paths(
            data, "squared", ratios, self._grid, False, params
        )
        if losses is None:
            tests = (_test_rows(data, test) for _, test in splits)
            flat = thetas.reshape(len(splits), -1, thetas.shape[-1])
            costs = [
                cost(own.X, own.y, theta.T, weights=own.weights)
                for own, theta in zip(tests, flat, strict=True)
            ]
            losses = np.array(costs).reshape(thetas.shape[:3])
        self.mse_path_ = np.squeeze(2 * losses.transpose(1, 2, 0))
        ratio, place = np.unravel_index(losses.mean(axis=0).argmin(), alphas.shape)
        self.alpha_, counted = alphas[ratio, place], isinstance(self.alphas, numbers.Integral)
        self.alphas_ = alphas if counted and len(ratios) > 1 else alphas[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[ratio]
        options = {"fit_intercept": self.fit_intercept, "positive": self.positive}
        best = ElasticNet(self.alpha_, l1_ratio=float(ratios[ratio]), **options).fit(*data[:3])
        vars(self).update(
            {n: getattr(best, n) for n in ("coef_", "intercept_", "dual_gap_", "n_iter_")}
        )
        return self


class LassoCV(_SparseCV, linear_model.LassoCV):
    """As `sklearn.linear_model.LassoCV`."""


class ElasticNetCV(_SparseCV, linear_model.ElasticNetCV):
    """As `sklearn.linear_model.ElasticNetCV`."""


class RidgeCV(_Searching, Squares, linear_model.RidgeCV):
    """As `sklearn.linear_model.RidgeCV`. Leaving one out, with `cv=None`, is left to that."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit X of (rows, features) to y of (rows,) or (rows, targets)."""
        if self.cv is None or self.store_cv_results or self.alpha_per_target:
            return linear_model.RidgeCV.fit(self, X, y, sample_weight, **params)  # type: ignore[no-any-return]
        data, alphas = (
            self._data(X, y, sample_weight, one_target=False),
            _checked_alphas(self.alphas),
        )
        splits, (_, thetas, losses) = self._paths(
            data, "squared", [0.0], lambda *_: alphas, True, params
        )
        if losses is None or self.scoring is not None or data.y.ndim > 1:
            scores = self._scored(Ridge(), self.scoring, data, splits, thetas)
        else:  # R², from the losses that are known already
            weights = (None if data.weights is None else data.weights[test] for _, test in splits)
            spreads = [
                np.cov(data.y[test], aweights=own, ddof=0)
                for (_, test), own in zip(splits, weights, strict=True)
            ]
            scores = 1 - 2 * losses / np.reshape(spreads, (-1, 1, 1))
        means = np.nan_to_num(scores[:, 0].mean(axis=0), nan=-np.inf)
        self.alpha_, self.best_score_ = alphas[means.argmax()], means.max()
        best = Ridge(self.alpha_, fit_intercept=self.fit_intercept).fit(*data[:3])
        self.coef_, self.intercept_ = best.coef_, best.intercept_
        return self


class LogisticRegressionCV(_Searching, Classifier, linear_model.LogisticRegressionCV):
    """As `sklearn.linear_model.LogisticRegressionCV`, without the legacy attributes."""

    def _alphas(self) -> np.ndarray:
        given = self.Cs if is_set(self.Cs) else self.alphas
        if isinstance(given, numbers.Integral):
            return np.logspace(4, -4, int(given))
        return 1 / np.asarray(given, float) if is_set(self.Cs) else _checked_alphas(given)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit X of (rows, features) to labels y of (rows,)."""
        if self.use_legacy_attributes is True or self.solver == "liblinear":
            return linear_model.LogisticRegressionCV.fit(self, X, y, sample_weight, **params)  # type: ignore[no-any-return]
        data = self._labelled(X, y, sample_weight)
        default_scoring = isinstance(self.scoring, str) and self.scoring == "warn"
        if default_scoring or any(is_set(getattr(self, name)) for name in _PHASED_OUT):
            self._rehearse(_PHASED_OUT, cv=2, scoring="warn" if default_scoring else "accuracy")
        self.alphas_, self.l1_ratios_ = self._alphas(), np.asarray(self.l1_ratios, float)
        if self.l1_ratios_.ndim != 1 or not ((self.l1_ratios_ >= 0) & (self.l1_ratios_ <= 1)).all():
            raise ValueError(f"l1_ratios must list numbers from 0 to 1, not {self.l1_ratios}")
        splits, (_, thetas, _) = self._paths(
            data, "logistic", self.l1_ratios_, lambda *_: self.alphas_, True, params
        )
        like, coded = LogisticRegression(), data._replace(y=np.searchsorted(self.classes_, data.y))
        like.classes_ = np.arange(len(self.classes_))
        self.scores_ = self._scored(
            like, None if default_scoring else self.scoring, coded, splits, thetas
        )
        self.coefs_paths_ = np.roll(thetas, -1, axis=-1) if self.fit_intercept else thetas[..., 1:]
        self.n_iter_ = np.ones(self.scores_.shape, np.int32)
        # Ties go to the first alpha, and then to the first ratio.
        by_alpha = (
            self.scores_.sum(axis=0, keepdims=True) if self.refit else self.scores_
        ).swapaxes(1, 2)
        places, ratios = np.unravel_index(
            by_alpha.reshape(len(by_alpha), -1).argmax(axis=1), by_alpha.shape[1:]
        )
        self.alpha_, self.l1_ratio_ = (
            float(self.alphas_[places].mean()),
            float(self.l1_ratios_[ratios].mean()),
        )
        with np.errstate(divide="ignore"):
            self._Cs_ = 1 / self.alphas_
            self.alpha_ = float(1 / self._Cs_[places].mean()) if is_set(self.Cs) else self.alpha_
            self._C_ = float(np.divide(1, self.alpha_))
        theta = thetas[np.arange(len(places)), ratios, places].mean(axis=0).T
        theta = self._theta_for(data, self.alpha_, self.l1_ratio_, Run()) if self.refit else theta
        self.coef_, self.intercept_ = theta[1:].T.copy(), theta[0].copy()
        return self._narrow(data.X)


_PHASED_OUT = "Cs", "dual", "intercept_scaling", "use_legacy_attributes"
