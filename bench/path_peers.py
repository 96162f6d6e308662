"""The other ways to fit a path. Each gives thetas as (strengths, 1 + features), for the same J."""

import functools

import numpy as np
from scipy import sparse

from bench import peers


def _glmnet(tol, X, y, loss, ratio, strengths):
    """It is kept from ending the path early. It scales a Gaussian y, which would weaken ridge."""
    from glmnet import GaussNet, LogNet
    from glmnet.paths.fastnet import FastNetControl

    scale = y.std() if loss == "squared" and not ratio else 1.0
    fitted = (GaussNet if loss == "squared" else LogNet)(
        lambda_values=strengths * scale,
        alpha=ratio,
        standardize=False,
        control=FastNetControl(fdev=0, devmax=1, thresh=tol, maxit=10**7),
    ).fit(sparse.csc_array(X) if sparse.issparse(X) else X, y)
    return np.column_stack([fitted.intercepts_, fitted.coefs_])


def _glum(tol, X, y, loss, ratio, strengths):
    fitted = (
        peers.installed("glum")
        .GeneralizedLinearRegressor(
            family="normal" if loss == "squared" else "binomial",
            alpha=list(strengths),
            alpha_search=True,
            l1_ratio=ratio,
            gradient_tol=tol,
        )
        .fit(X, y)
    )
    return np.column_stack([fitted.intercept_path_, fitted.coef_path_])


def _lasso_path(tol, X, y, loss, ratio, strengths):
    """What `LassoCV` runs for each fold."""
    means, models = X.mean(axis=0), peers.installed("sklearn.linear_model")
    centred = np.subtract(X, means, order="C" if len(X) > X.shape[1] else "F")
    coefs = models.lasso_path(centred, y - y.mean(), alphas=strengths, tol=tol, max_iter=10**5)[1]
    return np.column_stack([y.mean() - means @ coefs, coefs.T])


def _ridge_path(X, y, loss, ratio, strengths):
    means = X.mean(axis=0)
    if len(X) < X.shape[1]:
        centred = X - means
        values, vectors = np.linalg.eigh(centred @ centred.T)
        coefs = (
            (y - y.mean()) @ vectors / (values + len(X) * strengths[:, None]) @ vectors.T @ centred
        )
        return np.column_stack([y.mean() - coefs @ means, coefs])
    values, vectors = np.linalg.eigh(X.T @ X / len(X) - np.outer(means, means))
    coefs = ((y - y.mean()) @ X / len(X) @ vectors / (values + strengths[:, None])) @ vectors.T
    return np.column_stack([y.mean() - coefs @ means, coefs])


def _warm_loop(solver, tol, X, y, loss, ratio, strengths):
    """LIBLINEAR has no warm start, and penalises its intercept, so that gets a large scale."""
    model = peers.installed("sklearn.linear_model").LogisticRegression(
        l1_ratio=ratio, solver=solver, tol=tol, warm_start=True, max_iter=1000, random_state=0
    )
    model.set_params(intercept_scaling=100)
    fits = (model.set_params(alpha=own * len(y)).fit(X, y) for own in strengths)
    return np.array([peers.theta_of(fit)[:, 0] for fit in fits])


def ladders(X, loss, ratio):
    """Each installed peer, at ever tighter tolerances, with the likely winners first."""
    found, tolerances = {}, (1e-3, 1e-4, 1e-5, 1e-6, 1e-8)

    def enter(name, package, function, tolerances=tolerances):
        if peers.installed(package):
            found[name] = [functools.partial(function, tol) for tol in tolerances]

    tall = X.shape[0] > X.shape[1]
    if loss == "squared" and not ratio:
        found["NumPy's Gram matrix and eigh"] = [_ridge_path]
    if sparse.issparse(X):
        enter("LIBLINEAR in a loop", "sklearn", functools.partial(_warm_loop, "liblinear"))
    if loss == "squared" and ratio and tall and not sparse.issparse(X):
        enter("scikit-learn", "sklearn", _lasso_path)
    enter("glmnet", "glmnet", _glmnet, (1e-7, 1e-9, 1e-11, 1e-12, 1e-13))
    if loss == "squared" and ratio and not tall and not sparse.issparse(X):
        enter("scikit-learn", "sklearn", _lasso_path)
    if loss == "logistic" and not sparse.issparse(X):
        solver = ("newton-cd-gram" if tall else "newton-cd") if ratio else "newton-cholesky"
        enter(f"scikit-learn {solver}", "sklearn", functools.partial(_warm_loop, solver))
    enter("glum", "glum", _glum)
    return found
