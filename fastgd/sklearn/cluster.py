"""k-means."""

import dataclasses
import warnings
from typing import Any, Self

import numpy as np
from sklearn import cluster, exceptions
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastgd.api import kmeans
from fastgd.data.sources.source import Chunk
from fastgd.sklearn.base import Translation, is_float32


class KMeans(Translation, cluster.KMeans):
    """As `sklearn.cluster.KMeans`. Its k-means++ draws other starts for the same seed."""

    def _start_for(self, X: Any, weights: Any, random: Any) -> Any:
        if callable(self.init):
            return self.init(X, self.n_clusters, random_state=random)
        if not isinstance(self.init, str):
            return check_array(self.init)
        if self.init == "k-means++":
            return None
        odds = None if weights is None else weights / weights.sum()
        rows = random.choice(X.shape[0], self.n_clusters, replace=False, p=odds)
        return X.tocsr()[rows].toarray() if hasattr(X, "tocsr") else np.asarray(X)[rows]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X of (rows, features)."""
        self._check_parameters()
        X = self._features(X, reset=True)
        weights = self._weights(sample_weight, X.shape[0])
        if X.shape[0] < self.n_clusters:
            raise ValueError(f"n_samples={X.shape[0]} should be >= n_clusters={self.n_clusters}.")
        data, random = Chunk(X, weights=weights), check_random_state(self.random_state)
        drawn = callable(self.init) or isinstance(self.init, str)
        tries = (
            (1 if self.init == "k-means++" else 10)
            if drawn and self.n_init == "auto"
            else self.n_init
        )
        variance = (
            kmeans.cluster(Chunk(X), 1, np.zeros((1, X.shape[1])), 0, 1, {}).cost
            if self.tol
            else 0.0
        )
        fits = (
            kmeans.cluster(
                data,
                self.n_clusters,
                self._start_for(X, weights, random),
                random.randint(2**31 - 1),
                self.max_iter,
                {},
                self.tol * variance / X.shape[1],
            )
            for _ in range(tries if drawn else 1)
        )
        best = min(fits, key=lambda own: own.cost)
        if not best.sizes.all():
            message = f"there are fewer distinct points than n_clusters ({self.n_clusters})"
            warnings.warn(message, exceptions.ConvergenceWarning, stacklevel=2)
        self.cluster_centers_ = best.centres.astype(np.float32 if is_float32(X) else float)
        self.inertia_, self.n_iter_ = (
            best.cost * float(best.sizes.sum()),
            min(len(best.history), self.max_iter),
        )
        self._n_features_out, self._n_threads, self._fitted = self.n_clusters, 1, best
        self.labels_ = best.predict(X)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """(rows,): the place of each row's nearest centre."""
        check_is_fitted(self)
        centres = np.asarray(self.cluster_centers_, float)
        clusters = dataclasses.replace(self._fitted, centres=centres, schema=None)
        return clusters.predict(self._features(X, reset=False))
