"""k-means against scikit-learn's steps, and ICA against known sources."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import KMeans

import fastgd as fg
from tests.helpers import close


def blobs(rows, features, k, seed=0):
    random = np.random.default_rng(seed)
    centres = 2 * random.standard_normal((k, features))
    return centres[random.integers(k, size=rows)] + random.standard_normal((rows, features))


def lloyd(X, start, steps, weights=None):
    options = {"n_init": 1, "max_iter": steps, "tol": 0, "algorithm": "lloyd"}
    return KMeans(len(start), init=start, **options).fit(X, sample_weight=weights)


KINDS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "sparse": sparse.csr_array,
    "frame": pd.DataFrame,
    "dask": lambda X: da.from_array(X, (700, -1)),
}


@pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("features", "k", "steps"), [(1, 3, 2), (8, 8, 100), (13, 21, 4), (150, 2, 3)]
)
def test_kmeans_follows_lloyd_s_steps(kind, features, k, steps):
    X, weights = blobs(2001, features, k), np.arange(2001) % 3
    start = np.vstack([X[: k - 1], np.full(features, 1e3)])  # the last starts empty
    weights = None if k < 21 else 1.0 + weights
    expected = lloyd(X, start, steps, weights)
    clusters = fg.kmeans(KINDS[kind](X), k, weights, start, max_steps=steps)
    close(clusters.centres, expected.cluster_centers_, 1e-9, 1e-11)
    close(clusters.cost * clusters.sizes.sum(), expected.inertia_)
    assert np.array_equal(np.asarray(clusters.predict(KINDS[kind](X))), expected.labels_)
    assert (np.diff(clusters.history) <= 0).all()


def test_off_centre_float32_keeps_its_digits():
    X = (blobs(5000, 5, 4) + 1e5).astype(np.float32)
    expected = lloyd(X.astype(float) - 1e5, X[:4].astype(float) - 1e5, 300)
    close(fg.kmeans(X, 4, start=X[:4]).centres - 1e5, expected.cluster_centers_, 1e-8, 1e-9)


def test_seeds_find_far_clusters_and_files_come_back(tmp_path):
    X = blobs(3000, 20, 1) + 30 * np.eye(20)[np.arange(3000) % 6]
    pd.DataFrame(X).add_prefix("x").to_parquet(path := tmp_path / "rows.parquet")
    first, again = fg.kmeans(path, 6, seed=3), fg.kmeans(X, 6, seed=3)
    close(first.centres, again.centres)
    assert first.sizes.tolist() == [500] * 6
    first.save(tmp_path / "clusters.json")
    loaded = fg.load(tmp_path / "clusters.json")
    assert np.array_equal(loaded.predict(path), again.predict(X)) and "x0" in repr(loaded)


def test_fewer_rows_than_clusters_and_bad_input():
    with pytest.warns(fg.ConvergenceWarning, match="2 of the clusters are empty"):
        assert fg.kmeans([[0.0], [0.0], [1.0]], 4).cost == 0
    with pytest.raises(ValueError, match="row 1, column 0"):
        fg.kmeans([[0.0], [np.nan], [1.0]], 2)
    with pytest.raises(TypeError, match="numbers only"):
        fg.kmeans({"x": [1, 2], "town": ["a", "b"]}, 1)


def mixed(rows):
    random, time = np.random.default_rng(0), np.arange(rows)
    sources = [random.laplace(size=rows), random.uniform(size=rows), np.sin(time / 7.1)]
    sources = np.column_stack([*sources, random.standard_t(5, rows)])
    return sources, sources @ random.standard_normal((4, 4)) * [1, 1e3, 1e-3, 1] + 1e4


def assert_separated(found, sources):
    matches = np.abs(np.corrcoef(found.T, sources.T)[:4, 4:])
    assert sorted(matches.argmax(axis=1)) == [0, 1, 2, 3] and matches.max(axis=1).min() > 0.995


@pytest.mark.parametrize(("rows", "kind"), [(5000, "rows"), (150_000, "frame"), (5000, "dask")])
@pytest.mark.parametrize("seed", [0, 1])
def test_ica_separates_heavy_and_light_tails(rows, kind, seed, tmp_path):
    sources, X = mixed(rows)
    fg.ica(KINDS[kind](X), seed=seed).save(tmp_path / "sources.json")
    found = fg.load(tmp_path / "sources.json")
    assert_separated(signals := found.transform(X), sources)
    close(np.cov(signals.T, ddof=0), np.eye(4), 1e-6, 1e-6)
    close(signals @ found.mixing.T + found.mean, X)
    assert found.status == "converged" and "source 3" in repr(found)


def test_ica_reduces_to_the_rank_or_refuses():
    sources, X = mixed(5000)
    X = np.column_stack([X, X[:, 0] + X[:, 3], np.ones(5000)])
    assert_separated(fg.ica(X).transform(X), sources)
    assert fg.ica(X, 2).unmixing.shape == (2, 6)
    with pytest.raises(ValueError, match="rank 4"):
        fg.ica(X, 5)
    with pytest.raises(ValueError, match="dense"):
        fg.ica(sparse.csr_array(X))


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("order", "CF")
def test_centres_too_close_for_float32_are_told_apart(scale, order):
    random = np.random.default_rng(0)
    centres = np.array([[1, 1, 1], [1, 1, 1 + 1e-9], [-900, 0, 0]]) * scale
    X = np.asarray(centres[random.integers(3, size=999)], order=order)
    clusters = fg.kmeans(X, 3, start=centres)
    assert (clusters.predict(X) == ((X[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)).all()
