"""The classifier."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model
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


@functools.cache
def _defaults(namesake: type) -> dict[str, Any]:
    """Those of the parameters that some version of scikit-learn warns about."""
    given = namesake().get_params()
    return {
        name: given[name]
        for name in ("multi_class", "penalty", "n_jobs", "l1_ratio")
        if name in given
    }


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


class LogisticRegression(Translation, linear_model.LogisticRegression):
    """Logistic and multinomial regression, as `sklearn.linear_model.LogisticRegression`."""

    def _strengths(self, data: Chunk) -> tuple[float, float]:
        """l1 and l2. Newer versions of scikit-learn use only `l1_ratio` and `C`."""
        penalty = getattr(self, "penalty", "deprecated")
        if penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError('penalty="elasticnet" needs an l1_ratio')
        share = {"l1": 1.0, "l2": 0.0}.get(penalty, self.l1_ratio or 0.0)
        strength = 0.0 if penalty is None else 1 / (self.C * total_weight(data))
        return strength * share, strength * (1 - share)

    def _rehearse(self, classes: int) -> None:
        """Let the namesake fit a few rows, for its own warnings and errors about parameters."""
        defaults = _defaults(self._namesake)
        is_set = any(getattr(self, name) != defaults[name] for name in defaults)
        if is_set or self.solver == "liblinear":
            options = {name: getattr(self, name) for name in (*defaults, "C")}
            solver = "liblinear" if self.solver == "liblinear" else "saga"  # it takes any penalty
            labels = np.arange(min(classes, 3))
            namesake = self._namesake(**options, solver=solver, tol=1e9, random_state=0)
            namesake.fit(labels[:, None], labels)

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

    def _theta_for(self, data: Chunk, classes: Any, run: Run, share: float = 1.0) -> np.ndarray:
        """(1 + features, outputs), with `share` of the l2 penalty."""
        l1, l2 = self._strengths(data)
        # LIBLINEAR's intercept is the coefficient of a constant column, and so is penalised.
        penalised = self.solver == "liblinear" and self.fit_intercept
        if penalised:
            data = data._replace(X=_with_constant(data.X, self.intercept_scaling))
        intercept = bool(self.fit_intercept) and not penalised
        model = self._run(
            data, Definition("logistic", l1, share * l2, intercept, classes), run
        ).model
        theta = model.theta.reshape(len(model.theta), -1).copy()
        theta[0] *= self.intercept_scaling if penalised else 1.0
        return theta if self.fit_intercept else np.vstack([np.zeros(theta.shape[1]), theta])

    def _solve_all(self, data: Chunk, callback: Callable[[Step], bool] | None) -> np.ndarray:
        classes, scheme = self.classes_, getattr(self, "multi_class", None)
        factors = None if self.class_weight is None else self._class_factors(data)
        if len(classes) > 2 and (scheme == "ovr" or self.solver == "liblinear"):
            thetas = []
            for at, label in enumerate(classes):
                own = factors  # LIBLINEAR weights only the one class, and not the rest
                if factors is not None and self.solver == "liblinear":
                    own = np.where(np.arange(len(classes)) == at, factors, 1.0)
                rows = self._weighted(data, own)._replace(y=data.y == label)
                thetas.append(self._theta_for(rows, None, Run()))
            return np.hstack(thetas)
        data = self._weighted(data, factors)
        if len(classes) == 2 and scheme == "multinomial":  # the classes' scores are z and -z
            return self._theta_for(data, classes, Run(), 0.5) / 2
        start = self._start(data)
        suits = start is not None and start.shape[1] == (len(classes) if len(classes) > 2 else 1)
        return self._theta_for(
            data, classes, Run(start=start if suits else None, callback=callback)
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        data = self._data(X, y, sample_weight, one_target=True, labels=True)
        self.classes_ = _classes_in(data.y)
        self._rehearse(len(self.classes_))
        hooks = _Hooks(self, data) if self._has_callbacks else None
        theta = self._solve_all(data, hooks.after if hooks else None)
        self.coef_, self.intercept_ = theta[1:].T.copy(), theta[0].copy()
        one_each = getattr(self, "multi_class", None) == "ovr"
        self.n_iter_ = np.full(theta.shape[1] if one_each else 1, self._steps_taken, np.int32)
        self._narrow(data.X)
        if hooks:
            hooks.end()
        return self

    @property
    def _has_callbacks(self) -> bool:
        return bool(getattr(self, "_skl_callbacks", None))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of (rows, features) to labels y of (rows,)."""
        if not self._has_callbacks:
            return self._fit(X, y, sample_weight)
        from sklearn.callback import with_callbacks

        return with_callbacks(type(self)._fit)(self, X, y, sample_weight)  # type: ignore[no-any-return]

    def decision_function(self, X: Any) -> np.ndarray:
        """(rows,) for two classes, and otherwise (rows, classes)."""
        return squeezed(self._scores(X))
