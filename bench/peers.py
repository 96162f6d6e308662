"""The other ways to fit a problem. Each gives theta as (1 + features, outputs), for the same J."""

import contextlib
import functools
import importlib
import importlib.util
import warnings

import numpy as np
from scipy import optimize

from bench.problems import HUBER_DELTA, TWEEDIE_POWER
from bench.reference import terms

TOLERANCES = (1e-4, 1e-6, 1e-8)


def installed(package):
    """A package, or None. It is imported before any fork, so that no peer is timed importing."""
    return (
        importlib.import_module(package)
        if importlib.util.find_spec(package.split(".")[0])
        else None
    )


def theta_of(estimator):
    coef = np.atleast_2d(estimator.coef_).T
    return np.vstack([np.broadcast_to(estimator.intercept_, coef.shape[1]), coef])


def fitted(data, make):
    estimator, y, weights = make(), data.y, data.weights
    if type(estimator).__module__.startswith("glum"):  # mixed precisions corrupt its memory
        y, weights = (own if own is None else np.asarray(own, data.X.dtype) for own in (y, weights))
    options = {} if weights is None else {"sample_weight": weights}
    return theta_of(estimator.fit(data.X, y, **options))


def _ladder(data, make, name="tol"):
    return [
        functools.partial(fitted, data, functools.partial(make, **{name: tol}))
        for tol in TOLERANCES
    ]


def normal_equations(data, centre):
    """Without `centre`, X is read twice and never copied, but off-centre columns lose digits."""
    X, y, weights = (
        data.X,
        data.y.reshape(len(data.y), -1).astype(data.X.dtype, copy=False),
        data.weights,
    )
    share = (
        np.full(len(y), 1 / len(y), X.dtype)
        if weights is None
        else (weights / weights.sum()).astype(X.dtype)
    )
    x_mean, y_mean = share @ X, share @ y
    X = X - x_mean if centre else X
    left, scale = (X, 1 / len(y)) if weights is None else (X * share[:, None], 1.0)
    gram, right = left.T @ X * scale, left.T @ (y - y_mean) * scale
    gram = gram if centre else gram - np.outer(x_mean, x_mean)
    coef = np.linalg.solve(gram + data.spec.l2 * np.eye(len(gram)), right)
    return np.vstack([y_mean - x_mean @ coef, coef])


def numpy_newton(data):
    """Newton's method as one would write it in NumPy, for one output."""
    X = np.column_stack([np.ones(len(data.y)), data.X - data.X.mean(axis=0)])
    theta, ridge = np.zeros(X.shape[1]), len(X) * data.spec.l2 * (np.arange(X.shape[1]) > 0)
    for _ in range(50):
        mean = np.exp(X @ theta) if data.spec.loss == "poisson" else 1 / (1 + np.exp(-(X @ theta)))
        curvature = mean if data.spec.loss == "poisson" else mean * (1 - mean)
        gradient = (mean - data.y) @ X + ridge * theta
        step = np.linalg.solve((X.T * curvature) @ X + np.diag(ridge), gradient)
        theta -= step
        if step @ gradient < 1e-4 * len(X):
            break
    return np.append(theta[0] - data.X.mean(axis=0) @ theta[1:], theta[1:])


def numpy_peers(data):
    spec = data.spec
    if spec.l1 or spec.layout == "sparse" or spec.features > 5000:
        return {}
    if spec.loss == "squared":
        return {
            "NumPy normal equations": [
                functools.partial(normal_equations, data, c) for c in (False, True)
            ]
        }
    simple = spec.loss in ("logistic", "poisson") and spec.outputs == 1 and not spec.weighted
    return {"NumPy Newton": functools.partial(numpy_newton, data)} if simple else {}


def _scikit(data, models, label):
    """The peers in scikit-learn's `linear_model`, or in Intel's replacement for it."""
    spec, partial = data.spec, functools.partial
    total = spec.rows if data.weights is None else data.weights.sum()
    strength, intel = spec.l1 + spec.l2, label != "scikit-learn"
    share, newton = (
        spec.l1 / (strength or 1),
        ["newton-cholesky"] * (spec.features * spec.outputs < 3000),
    )
    if spec.loss == "squared" and spec.l1:
        if not hasattr(models, "ElasticNet"):
            return {}
        make = partial(models.ElasticNet, strength, l1_ratio=share, max_iter=100_000)
        gram = {f"{label} ElasticNet, precomputed": _ladder(data, partial(make, precompute=True))}
        return (gram if not intel and spec.features < min(spec.rows, 3000) else {}) | {
            f"{label} ElasticNet": _ladder(data, make)
        }
    if spec.loss == "squared":
        ridge = {f"{label} Ridge": _ladder(data, partial(models.Ridge, spec.l2 * total or 1e-10))}
        plain = {f"{label} LinearRegression": partial(fitted, data, models.LinearRegression)}
        return ridge if spec.l2 else (plain | ridge if intel else ridge | plain)
    if spec.loss == "logistic":
        make = partial(
            models.LogisticRegression,
            **(
                {"C": 1 / (strength * total) if strength else 1e12}
                if intel
                else {"alpha": strength * total}
            ),
            l1_ratio=share,
            max_iter=3000,
        )
        solvers = (
            ["lbfgs", "newton-cg"]
            if intel
            else [*newton, "lbfgs", "newton-cg", "liblinear", "sag", "saga"]
        )
        solvers = (
            ([] if intel else ["newton-cd-gram", "newton-cd", "liblinear", "saga"])
            if spec.l1
            else solvers
        )
        return {
            f"{label} {solver}": _ladder(data, partial(make, solver=solver)) for solver in solvers
        }
    power = {"poisson": 1, "gamma": 2, "tweedie": TWEEDIE_POWER}.get(spec.loss)
    if intel or spec.l1 or not power:
        return {}
    make = partial(models.TweedieRegressor, power=power, alpha=spec.l2, max_iter=3000)
    return {
        f"{label} {solver}": _ladder(data, partial(make, solver=solver))
        for solver in [*newton, "lbfgs"]
    }


def _glum(data, glum):
    spec = data.spec
    families = {
        "squared": "normal",
        "logistic": "binomial",
        "tweedie": f"tweedie ({TWEEDIE_POWER})",
    }
    if spec.outputs > 1 or spec.loss == "huber" or (spec.features > 5000 and not spec.l1):
        return {}
    strength = spec.l1 + spec.l2
    make = functools.partial(
        glum.GeneralizedLinearRegressor,
        family=families.get(spec.loss, spec.loss),
        alpha=strength,
        l1_ratio=spec.l1 / (strength or 1),
    )
    return {"glum": _ladder(data, make, "gradient_tol")}


def _skglm(data, skglm):
    spec, strength = data.spec, data.spec.l1 + data.spec.l2
    fits = {
        "squared": "Quadratic",
        "logistic": "Logistic",
        "poisson": "Poisson",
        "gamma": "Gamma",
        "huber": "Huber",
    }
    if (
        not (spec.l1 or (spec.layout == "sparse" and spec.l2))
        or spec.loss not in fits
        or spec.outputs > 1
        or spec.weighted
    ):
        return {}

    def make(tol):
        datafit = getattr(skglm.datafits, fits[spec.loss])(*[HUBER_DELTA] * (spec.loss == "huber"))
        solver = (
            skglm.solvers.AndersonCD
            if spec.loss in ("squared", "huber")
            else skglm.solvers.ProxNewton
        )
        penalty = skglm.penalties.L1_plus_L2(strength, spec.l1 / strength)
        return skglm.GeneralizedLinearEstimator(
            datafit, penalty, solver(tol=tol, fit_intercept=True)
        )

    with contextlib.suppress(Exception), warnings.catch_warnings():  # compile it before it is timed
        warnings.simplefilter("ignore")
        make(1e-4).fit(data.X[:60, :5].copy(), data.y[:60])
    return {"skglm": _ladder(data, make)}


def _lbfgs(data, tol):
    """SciPy's L-BFGS on a NumPy cost: what is left for a loss that no library has."""
    X, weights = data.X, (np.ones(len(data.y)) if data.weights is None else data.weights)
    weights, spread = weights / weights.sum(), np.sqrt((X * X).mean(axis=0) + data.spec.l2 + 1e-300)

    def function(theta):
        coef = theta[1:] / spread
        value, slopes, _ = terms(data.spec.loss, data.y, X @ coef.astype(X.dtype) + theta[0])
        slopes = weights * slopes
        gradient = np.append(
            slopes.sum(), (X.T @ slopes.astype(X.dtype) + data.spec.l2 * coef) / spread
        )
        return weights @ value + data.spec.l2 / 2 * coef @ coef, gradient

    options = {"gtol": tol, "ftol": 1e-15, "maxiter": 5000}
    theta = optimize.minimize(
        function, np.zeros(1 + X.shape[1]), jac=True, method="L-BFGS-B", options=options
    ).x
    return np.append(theta[0], theta[1:] / spread)


def all_peers(data):
    """Every installed peer that can fit the problem, with the likely winners first."""
    found = numpy_peers(data) if data.spec.loss == "squared" else {}
    plain, intel = installed("sklearn.linear_model"), installed("sklearnex.linear_model")
    groups = [
        _scikit(data, intel, "intelex") if intel and data.spec.layout != "sparse" else {},
        _scikit(data, plain, "scikit-learn") if plain else {},
        _glum(data, glum) if (glum := installed("glum")) else {},
        _skglm(data, skglm) if (skglm := installed("skglm")) else {},
    ]
    if data.spec.loss in ("huber", "binomial") and not data.spec.l1:
        groups.append(
            {"SciPy L-BFGS": [functools.partial(_lbfgs, data, tol) for tol in TOLERANCES]}
        )
    for group in groups:
        found |= group
    favourite = "newton-cholesky" if data.spec.features < 300 else "glum"
    early = data.spec.columns == "raw" or data.spec.l1
    return dict(
        sorted(
            found.items(),
            key=lambda item: (
                not (
                    early
                    and data.spec.loss != "squared"
                    and (favourite in item[0] or "glum" in item[0])
                )
            ),
        )
    )
