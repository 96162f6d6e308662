"""The classifier."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.callback import with_callbacks
from sklearn.utils import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from fastgd import Step
from fastgd.api.fit import Run
from fastgd.api.prediction import squeezed
from fastgd.api.problems import Definition
from fastgd.data.batch import make_batch
from fastgd.data.sources.source import Chunk
from fastgd.data.targets import labels_in, sorted_classes
from fastgd.sklearn.base import Translation, total_weight

#: The parameters that scikit-learn is phasing out, with their value when they are not set.
_UNSET = "deprecated"


def is_set(value: Any) -> bool:
    return not (isinstance(value, str) and value == _UNSET)


def _with_constant(X: Any, value: float) -> Any:
    if sparse.issparse(X):
        return sparse.hstack([np.full((X.shape[0], 1), value, X.dtype), X], format="csr")
    return np.column_stack([np.full(X.shape[0], value), X])


def _classes_in(y: np.ndarray) -> np.ndarray:
    classes = sorted_classes(labels_in(make_batch(np.empty((len(y), 0)), y))).astype(y.dtype)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()}; a classifier needs two or more"
        )
    # scikit-learn's own check reads all rows, and has something to say only of such labels.
    if len(classes) > len(y) / 2 or (y.dtype.kind == "f" and (classes % 1).any()):
        check_classification_targets(y)
    return classes


class _Hooks:
    """Tells scikit-learn's callbacks of the fit and of each step, as its L-BFGS solver does."""

    def __init__(self, estimator: Any, data: Chunk) -> None:
        metadata = None if data.weights is None else {"sample_weight": data.weights}
        self._estimator = estimator
        self._about = {"estimator": estimator, "X": data.X, "y": data.y, "metadata": metadata}
        self._context = estimator._init_callback_context(max_subtasks=None)
        self._context.call_on_fit_task_begin(**self._about)

    def after(self, step: Step) -> bool:
        theta = step.theta.reshape(len(step.theta), -1)
        first = int(self._estimator.fit_intercept)
        state = {"coef_": theta[first:].T, "intercept_": theta[0] * first}
        context = self._context.subcontext(task_name="step")
        context.call_on_fit_task_begin(**self._about, reconstruction_attributes=state)
        return bool(context.call_on_fit_task_end(**self._about, reconstruction_attributes=state))

    def end(self) -> None:
        self._context.call_on_fit_task_end(**self._about, reconstruction_attributes={})


class Classifier(Translation):
    """What the classifiers share."""

    def _class_factors(self, data: Chunk) -> np.ndarray:
        """The factor of each class's rows."""
        if self.class_weight != "balanced":
            return np.asarray(
                compute_class_weight(self.class_weight, classes=self.classes_, y=data.y)
            )
        totals = np.bincount(np.searchsorted(self.classes_, data.y), data.weights)
        return np.asarray(
            np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
        )

    def _weighted(self, data: Chunk, factors: np.ndarray | None) -> Chunk:
        if factors is None:
            return data
        own = factors[np.searchsorted(self.classes_, data.y)]
        return data._replace(weights=own if data.weights is None else own * data.weights)

    def _theta_for(self, data: Chunk, alpha: float, l1_ratio: float, run: Run) -> np.ndarray:
        """(1 + features, outputs)"""
        strength = alpha / total_weight(data)
        # LIBLINEAR's intercept is the coefficient of a constant column, and so is penalised.
        scaling = self.intercept_scaling if is_set(self.intercept_scaling) else 1.0
        if penalised := self.solver == "liblinear" and self.fit_intercept:
            data = data._replace(X=_with_constant(data.X, scaling))
        penalties = strength * l1_ratio, strength * (1 - l1_ratio)
        intercept = bool(self.fit_intercept) and not penalised
        model = self._run(
            data, Definition("logistic", *penalties, intercept, self.classes_), run
        ).model
        theta = model.theta.reshape(len(model.theta), -1).copy()
        theta[0] *= scaling if penalised else 1.0
        return theta if self.fit_intercept else np.vstack([np.zeros(theta.shape[1]), theta])

    def _rehearse(self, names: tuple[str, ...], **fixed: Any) -> None:
        """Let the namesake fit a few rows, for its own warnings and errors about parameters."""
        options = {name: own for name in names if is_set(own := getattr(self, name))}
        if options or fixed or self.solver == "liblinear":
            solver = "liblinear" if self.solver == "liblinear" else "saga"  # it takes any penalty
            labels = np.arange(12) % min(len(self.classes_), 3)
            namesake = self._namesake(**options | fixed, solver=solver, tol=1e9, random_state=0)
            namesake.fit(labels[:, None], labels)

    def _labelled(self, X: Any, y: Any, sample_weight: Any) -> Chunk:
        data = self._data(X, y, sample_weight, one_target=True, labels=True)
        self.classes_, self.solver_ = _classes_in(data.y), "fastgd"
        return self._weighted(
            data, None if self.class_weight is None else self._class_factors(data)
        )

    def decision_function(self, X: Any) -> np.ndarray:
        """(rows,) for two classes, and otherwise (rows, classes)."""
        return squeezed(self._scores(X))


class LogisticRegression(Classifier, linear_model.LogisticRegression):
    """Logistic and multinomial regression, as `sklearn.linear_model.LogisticRegression`."""

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        data = self._labelled(X, y, sample_weight)
        self._rehearse(
            ("C", "dual", "intercept_scaling"), **{"alpha": self.alpha} if is_set(self.C) else {}
        )
        hooks, start = _Hooks(self, data) if self._has_callbacks else None, self._start(data)
        outputs = len(self.classes_) if len(self.classes_) > 2 else 1
        suits = start is not None and start.shape[1] == outputs and self.solver != "liblinear"
        run = Run(start=start if suits else None, callback=hooks.after if hooks else None)
        theta = self._theta_for(
            data, 1 / self.C if is_set(self.C) else self.alpha, self.l1_ratio, run
        )
        self.coef_, self.intercept_ = theta[1:].T.copy(), theta[0].copy()
        self.n_iter_ = np.full(1, self._steps_taken, np.int32)
        self._narrow(data.X)
        if hooks:
            hooks.end()
        return self

    def set_callbacks(self, *callbacks: Any) -> Self:
        """They are called after each step, whatever `solver` is."""
        return super(linear_model.LogisticRegression, self).set_callbacks(*callbacks)  # type: ignore[no-any-return]

    @property
    def _has_callbacks(self) -> bool:
        return bool(getattr(self, "_skl_callbacks", None))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to labels y of (rows,)."""
        if not self._has_callbacks:
            return self._fit(X, y, sample_weight)
        return with_callbacks(type(self)._fit)(self, X, y, sample_weight)  # type: ignore[no-any-return]
