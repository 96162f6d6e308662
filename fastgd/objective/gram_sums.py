"""The squared loss from one Gram pass, after which J costs features² and no rows."""

import dataclasses
import functools
from typing import Any

import numpy as np

from fastgd.data.batch import Effort
from fastgd.data.matrices.products import gram_effort
from fastgd.kernels.passes.centres import SMALLEST
from fastgd.kernels.products.gram import mirrored
from fastgd.kernels.solvers.small_squares import CANCELLED
from fastgd.kernels.storage import read_only
from fastgd.objective import passes
from fastgd.objective.centring import medians, range_error
from fastgd.objective.design import Design
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import tall_product

#: A sum of squares below this has terms that have underflowed.
_UNDERFLOWED = 1e-10 * SMALLEST**2


def target_centres(design: Design) -> np.ndarray:
    """A typical value of each target, less the offset."""
    batch, rows = design.head, design.typical
    assert batch.y is not None
    y = batch.y[rows].astype(np.float64).reshape(len(rows), -1)
    if batch.offset is not None:
        y -= batch.offset[rows, None]
    return medians(y, "y", centred=design.intercept)


def gram_pass(design: Design, centres: np.ndarray, dtype: Any = np.float64) -> tuple[Any, Effort]:
    """The task whose sums over spans give `GramSums.from_uppers`, and its effort."""
    size = 1 + design.features
    task = functools.partial(passes.least_squares_sums, design.shift, read_only(centres), dtype)
    groups = passes.target_groups(size, len(centres))
    effort = gram_effort(size + groups[0].stop, len(groups), 0, design.head.X)
    return task, effort._replace(any_order=design.factors is None)


@dataclasses.dataclass(frozen=True)
class GramSums:
    """Weighted sums of products of A = [1 | X − shift] and t = y − offset − its centres.

    Those of different rows add and subtract, if they have the same shift and centres.
    """

    #: AᵀA, tᵀA and each target's tᵀt.
    gram: np.ndarray
    cross: np.ndarray
    squares: np.ndarray
    weight: float

    @classmethod
    def of(cls, design: Design, centres: np.ndarray, dtype: Any = np.float64) -> GramSums:
        """One pass. Without an intercept, A's first column is zero."""
        uppers = design.source.over_spans(*gram_pass(design, centres, dtype))
        sums = cls.from_uppers(uppers, 1 + design.features, len(centres))
        sums = dataclasses.replace(sums, weight=design.source.size.weight)
        return sums if design.intercept else sums.without_ones()

    @classmethod
    def from_uppers(cls, uppers: Any, size: int, outputs: int) -> GramSums:
        cross, squares = np.empty((outputs, size)), np.empty(outputs)
        for own, upper in zip(passes.target_groups(size, outputs), uppers, strict=True):
            sums = mirrored(upper, size + own.stop - own.start, True)
            cross[own], squares[own] = sums[size:, :size], sums.diagonal()[size:]
        return cls(sums[:size, :size], cross, squares, float(sums[0, 0]))

    def without_ones(self) -> GramSums:
        gram, cross = self.gram.copy(), self.cross.copy()
        gram[0] = gram[:, 0] = cross[:, 0] = 0.0
        return GramSums(gram, cross, self.squares, self.weight)

    def mean_losses(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each of (cases, outputs, size) steps from the centres; and the terms that cancel."""
        flat = steps.reshape(-1, steps.shape[2])
        rises = tall_product(self.gram, flat.T, threaded=True).T.reshape(steps.shape)
        costs = self.squares.sum() + np.einsum("ckj,ckj->c", steps, rises - 2 * self.cross)
        terms = self.squares.sum() + np.einsum("ckj,ckj,j->c", steps, steps, self.gram.diagonal())
        return costs / (2 * self.weight), terms / (2 * self.weight)

    def __add__(self, other: GramSums) -> GramSums:
        return GramSums(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __sub__(self, other: GramSums) -> GramSums:
        return self + GramSums(*(-own for own in vars(other).values()))

    @property
    def is_finite(self) -> bool:
        return bool(self.gram.trace() + self.squares.sum() < np.inf)

    def refuse_out_of_range(self, problem: Problem) -> None:
        if not self.is_finite:
            problem.refuse_non_finite(np.inf)
        for column in np.flatnonzero(self.gram.diagonal() < _UNDERFLOWED):
            if self.gram[column].any() or self.cross[:, column].any():
                raise range_error(f"column {column - 1} of X" if column else "the weights")
        if self.squares.min() < _UNDERFLOWED and self.cross[self.squares < _UNDERFLOWED].any():
            raise range_error("y")


class Quadratic:
    """J of the squared loss, expanded around `centre`."""

    def __init__(self, problem: Problem, dtype: Any = np.float64) -> None:
        self.problem, self.centre = problem, np.zeros(problem.shape)
        self.centre[:, 0] = centres = target_centres(problem.design)
        self.gram_sums = found = GramSums.of(problem.design, centres, dtype)
        if dtype is np.float64:
            found.refuse_out_of_range(problem)
        #: At the centre, laid out as the fused kernel's: each output's cost, then its gradient.
        self.sums = np.column_stack([0.5 * found.squares, -found.cross])

    @property
    def hessian(self) -> np.ndarray:
        """As `Problem.hessian`."""
        return (self.gram_sums.gram / self.gram_sums.weight)[None, :, None]

    def estimate(self, theta: np.ndarray) -> tuple[Point, bool]:
        """J at theta with no pass, and whether its cost has kept its digits."""
        step, sums, gram = theta - self.centre, self.sums.copy(), self.gram_sums.gram
        rise = np.einsum("kj,ji->ki", step, gram)
        sums[:, 0] += np.einsum("kj,kj->k", step, sums[:, 1:] + 0.5 * rise)
        sums[:, 1:] += rise
        terms = self.sums[:, 0] + np.einsum("kj,kj,j->k", step, step, gram.diagonal())
        sound = not (sums[:, 0] < CANCELLED * terms).any()
        return self.problem.point(theta, sums), sound

    def evaluate(self, theta: np.ndarray) -> Point:
        """J at theta. Where that would cancel, one pass moves the centre there."""
        point, sound = self.estimate(theta)
        if sound:
            return point
        self.centre, self.sums = theta.copy(), self.problem.sums(theta)[:, : 1 + self.problem.size]
        return self.problem.point(theta, self.sums.copy())
