"""Each row's influence on some coefficients, and the sums of it that sandwich errors need.

With a direction v = H⁻¹e for each coefficient, a row's influence is its slope times its score for
v. Measured on the rows like this, it keeps its digits even where columns are nearly collinear.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Batch, Effort, Span
from fastgd.data.matrices.level_sums import Arrangement, add_level_sums, arrange
from fastgd.data.matrices.matrix import storage_of
from fastgd.data.matrices.products import upper_gram
from fastgd.data.sources.source import add_sums
from fastgd.kernels.products.gram import mirrored
from fastgd.kernels.storage import LEVELS, NOTHING, read_only
from fastgd.objective.curvature import Curvature, Scorer
from fastgd.objective.design import Design
from fastgd.objective.problem import Problem
from fastgd.runtime.threads import fold

#: A row whose leverage is this near to 1 is fitted exactly, whatever its y.
_FULL_LEVERAGE = 1e-10
#: The sums for all clusters may have this many numbers: 2 GB.
MOST_CLUSTER_SUMS = 1 << 28
#: So many rows nearly always show that a factor is not nested in the clusters, if it is not.
_FIRST_ROWS = 1 << 13


class Sandwich(NamedTuple):
    #: (coefficients, coupled outputs, size)
    directions: np.ndarray
    #: For HC3, directions whose squared scores add up to xᵀH⁻¹x.
    root: np.ndarray | None
    #: Whether a weight counts that many rows.
    repeated: bool


def _by_key(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.array([np.bincount(places, own, len(distinct)) for own in values])


def _gram(values: np.ndarray, weights: np.ndarray = NOTHING) -> np.ndarray:
    upper = upper_gram(storage_of(values.T), None, weights, ones=False)
    return np.asarray(mirrored(upper, len(values), False))


class _Influence:
    """Gives each row's influence on each of `count` coefficients."""

    def __init__(self, problem: Problem, theta: np.ndarray, sandwich: Sandwich) -> None:
        design, parts = problem.design, [theta, sandwich.directions]
        parts += [] if sandwich.root is None else [sandwich.root]
        flat = [own.reshape(-1, problem.size) for own in parts]
        dense = None if design.factors is None else design.dense_columns
        self._scorer = Scorer(design.shift, np.concatenate(flat), dense)
        self._cuts = np.cumsum([len(own) for own in flat[:2]])
        self._scoring, self._coupled = problem.scoring, sandwich.directions.shape[1]
        self._repeated, self.outputs = sandwich.repeated, len(theta)
        self.count = len(sandwich.directions) * len(theta) // self._coupled

    def copies(self, span: Span) -> np.ndarray:
        return np.where(span.weights > 0, span.weights, 1.0) if self._repeated else NOTHING

    def __call__(self, span: Span) -> np.ndarray:
        """(coefficients, rows)"""
        z, moves, roots = np.split(self._scorer(span.X), self._cuts)
        rows = Curvature(self._scoring, z + span.offset if span.offset.size else z, 0.0, span)
        slopes = rows.slopes
        if len(roots):
            leverages = rows.own * (roots.reshape(-1, self._coupled, span.X.rows) ** 2).sum(axis=0)
            leverages /= copies if (copies := self.copies(span)).size else 1.0
            if (leverages > 1 - _FULL_LEVERAGE).any():
                raise ValueError(
                    "some row alone decides a coefficient, as a level of one row does, so "
                    'cov="hc3" is not defined: use cov="hc1"'
                )
            slopes = slopes / (1 - leverages)
        if self._coupled == 1:  # several targets share the directions
            return np.asarray(slopes[:, None] * moves).reshape(-1, span.X.rows)
        by_output = moves.reshape(-1, self._coupled, span.X.rows)
        return np.asarray(np.einsum("ai,qai->qi", slopes, by_output))


def _on_range(
    influence_of: _Influence, layout: Arrangement | None, batch: Batch, bounds: tuple[int, int]
) -> tuple[np.ndarray, list[Any]]:
    """`layout` is for the sums of each cluster."""
    pieces = batch.span(*bounds).pieces()
    if layout is None:
        grams = (
            _gram(influence_of(own), read_only(1 / influence_of.copies(own))) for _, own in pieces
        )
        return functools.reduce(add_sums, grams), []
    keys: Any = batch.keys.part(*bounds)  # type: ignore[union-attr]
    sums, both = np.zeros(layout.shape(influence_of.count)), []
    centres = read_only(np.zeros(influence_of.count))
    for rows, piece in pieces:
        influence, own = read_only(influence_of(piece)), keys.between(rows.start, rows.stop)
        add_level_sums(own, layout, (NOTHING, NOTHING, influence, centres), sums)
        if len(keys.factors) > 1:
            both.append(
                _by_key(own.codes_of(0).astype(np.int64) << 32 | own.codes_of(1), influence)
            )
    return sums, both


def _on_batch(influence_of: _Influence, layout: Arrangement | None, batch: Batch) -> Any:
    count = influence_of.count
    result = 8 * math.prod(layout.shape(count) if layout else (count, count))
    effort = Effort(1 + count, 64 * influence_of.outputs + 32 * count, 4 * result)
    task = functools.partial(_on_range, influence_of, layout, batch)
    return fold(task, batch.ranges(effort), add_sums)


def influence_covariance(problem: Problem, theta: np.ndarray, sandwich: Sandwich) -> np.ndarray:
    """One pass for the sum of the squared influences: of the rows, or of the clusters in `keys`."""
    influence_of, keys = _Influence(problem, theta, sandwich), problem.design.head.keys
    if keys is None:
        task = functools.partial(_on_batch, influence_of, None)
        return np.asarray(problem.source.reduce(task, add_sums)[0])
    if influence_of.count * keys.shape[1] > MOST_CLUSTER_SUMS:
        raise ValueError(
            f"clustered errors are limited to {MOST_CLUSTER_SUMS:,} parameters × clusters: "
            "absorb the largest factors"
        )
    assert keys.factors is not None
    layout = arrange(0, keys.factors, None, range(len(keys.factors)))
    sums, both = problem.source.reduce(functools.partial(_on_batch, influence_of, layout), add_sums)
    covariance = _gram(sums[1:, : influence_of.count].T)
    if both:  # rows that share both clusters have been counted twice
        pairs, values = zip(*both, strict=True)
        covariance -= _gram(_by_key(np.concatenate(pairs), np.hstack(values))[1])
    return covariance


def _owners(levels: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray | None:
    """Each level's only cluster or 0, or None if a level has several."""
    owners = np.zeros(1 + count, clusters.dtype)
    for rows in (slice(_FIRST_ROWS), slice(None)):
        owners[levels[rows]] = clusters[rows]
        if (owners[levels[rows]] != clusters[rows]).any():
            return None
    return owners


def _clusters_in(absorbed: int, same: list[Any], batch: Batch) -> tuple[np.ndarray, list[Any]]:
    keys: Any = batch.keys
    counted: Any = slice(None) if batch.weights is None else batch.weights > 0
    clusters, owners = [codes[counted] for codes in keys.codes], []
    present = np.zeros((len(clusters), 1 + keys.factors[:, LEVELS].max()), bool)
    for own, codes in zip(present, clusters, strict=True):
        own[codes] = True
    for factor in range(-absorbed, 0):
        X: Any = batch.X
        levels, count = X.codes[factor][counted], X.factors[factor, LEVELS]
        owners += [np.zeros(1) if same[factor] else _owners(levels, own, count) for own in clusters]
    return present, owners


def _merged(first: Any, second: Any) -> tuple[np.ndarray, list[Any]]:
    def owners(a: Any, b: Any) -> Any:
        clash = a is None or b is None or ((a != b) & (a != 0) & (b != 0)).any()
        return None if clash else np.maximum(a, b)

    return first[0] | second[0], list(map(owners, first[1], second[1], strict=True))


def clusters_of(design: Design, same: list[bool]) -> tuple[list[int], list[bool]]:
    """One pass: how many clusters each key has, and whether each absorbed factor is nested in one.

    `same` says which factors are themselves a key.
    """
    task = functools.partial(_clusters_in, len(design.absorbed), same)
    present, owners = design.source.reduce(task, _merged)
    nested = np.reshape([own is not None for own in owners], (len(same), len(present))).any(axis=1)
    return present.sum(axis=1).tolist(), nested.tolist()
