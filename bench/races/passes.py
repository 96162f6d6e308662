"""One pass: the cost and its gradient."""

import functools

import numpy as np

import fastgd as fg
from bench import peers
from bench.harness import Contest
from bench.races.common import WIDTHS, Goal, Race, close_to, layouts, matrix
from fastgd.runtime.threads import thread_count

SQUARED = Goal("Squared cost and gradient", mean=4, least=1.8)
LOGISTIC = Goal("Logistic cost and gradient", mean=4)
HYPOTHESES = Goal("Costs of 100 hypotheses", least=5)
SMALL = Goal("objective(theta) at 100 × 3", least=1)


def numpy_squared(X, y, theta):
    residuals = X @ theta[1:]
    residuals += theta[0]
    residuals -= y
    gradient = np.concatenate([[residuals.sum()], residuals @ X])
    return residuals @ residuals / (2 * len(y)), gradient / len(y)


def numpy_logistic(X, y, theta):
    z = X @ theta[1:]
    z += theta[0]
    odds = np.exp(-np.abs(z))
    cost = np.log1p(odds).sum() + np.maximum(z, 0).sum() - y @ z
    slopes = np.where(z > 0, 1, odds)
    odds += 1
    slopes /= odds
    slopes -= y
    return cost / len(y), np.concatenate([[slopes.sum()], slopes @ X]) / len(y)


def _in_float64(function, X, y, theta):
    starts = range(0, len(y), max(1, 1_000_000 // X.shape[1]))
    parts = [
        (X[s : s + starts.step].astype(float), y[s : s + starts.step].astype(float)) for s in starts
    ]
    results = [function(*part, theta.astype(float)) for part in parts]
    return tuple(
        np.average(column, 0, [len(y) for _, y in parts]) for column in zip(*results, strict=True)
    )


def _other_logistic_peers(X, y, theta):
    found = {}
    if peers.installed("sklearn.linear_model"):
        from sklearn._loss import HalfBinomialLoss
        from sklearn.linear_model._linear_loss import LinearModelLoss

        def scikit():
            loss = LinearModelLoss(HalfBinomialLoss(), fit_intercept=True)
            cost, gradient = loss.loss_gradient(np.roll(theta, -1), X, y, n_threads=thread_count())
            return cost, np.roll(gradient, 1)

        found["scikit-learn"] = scikit
    if jax := peers.installed("jax"):

        @functools.cache
        def compiled():
            jax.config.update("jax_enable_x64", True)

            def cost(theta, X, y):
                z = X @ theta[1:] + theta[0]
                return (jax.nn.softplus(z) - y * z).mean()

            return functools.partial(
                jax.jit(jax.value_and_grad(cost)), *map(jax.device_put, (theta, X, y))
            )

        found["JAX"] = lambda: jax.block_until_ready(compiled()())
    return found


def _pass(loss, layout, full, _):
    X, random = matrix(*layout, full), np.random.default_rng(1)
    y = random.random(len(X), X.dtype)
    y = y if loss == "squared" else np.round(y)
    theta = (random.standard_normal(1 + X.shape[1]) / np.sqrt(X.shape[1])).astype(X.dtype)
    function = numpy_squared if loss == "squared" else numpy_logistic
    expected = _in_float64(function, X, y, theta)
    rivals = {"NumPy": functools.partial(function, X, y, theta)}
    rivals |= _other_logistic_peers(X, y, theta) if full and loss == "logistic" else {}
    ours = functools.partial(fg.cost_and_gradient, X, y, theta, loss)
    loosely = close_to(expected, 1e-9 if X.dtype == float else 0.2)  # float32 peers sum in float32
    return Contest(ours, rivals, loosely, close_to(expected, 1e-10), X.nbytes + y.nbytes)


def _hypotheses(rows, _):
    random = np.random.default_rng(0)
    X, y, thetas = random.random((rows, 10)), random.random(rows), random.random((11, 100))

    def numpy():
        residuals = X @ thetas[1:]
        residuals += thetas[0]
        residuals -= y[:, None]
        return np.einsum("ik,ik->k", residuals, residuals) / (2 * rows)

    ours = functools.partial(fg.cost, X, y, thetas)
    return Contest(ours, {"NumPy": numpy}, close_to(numpy(), 1e-11), flops=2300 * rows)


def _small(_):
    random = np.random.default_rng(0)
    X, y, theta = random.random((100, 3)), random.random(100), random.random(4)
    numpy = functools.partial(numpy_squared, X, y, theta)
    return Contest(
        functools.partial(fg.Objective(X, y), theta), {"NumPy": numpy}, close_to(numpy(), 1e-12)
    )


def races(full):
    for layout in layouts(full):
        yield Race(
            SQUARED,
            "{} columns, {}, {}".format(*layout),
            functools.partial(_pass, "squared", layout, full),
        )
    for layout in [(width, "float64", "C") for width in WIDTHS] if full else layouts(full)[:3]:
        yield Race(
            LOGISTIC,
            "{} columns, {}, {}".format(*layout),
            functools.partial(_pass, "logistic", layout, full),
        )
    rows = 1_000_000 if full else 200_000
    yield Race(HYPOTHESES, f"{rows:,} × 10", functools.partial(_hypotheses, rows))
    yield Race(SMALL, "100 × 3", _small)
