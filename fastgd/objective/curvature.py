"""Each row's loss, slope and curvature on one span of rows, for passes that need them all."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Span
from fastgd.kernels.passes.row_terms import row_terms
from fastgd.kernels.products import vector_products
from fastgd.kernels.products.level_effects import add_four_effects
from fastgd.kernels.storage import NOTHING, Sparse, Storage, Table, read_only
from fastgd.losses.loss import Loss

#: At this score an exponential tail has underflowed.
_LIMIT = 1e6


class Scoring(NamedTuple):
    """How rows get their scores and losses."""

    loss: Loss
    shift: np.ndarray | None
    #: A score on an endless tail whose loss is under this is spent: it counts as at its limit.
    floor: float = 0.0


def _any_shift(X: Storage, shift: Any) -> Any:
    """In such a pass, subtracting zeros costs dense data nothing, and it saves kernels."""
    if shift is not None or isinstance(X, Sparse):
        return shift
    return read_only(np.zeros((X.dense if isinstance(X, Table) else X).columns))  # levels have none


def scores(X: Storage, shift: Any, theta: np.ndarray, offset: np.ndarray = NOTHING) -> np.ndarray:
    """(outputs, rows)"""
    out, shift = np.empty((len(theta), X.rows)), _any_shift(X, shift)
    vector_products.scores(X, shift, theta, offset, out.ravel(), False)
    return out


class Scorer:
    """Gives `scores` for several thetas, on one piece of rows after another.

    `dense_columns` is how many of the columns are numbers, if the others are held as codes.
    """

    def __init__(self, shift: Any, thetas: np.ndarray, dense_columns: int | None) -> None:
        self._shift, self._thetas, self._effects = shift, thetas, list[np.ndarray]()
        if dense_columns is not None:
            self._thetas, levels = (
                np.array(thetas[:, : 1 + dense_columns]),
                thetas[:, 1 + dense_columns :],
            )
            self._effects = list(np.zeros((-(-len(thetas) // 4), 1 + levels.shape[1], 4)))
            for at, own in enumerate(levels):
                self._effects[at // 4][1:, at % 4] = own

    def __call__(self, X: Storage) -> np.ndarray:
        """(thetas, rows)"""
        out = scores(X.dense if isinstance(X, Table) else X, self._shift, self._thetas)
        for at, effects in enumerate(self._effects):
            add_four_effects(X, read_only(effects), out[4 * at : 4 * at + 4])
        return out


class ColumnSums:
    """Adds up factors @ [1 | X - shift] over several pieces of rows."""

    def __init__(self, outputs: int, columns: int) -> None:
        self._padded = vector_products.new_sums(outputs, columns)
        self.total = self._padded[:, : 1 + columns]

    def add(self, X: Storage, shift: Any, factors: np.ndarray, squared: Any = None) -> None:
        factors = read_only(np.ascontiguousarray(factors))
        vector_products.add_to_sums(X, _any_shift(X, shift), squared, factors, self._padded)
        self.total[:, 0] += factors.sum(axis=1)


def column_sums(X: Storage, shift: Any, factors: np.ndarray, squared: Any = None) -> np.ndarray:
    """factors @ [1 | X - shift]"""
    (sums := ColumnSums(len(factors), X.columns)).add(X, shift, factors, squared)
    return np.ascontiguousarray(sums.total)


class Curvature:
    """The weighted second derivatives of a span's losses in their scores: (outputs, rows).

    Where a loss is nearly straight, a Newton step would be endless. So `diagonal` is damped, while
    `own` is the loss's own.
    """

    def __init__(self, scoring: Scoring, z: np.ndarray, damping: float, span: Span) -> None:
        loss = scoring.loss
        if scoring.floor:
            tails = Tails(loss, z, span)
            z = np.where(tails.losses <= scoring.floor, z + _LIMIT * tails.sides, z)
        terms = row_terms(
            span.y, span.weights, read_only(z), loss.compiled(), damping, loss.is_softmax
        )
        self.slopes, self.own, self.diagonal, chances, self.values = terms
        self.scores, self.chances = z, chances if loss.is_softmax else None
        self.weights: Any = span.weights if span.weights.size else 1.0
        self.damping = damping

    @functools.cached_property
    def _pulls(self) -> np.ndarray:
        """For softmax, damping adds the outer product of these: along each row's own slopes."""
        values = self.values[0]
        return np.asarray(
            self.slopes * np.sqrt(self.damping / 2) / np.sqrt(np.where(values > 0, values, np.inf))
        )

    @classmethod
    def at(cls, scoring: Scoring, theta: np.ndarray, damping: float, span: Span) -> Curvature:
        if isinstance(span.X, Table) or theta[:, 1:].any():  # its levels may outnumber the rows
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
        moves = change - np.take_along_axis(change, self.chances.argmax(axis=0)[None, None], 1)
        moves -= (self.chances * moves).sum(axis=1, keepdims=True)
        pulled = self._pulls * (self._pulls * moves).sum(axis=1, keepdims=True)
        return np.asarray(self.weights * self.chances * moves + pulled)


class Tails:
    """The scores whose loss falls for ever to one side, as that of a count of 0 does.

    Attributes, each (outputs, rows):
        sides: That side, 1 or -1; and 0 if the loss has a minimum or the row no weight.
        losses: What such a score can still gain, without its weight; and infinity for the others.
        rates: By how much the logarithm of that falls for each unit of the score.
    """

    sides: np.ndarray
    losses: np.ndarray

    def __init__(self, loss: Loss, z: np.ndarray, span: Span) -> None:
        def unweighted(at: Any) -> Curvature:
            whole = np.array(np.broadcast_to(at, z.shape), order="C")
            return Curvature(Scoring(loss, None), whole, 0.0, span._replace(weights=NOTHING))

        now = unweighted(z)
        if now.chances is not None:  # every class but the row's own
            self.sides = -1.0 * (span.y != np.arange(len(z))[:, None])
            left, self.rates = now.chances, np.ones(z.shape)
        else:
            self.sides, left = np.zeros(z.shape), now.values
            for side in (-1.0, 1.0):
                falling = side * unweighted(side * loss.family.far).slopes < 0
                beyond = side * (_LIMIT + 2 * np.abs(span.y))
                self.sides[falling & (side * unweighted(beyond).slopes <= 0)] = side
            left = left - unweighted(_LIMIT * self.sides).values
            self.rates = np.abs(now.slopes) / left
        if span.weights.size:
            self.sides *= span.weights > 0
        self.losses = np.where(self.sides != 0, left, np.inf)
