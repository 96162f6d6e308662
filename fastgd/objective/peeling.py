"""Absorbed levels whose rows say nothing about the other coefficients.

Those are levels whose effect is infinite, and levels of a single row. Leaving their rows out can
make more such levels in other factors, so they are peeled off in rounds.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgd.data.batch import Batch, Effort, Span
from fastgd.data.matrices.products import write_scores
from fastgd.kernels.storage import (
    FIRST_LEVEL,
    LEVELS,
    NO_ADDRESSES,
    NOTHING,
    Columns,
    Table,
    read_only,
)
from fastgd.losses.links import Link
from fastgd.objective.curvature import ColumnSums
from fastgd.objective.design import Design
from fastgd.objective.problem import Problem

#: An effect of this size stands for an infinite one: its mean is exactly at the limit.
INFINITE = 1e6
#: A row's values whose sums over each level are wanted, from y, the weights and the offset:
#: (values, rows).
Values = Callable[[np.ndarray, np.ndarray, np.ndarray], list[np.ndarray]]


class Peeled(NamedTuple):
    #: For each absorbed level: the effect that it has at its limit or 0, and its rows' weight.
    limits: np.ndarray
    weights: np.ndarray
    #: How many rows with weight were left out.
    rows: int


def _on_span(absorbed: int, chosen: slice, values: Values, count: int, span: Span) -> np.ndarray:
    X = span.X
    assert isinstance(X, Table)
    layout = X.factors[-absorbed:][chosen].copy()
    columns = layout[:, LEVELS].sum()
    layout[:, FIRST_LEVEL] -= layout[0, FIRST_LEVEL]
    nothing = Columns(NOTHING, 0, X.rows, 0, 0, NO_ADDRESSES)
    levels = X._replace(dense=nothing, factors=read_only(layout), columns=int(columns))
    sums = ColumnSums(count, levels.columns)
    for _, (own, y, weights, offset) in span._replace(X=levels).pieces():
        weights = weights if weights.size else np.ones(own.rows)
        sums.add(own, None, np.array(values(y[0], weights, offset), float))
    return sums.total


def level_sums(
    design: Design, values: Values, count: int, chosen: slice = slice(None)
) -> np.ndarray:
    """One pass for the `count` values' totals, and then their sums for each absorbed level."""
    task = functools.partial(_on_span, len(design.absorbed), chosen, values, count)
    return design.source.over_spans(
        task, Effort(count, 16 * count, 24 * count * sum(design.absorbed[chosen]))
    )


def _seen_and_expected(
    link: Link, intercept: float, y: np.ndarray, weights: np.ndarray, offset: np.ndarray
) -> list[np.ndarray]:
    return [
        weights * y,
        weights * link.inverse(intercept + (offset if offset.size else np.zeros(1))),
    ]


def level_totals(design: Design, factor: int, link: Link, intercept: float) -> np.ndarray:
    """For one absorbed factor: each level's sum of y, and what the intercept alone expects."""
    values = functools.partial(_seen_and_expected, link, intercept)
    return level_sums(design, values, 2, slice(factor, factor + 1))[:, 1:]


def _without_levels(marks: np.ndarray, batch: Batch) -> Batch:
    marked = np.empty(batch.rows)
    write_scores(dataclasses.replace(batch, offset=None), None, marks, marked)
    return batch.weighted(marked == 0)


def without_levels(design: Design, levels: np.ndarray) -> Design:
    """The design in which the rows of this mask of absorbed levels have no weight."""
    if not levels.any():
        return design
    marks = np.append(np.zeros(1 + design.features - len(levels)), levels)[None]
    return design.reweighted(functools.partial(_without_levels, marks))


def _is_weighted(design: Design) -> bool:
    """Whether a row may weigh other than 0 or 1, so that its level's weight is not its count."""
    if not design.source.in_memory:
        return True
    weights = design.head.weights
    return weights is not None and bool((weights * (1 - weights)).any())


def _weights(y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> list[np.ndarray]:
    return [weights]


def _off_the_limits(
    highest: float, weighted: bool, y: np.ndarray, weights: np.ndarray, offset: np.ndarray
) -> list[np.ndarray]:
    counted = weights > 0
    ends = [counted & (y > 0), *[counted & (y < highest)] * (highest < np.inf)]
    return [counted, *ends, *[weights] * weighted]


def peel_infinite(problem: Problem) -> tuple[Design, Peeled]:
    """Leave out the levels whose y is at a limit of the mean, such as 0, in every row."""
    design, loss = problem.design, problem.loss
    limits = np.zeros(sum(design.absorbed))
    if not (loss.is_built_in and loss.family.may_separate and problem.outputs == 1):
        return design, Peeled(limits, level_sums(design, _weights, 1)[0, 1:], 0)
    two_sided, weighted = loss.link_function.gives_probabilities, _is_weighted(design)
    values = functools.partial(_off_the_limits, 1.0 if two_sided else np.inf, weighted)
    rows = None
    while True:
        sums = level_sums(design, values, 2 + two_sided + weighted)
        rows, (counts, above, *below) = rows or sums[0, 0], sums[: 2 + two_sided, 1:]
        sides = (counts > 0) * (1.0 * (below[0] == 0 if below else 0) - (above == 0))
        if not sides.any():
            return design, Peeled(
                limits, sums[-1, 1:] if weighted else counts, int(rows - sums[0, 0])
            )
        if any(np.all(sides[own] != 0, where=counts[own] > 0) for own in design.absorbed_ranges):
            raise ValueError(
                "no row is left to fit: within each level of the absorbed factors, y is always 0"
                + " or always 1" * two_sided
            )
        # A row's first level at its limit has to outweigh all that follow.
        limits = np.clip(len(design.absorbed) * limits, -1e100, 1e100) + INFINITE * sides
        design = without_levels(problem.design, limits != 0)


def _counts(
    repeated: bool, y: np.ndarray, weights: np.ndarray, offset: np.ndarray
) -> list[np.ndarray]:
    return [weights] if repeated else [weights, weights > 0]


def peel_singletons(design: Design, repeated: bool) -> tuple[Design, float, np.ndarray, np.ndarray]:
    """The design without levels of one row; and how many rows it has, in all and in each level.

    Last comes each level's weight, with those rows. If `repeated`, a weight counts that many rows.
    """
    single, left, weights = np.zeros(sum(design.absorbed), bool), design, None
    plain = repeated or not _is_weighted(design)
    while True:
        sums = level_sums(left, functools.partial(_counts, plain), 2 - plain)
        weights, counts = sums[0, 1:] if weights is None else weights, sums[-1, 1:]
        if not (found := counts == 1).any():
            return left, float(sums[-1, 0]), counts, weights
        if any(np.all(found[own], where=counts[own] > 0) for own in design.absorbed_ranges):
            return left, 0.0, 0 * counts, weights
        single |= found
        left = without_levels(design, single)
