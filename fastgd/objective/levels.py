"""Passes for sparse columns of which no row has two, such as the levels of a factor."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Effort, Span
from fastgd.data.matrices.products import gram_effort, upper_gram
from fastgd.data.sources.source import Source
from fastgd.kernels.products import borders
from fastgd.kernels.storage import FIRST_LEVEL, LEVELS, Sparse, read_only, select_columns
from fastgd.objective.borders import Links, coded_sums
from fastgd.objective.curvature import Curvature, Scoring
from fastgd.objective.design import Design
from fastgd.objective.problem import Problem, assemble

#: So many rows show at once if too many columns overlap, which saves two passes on text.
_FIRST_ROWS = 2048


class Elimination(NamedTuple):
    #: Which features are eliminated; and if they are held as codes, their factors in rising order.
    mask: np.ndarray
    factors: tuple[int, ...] = ()

    @classmethod
    def of_factors(cls, design: Design, factors: list[int]) -> Elimination:
        assert design.factors is not None
        mask = np.zeros(design.features, bool)
        for first, count in design.factors[factors][:, [FIRST_LEVEL, LEVELS]].tolist():
            mask[design.dense_columns + first :][:count] = True
        return cls(mask, tuple(sorted(factors)))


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


def disjoint_columns(design: Design, most_others: int) -> Elimination | None:
    """Columns of which no row has two, if they leave at most `most_others`."""
    first = design.on(design.head.take(slice(_FIRST_ROWS))).source
    if (
        first.size.weight
        and _overlapping(first, design.shift, design.features).sum() > 2 * most_others
    ):
        return None
    others = _overlapping(design.source, design.shift, design.features)
    return Elimination(~others) if others.sum() <= most_others else None


def _bordered_sums(
    scoring: Scoring, theta: np.ndarray, damping: float, pairs: Any, places: np.ndarray, span: Span
) -> tuple[np.ndarray, np.ndarray]:
    kept, shift = np.flatnonzero(places >= 0), scoring.shift
    others, own_shift = (
        select_columns(span.X, kept),  # type: ignore[arg-type]
        None if shift is None else read_only(shift[kept]),
    )
    curvature = None if scoring.loss.is_squared else Curvature.at(scoring, theta, damping, span)
    corners, sums = [], np.zeros((len(pairs), len(places) - len(kept), 2 + len(kept)))
    for pair, own in zip(pairs, sums, strict=True):
        weights = curvature.between(*pair) if curvature else span.weights
        corners.append(upper_gram(others, own_shift, weights))
        borders.add_border(span.X, shift, weights, places, own)
    return np.array(corners), sums


def _sparse_sums(
    problem: Problem, theta: np.ndarray, damping: float, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    places = read_only(np.where(levels, -np.cumsum(levels), np.cumsum(~levels) - 1))
    pairs, count = problem.coupled_pairs, int(levels.sum())
    task = functools.partial(_bordered_sums, problem.scoring, theta, damping, pairs, places)
    effort = gram_effort(problem.size - count, len(pairs), 64 * problem.coupled_outputs)
    effort = effort._replace(
        result=effort.result + 8 * len(pairs) * count * (1 + problem.size - count)
    )
    return problem.source.over_spans(task, effort)


def _coupled(sums: np.ndarray, pairs: list[tuple[int, int]]) -> np.ndarray:
    """From (pairs, levels, ...) to (levels, outputs, outputs, ...)."""
    if len(pairs) == 1:
        return sums[0][:, None, None]
    whole = np.zeros((sums.shape[1], *[1 + max(map(max, pairs))] * 2, *sums.shape[2:]))
    for (a, b), own in zip(pairs, sums, strict=True):
        whole[:, a, b] = whole[:, b, a] = own
    return whole


def bordered_hessian(
    problem: Problem, theta: np.ndarray, damping: float, levels: Elimination
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Links]]:
    """The data's Hessian in three parts, from one pass; and the links between several factors.

    That of the intercept and the other columns is (outputs, others, outputs, others), theirs with
    the levels (levels, outputs, outputs, others), and the levels' own (levels, outputs, outputs).
    """
    uppers: Any
    if levels.factors:
        uppers, cross, links = coded_sums(problem, theta, damping, levels.factors)
        own = cross[:, :, 0]
    else:
        (uppers, sums), links = _sparse_sums(problem, theta, damping, levels.mask), []
        cross, own = sums[:, :, 1:].copy(), sums[:, :, 0]
    problem.refuse_non_finite(uppers, own)
    pairs, own = problem.coupled_pairs, own / problem.source.size.weight
    cross /= problem.source.size.weight
    if not problem.intercept:
        cross[:, :, 0] = 0.0
    corner = assemble(problem.blocks_of(uppers, cross.shape[2]), pairs)
    return corner, _coupled(cross, pairs), _coupled(own, pairs), links
