"""Penalty paths and cross-validation: 100 strengths, with the same grid and folds for all."""

import dataclasses
import functools

import numpy as np

import fastgd as fg
from bench import path_peers, peers
from bench.gap import cost_and_gap
from bench.harness import Contest
from bench.problems import Spec, make
from bench.races.common import Goal, Race, close_to, cost_check
from bench.reference import terms
from bench.wide import text_problem

SQUARES = Goal("Lasso and ridge, five folds", least=20)
LOGISTIC = Goal("Logistic paths and folds", least=5)
WIDE = Goal("Paths of wide data", least=2)
TEXT = Goal("Path of tf-idf text", least=5)
_FOLDS = 5
#: Costs are checked at these places of a path.
_CHECKED = slice(9, None, 10)


def standardised(spec):
    """Correlated columns. They are scaled here, so that no peer's time includes that."""
    if spec.layout == "sparse":
        return text_problem(spec)
    data = make(dataclasses.replace(spec, l1=1.0))  # which leaves most true coefficients at 0
    data.X -= data.X.mean(axis=0)
    data.X /= data.X.std(axis=0)
    return data


def _held_out(peer, data, folds, options):
    """Each fold's losses, and then the path of all rows, as `fit_cv` gives."""
    losses = []
    for fold in range(_FOLDS):
        out = folds == fold
        thetas = peer(data.X[~out], data.y[~out], *options)
        y, z = data.y[out, None], data.X[out] @ thetas[:, 1:].T + thetas[:, 0]
        each = (z - y) ** 2 / 2 if options[0] == "squared" else np.logaddexp(0, z) - y * z
        losses.append(each.mean(axis=0))
    return peer(data.X, data.y, *options), np.transpose(losses)


def path_contest(data, ratio, folded):
    loss, fit = data.spec.loss, {"l1_ratio": ratio, "standardize": False}
    path = fg.fit_path(data.X, data.y, loss, **fit)
    options, folds = (loss, ratio, path.strengths), np.arange(len(data.y)) % _FOLDS

    def costs(thetas):
        coefs, z = thetas[:, 1:], data.X @ thetas[:, 1:].T + thetas[:, 0]
        penalties = ratio * np.abs(coefs).sum(axis=1) + (1 - ratio) / 2 * (coefs**2).sum(axis=1)
        return (
            terms(loss, data.y[:, None], z)[0].mean(axis=0) + path.strengths[_CHECKED] * penalties
        )

    def ours():
        if not folded:
            return fg.fit_path(data.X, data.y, loss, **fit).thetas, None
        cv = fg.fit_cv(data.X, data.y, loss, strengths=path.strengths, folds=folds, **fit)
        return cv.path.thetas, cv.losses

    def theirs(peer):
        return (
            _held_out(peer, data, folds, options)
            if folded
            else (peer(data.X, data.y, *options), None)
        )

    best, losses = costs(path.thetas[_CHECKED]), ours()[1]

    def check(result):
        pairs = zip(costs(result[0][_CHECKED]), best, strict=True)
        faults = [cost_check(float, least)(cost) for cost, least in pairs]
        return next(filter(None, faults), None) or (
            close_to(losses, 1e-4)(result[1]) if folded else None
        )

    def check_ours(result):
        l1, l2 = path.strengths[-1] * np.array([ratio, 1 - ratio])
        weakest = dataclasses.replace(data, spec=dataclasses.replace(data.spec, l1=l1, l2=l2))
        cost, gap = cost_and_gap(weakest, result[0][-1])
        return check(result) if gap <= 2e-9 * cost else f"its gap is up to {gap / cost:.0e}"

    ladders = path_peers.ladders(data.X, loss, ratio).items()
    rivals = {name: [functools.partial(theirs, peer) for peer in own] for name, own in ladders}
    return Contest(ours, rivals, check, check_ours, patience=90)


def _race(goal, spec, ratio, folded):
    name = f"{spec.loss} {spec.rows:,} × {spec.features:,}, {'l1' if ratio else 'l2'}"
    return Race(
        goal,
        name + ", five folds" * folded,
        lambda _: path_contest(standardised(spec), ratio, folded),
    )


def races(full):
    if not (full and peers.installed("sklearn")):
        return
    for ratio in 1.0, 0.0:
        yield _race(SQUARES, Spec(500_000, 100, "squared", "raw"), ratio, True)
    for ratio in 1.0, 0.0:
        for folded in False, True:
            yield _race(LOGISTIC, Spec(200_000, 50, "logistic", "raw"), ratio, folded)
    for shape in (500, 20_000), (3000, 10_000):
        for loss in "squared", "logistic":
            yield _race(WIDE, Spec(*shape, loss, "raw"), 1.0, False)
    yield _race(TEXT, Spec(20_000, 25_000, "logistic", layout="sparse", stored=60), 1.0, False)
