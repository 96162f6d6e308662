"""The Hessian of a few columns beside many levels.

The levels are eliminated, and only the Schur complement of the other columns has to be factored.
That is where columns can be nearly collinear, and it gets the same care as a dense Hessian.
"""

import functools
from typing import Any

import numpy as np

from fastgd.kernels.storage import LEVELS
from fastgd.metrics.dense import bounded_steps
from fastgd.metrics.factor import Factor, Probe
from fastgd.metrics.factored import FactoredMetric
from fastgd.metrics.level_blocks import LevelBlock, Separate
from fastgd.metrics.linked import Grouping, Linked
from fastgd.metrics.metric import NullSpace, Proposal, leftover_null_space
from fastgd.objective.levels import Elimination, bordered_hessian
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner, tall_product, transposed_product

#: The levels' effects that cancel a kept column are rounded too, which adds to its own rounding.
_WITH_LEVELS = 4
#: A rough projection errs by about a thousandth of this share of a column.
_LEAST_LEFT = 1e-3


def _as_slice(places: np.ndarray) -> Any:
    """As a slice if they rise without gaps, since that is far quicker to index with."""
    whole = (
        len(places)
        and places[-1] - places[0] == len(places) - 1
        and (places[1:] > places[:-1]).all()
    )
    return slice(places[0], places[-1] + 1) if whole else places


def _is_weak(corner: np.ndarray, explained: np.ndarray) -> bool:
    """Whether the levels leave so little of the kept columns that a rough projection would show."""
    left = Factor(corner - explained, diagonal=corner.diagonal())
    return bool(left.doubtful or left.weakest < _LEAST_LEFT)


class BorderedFactor(Factor):
    """As `Factor`, for a Hessian that is dense in the `kept` entries, beside a block of `levels`.

    Both are places in a flat theta, and an entry that is in neither stays zero. `cross` is (levels,
    kept), and `scales` holds the whole diagonal and the sizes. `first` is what `split` will be
    given first, which is quicker to solve along with the rest.
    """

    def __init__(
        self,
        places: tuple[np.ndarray, np.ndarray],
        parts: tuple[np.ndarray, np.ndarray, LevelBlock],
        scales: tuple[np.ndarray, np.ndarray],
        probe: Probe,
        first: tuple[np.ndarray, float | None],
    ) -> None:
        (self.kept, self.levels), (corner, cross, self.block) = places, parts
        self._set_scales(*scales)
        self._where = _as_slice(self.levels)
        own = np.array(first[0][:, self._where])
        wanted = own.any(axis=1)
        self._projection, explained, solved = self.block.project(cross, own[wanted].T, first[1])
        if first[1] and not self.block.exact and _is_weak(corner, explained):
            self._projection, explained, solved = self.block.project(cross, own[wanted].T, None)
        own[wanted] = solved.T
        self._first = first[0], own.T

        def reduced_probe(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            product, measured = probe(self.joined(directions, 0.0))
            rest, right, own = self.split(product)
            return rest, measured - transposed_product(right, own)

        self.complement = corner - explained
        sizes = _WITH_LEVELS * scales[1][self.kept]
        self.inner = Factor(self.complement, sizes, reduced_probe, corner.diagonal())
        self.weakest, self.error = self.inner.weakest, self.inner.error
        self.doubtful = self.inner.doubtful | (not isinstance(self.block, Separate))
        self.null, self.dependent = (
            self.joined(self.inner.null, 0.0),
            self.kept[self.inner.dependent],
        )
        if len(self.null):
            self.null -= self.solve(probe(self.null)[0])

    def split(self, right: np.ndarray, cost: float | None = None) -> tuple[np.ndarray, ...]:
        """The Schur complement's right-hand side; and the levels' own, and its solution."""
        own = np.ascontiguousarray(right[:, self._where]).T
        rest = right[:, self.kept] - transposed_product(own, self._projection)
        if right is self._first[0]:
            return rest, own, self._first[1]
        return rest, own, self.block.solve(own, cost) if own.any() else own

    def joined(self, kept: np.ndarray, levels: np.ndarray | float) -> np.ndarray:
        """Whole vectors, in which the `levels` that `split` gave make room for `kept`."""
        whole = np.zeros((len(kept), len(self.varies)))
        whole[:, self.kept] = kept
        pushed = tall_product(self._projection, -kept.T)
        whole[:, self._where] = np.add(pushed, levels, out=pushed).T
        return whole

    def solve(self, right: np.ndarray) -> np.ndarray:
        rest, _, own = self.split(right)
        return self.joined(self.inner.solve(rest), own)


class EliminatedMetric(FactoredMetric):
    """`grouping` is that of an earlier metric on the same rows, if there was one."""

    def __init__(
        self,
        problem: Problem,
        theta: np.ndarray,
        damping: float,
        levels: Elimination,
        grouping: Grouping | None = None,
    ) -> None:
        super().__init__(problem, theta, damping, None)
        outputs, eliminated = self.block[0], 1 + np.flatnonzero(levels.mask)
        others = np.flatnonzero(np.append(True, ~levels.mask))
        corner, cross, blocks, links = bordered_hessian(problem, theta, damping, levels)
        squares, l2 = np.empty(self.block), self.l2[eliminated]
        squares[:, others] = np.einsum("ajaj->aj", corner)
        squares[:, eliminated] = np.einsum("faa->af", blocks)
        self._set_diagonal(squares)
        mixing = np.eye(outputs) - problem.loss.is_softmax / outputs
        np.einsum("ajbj->abj", corner)[...] += mixing[:, :, None] * self.l2[others]
        blocks += mixing * l2[:, None, None]
        self._curvatures = self.diagonal
        if problem.loss.is_softmax:
            self.grounded = np.arange(outputs)[:, None] == squares.argmax(axis=0)
            kept, own = self.grounded[:, others], self.grounded[:, eliminated].T
            corner[kept] = corner[:, :, kept] = cross[own] = cross[:, :, kept] = 0.0
            blocks[own] = blocks.transpose(0, 2, 1)[own] = 0.0
            self._curvatures = (squares + mixing[0, 0] * self.l2) * ~self.grounded
        if problem.design.absorbed:  # whose effects take the intercept's place
            others, corner, cross = others[1:], corner[:, 1:, :, 1:], cross[..., 1:]
        block: LevelBlock
        self.grouping = grouping
        if links:
            counts: Any = problem.design.factors
            if not (grouping and problem.source.in_memory):
                self.grouping = Grouping(counts[list(levels.factors), LEVELS].tolist(), links)
                self.grouping.poorly_connected = bool(grouping and grouping.poorly_connected)
            assert self.grouping
            size, parts = problem.source.size, (blocks.ravel(), l2)
            block = Linked(self.grouping, links, parts, size.weight, problem.loss.is_squared)
        else:
            block = Separate(blocks)
        self._first: tuple[np.ndarray, float | None] = np.empty((0, self.side)), None
        self.exact, firsts = block.exact, self.block[1] * np.arange(outputs)
        self._others, side = others, outputs * len(others)
        self._places = (firsts[:, None] + others).ravel(), (eliminated[:, None] + firsts).ravel()
        self._parts: Any = (
            corner.reshape(side, side),
            cross.reshape(blocks.shape[0] * outputs, side),
            block,
        )

    @functools.cached_property
    def factor(self) -> BorderedFactor:
        parts, self._parts = self._parts, None
        return BorderedFactor(
            self._places, parts, (self._curvatures.ravel(), self._sizes), self._probe, self._first
        )

    def _solve_flat(self, right: np.ndarray) -> np.ndarray:
        self._first = right, None
        return self.factor.solve(right)

    def step(self, point: Point) -> Proposal:
        """Only the kept columns may have kinks."""
        self._first = self._flat(point.gradient), point.cost
        factor, penalty = self.factor, self.problem.penalty
        rest, right, own = factor.split(*self._first)
        if penalty.smooth or not len(factor.kept):
            step = -self._centred(self._whole(factor.joined(factor.inner.solve(rest), own)))
            return Proposal(step, -0.5 * inner(step, point.gradient))

        def as_least_squares() -> tuple[np.ndarray, ...]:
            root, residuals = factor.inner.root, factor.inner.residuals(rest)
            return (
                np.array(root.T, order="C"),
                2 * factor.inner.rounding,
                np.array(residuals, order="C"),
            )

        thetas = np.array(self._flat(point.theta)[:, factor.kept], order="C")
        bounds, slopes = penalty.bounds(self.block[0], self._others), np.array(rest, order="C")
        steps, fall = bounded_steps(factor.complement, thetas, slopes, bounds, as_least_squares)
        return Proposal(self._whole(factor.joined(steps, -own)), fall + 0.5 * inner(right, own))

    def null_space(self, theta: np.ndarray) -> NullSpace:
        if self.grouping is None:
            return super().null_space(theta)
        return leftover_null_space(
            theta, self.diagonal, lambda null: self.solve(self._probe(null.reshape(1, -1))[0])
        )
