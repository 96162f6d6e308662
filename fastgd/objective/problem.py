"""J on a source of rows, with its derivatives.

Here theta is always (outputs, 1 + features), with an intercept that belongs to the shifted
columns. Without an intercept its place stays zero, as do its gradient and curvature.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Batch, Effort, as_matrix
from fastgd.data.matrices.products import gram_effort
from fastgd.data.sources.source import Source
from fastgd.kernels.passes import compensated, fused
from fastgd.kernels.passes.fused import COST, GRADIENT
from fastgd.kernels.products.gram import mirrored
from fastgd.losses.loss import Loss
from fastgd.objective import passes
from fastgd.objective.centring import range_error
from fastgd.objective.curvature import Scoring
from fastgd.objective.design import Design
from fastgd.objective.penalty import Penalty

#: From this many classes, a block for each pair of them takes more Python than arithmetic.
_MANY_CLASSES = 16
#: Damping up to this only guards against a curvature of zero, and changes no block between classes.
_NO_DAMPING = 1e-6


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


def _without_features(keep_offset: bool, batch: Batch) -> Batch:
    offset = batch.offset if keep_offset else None
    return dataclasses.replace(batch, X=as_matrix(np.empty((batch.rows, 0))), offset=offset)


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    design: Design
    loss: Loss
    penalty: Penalty
    outputs: int
    #: As `Scoring.floor`.
    floor: float = 0.0

    @property
    def source(self) -> Source:
        return self.design.source

    @property
    def intercept(self) -> bool:
        return self.design.intercept

    @property
    def size(self) -> int:
        """The parameters of one output."""
        return len(self.penalty.l1)

    @property
    def shown(self) -> int:
        """Those of them that are not absorbed effects."""
        return self.size - sum(self.design.absorbed)

    @property
    def shape(self) -> tuple[int, int]:
        return self.outputs, self.size

    @property
    def coupled_outputs(self) -> int:
        """How many outputs the Hessian has. Those of the squared loss all share one block."""
        return 1 if self.loss.is_squared else self.outputs

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.loss, self.design.shift, self.floor)

    @property
    def effort(self) -> Effort:
        scratch = 200 * self.outputs if self.floor else 0 if self.loss.is_squared else 24
        return Effort(self.outputs, scratch, 8 * self.outputs * self.size)

    def on(self, design: Design) -> Problem:
        """The same J on other rows."""
        return dataclasses.replace(self, design=design)

    def on_sample(self) -> Problem:
        sample = self.design.sample
        return self.on(self.design.on(sample)) if sample else self

    def with_loss(self, loss: Loss) -> Problem:
        return dataclasses.replace(self, loss=loss)

    def with_penalty(self, penalty: Penalty) -> Problem:
        return dataclasses.replace(self, penalty=penalty)

    def with_floor(self, floor: float) -> Problem:
        return self if floor == self.floor else dataclasses.replace(self, floor=floor)

    def without_penalty(self, loss: Loss | None = None) -> Problem:
        """The mean of this or another loss on the same rows."""
        return dataclasses.replace(self, loss=loss or self.loss, penalty=Penalty(self.size - 1))

    def without_features(self, keep_offset: bool = True) -> Problem:
        """The same loss, with only an intercept."""
        source = self.source.transformed(functools.partial(_without_features, keep_offset))
        return Problem(Design(source, source.first(), True), self.loss, Penalty(0), self.outputs)

    def inner(self, given: np.ndarray) -> np.ndarray:
        """The theta for shifted columns that scores as `given` does on the columns as given."""
        theta = given.copy()
        if self.design.shift is not None:
            theta[:, 0] += np.einsum("kj,j->k", given[:, 1:], self.design.shift)
        return theta

    def levelled(self, theta: np.ndarray) -> np.ndarray:
        """For softmax, with intercepts that sum to zero, which changes no probability."""
        if not self.loss.is_softmax:
            return theta
        return np.column_stack([theta[:, 0] - theta[:, 0].mean(), theta[:, 1:]])

    def given(self, point: Point) -> np.ndarray:
        """The point's theta for the columns as given."""
        given = point.given
        if given is None:
            given = compensated.unshifted(point.theta, np.zeros(self.shape), self.design.shifts)
        return self.levelled(given)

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

    def sums_of_each(self, thetas: np.ndarray, sloped: bool = True) -> np.ndarray:
        """As `sums`, for (cases, outputs, size) in one pass."""
        task = functools.partial(passes.cost_sums_of_each, self.scoring, thetas, sloped)
        effort = Effort(1 + len(thetas) * self.outputs / 8, 24, 8 * thetas.size * sloped)
        return np.asarray(self.source.over_spans(task, effort))

    def evaluate(self, theta: np.ndarray) -> Point:
        """One pass. A result that is not finite is returned as it is."""
        return self.point(theta, self.sums(theta))

    def evaluate_precisely(self, theta: np.ndarray) -> Point:
        """One pass in double-double arithmetic, for the squared loss."""
        task = functools.partial(passes.compensated_sums, self.design.shifts, theta)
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
        effort = gram_effort(size, len(pairs), scratch, self.design.head.X)
        return self.blocks_of(self.source.over_spans(task, effort), size)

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

    @property
    def coupled_pairs(self) -> list[tuple[int, int]]:
        return [(0, 0)] if self.loss.is_squared else self.pairs

    def hessian(
        self,
        theta: np.ndarray,
        damping: float,
        columns: np.ndarray | None = None,
        dtype: Any = np.float64,
    ) -> np.ndarray:
        """The data's Hessian: (outputs, size, outputs, size), or one block if all share it."""
        pairs, size = self.coupled_pairs, self.size if columns is None else 1 + len(columns)
        if (
            self.loss.is_softmax
            and self.outputs >= max(_MANY_CLASSES, size // 2)
            and damping <= _NO_DAMPING
        ):
            return self._hessian_of_many_classes(theta, columns, size, dtype)
        return assemble(self.hessian_blocks(theta, damping, pairs, columns, dtype), pairs)

    def _hessian_of_many_classes(
        self, theta: np.ndarray, columns: np.ndarray | None, size: int, dtype: Any
    ) -> np.ndarray:
        """One large Gram matrix has all blocks between classes, sooner than many small ones."""
        side, own = self.outputs * size, [(a, a) for a in range(self.outputs)]
        task = functools.partial(passes.class_pair_sums, self.scoring, theta, columns, dtype)
        upper = self.source.over_spans(task, gram_effort(side, 1, 64 * self.outputs))
        whole = mirrored(upper, side, False).reshape(self.outputs, size, self.outputs, size)
        whole /= -self.source.size.weight
        np.einsum("aiaj->aij", whole)[...] = self.hessian_blocks(theta, 0.0, own, columns, dtype)
        if not self.intercept:
            whole[:, 0] = whole[:, :, :, 0] = 0.0
        return np.asarray(whole)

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

    def moments(self, theta: np.ndarray, damping: float) -> tuple[np.ndarray, np.ndarray]:
        """The means of each shifted column and of its square, weighted by the curvature."""
        task = functools.partial(passes.diagonal_sums, self.scoring, theta, damping)
        sums = self.source.over_spans(
            task, Effort(2 * len(theta), 64 * len(theta), 16 * theta.size)
        )
        self.refuse_non_finite(*sums)
        return sums[0] / self.source.size.weight, sums[1] / self.source.size.weight
