"""J on a source of rows, with its derivatives.

Here theta is always (outputs, 1 + features), with an intercept that belongs to the shifted
columns. Without an intercept its place stays zero, as do its gradient and curvature.
"""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Batch, Effort, as_matrix
from fastgd.data.products import gram_effort
from fastgd.data.source import Memory, Source
from fastgd.kernels import compensated, fused
from fastgd.kernels.fused import COST, GRADIENT
from fastgd.kernels.gram import mirrored
from fastgd.kernels.storage import read_only
from fastgd.losses.loss import NAMED, Loss
from fastgd.objective import passes
from fastgd.objective.centring import range_error
from fastgd.objective.penalty import Penalty


class Point(NamedTuple):
    """J at theta. The gradient is that of J's smooth part, so it leaves out l1."""

    theta: np.ndarray
    cost: float
    gradient: np.ndarray
    #: theta for the columns as given, where a solver knows it better than it could be derived.
    given: np.ndarray | None = None


def assemble(blocks: np.ndarray, pairs: list[tuple[int, int]]) -> np.ndarray:
    """The symmetric (outputs, size, outputs, size) array that has these blocks."""
    if len(blocks) == 1:
        return blocks[:, :, None]
    whole = np.zeros((1 + max(map(max, pairs)), blocks.shape[1]) * 2)
    for (a, b), block in zip(pairs, blocks, strict=True):
        whole[a, :, b] = whole[b, :, a] = block
    return whole


class Problem:
    def __init__(
        self,
        source: Source,
        loss: Loss,
        penalty: Penalty,
        outputs: int,
        intercept: bool,
        shift: np.ndarray | None = None,
    ) -> None:
        self.source, self.loss, self.penalty = source, loss, penalty
        self.intercept, self.shift = intercept, shift
        self.outputs, self.size = outputs, len(penalty.l1)
        self.shape = outputs, self.size
        self.scoring = passes.Scoring(loss, shift)
        #: A uniform sample of the rows, if the fit has drawn one.
        self.sample: Batch | None = None
        #: The first rows, and a few typical ones among them.
        self.head: tuple[Batch, np.ndarray] | None = None
        #: A root of the squared loss's Hessian on all rows, if the fit has factored it.
        self.root: np.ndarray | None = None
        #: Whether to prefer the way that leaves that root, even where another is faster.
        self.wants_root = False
        self.effort = Effort(outputs, 0 if loss.is_squared else 24, 8 * outputs * self.size)

    def on(self, batch: Batch) -> "Problem":
        """The same J on other rows."""
        other = copy.copy(self)
        other.source, other.sample = Memory(batch), None
        return other

    def with_columns(self, columns: np.ndarray) -> "Problem":
        """J on a copy of only these columns, for rows in memory."""
        batch, (l1, l2) = self.source.first(), self.penalty.strengths[:, 1 + columns]
        source = Memory(dataclasses.replace(batch, X=as_matrix(batch.X.take_columns(columns))))
        source.meter = self.source.meter
        penalty = Penalty(len(columns), l1, l2, self.penalty.positive)
        shift = None if self.shift is None else read_only(self.shift[columns])
        return Problem(source, self.loss, penalty, self.outputs, self.intercept, shift)

    def without_penalty(self, loss: Loss | None = None) -> "Problem":
        """The mean of this or another loss on the same rows."""
        penalty = Penalty(self.size - 1)
        return Problem(
            self.source, loss or self.loss, penalty, self.outputs, self.intercept, self.shift
        )

    @property
    def is_sparse(self) -> bool:
        return self.head is not None and self.head[0].X.is_sparse

    def typical_cells(self) -> np.ndarray:
        """A few typical rows, shifted: (rows, features)."""
        assert self.head is not None
        return np.asarray(self.head[0].X.dense(self.head[1]) - self.shifts)

    @property
    def shifts(self) -> np.ndarray:
        return read_only(np.zeros(self.size - 1)) if self.shift is None else self.shift

    def inner(self, given: np.ndarray) -> np.ndarray:
        """The theta for shifted columns that scores as `given` does on the columns as given."""
        theta = given.copy()
        if self.shift is not None:
            theta[:, 0] += np.einsum("kj,j->k", given[:, 1:], self.shift)
        return theta

    def given(self, point: Point) -> np.ndarray:
        if point.given is not None:
            return point.given
        return np.asarray(compensated.unshifted(point.theta, np.zeros(self.shape), self.shifts))

    def finish(self, theta: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each output's cost, and the gradient, from sums that are laid out as a kernel's."""
        fused.finish(sums, theta, *self.finishing())
        return sums[:, COST], sums[:, GRADIENT : GRADIENT + self.size]

    def finishing(self) -> tuple[Any, ...]:
        return float(self.source.size.weight), self.penalty.strengths, bool(self.intercept)

    def direct(self) -> Callable[[np.ndarray], tuple[float, np.ndarray]] | None:
        """For small data, J of a one-output theta as users write it, in a single kernel call."""
        batch = self.source.first() if self.source.in_memory else None
        if batch is None or self.outputs > 1 or len(batch.ranges(self.effort)) > 1:
            return None
        rows = batch.whole()
        return functools.partial(fused.objective, *rows, *self.loss.compiled(), *self.finishing())

    def point(self, theta: np.ndarray, sums: np.ndarray) -> Point:
        costs, gradient = self.finish(theta, sums)
        return Point(theta, sum(costs.tolist()), np.ascontiguousarray(gradient))

    def sums(self, theta: np.ndarray, sloped: bool = True) -> np.ndarray:
        task = functools.partial(passes.cost_sums, self.scoring, theta, sloped)
        return np.asarray(self.source.over_spans(task, self.effort))

    def evaluate(self, theta: np.ndarray) -> Point:
        """One pass. A result that is not finite is returned as it is."""
        return self.point(theta, self.sums(theta))

    def evaluate_precisely(self, theta: np.ndarray) -> Point:
        """One pass in double-double arithmetic, for the squared loss."""
        task = functools.partial(passes.compensated_sums, self.shifts, theta)
        high, low = self.source.reduce(task, compensated.add_pairs)
        return self.point(theta, high + low)

    def refuse_non_finite(self, *sums: Any) -> None:
        """If the sums are not finite, name the cell of the data that is to blame, or its range."""
        if not all(np.isfinite(values).all() for values in sums):
            self.source.refuse_non_finite()
            raise range_error("X, y or the start")

    def hessian_blocks(
        self,
        theta: np.ndarray,
        damping: float,
        pairs: list[tuple[int, int]],
        columns: np.ndarray | None = None,
        dtype: Any = np.float64,
    ) -> np.ndarray:
        """The data's Hessian between pairs of outputs, for the intercept and `columns`."""
        size = self.size if columns is None else 1 + len(columns)
        task = functools.partial(
            passes.hessian_sums, self.scoring, theta, damping, pairs, columns, dtype
        )
        scratch = 0 if self.loss.is_squared else 64 * self.outputs
        return self.blocks_of(
            self.source.over_spans(task, gram_effort(size, len(pairs), scratch)), size
        )

    def blocks_of(self, uppers: np.ndarray, size: int) -> np.ndarray:
        """Whole matrices of means, from the upper triangles of their sums."""
        blocks = np.array([mirrored(upper, size, True) for upper in uppers])
        blocks /= self.source.size.weight
        if not self.intercept:
            blocks[:, 0] = blocks[:, :, 0] = 0.0
        return blocks

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The pairs of outputs whose block of the Hessian is not zero."""
        between = itertools.combinations(range(self.outputs), 2) if self.loss.is_softmax else ()
        return [*((a, a) for a in range(self.outputs)), *between]

    def hessian(
        self,
        theta: np.ndarray,
        damping: float,
        columns: np.ndarray | None = None,
        dtype: Any = np.float64,
    ) -> np.ndarray:
        """The data's Hessian: (outputs, size, outputs, size), or one block if all share it."""
        pairs = [(0, 0)] if self.loss.is_squared else self.pairs
        return assemble(self.hessian_blocks(theta, damping, pairs, columns, dtype), pairs)

    def hessian_product(
        self, theta: np.ndarray, damping: float, directions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The data's H @ V and V.T @ H @ V, for V of (cases, outputs, size)."""
        count = len(directions) * len(theta)
        task = functools.partial(passes.product_sums, self.scoring, theta, damping, directions)
        effort = Effort(
            count, 32 * count + 64 * len(theta), 8 * count * (self.size + len(directions))
        )
        product, inner = self.source.over_spans(task, effort)
        product[:, :, 0] *= self.intercept
        return product / self.source.size.weight, inner / self.source.size.weight

    def moments(self, theta: np.ndarray, damping: float, loss: Loss | None = None) -> Any:
        """The means of each shifted column and of its square, weighted by the curvature."""
        scoring = passes.Scoring(loss or self.loss, self.shift)
        task = functools.partial(passes.diagonal_sums, scoring, theta, damping)
        sums = self.source.over_spans(
            task, Effort(2 * len(theta), 64 * len(theta), 16 * theta.size)
        )
        self.refuse_non_finite(*sums)
        return tuple(part / self.source.size.weight for part in sums)

    def retention(self, *thetas: np.ndarray) -> np.ndarray:
        """The least share of any row's curvature that is left, from each theta to the next."""
        if self.loss.is_squared:
            return np.ones(len(thetas) - 1)
        count = len(thetas) * self.outputs
        task = functools.partial(passes.retention, self.scoring, np.array(thetas))
        least: Any = np.minimum
        return np.asarray(self.source.over_spans(task, Effort(count, 32 * count), least))

    def plain_squares(self) -> np.ndarray:
        """The mean square of the ones and of each shifted column."""
        return np.asarray(self.moments(np.zeros((1, self.size)), 0.0, NAMED["squared"])[1][0])

    def runaway_columns(self, step: np.ndarray) -> np.ndarray:
        """The columns without a penalty through which `step` moves the scores."""
        moves = (np.abs(step) * np.sqrt(self.plain_squares())).max(axis=0)
        return np.flatnonzero((moves[1:] > 1e-4 * moves.max()) & self.penalty.free)
