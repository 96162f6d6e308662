"""For quantiles: the rows near a fit, and all the others merged into two.

Where rows stay on their side of the fit, their losses add up to that of their sum, and elsewhere to
more. So the merged problem's least cost is a lower bound (Portnoy and Koenker, 1997).
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Batch, Effort, stack
from fastgd.data.sources.source import add_sums
from fastgd.objective.curvature import column_sums, scores
from fastgd.objective.problem import Problem
from fastgd.runtime.threads import fold

#: Up to this many parameters the rows are written out densely.
_MOST_DENSE = 128


class Band(NamedTuple):
    """Rows times their share of all weight. The last two are the merged ones."""

    #: [1 | X − shift], dense or sparse.
    rows: Any
    #: y less the scores of the first theta.
    residuals: np.ndarray
    #: The mean loss of all rows at the last theta.
    loss: float


def _residuals(shift: Any, thetas: np.ndarray, target: int, span: Any) -> np.ndarray:
    return np.asarray(
        span.y[min(target, len(span.y) - 1)] - scores(span.X, shift, thetas, span.offset)
    )


def _on_range(
    shift: Any,
    thetas: np.ndarray,
    choice: tuple[int, float, float],
    batch: Batch,
    bounds: tuple[int, int],
) -> Any:
    (target, quantile, width), span = choice, batch.span(*bounds)
    residuals, weights = (
        _residuals(shift, thetas, target, span),
        span.weights if span.weights.size else 1.0,
    )
    first, last = residuals[0], residuals[-1]
    near = np.abs(first) <= width
    for later in residuals[1:]:
        near |= later * first < 0
    sides = np.array([(first > 0) & ~near, (first < 0) & ~near]) * weights
    merged = np.column_stack(
        [np.einsum("si,i->s", sides, first), column_sums(span.X, shift, sides)]
    )
    loss = (weights * np.maximum(quantile * last, (quantile - 1) * last)).sum()
    kept = np.flatnonzero(near & (weights > 0))
    return [(batch.take(bounds[0] + kept), first[kept])], merged, loss


def _on_batch(shift: Any, thetas: np.ndarray, choice: Any, batch: Batch) -> Any:
    task = functools.partial(_on_range, shift, thetas, choice, batch)
    return fold(task, batch.ranges(Effort(1, 48 + 8 * len(thetas), 16 * thetas.shape[1])), add_sums)


def band(problem: Problem, thetas: list[np.ndarray], choice: tuple[int, float, float]) -> Band:
    """One pass for the rows within a width of the first theta, or across it at any other.

    `choice` is the target, the quantile and that width.
    """
    from scipy import sparse

    shift = problem.design.shift
    task = functools.partial(_on_batch, shift, np.array(thetas), choice)
    parts, merged, loss = problem.source.reduce(task, add_sums)
    problem.refuse_non_finite(merged, loss)
    near, total = stack([own for own, _ in parts]), problem.source.size.weight
    shares = (np.ones(near.rows) if near.weights is None else near.weights) / total
    residuals = np.concatenate(
        [np.concatenate([own for _, own in parts]) * shares, merged[:, 0] / total]
    )
    merged = merged[:, 1:] / total
    merged[:, 0] *= problem.intercept
    ones = np.full((near.rows, 1), float(problem.intercept))
    if problem.size <= _MOST_DENSE or not near.X.is_sparse:
        rows = (
            np.hstack([ones, near.X.dense(slice(None)) - problem.design.shifts]) * shares[:, None]
        )
        return Band(np.vstack([rows, merged]), residuals, loss / total)
    cells = near.X.take(slice(None)).astype(float)
    cells.data -= problem.design.shifts[cells.indices]
    rows = sparse.diags_array(shares) @ sparse.hstack([ones, cells])
    return Band(sparse.vstack([rows, merged], format="csr"), residuals, loss / total)


def width_holding(sample: Problem, theta: np.ndarray, target: int, share: float) -> float:
    """The distance from a fit within which `share` of a sample's rows with weight lie."""
    span = sample.design.head.span(0, sample.design.head.rows)
    sizes = np.abs(_residuals(sample.design.shift, theta[None], target, span)[0])
    sizes = sizes[span.weights > 0] if span.weights.size else sizes
    return float(np.quantile(sizes, share)) if share < 1 else np.inf
