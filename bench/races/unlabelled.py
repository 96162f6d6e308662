"""k-means and ICA."""

import functools
import warnings

import numpy as np

import fastgd as fg
from bench import peers
from bench.harness import Contest
from bench.races.common import Goal, Race

FEW = Goal("k-means, 8 clusters", least=3)
MANY = Goal("k-means, 64 clusters", least=2)
SOURCES = Goal("ICA", least=5)
_STEPS = 20
#: The share of a recovered source that may come from another one.
_CROSSTALK = 0.01


def _kmeans(rows, features, k, dtype, _):
    """The clusters overlap, so that nobody is done before the last step."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, features), dtype)
    X += random.normal(0, 2 / features**0.5, (k, features)).astype(dtype)[
        random.integers(k, size=rows)
    ]
    start = X[:k].copy()

    def ours():
        with warnings.catch_warnings(action="ignore", category=fg.ConvergenceWarning):
            return fg.kmeans(X, k, start=start, max_steps=_STEPS).centres

    def estimator(package):
        return (
            package.KMeans(k, init=start, n_init=1, max_iter=_STEPS, tol=0).fit(X).cluster_centers_
        )

    def faiss(package):
        clusters = package.Kmeans(features, k, niter=_STEPS, max_points_per_centroid=rows)
        clusters.train(X, init_centroids=start.astype(np.float32))
        return clusters.centroids

    entrants = {"sklearnex.cluster": estimator, "sklearn.cluster": estimator, "faiss": faiss}
    rivals = {
        {"sklearnex.cluster": "intelex", "sklearn.cluster": "scikit-learn"}.get(name, name): (
            functools.partial(fit, package)
        )
        for name, fit in entrants.items()
        if (package := peers.installed(name))
    }

    def cost(centres):
        return ((centres**2).sum(axis=1) - 2 * X[::20] @ centres.T.astype(float)).min(axis=1).mean()

    best = cost(ours())

    def check(centres):
        error = abs(cost(centres) - best) / features
        return None if error < 1e-4 else f"its cost differs by {error:.0e}"

    return Contest(ours, rivals, check)


def _ica(rows, count, _):
    from sklearn.decomposition import FastICA

    random = np.random.default_rng(0)
    heavy, light = (
        random.laplace(size=(rows, count // 2)),
        random.uniform(-2, 2, (rows, count // 2)),
    )
    mixing = random.standard_normal((count, count))
    X = np.hstack([heavy, light]) @ mixing.T

    def fast(tol):
        return FastICA(whiten_solver="eigh", tol=tol, random_state=0).fit(X).components_

    def picard(package):
        whitening, rotation, _ = package.picard(X.T, tol=1e-4, random_state=0)
        return rotation @ whitening

    def check(unmixing):
        shares = np.sort(np.abs(unmixing @ mixing), axis=1)
        worst = (shares[:, -2] / shares[:, -1]).max()
        return None if worst < _CROSSTALK else f"{worst:.0e} of crosstalk"

    rivals = {"FastICA": [functools.partial(fast, tol) for tol in (1e-2, 1e-4)]}
    if package := peers.installed("picard"):
        rivals["picard"] = functools.partial(picard, package)
    return Contest(lambda: fg.ica(X).unmixing, rivals, check)


def races(full):
    if not (full and peers.installed("sklearn")):
        return
    for goal, rows, features, k in (FEW, 4_000_000, 8, 8), (MANY, 1_000_000, 50, 64):
        for dtype in "float32", "float64":
            build = functools.partial(_kmeans, rows, features, k, dtype)
            yield Race(goal, f"{rows:,} × {features}, {dtype}, {_STEPS} steps", build)
    yield Race(SOURCES, "2,000,000 × 8", functools.partial(_ica, 2_000_000, 8))
