"""Folds of cross-validation. A row's fold is its code in `Batch.keys`, so no fold copies X."""

import dataclasses
import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgd.data.batch import Batch, Effort, Span
from fastgd.data.matrices.spans import split_rows
from fastgd.data.sources.source import Source, add_sums
from fastgd.data.tables.coded_matrix import CodedMatrix, float64_columns
from fastgd.kernels.storage import read_only
from fastgd.losses.loss import Loss
from fastgd.objective import passes
from fastgd.objective.curvature import Scoring
from fastgd.objective.gram_sums import GramSums, gram_pass
from fastgd.objective.problem import Problem
from fastgd.runtime.threads import fold as in_threads

#: A batch is recognised by so many of its rows.
_FINGERPRINT_ROWS = 16


def folds_of(batch: Batch) -> np.ndarray:
    """Each row's fold, from 1."""
    return batch.keys.codes[0]  # type: ignore[union-attr, no-any-return]


class Dealer:
    """Deals each batch's rows out at random and evenly, within each class if `stratified`.

    The deal depends on the seed and on the batch alone, so it is the same in every pass.
    """

    def __init__(self, count: int, seed: int, stratified: bool) -> None:
        self._count, self._seed, self._stratified = count, seed, stratified
        self._seen, self._closed = set[int](), False

    def close(self) -> None:
        """A whole pass has been made, so any batch that is new from now on is an error."""
        self._closed = bool(self._seen)

    def __call__(self, batch: Batch) -> Batch:
        keys = CodedMatrix(float64_columns((), (), batch.rows), [self._count])
        if batch.rows:
            assert batch.y is not None
            some = slice(0, None, -(-batch.rows // _FINGERPRINT_ROWS))
            cells = batch.X.take(some)
            cells = np.ascontiguousarray(cells.data if batch.X.is_sparse else cells, float)
            mark = zlib.crc32(np.append(cells, batch.y[some]), batch.rows % 2**32)
            if self._closed and mark not in self._seen:
                raise ValueError(
                    "the chunks differ from pass to pass in their order of rows, so random folds "
                    "would too: give folds= the name of a column"
                )
            self._seen.add(mark)
            random = np.random.default_rng([self._seed, mark])
            order = random.permutation(batch.rows)
            if self._stratified:
                order = order[np.argsort(batch.labels[order].astype(np.uint16), kind="stable")]
            turns = np.roll(
                np.arange(1, 1 + self._count, dtype=keys.codes[0].dtype),
                random.integers(self._count),
            )
            keys.codes[0][order] = np.tile(turns, -(-batch.rows // self._count))[: batch.rows]
        return dataclasses.replace(batch, keys=keys)


def _merged(total: dict[int, Any], other: dict[int, Any]) -> dict[int, Any]:
    for fold, sums in other.items():
        total[fold] = add_sums(total[fold], sums) if fold in total else sums
    return total


def _on_batch(tasks: dict[int, Callable[[Span], Any]], effort: Effort, batch: Batch) -> Any:
    """Each fold's rows are gathered a few megabytes at a time, which are used from cache."""
    folds, plain = folds_of(batch), dataclasses.replace(batch, keys=None)

    def on_range(bounds: tuple[int, int]) -> dict[int, Any]:
        own, found = folds[slice(*bounds)], {}
        for fold, task in tasks.items():
            if len(rows := bounds[0] + np.flatnonzero(own == fold)):
                found[fold] = task(plain.take(rows).span(0, len(rows)))
        return found

    row_bytes = (batch.X.row_bytes + 8 * batch.targets) / len(tasks)
    return in_threads(
        on_range, split_rows(batch.rows, row_bytes, 8 * effort.result, 4 << 20), _merged
    )


def _over_folds(source: Source, tasks: dict[int, Any], effort: Effort) -> dict[int, Any]:
    return source.reduce(functools.partial(_on_batch, tasks, effort), _merged)


def gram_sums_by_fold(problem: Problem, centres: np.ndarray, count: int) -> dict[int, GramSums]:
    """One pass. Each keeps its column of ones. Folds without rows are left out."""
    task, effort = gram_pass(problem.design, centres)
    found = _over_folds(problem.source, dict.fromkeys(range(1, 1 + count), task), effort)
    return {fold: GramSums.from_uppers(found[fold], *problem.shape[::-1]) for fold in sorted(found)}


def _weights_by_class(count: int, classes: int, batch: Batch) -> np.ndarray:
    cells = folds_of(batch).astype(np.intp) * classes + (batch.labels if classes > 1 else 0)
    return (
        np.bincount(cells, batch.weights, (1 + count) * classes).reshape(-1, classes).astype(float)
    )


def weights_by_fold(source: Source, count: int, classes: int) -> np.ndarray:
    """One pass for each fold's weight in each class: (1 + folds, classes)."""
    return source.reduce(functools.partial(_weights_by_class, count, classes), add_sums)


def _recoded(places: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(places, 0)[y.astype(np.intp)], float)


def _training_rows(fold: int, places: np.ndarray | None, batch: Batch) -> Batch:
    batch = batch.weighted(folds_of(batch) != fold)
    return batch if places is None else dataclasses.replace(batch, y=_recoded(places, batch.y))  # type: ignore[arg-type]


def class_places(present: np.ndarray) -> np.ndarray | None:
    """Each class's place among those `present` or -1; None if all are."""
    return None if present.all() else np.where(present, np.cumsum(present) - 1, -1)


def training_problem(problem: Problem, fold: int, places: np.ndarray | None) -> Problem:
    """Without a fold's rows, and with only the classes that have `places`."""
    design = problem.design.reweighted(functools.partial(_training_rows, fold, places))
    if places is None:
        return problem.on(design)
    count = int(places.max()) + 1
    if not design.source.in_memory:
        design = dataclasses.replace(design, head=design.source.first())
    return Problem(
        design, problem.loss.for_classes(count), problem.penalty, count if count > 2 else 1
    )


def _held_out_sums(scoring: Scoring, thetas: np.ndarray, places: Any, span: Span) -> Any:
    if places is not None:  # a class that the fit has never seen says nothing about its penalty
        weights = (places[span.y[0].astype(np.intp)] >= 0) * (
            span.weights if span.weights.size else 1.0
        )
        span = Span(span.X, read_only(_recoded(places, span.y)), read_only(weights), span.offset)
    costs = passes.cost_sums_of_each(scoring, thetas, False, span)[:, :, 0].sum(axis=1)
    return costs, span.weights.sum() if span.weights.size else span.X.rows


def held_out_losses(
    problem: Problem, fits: dict[int, tuple[Loss, np.ndarray, np.ndarray | None]]
) -> dict[int, np.ndarray]:
    """One pass for each fold's mean loss, given its loss, its thetas and its classes' places."""
    tasks = {
        fold: functools.partial(_held_out_sums, Scoring(loss, problem.design.shift), thetas, places)
        for fold, (loss, thetas, places) in fits.items()
    }
    found = _over_folds(problem.source, tasks, Effort())
    return {fold: costs / weight for fold, (costs, weight) in found.items()}
