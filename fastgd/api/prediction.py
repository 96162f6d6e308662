"""Predictions for a batch of rows. These functions travel to Dask's workers."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from fastgd.api.effects import at_their_limits
from fastgd.api.problems import storing_shifted
from fastgd.data.batch import Batch, Effort, floats
from fastgd.kernels.passes.links import chances
from fastgd.losses.links import LINKS, Link
from fastgd.objective import curvature
from fastgd.objective.centring import range_error
from fastgd.objective.vectors import inner
from fastgd.runtime.threads import for_each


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

    def _effort(self) -> Effort:
        return Effort(len(self.theta), 48 * len(self.theta))

    def _span(self, batch: Batch, bounds: tuple[int, int]) -> np.ndarray:
        """Each output's scores are contiguous, which is how NumPy is quick across few outputs."""
        found = curvature.scores(
            batch.X.part(*bounds), self.shift, self.theta, floats(batch.offset, *bounds)
        )
        if not math.isfinite(inner(found, found)) and not np.isfinite(found).all():
            dataclasses.replace(batch, y=None).refuse_non_finite()
            raise range_error("a score")
        return self.finish(found.T)

    def complete_rows(self, batch: Batch) -> np.ndarray:
        if not batch.rows:
            return self.empty()
        ranges = (batch := self.check(batch)).ranges(self._effort())
        if len(ranges) == 1:
            return np.ascontiguousarray(self._span(batch, ranges[0]))
        empty = self.empty()
        out = np.empty((batch.rows, *empty.shape[1:]), empty.dtype)

        def write(bounds: tuple[int, int]) -> None:
            out[bounds[0] : bounds[1]] = self._span(batch, bounds)

        for_each(write, ranges)
        return out

    def __call__(self, batch: Batch) -> np.ndarray:
        """A result for every row: a missing value for one that the batch has dropped."""
        found = self.complete_rows(batch)
        if batch.kept is None:
            return found
        shape = batch.rows + batch.dropped, *found.shape[1:]
        every = np.full(shape, np.nan) if found.dtype.kind in "iuf" else np.full(shape, None)
        every[batch.kept] = found
        return every


@dataclasses.dataclass(frozen=True)
class IntervalPredictor(Predictor):
    """A score's variance is the sum of its squared scores for the rows of `root`, plus `noise`."""

    root: np.ndarray
    reach: float
    noise: float

    def empty(self) -> np.ndarray:
        return np.empty((0, 2))

    def _effort(self) -> Effort:
        return Effort(len(self.root), 16 * len(self.root))

    def _span(self, batch: Batch, bounds: tuple[int, int]) -> np.ndarray:
        scores = Predictor(self.theta, self.shift, squeezed)._span(batch, bounds)
        spread = curvature.scores(batch.X.part(*bounds), self.shift, self.root)
        reach = self.reach * np.sqrt(np.einsum("ki,ki->i", spread, spread) + self.noise)
        return self.finish(np.column_stack([scores - reach, scores + reach]))


def squeezed(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def squeezed_to_limits(scores: np.ndarray) -> np.ndarray:
    return at_their_limits(squeezed(scores))


def means(link: Link, scores: np.ndarray) -> np.ndarray:
    return link.inverse(squeezed(scores))


def class_indices(link: Link, scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 1:
        return (scores[:, 0] > link.threshold).view(np.uint8)
    if scores.shape[1] > 64:
        return np.asarray(scores.argmax(axis=1))
    # The first class with the top score has the highest of these ranks.
    ranks = (scores == scores.max(axis=1, keepdims=True)) * np.arange(
        scores.shape[1], 0, -1, dtype=np.uint8
    )
    return np.asarray(scores.shape[1] - ranks.max(axis=1))


def labels(classes: np.ndarray, link: Link, scores: np.ndarray) -> np.ndarray:
    return classes.take(class_indices(link, scores))


def probabilities(link: Link, scores: np.ndarray) -> np.ndarray:
    if link != LINKS["logit"]:
        first = link.complement(scores.copy()) if link.complement else link.inverse(-scores)
        return np.hstack([first, link.inverse(scores)])
    out = np.empty((len(scores), max(2, scores.shape[1])))
    chances(np.ascontiguousarray(scores.T), out)
    return out
