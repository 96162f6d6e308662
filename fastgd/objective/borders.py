"""The Hessian of a table in parts, around the factors whose levels are to be eliminated."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Effort, Span
from fastgd.data.matrices.level_sums import Arrangement, add_level_sums, arrange, dense_part
from fastgd.data.matrices.products import upper_gram
from fastgd.data.sources.source import add_sums
from fastgd.kernels.products.level_sums import spread_out
from fastgd.kernels.storage import NO_EXTRAS, NOTHING
from fastgd.objective.curvature import Curvature, Scoring
from fastgd.objective.problem import Problem


class Links(NamedTuple):
    """A span's codes for each eliminated factor, and its rows' curvatures or nothing for ones."""

    codes: list[np.ndarray]
    weights: np.ndarray


def _on_span(
    scoring: Scoring, theta: np.ndarray, damping: float, pairs: Any, layout: Arrangement, span: Span
) -> tuple[np.ndarray, np.ndarray, list[Links]]:
    """For each pair of outputs the dense columns' own sums, and the levels'; and the links."""
    eliminated, squared = layout.order[layout.crossed :].tolist(), scoring.loss.is_squared
    corners: Any = 0.0
    tables, linked = np.zeros((len(pairs), *layout.shape())), len(eliminated) > 1
    curvatures = np.empty(span.X.rows) if linked and (span.weights.size or not squared) else NOTHING
    for rows, piece in [(slice(None), span)] if squared else span.pieces():
        curvature = None if squared else Curvature.at(scoring, theta, damping, piece)
        (X, shift), own = dense_part(piece.X, scoring.shift, layout), []  # type: ignore[arg-type]
        for pair, table in zip(pairs, tables, strict=True):
            weights = curvature.between(*pair) if curvature else piece.weights
            own.append(upper_gram(X.dense, shift, weights))
            add_level_sums(X, layout, (shift, weights, NO_EXTRAS, NOTHING), table)
            if curvatures.size:
                curvatures[rows] = weights
        corners = corners + np.array(own)
    codes = [span.X.codes_of(factor) for factor in eliminated]  # type: ignore[union-attr]
    return corners, tables, [Links(codes, curvatures)] * linked


def coded_sums(
    problem: Problem, theta: np.ndarray, damping: float, factors: Sequence[int]
) -> tuple[list[np.ndarray], np.ndarray, list[Links]]:
    """One pass. `factors` are in rising order, and the kept columns are all the others.

    For each pair of outputs: the upper triangle of the kept columns' Gram matrix, and a row for
    each eliminated level with its products with the ones and with those. With several factors, the
    links.
    """
    design, pairs = problem.design, problem.coupled_pairs
    assert design.factors is not None
    layout = arrange(design.dense_columns, design.factors, None, factors)
    task = functools.partial(_on_span, problem.scoring, theta, damping, pairs, layout)
    result = 8 * len(pairs) * int(np.prod(layout.shape()))
    corners, tables, links = problem.source.over_spans(
        task, Effort(2 * len(pairs), 0, 3 * result), add_sums
    )
    dense, crossed = len(layout.dense), layout.crossed_levels
    places = dense + np.argsort(np.argsort(layout.levels[:crossed]))
    others = np.append(np.arange(dense), dense + crossed)
    uppers = [
        spread_out(table[: 1 + crossed], places, others, corner, dense + crossed + 1)
        for table, corner in zip(tables, corners, strict=True)
    ]
    entries = np.concatenate(
        [[dense], np.arange(dense), layout.record() + 1 + np.argsort(layout.levels[:crossed])]
    )
    return uppers, tables[:, 1 + crossed :].take(entries, axis=2), links
