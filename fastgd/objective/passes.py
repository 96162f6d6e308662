"""What each kind of pass computes on one span of rows. These functions travel to Dask's workers."""

import functools
from typing import Any

import numpy as np

from fastgd.data.batch import Batch, Effort, Span
from fastgd.data.matrices.matrix import storage_of
from fastgd.data.matrices.products import narrowed, upper_gram
from fastgd.kernels.passes import compensated, fused
from fastgd.kernels.products.moments import sparse_moments
from fastgd.kernels.simd.registers import LANES
from fastgd.kernels.storage import NOTHING, Sparse, Table, read_only
from fastgd.objective.curvature import Curvature, Scoring, column_sums, scores
from fastgd.runtime.threads import fold

#: From this many outputs on the register tile pays, up to this many columns: its panels grow.
_TILED = (5, 512), (9, 4096)
#: Smaller probabilities have products that underflow, which is slow.
_NEGLIGIBLE = {np.float64: 1e-150, np.float32: 1e-18}
_PRODUCT_CELLS = 1 << 22
_NO_TERMS = np.empty((2, 0, 0))


def cost_sums(scoring: Scoring, theta: np.ndarray, sloped: bool, span: Span) -> Any:
    if quantiles := scoring.loss.quantiles:
        each = (scoring._replace(loss=scoring.loss.fixed_at(own)) for own in quantiles)
        return np.vstack(
            [cost_sums(own, theta[at : at + 1], sloped, span) for at, own in enumerate(each)]
        )
    if scoring.floor:
        rows = Curvature.at(scoring, theta, 0.0, span)
        return np.column_stack(
            [rows.values.sum(axis=1), column_sums(span.X, scoring.shift, rows.slopes)]
        )
    arguments = *span, scoring.shift, theta, *scoring.loss.compiled(), sloped
    tiled = any(len(theta) >= outputs and 0 < span.X.columns <= most for outputs, most in _TILED)
    if not tiled or isinstance(span.X, Sparse | Table):
        return fused.cost_sums(*arguments, None, _NO_TERMS)
    return fused.cost_sums(*arguments, len(theta) if scoring.loss.is_softmax else LANES, _NO_TERMS)


def cost_sums_of_each(scoring: Scoring, thetas: np.ndarray, sloped: bool, span: Span) -> Any:
    if thetas.shape[1] == 1:  # as hypotheses, which share the register tile
        return cost_sums(scoring, thetas[:, 0], sloped, span)[:, None]
    return np.array([cost_sums(scoring, theta, sloped, span) for theta in thetas])


def compensated_sums(shift: np.ndarray, theta: np.ndarray, batch: Batch) -> Any:
    def on_range(bounds: tuple[int, int]) -> Any:
        cells = read_only(batch.X.dense(slice(*bounds)))
        return compensated.squared_sums(cells, *batch.targets_of(*bounds), shift, theta)

    effort = Effort(slowness=8, scratch=8 * len(shift))
    return fold(on_range, batch.ranges(effort), compensated.add_pairs)


def target_groups(size: int, outputs: int) -> list[slice]:
    """Targets that share a Gram matrix. Their products with each other are wasted, so few do."""
    count = max(32, size)
    return [slice(at, min(at + count, outputs)) for at in range(0, outputs, count)]


def least_squares_sums(shift: Any, centres: np.ndarray, dtype: Any, span: Span) -> Any:
    y = read_only(span.y - span.offset) if span.offset.size else span.y
    groups = target_groups(1 + span.X.columns, len(y))
    y = y if len(groups) == 1 else read_only(np.ascontiguousarray(y))
    return tuple(
        upper_gram(span.X, shift, span.weights, dtype, y[own], centres[own]) for own in groups
    )


def hessian_sums(
    scoring: Scoring,
    theta: np.ndarray,
    damping: float,
    pairs: list[tuple[int, int]],
    columns: np.ndarray | None,
    dtype: Any,
    span: Span,
) -> np.ndarray:
    X, shift, columns = narrowed(span.X, scoring.shift, columns)
    gram = functools.partial(upper_gram, X, shift, dtype=dtype, columns=columns)
    if scoring.loss.is_squared:
        return gram(span.weights)[None]
    alike = not (theta[:, 1:].any() or span.offset.size or scoring.floor)
    if scoring.loss.is_softmax and damping < 1e-6 and alike:
        # All rows have the same probabilities, so the blocks are multiples of one matrix.
        one = Span(None, read_only(span.y[:, :1].copy()), NOTHING, NOTHING)  # type: ignore[arg-type]
        row = Curvature(scoring, theta[:, :1].copy(), 0.0, one)
        shares = [row.between(*pair) for pair in pairs]
        return np.outer(shares, gram(span.weights))
    curvature = Curvature.at(scoring, theta, damping, span)
    return np.array([gram(curvature.between(*pair)) for pair in pairs])


def class_pair_sums(
    scoring: Scoring, theta: np.ndarray, columns: np.ndarray | None, dtype: Any, span: Span
) -> np.ndarray:
    """The upper Gram matrix of each class's probability times [1 | X - shift], side by side."""
    chances, X, shift = Curvature.at(scoring, theta, 0.0, span).chances, span.X, scoring.shift
    assert chances is not None
    entries = np.arange(1 + X.columns) if columns is None else np.append(0, 1 + columns)
    chosen = (entries[:, None] == np.arange(1 + X.columns)).astype(float)
    cells = scores(X, shift, chosen).T
    chances = np.where(chances > _NEGLIGIBLE[dtype], chances, 0.0).T
    total, step = 0.0, max(1024, _PRODUCT_CELLS // (len(theta) * len(chosen)))
    for rows in (slice(start, start + step) for start in range(0, X.rows, step)):
        products = (chances[rows, :, None] * cells[rows, None]).reshape(
            -1, len(theta) * len(chosen)
        )
        total += upper_gram(storage_of(products), None, span.weights[rows], dtype, ones=False)
    return np.asarray(total)


def diagonal_sums(scoring: Scoring, theta: np.ndarray, damping: float, span: Span) -> Any:
    curvature = Curvature.at(scoring, theta, damping, span).diagonal
    if not isinstance(span.X, Sparse):
        return tuple(column_sums(span.X, scoring.shift, curvature, own) for own in (None, True))
    sums = np.empty((2, *theta.shape))
    sums[:, :, 0] = curvature.sum(axis=1)
    for output, weights in enumerate(curvature):
        sums[:, output, 1:] = sparse_moments(span.X, scoring.shift, weights).T
    return tuple(sums)


def product_sums(
    scoring: Scoring, theta: np.ndarray, damping: float, directions: np.ndarray, span: Span
) -> Any:
    """H @ V and V.T @ H @ V for (cases, outputs, size) directions, both from the rows."""
    cases, outputs, size = directions.shape
    change = scores(span.X, scoring.shift, directions.reshape(-1, size)).reshape(cases, outputs, -1)
    pull = Curvature.at(scoring, theta, damping, span).times(change)
    product = column_sums(span.X, scoring.shift, pull.reshape(cases * outputs, -1))
    left, right = change.reshape(cases, -1), pull.reshape(cases, -1)
    # BLAS would leave its threads spinning, which only many directions are worth.
    inner = left @ right.T if cases > 8 else np.einsum("ai,bi->ab", left, right)
    return product.reshape(directions.shape), inner
