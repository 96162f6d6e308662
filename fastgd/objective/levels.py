"""Passes for sparse columns of which no row has two, such as the levels of a factor."""

import functools
from typing import Any

import numpy as np

from fastgd.data.batch import Effort, Span
from fastgd.data.matrices.products import gram_effort, upper_gram
from fastgd.data.sources.source import Source
from fastgd.kernels.products import borders
from fastgd.kernels.storage import Sparse, read_only, select_columns
from fastgd.objective.curvature import Curvature, Scoring
from fastgd.objective.design import Design
from fastgd.objective.problem import Problem, assemble

#: So many rows show at once if too many columns overlap, which saves two passes on text.
_FIRST_ROWS = 2048


def _counts(shift: Any, span: Span) -> np.ndarray:
    if not isinstance(span.X, Sparse):  # a dense chunk among sparse ones
        return np.full(span.X.columns, span.X.rows)
    return np.asarray(borders.count_cells(span.X, shift))


def _outranked(shift: Any, ranks: np.ndarray, span: Span) -> np.ndarray:
    if not isinstance(span.X, Sparse):
        return np.ones(span.X.columns, bool)
    return np.asarray(borders.outranked(span.X, shift, ranks))


def _overlapping(source: Source, shift: Any, features: int) -> np.ndarray:
    """Each row's rarest column is taken for its level, which rules out the row's others."""
    effort = Effort(result=8 * features)
    counts = source.over_spans(functools.partial(_counts, shift), effort)
    ranks = read_only(counts * features + np.arange(features))
    return source.over_spans(functools.partial(_outranked, shift, ranks), effort)


def disjoint_columns(design: Design, most_others: int) -> np.ndarray | None:
    """A mask of columns of which no row has two, if it leaves at most `most_others`."""
    first = design.on(design.head.take(slice(_FIRST_ROWS))).source
    if (
        first.size.weight
        and _overlapping(first, design.shift, design.features).sum() > 2 * most_others
    ):
        return None
    others = _overlapping(design.source, design.shift, design.features)
    return ~others if others.sum() <= most_others else None


def _bordered_sums(
    scoring: Scoring, theta: np.ndarray, damping: float, pairs: Any, places: np.ndarray, span: Span
) -> tuple[np.ndarray, np.ndarray]:
    kept, shift = np.flatnonzero(places >= 0), scoring.shift
    others, own_shift = (
        select_columns(span.X, kept),
        None if shift is None else read_only(shift[kept]),
    )
    curvature = None if scoring.loss.is_squared else Curvature.at(scoring, theta, damping, span)
    corners, sums = [], np.zeros((len(pairs), len(places) - len(kept), 2 + len(kept)))
    for pair, own in zip(pairs, sums, strict=True):
        weights = curvature.between(*pair) if curvature else span.weights
        corners.append(upper_gram(others, own_shift, weights))
        borders.add_border(span.X, shift, weights, places, own)
    return np.array(corners), sums


def bordered_hessian(
    problem: Problem, theta: np.ndarray, damping: float, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The data's Hessian in three parts, from one pass.

    That of the intercept and the other columns is (outputs, others, outputs, others), theirs with
    the levels (levels, outputs, outputs, others), and the levels' own (levels, outputs, outputs).
    """
    places = read_only(np.where(levels, -np.cumsum(levels), np.cumsum(~levels) - 1))
    pairs, count, outputs = problem.coupled_pairs, int(levels.sum()), problem.coupled_outputs
    size = problem.size - count
    task = functools.partial(_bordered_sums, problem.scoring, theta, damping, pairs, places)
    effort = gram_effort(size, len(pairs), 64 * outputs)
    effort = effort._replace(result=effort.result + 8 * len(pairs) * count * (1 + size))
    uppers, sums = problem.source.over_spans(task, effort)
    problem.refuse_non_finite(uppers, sums)
    sums[:, :, 1] *= problem.intercept
    whole = np.zeros((count, outputs, outputs, 1 + size))
    for (a, b), own in zip(pairs, sums, strict=True):
        whole[:, a, b] = whole[:, b, a] = own / problem.source.size.weight
    corner = assemble(problem.blocks_of(uppers, size), pairs)
    return corner, whole[..., 1:].copy(), whole[..., 0].copy()
