"""Fits by group and by updates, against plain fits."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastgd as fg
from bench import tables
from tests.helpers import KINDS, close, problem


@pytest.mark.parametrize(("loss", "outputs"), [*KINDS, ("squared", 2)])
@pytest.mark.parametrize("options", [{}, {"l1": 0.01, "l2": 0.01, "standardize": True}])
def test_each_group_equals_its_own_fit(loss, outputs, options):
    data = problem(loss, outputs, 3000, 3, weighted=True)
    by = np.random.default_rng(0).choice([30, 4, 1000, 7], 3000, p=[0.1, 0.2, 0.3, 0.4])
    X = data.X + 1e6 * (by == 4)[:, None]
    groups = fg.fit_groups(X, data.y, by, data.loss, weights=data.weights, **options)
    assert groups.keys.tolist() == [4, 7, 30, 1000] and set(groups.statuses) == {"converged"}
    predictions = groups.predict(X, by)
    for key, theta in zip(groups.keys, groups.thetas, strict=True):
        own = by == key
        expected = fg.fit(X[own], data.y[own], data.loss, weights=data.weights[own], **options)
        close(groups.model(key).cost, expected.cost, 1e-8)
        close(theta, expected.theta, 1e-4, 1e-9)
        close(predictions[own], expected.predict(X[own]), 1e-5, 1e-6)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_groups_spread_over_files_and_partitions(loss, tmp_path):
    frame = tables.synthetic(200_000, loss, (3, 4, 5), numbers=2).astype({"f1": str, "f2": str})
    by, own = ["f1", "f2"], frame[(frame.f1 == "level 2") & (frame.f2 == "level 0")]
    expected = fg.fit(own, "Y", loss, exclude=by)
    for at in range(3):
        frame[at::3].to_parquet(tmp_path / f"{at}.parquet", index=False)
    chunks = fg.Chunks([part for _, part in frame.groupby(frame.x0.round())])
    pieces = pl.concat([pl.from_pandas(frame[:777]), pl.from_pandas(frame[777:])], rechunk=False)
    for data in frame, pieces, tmp_path, chunks, dd.from_pandas(frame, 3):
        groups = fg.fit_groups(data, "Y", by, loss)
        close(groups.model(("level 2", "level 0")).theta, expected.theta, 1e-7)
    groups.save(tmp_path / "_groups.json")
    loaded = fg.load(tmp_path / "_groups.json")
    close(loaded.predict(own), expected.predict(own), 1e-7)
    assert loaded.to_frame().equals(groups.to_frame()) and "20 groups" in repr(loaded)
    assert loaded.to_frame("polars").columns[:3] == [*by, "(intercept)"]
    with pytest.raises(ValueError, match="row 0 is in a group that has no model"):
        loaded.predict(own.assign(f1="new"))


def test_a_bad_group_spoils_no_other():
    data = problem("logistic", rows=400, features=2, columns="independent")
    by = np.array(["good", "flat", "split"])[np.arange(400) % 3].astype(object)
    by[0], data.X[by == "flat", 1] = "tiny", 5.0
    data.y[by == "split"] = data.X[by == "split", 0] > 0
    with pytest.warns(fg.ConvergenceWarning, match="1 singular"):
        groups = fg.fit_groups(data.X, data.y, by, "logistic")
    assert groups.statuses.tolist() == ["singular", "converged", "separation", "too_small"]
    for key in "good", "flat":
        expected = fg.fit(data.X[by == key], data.y[by == key], "logistic")
        close(groups.model(key).theta, expected.theta, 1e-6)


def batches_of(rows, count):
    return np.array_split(np.arange(rows), count)


@pytest.mark.parametrize(("loss", "outputs"), [*KINDS, ("squared", 2)])
@pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")
def test_updates_come_to_the_fit_of_all_rows(loss, outputs):
    data, sizes = problem(loss, outputs, 6000, weighted=True), set()
    learner = fg.Incremental(data.loss, classes=np.unique(data.y) if loss == "logistic" else None)
    for rows in [np.arange(4), *(4 + own for own in batches_of(5996, 30))]:
        model = learner.update(data.X[rows], data.y[rows], data.weights[rows])
        sizes.add(len(pickle.dumps(learner)) // 1000)
    expected = data.fit()
    cost = fg.cost(data.X, data.y, model.theta, data.loss, weights=data.weights)
    assert cost - expected.cost < (1e-12 if loss == "squared" else 1e-3) * cost
    assert model.rows == 6000 and len(sizes) <= 2


@pytest.mark.parametrize("options", [{}, {"l1": 0.01, "standardize": True}, {"intercept": False}])
def test_new_levels_forgetting_and_saving(options, tmp_path):
    frame = tables.synthetic(900, "squared", (3, 6), numbers=2).astype({"f0": str, "f1": str})
    parts = [frame[frame.f1 > "level 3"], frame[frame.f1 == "level 0"], frame[300:]]
    learner = fg.Incremental(forget=0.5, **options)
    for part in parts:
        model = learner.update(part, "Y")
        learner.save(tmp_path / "learner.json")
        learner = fg.load(tmp_path / "learner.json")
    weights = np.repeat([0.25, 0.5, 1.0], list(map(len, parts)))
    expected = fg.fit(pd.concat(parts), "Y", weights=weights, **options)
    assert model.feature_names == expected.feature_names
    close(model.cost, expected.cost)
    close(model.predict(frame), expected.predict(frame), 1e-7, 1e-8)


def test_a_failed_update_leaves_the_learner_as_it_was():
    data, learner = problem(), fg.Incremental()
    learner.update(data.X[:200], data.y[:200])
    for X, y in (data.X[:, :2], data.y), (data.X, np.append(np.nan, data.y[1:])):
        with pytest.raises(ValueError, match=r"features|missing"):
            learner.update(X, y)
    close(learner.update(data.X[200:], data.y[200:]).theta, data.fit().theta, 1e-8)
