"""Lloyd's steps, from a start by k-means++."""

import math

import numpy as np

from fastgd.objective.clusters import Centres, farthest_rows
from fastgd.objective.design import Design
from fastgd.objective.problem import Point
from fastgd.solvers.driver import Steps, Stop

#: k-means++ draws from a sample of this many rows, and of this many for each centre.
_SEED_ROWS, _SEED_ROWS_EACH = 20_000, 50
#: A move of this share of the centres' size is only rounding, so no row has changed its cluster.
_STILL = 1e-13


def plus_plus(design: Design, count: int, seed: int) -> np.ndarray:
    """Each next centre is the best of a few rows, drawn by squared distance from the rest."""
    wanted = max(_SEED_ROWS, _SEED_ROWS_EACH * count)
    few = design.source.in_memory and design.source.size.rows <= 2 * wanted
    sample = design.head if few else design.source.survey(wanted, False).sample
    batch = sample if sample and sample.weight else design.head
    if batch.X.is_sparse:
        from scipy import sparse

        cells = sparse.csr_array(batch.X.take(slice(None)).astype(float))
        cells.data -= design.shifts[cells.indices]
    else:
        cells = batch.X.dense(slice(None)) - design.shifts
    weights = np.ones(batch.rows) if batch.weights is None else batch.weights.astype(float)
    random, squares = np.random.default_rng(seed), (cells * cells).sum(axis=1)
    nearest, centres = np.full(batch.rows, np.inf), list[np.ndarray]()
    for at in range(count):
        odds = weights * nearest if at and (weights * nearest).any() else weights
        reached = np.cumsum(odds)
        tried = np.searchsorted(
            reached, random.random(2 + int(math.log(count)) if at else 1) * reached[-1], "right"
        )
        rows = batch.X.dense(np.sort(tried.clip(max=batch.rows - 1))) - design.shifts
        distances = np.minimum(
            nearest, (squares + (rows**2).sum(axis=1)[:, None] - 2 * (cells @ rows.T).T).clip(0)
        )
        best = (distances * weights).sum(axis=1).argmin()
        nearest = distances[best]
        centres.append(rows[best])
    return np.array(centres)


def _refill(design: Design, centres: Centres, sums: np.ndarray, totals: np.ndarray) -> None:
    """Each empty cluster takes one of the rows that are farthest from their own centres."""
    empty, values = np.flatnonzero(totals == 0), centres.values
    least = (_STILL * np.abs(values).max()) ** 2
    for own, (distance, label, weight, cells) in zip(
        empty, farthest_rows(design, centres, len(empty)), strict=False
    ):
        if distance > least:
            sums[label], totals[label] = (
                sums[label] - weight * (cells - values[label]),
                totals[label] - weight,
            )
            sums[own], totals[own] = weight * (cells - values[own]), weight


def lloyd(design: Design, values: np.ndarray, tol: float = 0.0) -> Steps:
    """A point's theta is the centres, and its gradient their weights.

    It ends when no row changes its cluster, or after a step whose squares add up to under `tol`.
    """
    last = False
    while True:
        centres = Centres(values, design.shift)
        sums, totals, cost = design.source.over_spans(centres.sums, centres.effort)
        if not math.isfinite(cost):
            design.source.refuse_non_finite()
            raise ValueError("the squares of X are beyond the range of float64: rescale it")
        yield Point(values, cost / design.source.size.weight, totals.copy())
        if not (last or totals.all()):
            _refill(design, centres, sums, totals)
        moves = np.divide(
            sums, totals[:, None], out=np.zeros(sums.shape), where=totals[:, None] > 0
        )
        size = np.abs(values).max(axis=0) + math.sqrt(cost / design.source.size.weight)
        if last or (np.abs(moves) <= _STILL * size).all():
            return Stop("converged")
        values, last = values + moves, bool((moves**2).sum() <= tol)
