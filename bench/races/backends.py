"""fastgd inside other tools: estimators, kernels, a user's own loss, summaries and start-up."""

import functools
import os
import subprocess
import sys
import tempfile

import numba
import numpy as np

import fastgd as fg
from bench import peers
from bench.harness import Contest
from bench.problems import Spec, make
from bench.races.common import Goal, Race, close_to, fit_contest
from bench.races.groups import batched_solve
from fastgd.losses import formulas

ESTIMATORS = Goal("Estimator, beside fg.fit", least=1 / 1.1)
GROUPS = Goal("10,000 small regressions", least=20)
OWN_LOSS = Goal("Own loss, beside the built-in one", least=0.9)
SUMMARY = Goal("summary", least=10)
WARM_START = Goal("Import and first fit, warm cache", least=1)
COLD_START = Goal("Import and first fit, with no machine code", most_seconds=10)

_FIRST_FIT = "import numpy as np; X = np.random.default_rng(0).random((1000, 3)); y = {}; print({})"
_TARGETS = {
    "logistic": "np.arange(1000) % 2",
    "binomial": "X[::-1, 0]",
    "classes": "np.arange(1000) % 3",
}
_LOSSES = {"tweedie": "fg.Tweedie(1.5)", "huber": "fg.Huber(0.1)", "classes": "'logistic'"}


def _estimator(name, loss, _):
    data = make(Spec(1_000_000, 50, loss, "raw", l2=1e-6))
    estimator = getattr(fg.sklearn, name)(**{"alpha": 1e-6} if loss == "poisson" else {})
    return fit_contest(
        data,
        lambda: peers.theta_of(estimator.fit(data.X, data.y)),
        {"fg.fit": data.fit},
        forked=False,
    )


def _groups(_):
    least_squares = fg.kernels.least_squares

    @numba.njit(parallel=True)
    def each_group(X, y):
        thetas = np.empty((len(X), 1 + X.shape[2]))
        for group in numba.prange(len(X)):
            thetas[group] = least_squares(X[group], y[group])
        return thetas

    random = np.random.default_rng(0)
    X, y = random.random((10_000, 50, 3)), random.random((10_000, 50))
    peer = functools.partial(batched_solve, X, y)
    return Contest(
        functools.partial(each_group, X, y),
        {"batched numpy.linalg.solve": peer},
        close_to(peer(), 1e-10),
        forked=False,
    )


def _own_loss(rows, _):
    """The built-in formula, given as a user's own."""
    data, loss = (
        make(Spec(rows, 4, "poisson")),
        fg.Loss(formulas.poisson, link="log", parameter=0.0),
    )
    return fit_contest(
        data, functools.partial(fg.fit, data.X, data.y, loss), {"built-in": data.fit}, forked=False
    )


def _summary(loss, _):
    import statsmodels.api as sm

    data = make(Spec(1_000_000, 50, loss))
    with_ones = sm.add_constant(data.X)

    def peer():
        return (
            sm.OLS(data.y, with_ones).fit()
            if loss == "squared"
            else sm.Logit(data.y, with_ones).fit(disp=0)
        ).bse

    def ours():  # with the fit, since statsmodels has no errors without one
        return fg.summary(data.fit(), data.X, data.y).standard_errors

    return Contest(ours, {"statsmodels": peer}, close_to(peer(), 1e-5))


def _python(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, check=True, capture_output=True
    )
    return float(done.stdout)


def _warm_start(_):
    ours = "import fastgd as fg; " + _FIRST_FIT.format("X[:, 0] ** 2", "fg.fit(X, y).intercept")
    peer = "from sklearn.linear_model import LinearRegression as L; " + _FIRST_FIT.format(
        "X[:, 0] ** 2", "L().fit(X, y).intercept_"
    )
    return Contest(
        functools.partial(_python, ours),
        {"scikit-learn": functools.partial(_python, peer)},
        close_to(_python(peer), 1e-9),
    )


def _cold_start(name, _):
    fit = f"fg.fit(X, y, {_LOSSES.get(name, repr(name))}).cost"
    code = "import fastgd as fg; " + _FIRST_FIT.format(_TARGETS.get(name, "X[::-1, 0] + 1"), fit)

    def ours():
        with tempfile.TemporaryDirectory() as empty:
            return _python(code, FASTGD_CACHE_DIR=empty)

    return Contest(ours, {}, close_to(_python(code), 0), peak_bytes=int)


def races(full):
    rows = 5_000_000 if full else 1_000_000
    yield Race(OWN_LOSS, f"Poisson {rows:,} × 4", functools.partial(_own_loss, rows))
    if full and peers.installed("sklearn"):
        for name, loss in (
            ("Ridge", "squared"),
            ("LogisticRegression", "logistic"),
            ("PoissonRegressor", "poisson"),
        ):
            yield Race(
                ESTIMATORS, f"{name} 1,000,000 × 50", functools.partial(_estimator, name, loss)
            )
        yield Race(WARM_START, "1,000 × 3", _warm_start)
    for loss in ("squared", "logistic") if full and peers.installed("statsmodels") else ():
        yield Race(SUMMARY, f"{loss} 1,000,000 × 50", functools.partial(_summary, loss))
    for name in (
        ("squared", "logistic", "classes", "binomial", "poisson", "gamma", "tweedie", "huber")
        if full
        else ()
    ):
        yield Race(COLD_START, name, functools.partial(_cold_start, name))
    # Last, since `prange` may start OpenMP, after which this process is not safe to fork.
    yield Race(GROUPS, "50 × 3 each", _groups)
