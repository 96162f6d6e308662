"""Paths and cross-validation, against separate fits."""

import dask.dataframe as dd
import numpy as np
import pytest
from scipy import sparse

import fastgd as fg
from bench import tables
from bench.gap import cost_and_gap
from bench.problems import Data, Spec
from bench.reference import terms
from tests.helpers import KINDS, close, problem


def assert_optimal(data, path):
    for strength, theta, cost in zip(path.strengths, path.thetas, path.costs, strict=True):
        l1, l2 = strength * path.l1_ratio, strength * (1 - path.l1_ratio)
        spec = Spec(**vars(data.spec) | {"l1": l1, "l2": l2})
        true_cost, gap = cost_and_gap(Data(spec, data.X, data.y, data.weights, data.offset), theta)
        assert gap <= 2e-9 * true_cost
        close(cost, true_cost, 1e-9)


@pytest.mark.parametrize(("loss", "outputs"), [*KINDS, ("squared", 2)])
@pytest.mark.parametrize(("rows", "l1_ratio"), [(400, 1.0), (40_000, 0.5), (3000, 0.0)])
def test_every_point_is_optimal(loss, outputs, rows, l1_ratio):
    data = problem(loss, outputs, rows, 6, columns="independent", weighted=True)
    path = fg.fit_path(data.X, data.y, data.loss, l1_ratio, 20, False, weights=data.weights)
    assert_optimal(data, path)
    assert all(path.model(at).gap <= 1e-9 for at in range(20))
    close(path.strengths[-1] / path.strengths[0], 1e-4)
    if l1_ratio:
        assert np.abs(path.model(0).coef).max() < 1e-7 < np.abs(path.model(1).coef).max()


@pytest.mark.parametrize(("loss", "outputs"), [("squared", 1), ("logistic", 1), ("logistic", 3)])
@pytest.mark.parametrize("layout", ["C", "sparse"])
def test_wide_paths_are_optimal(loss, outputs, layout):
    data = problem(loss, outputs, 120, 900, columns="independent", layout=layout)
    path = fg.fit_path(data.X, data.y, loss, strengths=12, standardize=False)
    assert_optimal(data, path)
    close(path.strengths[-1] / path.strengths[0], 1e-2)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("intercept", [True, False])
def test_standardising_equals_scaling_by_hand(loss, intercept):
    data = problem(loss, weighted=True)
    X, options = (
        np.column_stack([data.X, np.full(400, 3.0)]),
        {"weights": data.weights, "intercept": intercept},
    )
    deviations = np.append(np.sqrt(np.cov(data.X.T, aweights=data.weights, ddof=0).diagonal()), 1)
    expected = fg.fit(X / deviations, data.y, loss, 0.005, 0.005, **options)
    path = fg.fit_path(X, data.y, loss, 0.5, [0.01, 1.0], **options)
    for model in path.model(1), fg.fit(X, data.y, loss, 0.005, 0.005, standardize=True, **options):
        close(model.cost, expected.cost)
        close(model.coef * deviations, expected.coef, 1e-4, 1e-6)


def frame_for(loss, rows=3000):
    """A level that only one fold has, and a column that is constant without another."""
    frame = tables.synthetic(rows, loss, (3, 8), numbers=2).astype({"f0": str, "f1": str})
    frame["fold"], frame["w"] = np.arange(rows) % 3, 1.0 + np.arange(rows) % 4
    frame["bias"], frame["spike"] = 0.1 * np.sin(np.arange(rows)), (frame.fold == 1) * frame.x0
    frame.loc[[0, 3, 6], "f1"] = "rare"
    return frame


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_held_out_losses_equal_those_of_separate_fits(loss, tmp_path):
    frame, roles = frame_for(loss), {"weights": "w", "offset": "bias"}
    strengths, expected = [0.05, 0.01, 0.001], np.empty((3, 3))
    for (at, fold), _ in np.ndenumerate(expected):
        train, test = frame[frame.fold != fold], frame[frame.fold == fold]
        penalty = dict.fromkeys(("l1", "l2"), strengths[at] / 2) | {"standardize": True}
        model = fg.fit(train, "Y", loss, **penalty, **roles, exclude="fold", unknown="zero")
        losses = terms(loss, test.Y.to_numpy(), model.predict_scores(test))[0]
        expected[at, fold] = np.average(losses, weights=test.w)
    frame.to_parquet(tmp_path / "rows.parquet")
    chunks = fg.Chunks([frame[at : at + 700] for at in range(0, len(frame), 700)])
    for data in frame, tmp_path / "rows.parquet", chunks, dd.from_pandas(frame, 2):
        cv = fg.fit_cv(data, "Y", loss, 0.5, strengths, folds="fold", **roles)
        close(cv.losses, expected, 2e-5)
        assert cv.strength == strengths[expected.mean(axis=1).argmin()]
    by_array = fg.fit_cv(
        frame, "Y", loss, 0.5, strengths, folds=frame.fold, exclude="fold", **roles
    )
    close(by_array.losses, expected, 2e-5)
    assert "chosen" in repr(cv) and "in use" in repr(cv.path)


def test_a_squared_cross_validation_is_one_read():
    data, reads = problem(rows=5000), []

    def chunks():
        reads.append(1)
        return ((data.X[at : at + 999], data.y[at : at + 999]) for at in range(0, 5000, 999))

    cv = fg.fit_cv(fg.Chunks(chunks))
    assert len(reads) == 1 and cv.losses.shape[1] == 5
    close(cv.model.cost, fg.fit(data.X, data.y, l1=cv.strength, standardize=True).cost)


def test_random_folds_are_seeded_stratified_and_refuse_shuffled_chunks():
    X, y = problem(rows=100).X, np.arange(100) < 5
    first, again, other = (fg.fit_cv(X, y, "logistic", 0, [1e6], seed=s).losses for s in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    close(first, -0.05 * np.log(0.05) - 0.95 * np.log(0.95), 1e-5)  # one rare row in each fold
    random = np.random.default_rng(0)
    shuffled = fg.Chunks(lambda: [(X[order := random.permutation(100)], y[order])])
    with pytest.raises(ValueError, match="name of a column"):
        fg.fit_cv(shuffled, loss="logistic", strengths=3)


def test_a_class_that_a_training_fold_lacks():
    data, folds = problem("logistic", 1, 300, columns="independent"), np.arange(300) % 3
    y = np.where(np.arange(300) == 0, 2, data.y)
    cv = fg.fit_cv(data.X, y, "logistic", 0.0, [0.1], False, folds)
    alone = fg.fit(data.X[folds != 0], y[folds != 0], "logistic", l2=0.1)
    seen = (folds == 0) & (y < 2)
    close(cv.losses[0, 0], alone.score(data.X[seen], y[seen], metric="loss"), 1e-5)
    assert len(cv.model.classes) == 3


def test_the_grid_grows_and_one_standard_error_is_stronger():
    random = np.random.default_rng(0)
    X = random.standard_normal((500, 4))
    cv = fg.fit_cv(X, X.sum(axis=1) + 1e-5 * random.standard_normal(500), strengths=20)
    assert len(cv.strengths) == len(cv.losses) == len(cv.path) > 20
    y = X[:, 0] + random.standard_normal(500)
    least, simpler = (fg.fit_cv(sparse.csr_array(X), y, rule=rule) for rule in ("min", "1se"))
    assert simpler.strength > least.strength


def test_absorbed_effects_have_no_penalty_on_a_path():
    frame = frame_for("poisson")
    options = {"absorb": "f0", "features": ["x0", "x1"]}
    path = fg.fit_path(frame, "Y", "poisson", strengths=4, **options)
    expected = fg.fit(frame, "Y", "poisson", l1=path.strengths[1], standardize=True, **options)
    close(path.model(1).predict(frame), expected.predict(frame), 1e-5)
    assert np.abs(path.model(0).coef).max() < 1e-9


def test_a_start_with_other_levels():
    frame = frame_for("poisson")[["Y", "x0", "f1"]]
    before = fg.fit(frame[frame.f1 != "rare"], "Y", "poisson", l2=1e-3)
    today = frame[frame.f1 != "level 0"]
    warm, cold = (fg.fit(today, "Y", "poisson", l2=1e-3, start=own) for own in (before, None))
    close(warm.cost, cold.cost)
    assert warm.history[0] - warm.cost < 0.1 * (cold.history[0] - cold.cost)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 2}, "from 0 to 1"),
        ({"strengths": [-1.0]}, "at least 0"),
        ({"strengths": 0.1}, "whole number"),
        ({"folds": 1}, "at least 2"),
        ({"folds": np.zeros(400)}, "at least 2"),
        ({"rule": "best"}, "'min' or '1se'"),
        ({"l1": 0.1}, "sets l1 itself"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fg.fit_cv(problem().X, problem().y, **options)


@pytest.mark.parametrize("shape", [(400, 12), (40, 260)])
@pytest.mark.parametrize("layout", ["C", "sparse"])
@pytest.mark.parametrize(("intercept", "standardize"), [(True, True), (True, False), (False, True)])
def test_a_ridge_path_equals_separate_fits(shape, layout, intercept, standardize):
    data = problem(rows=shape[0], features=shape[1], layout=layout, outputs=2, weighted=True)
    data.weights[::7] = 0
    options = {"intercept": intercept, "standardize": standardize, "weights": data.weights}
    options["offset"] = np.linspace(0, 3, shape[0])
    path = fg.fit_path(data.X, data.y, l1_ratio=0, strengths=np.geomspace(1e3, 1e-6, 15), **options)
    for at in 0, 7, 14:
        expected = fg.fit(data.X, data.y, l2=path.strengths[at], **options)
        close(path.costs[at], expected.cost, 2e-9)
        close(path.model(at).predict(data.X, 0), expected.predict(data.X, 0), 1e-5, 1e-5)
