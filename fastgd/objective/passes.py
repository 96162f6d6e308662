"""What each kind of pass computes on one span of rows. These functions travel to Dask's workers."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Batch, Effort, Span
from fastgd.data.products import upper_gram
from fastgd.kernels import compensated, fused, vector_products
from fastgd.kernels.registers import LANES
from fastgd.kernels.row_terms import least_ratios, row_terms
from fastgd.kernels.storage import NOTHING, Sparse, Storage, read_only, select_columns
from fastgd.losses.loss import Loss
from fastgd.runtime.threads import fold

#: From this many outputs on the register tile pays, up to this many columns: its panels grow.
_TILED = (5, 512), (9, 4096)
#: The damping under which changes of curvature are compared, so that none is zero or negative.
_COMPARED_DAMPING = 1e-3
_NO_TERMS = np.empty((2, 0, 0))


class Scoring(NamedTuple):
    """How rows get their scores and losses."""

    loss: Loss
    shift: np.ndarray | None


def cost_sums(scoring: Scoring, theta: np.ndarray, sloped: bool, span: Span) -> Any:
    arguments = *span, scoring.shift, theta, *scoring.loss.compiled(), sloped
    tiled = any(len(theta) >= outputs and 0 < span.X.columns <= most for outputs, most in _TILED)
    if not tiled or isinstance(span.X, Sparse):
        return fused.cost_sums(*arguments, None, _NO_TERMS)
    return fused.cost_sums(*arguments, len(theta) if scoring.loss.is_softmax else LANES, _NO_TERMS)


def compensated_sums(shift: np.ndarray, theta: np.ndarray, batch: Batch) -> Any:
    def on_range(bounds: tuple[int, int]) -> Any:
        cells = read_only(batch.X.dense(slice(*bounds)))
        return compensated.squared_sums(cells, *batch.targets_of(*bounds), shift, theta)

    effort = Effort(slowness=8, scratch=8 * len(shift))
    return fold(on_range, batch.ranges(effort), compensated.add_pairs)


def scores(X: Storage, shift: Any, theta: np.ndarray, offset: np.ndarray = NOTHING) -> np.ndarray:
    """(outputs, rows)"""
    out = np.empty((len(theta), X.rows))
    vector_products.scores(X, shift, theta, offset, out.ravel(), False)
    return out


def column_sums(X: Storage, shift: Any, factors: np.ndarray, squared: Any = None) -> np.ndarray:
    """factors @ [1 | X - shift]"""
    sums = vector_products.column_sums(X, shift, squared, read_only(np.ascontiguousarray(factors)))
    return np.column_stack([factors.sum(axis=1), sums])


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


class Curvature:
    """The weighted second derivatives of a span's losses in their scores: (outputs, rows).

    Where a loss is nearly straight, a Newton step would be endless. So `diagonal` is damped, while
    `own` is the loss's own.
    """

    def __init__(self, scoring: Scoring, z: np.ndarray, damping: float, span: Span) -> None:
        loss = scoring.loss
        terms = row_terms(
            span.y, span.weights, read_only(z), loss.compiled(), damping, loss.is_softmax
        )
        self.slopes, self.own, self.diagonal, chances, self.values = terms
        self.chances = chances if loss.is_softmax else None
        self.weights, self.damping = span.weights if span.weights.size else 1.0, damping

    @functools.cached_property
    def _pulls(self) -> np.ndarray:
        """For softmax, damping adds the outer product of these: along each row's own slopes."""
        values = self.values[0]
        return np.asarray(
            self.slopes * np.sqrt(self.damping / 2) / np.sqrt(np.where(values > 0, values, np.inf))
        )

    @classmethod
    def at(cls, scoring: Scoring, theta: np.ndarray, damping: float, span: Span) -> "Curvature":
        if theta[:, 1:].any():
            z = scores(span.X, scoring.shift, theta, span.offset)
        else:  # as at the start of a fit, where X need not be read
            z = theta[:, :1] + (span.offset if span.offset.size else np.zeros(span.X.rows))
        return cls(scoring, z, damping, span)

    def between(self, a: int, b: int) -> np.ndarray:
        if a == b:
            return read_only(self.diagonal[a])
        assert self.chances is not None
        return read_only(
            self._pulls[a] * self._pulls[b] - self.weights * self.chances[a] * self.chances[b]
        )

    def times(self, change: np.ndarray) -> np.ndarray:
        """The change of the slopes for a `change` of the scores, (cases, outputs, rows)."""
        if self.chances is None:
            return self.diagonal * change
        # Measured from the likeliest class, so that nothing cancels when that is near certain.
        apart = change - np.take_along_axis(change, self.chances.argmax(axis=0)[None, None], 1)
        apart -= (self.chances * apart).sum(axis=1, keepdims=True)
        pulled = self._pulls * (self._pulls * apart).sum(axis=1, keepdims=True)
        return np.asarray(self.weights * self.chances * apart + pulled)


def hessian_sums(
    scoring: Scoring,
    theta: np.ndarray,
    damping: float,
    pairs: list[tuple[int, int]],
    columns: np.ndarray | None,
    dtype: Any,
    span: Span,
) -> np.ndarray:
    X, shift = span.X, scoring.shift
    if columns is not None:
        X, shift = select_columns(X, columns), None if shift is None else read_only(shift[columns])
    if scoring.loss.is_squared:
        return upper_gram(X, shift, span.weights, dtype)[None]
    if scoring.loss.is_softmax and damping < 1e-6 and not (theta[:, 1:].any() or span.offset.size):
        # All rows have the same probabilities, so the blocks are multiples of one matrix.
        one = Span(None, read_only(span.y[:, :1].copy()), NOTHING, NOTHING)  # type: ignore[arg-type]
        row = Curvature(scoring, theta[:, :1].copy(), 0.0, one)
        shares = [row.between(*pair) for pair in pairs]
        return np.outer(shares, upper_gram(X, shift, span.weights, dtype))
    curvature = Curvature.at(scoring, theta, damping, span)
    return np.array([upper_gram(X, shift, curvature.between(*pair), dtype) for pair in pairs])


def diagonal_sums(scoring: Scoring, theta: np.ndarray, damping: float, span: Span) -> Any:
    curvature = Curvature.at(scoring, theta, damping, span).diagonal
    return tuple(column_sums(span.X, scoring.shift, curvature, squared) for squared in (None, True))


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


def retention(scoring: Scoring, thetas: np.ndarray, span: Span) -> np.ndarray:
    """The least share of any row's curvature that is left, from each theta to the next."""
    z = scores(span.X, scoring.shift, thetas.reshape(-1, thetas.shape[2]), span.offset)
    cases, loss = read_only(z.reshape(*thetas.shape[:2], -1)), scoring.loss
    found = least_ratios(
        span.y, span.weights, cases, loss.compiled(), _COMPARED_DAMPING, loss.is_softmax
    )
    return np.asarray(found.min(axis=1))
