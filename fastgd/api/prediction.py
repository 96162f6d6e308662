"""Predictions for a batch of rows. These functions travel to Dask's workers."""

import dataclasses
from collections.abc import Callable

import numpy as np

from fastgd.api.problems import storing_shifted
from fastgd.data.batch import Batch
from fastgd.data.products import write_scores
from fastgd.kernels.cholesky import inner
from fastgd.losses.loss import mean_of
from fastgd.objective.centring import range_error


@dataclasses.dataclass(frozen=True)
class Predictor:
    """`finish` turns (rows, outputs) scores, which it may overwrite, into the result."""

    theta: np.ndarray
    shift: np.ndarray | None
    finish: Callable[[np.ndarray], np.ndarray]

    def check(self, batch: Batch) -> Batch:
        """`batch`, if it has the right features, in a form that the kernels can shift."""
        features = self.theta.shape[1] - 1
        if batch.X.shape[1] != features:
            hint = " A one-dimensional X is one feature: for one row, pass [row]." * (
                batch.X.shape[1] == 1
            )
            raise ValueError(
                f"X has {batch.X.shape[1]} features, but the model has {features}.{hint}"
            )
        return storing_shifted(self.shift, batch)

    def empty(self) -> np.ndarray:
        return self.finish(np.empty((0, len(self.theta))))

    def complete_rows(self, batch: Batch) -> np.ndarray:
        scores = np.empty((batch.rows, len(self.theta)))
        if batch.rows:
            write_scores(self.check(batch), self.shift, self.theta, scores)
        flat = scores.ravel()
        if not np.isfinite(inner(flat, flat)) and not np.isfinite(flat).all():
            dataclasses.replace(batch, y=None).refuse_non_finite()
            raise range_error("a score")
        return self.finish(scores)

    def __call__(self, batch: Batch) -> np.ndarray:
        """A result for every row: a missing value for one that the batch has dropped."""
        found = self.complete_rows(batch)
        if batch.kept is None:
            return found
        shape = batch.rows + batch.dropped, *found.shape[1:]
        every = np.full(shape, np.nan) if found.dtype.kind in "iuf" else np.full(shape, None)
        every[batch.kept] = found
        return every


def squeezed(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def means(link: str, scores: np.ndarray) -> np.ndarray:
    return mean_of(squeezed(scores), link)


def class_indices(scores: np.ndarray) -> np.ndarray:
    return (scores[:, 0] > 0).view(np.uint8) if scores.shape[1] == 1 else scores.argmax(axis=1)


def labels(classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return classes.take(class_indices(scores))


def probabilities(scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 1:
        both = np.empty((len(scores), 2))
        np.negative(scores[:, 0], out=both[:, 0])
        both[:, 1] = scores[:, 0]
        return mean_of(both, "logit")
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= np.einsum("ik->i", scores)[:, None]
    return scores
