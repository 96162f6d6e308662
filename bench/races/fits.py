"""Whole fits of data in memory."""

import dataclasses
import functools

import numpy as np
import psutil

import fastgd as fg
from bench import peers
from bench.harness import Contest
from bench.problems import Spec, make
from bench.races.common import Goal, Race, close_to, fit_contest, fit_race
from bench.races.passes import numpy_squared
from bench.wide import text_problem

LINEAR = Goal("Linear fit", least=2)
TEXTBOOK = Goal("1,500 textbook steps", least=100)
SMALL = Goal("Linear fit at 100 × 3", least=2)
LOGISTIC = Goal("Logistic fit", least=10)
LOGISTIC_EASY = Goal("Logistic fit, 500 independent columns", least=2)
POISSON = Goal("Poisson fit", least=8)
LASSO = Goal("Lasso", least=5)
CLASSES = Goal("Ten classes", least=5)
SPARSE = Goal("Sparse logistic fit", least=5)
TEXT = Goal("l1 logistic on tf-idf text, beside LIBLINEAR", least=2)
SGD = Goal("SGD to within 1%", least=5)
MEMORY = Goal("Extra memory at 10,000,000 × 50", most_mb=64)

GROWTH = Goal("Ten times the rows, beside ten fits", least=0.8)
LEAK = Goal("Growth of memory over 10,000 fits", most_mb=2)

SHAPES = ((5_000_000, 4), (1_000_000, 50), (100_000, 500))
KINDS = ("independent", "raw")


def _textbook(rows, _):
    data, rate, steps = make(Spec(rows, 50)), 0.01, 1500

    def numpy():
        theta, costs = np.zeros(51), []
        for _ in range(steps):
            cost, gradient = numpy_squared(data.X, data.y, theta)
            theta = theta - rate * gradient
            costs.append(cost)
        return theta, np.array(costs)

    def ours():
        model = data.fit(solver=fg.GradientDescent(rate, steps))
        return model.theta, model.history[:-1]

    agrees = close_to(ours(), 1e-9)

    def check(result):  # NumPy's loop is the reference, and too slow to run twice
        assert not agrees(result), "fastgd's iterates are not those of the NumPy loop"

    return Contest(ours, {"NumPy loop": numpy}, check, patience=300)


def _small(_):
    data = make(Spec(100, 3))
    return fit_contest(data, functools.partial(fg.fit, data.X, data.y), peers.all_peers(data))


def _sgd(loss, _):
    data, models = make(Spec(1_000_000, 50, loss)), peers.installed("sklearn.linear_model")
    make_peer = (
        models.SGDRegressor
        if loss == "squared"
        else functools.partial(models.SGDClassifier, "log_loss")
    )

    def peer(epochs):
        return peers.theta_of(
            make_peer(penalty=None, max_iter=epochs, tol=None).fit(data.X, data.y)
        )

    rivals = {
        "scikit-learn SGD": [functools.partial(peer, epochs) for epochs in (1, 2, 3, 4, 6, 8, 16)]
    }
    return fit_contest(
        data, functools.partial(data.fit, solver=fg.SGD(epochs=1)), rivals, within=0.01
    )


def text_contest(rows, words, C, _, seed=0):
    """LIBLINEAR penalises its intercept, so that gets a large scale.

    It is seeded, because where it stops depends on its order: the run timed is the run checked.
    """
    spec = Spec(rows, words, "logistic", layout="sparse", stored=60, l1=1 / (rows * C), seed=seed)
    data, models = text_problem(spec), peers.installed("sklearn.linear_model")

    def peer(tol):
        options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 100, "max_iter": 1000}
        return peers.theta_of(
            models.LogisticRegression(alpha=1 / C, tol=tol, random_state=0, **options).fit(
                data.X, data.y
            )
        )

    ladder = [functools.partial(peer, 10.0**-digits) for digits in np.arange(2, 8, 0.5)]
    return fit_contest(data, data.fit, {"LIBLINEAR": ladder})


def _memory(loss, _):
    data = make(Spec(10_000_000, 50, loss, "raw"))
    return fit_contest(data, data.fit, {})


def _growth(spec, _):
    """The larger fit's memory is in the report. Ten different tenths keep the cache out of it."""
    data = make(spec)
    tenths = [
        dataclasses.replace(
            data, X=data.X[at : at + spec.rows // 10], y=data.y[at : at + spec.rows // 10]
        )
        for at in range(0, spec.rows, spec.rows // 10)
    ]
    optimal = fit_contest(data, data.fit, {}).check_ours

    def check(models):
        return None if all(model.converged for model in models) else "did not converge"

    peer = {"ten fits of a tenth": lambda: [tenth.fit() for tenth in tenths]}
    return Contest(data.fit, peer, check, optimal, forked=False)


def _leak(_):
    data, sizes = make(Spec(100, 3)), []

    def ours():
        for _ in range(10_000):
            model = data.fit()
        sizes.append(psutil.Process().memory_info().rss)
        return model

    return fit_contest(data, ours, {}, peak_bytes=lambda: sizes[-1] - sizes[-2])


def races(full):
    shapes = SHAPES if full else [(rows // 4, features) for rows, features in SHAPES]
    for shape in shapes:
        for columns in KINDS[0 if full else 1 :]:
            yield fit_race(LINEAR, Spec(*shape, "squared", columns), full)
    rows = 1_000_000 if full else 20_000
    yield Race(TEXTBOOK, f"{rows:,} × 50", functools.partial(_textbook, rows))
    for shape in shapes[: None if full else 2]:
        for columns in KINDS[0 if full else 1 :]:
            easy = shape[1] == 500 and columns == "independent"
            yield fit_race(
                LOGISTIC_EASY if easy else LOGISTIC, Spec(*shape, "logistic", columns), full
            )
    for columns in KINDS[0 if full else 1 :]:
        yield fit_race(POISSON, Spec(*shapes[1], "poisson", columns), full)
    if not (full and peers.installed("sklearn")):
        return
    yield Race(SMALL, "100 × 3", _small)
    for columns in KINDS:
        yield fit_race(LASSO, Spec(1_000_000, 50, "squared", columns, l1=0.01), full)
        yield fit_race(CLASSES, Spec(300_000, 50, "logistic", columns, l2=1e-6, outputs=10), full)
    yield fit_race(SPARSE, Spec(1_000_000, 50_000, "logistic", layout="sparse", l2=1e-6), full)
    for C in (1, 3, 10, 30, 100):
        yield Race(TEXT, f"C = {C}", functools.partial(text_contest, 10_000, 20_000, C))
    for loss in ("squared", "logistic"):
        yield Race(SGD, f"{loss} 1,000,000 × 50", functools.partial(_sgd, loss))
    for loss in ("squared", "logistic"):
        yield Race(MEMORY, loss, functools.partial(_memory, loss))
    for spec in (
        Spec(50_000_000, 4, "squared", "raw"),
        Spec(10_000_000, 50, "logistic", "raw", l1=0.01),
        Spec(3_000_000, 50, "logistic", "raw", outputs=10),
        Spec(10_000_000, 50_000, "logistic", layout="sparse", l2=1e-6),
    ):
        yield Race(GROWTH, str(spec), functools.partial(_growth, spec))
    yield Race(LEAK, "100 × 3", _leak)
