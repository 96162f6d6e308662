"""The median, overdispersed counts, the probit link and the squared hinge."""

import functools

import numpy as np
from scipy import optimize, special

import fastgd as fg
from bench import peers
from bench.harness import Contest
from bench.problems import Spec, make
from bench.races.common import Goal, Race, cost_check

LOSSES = Goal("Quantile, negative binomial, probit and hinge", least=10)
_L2 = 1e-5


def _median(X, y):
    import pandas as pd

    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    formula = "y ~ " + " + ".join(frame.columns[:-1])

    def peer(tol):
        options = {"method": "pfn", "copy_data": False, "store_data": False, "lean": True}
        fit = peers.installed("pyfixest").quantreg(
            formula, frame, "iid", tol=tol, seed=0, **options
        )
        return fit.coef().to_numpy()

    return (
        lambda: fg.fit(X, y, fg.Quantile(0.5)).theta,
        {"pyfixest pfn": [functools.partial(peer, tol) for tol in (1e-2, 1e-6)]},
        lambda theta: np.abs(y - X @ theta[1:] - theta[0]).mean(),
    )


def _negative_binomial(given, X, y):
    """α comes last. glum cannot estimate it, so its fits alternate with a search for α."""
    import statsmodels.api as sm

    values, counts = np.unique(y, return_counts=True)

    def cost_at(scores, alpha):
        size, z = 1 / alpha, scores + np.log(alpha)
        ways = special.gammaln(values + size) - special.gammaln(size) - special.gammaln(values + 1)
        return ((y + size) * np.logaddexp(0, z) - y * z).mean() - ways @ counts / len(y)

    def ours():
        model = fg.fit(X, y, fg.NegativeBinomial(given))
        return np.append(model.theta, model.alpha)

    def glum(tol):
        alpha, options = given or 1.0, {"alpha": 0, "gradient_tol": tol, "warm_start": True}
        model = peers.installed("glum").GeneralizedLinearRegressor(**options)
        for last in [True] if given else [False, True]:
            model.set_params(family=f"negative.binomial ({alpha})").fit(X, y)
            if not last:
                cost = functools.partial(cost_at, model.linear_predictor(X))
                alpha = optimize.minimize_scalar(cost, bounds=(0.01, 5), options={"xatol": 1e-3}).x
        return np.append(peers.theta_of(model), alpha)

    def statsmodels():
        model = sm.NegativeBinomial(y, sm.add_constant(X), check_rank=False)
        return model.fit(method="newton", disp=0).params

    rivals = {"glum": [functools.partial(glum, tol) for tol in peers.TOLERANCES]}
    rivals |= {} if given else {"statsmodels": statsmodels}
    return ours, rivals, lambda found: cost_at(X @ found[1:-1] + found[0], found[-1])


def _probit(X, y):
    import statsmodels.api as sm

    def peer(tol):
        return sm.Probit(y, sm.add_constant(X), check_rank=False).fit(tol=tol, disp=0).params

    return (
        lambda: fg.fit(X, y, "probit").theta,
        {"statsmodels": [functools.partial(peer, tol) for tol in (1e-2, *peers.TOLERANCES)]},
        lambda theta: -special.log_ndtr((2 * y - 1) * (X @ theta[1:] + theta[0])).mean(),
    )


def _squared_hinge(X, y):
    from sklearn.svm import LinearSVC

    def peer(tol):
        model = LinearSVC(C=1 / (_L2 * len(y)), dual=False, tol=tol, intercept_scaling=3)
        return peers.theta_of(model.fit(X, y))[:, 0]

    def cost(theta):
        margins = (2 * y - 1) * (X @ theta[1:] + theta[0])
        return (np.maximum(0, 1 - margins) ** 2).mean() + _L2 / 2 * theta[1:] @ theta[1:]

    ladder = [functools.partial(peer, tol) for tol in (1e-2, 1e-3, *peers.TOLERANCES)]
    return lambda: fg.fit(X, y, "squared_hinge", l2=_L2).theta, {"LIBLINEAR": ladder}, cost


#: Each kind's entrants, and the loss whose targets it uses.
KINDS = {
    "median": (_median, "huber"),
    "negative binomial": (functools.partial(_negative_binomial, None), "gamma"),
    "negative binomial at a given α": (functools.partial(_negative_binomial, 0.5), "gamma"),
    "probit": (_probit, "logistic"),
    "squared hinge": (_squared_hinge, "logistic"),
}


def loss_contest(kind, rows, features, seed=0):
    entrants, like = KINDS[kind]
    data = make(Spec(rows, features, like, seed=seed))
    y = 1.0 * np.random.default_rng(seed).poisson(data.y) if like == "gamma" else data.y
    ours, rivals, cost = entrants(data.X, y)
    return Contest(ours, rivals, cost_check(cost, cost(ours())), forked=kind != "median")


def races(full):
    for kind in KINDS if full and all(map(peers.installed, ("glum", "pyfixest"))) else ():
        build = functools.partial(loss_contest, kind, 1_000_000, 20)
        yield Race(LOSSES, f"{kind} 1,000,000 × 20", lambda _, build=build: build())
