"""The squared loss from one Gram pass, after which J costs features² and no rows."""

import functools
from typing import Any

import numpy as np

from fastgd.data.products import gram_effort
from fastgd.kernels.centres import SMALLEST
from fastgd.kernels.gram import mirrored
from fastgd.kernels.small_squares import CANCELLED
from fastgd.kernels.storage import read_only
from fastgd.objective import passes
from fastgd.objective.centring import medians, range_error
from fastgd.objective.problem import Point, Problem


def target_centres(problem: Problem) -> np.ndarray:
    """A typical value of each target, less the offset."""
    assert problem.head is not None
    batch, rows = problem.head
    assert batch.y is not None
    y = batch.y[rows].astype(np.float64).reshape(len(rows), -1)
    if batch.offset is not None:
        y -= batch.offset[rows, None]
    return medians(y, "y", centred=problem.intercept)


class Quadratic:
    """The sums of the squared loss, expanded around `centre`."""

    def __init__(self, problem: Problem, dtype: Any = np.float64) -> None:
        self.problem, size, outputs = problem, problem.size, problem.outputs
        centres = read_only(target_centres(problem))
        task = functools.partial(passes.least_squares_sums, problem.shift, centres, dtype)
        groups = passes.target_groups(size, outputs)
        effort = gram_effort(size + groups[0].stop, len(groups))._replace(any_order=True)
        uppers = problem.source.over_spans(task, effort)
        self.centre, self.finite = np.zeros(problem.shape), True
        self.centre[:, 0] = centres
        #: At the centre, laid out as the fused kernel's: each output's cost, then its gradient.
        self.sums = np.empty((outputs, 1 + size))
        for own, upper in zip(groups, uppers, strict=True):
            sums = mirrored(upper, size + own.stop - own.start, True)
            if not problem.intercept:
                sums[0] = sums[:, 0] = 0.0
            squares = sums.diagonal()
            self.finite &= bool(squares.sum() < np.inf)
            if dtype is np.float64 and not (self.finite and squares.min() > SMALLEST**2):
                self._refuse_out_of_range(sums)
            self.sums[own, 0], self.sums[own, 1:] = 0.5 * squares[size:], -sums[size:, :size]
        self.gram = sums[:size, :size]

    def _refuse_out_of_range(self, sums: np.ndarray) -> None:
        self.problem.refuse_non_finite(sums)
        tiny = sums.diagonal() < SMALLEST**2 * 1e-10
        if (lost := tiny & sums.any(axis=1)).any():
            column = int(lost.argmax())
            name = f"column {column - 1} of X" if column < self.problem.size else "y"
            raise range_error(name if column else "the weights")

    @property
    def hessian(self) -> np.ndarray:
        """As `Problem.hessian`."""
        return (self.gram / self.problem.source.size.weight)[None, :, None]

    def estimate(self, theta: np.ndarray) -> tuple[Point, bool]:
        """J at theta with no pass, and whether its cost has kept its digits."""
        step, sums = theta - self.centre, self.sums.copy()
        rise = np.einsum("kj,ji->ki", step, self.gram)
        sums[:, 0] += np.einsum("kj,kj->k", step, sums[:, 1:] + 0.5 * rise)
        sums[:, 1:] += rise
        terms = self.sums[:, 0] + np.einsum("kj,kj,j->k", step, step, self.gram.diagonal())
        sound = not (sums[:, 0] < CANCELLED * terms).any()
        return self.problem.point(theta, sums), sound

    def evaluate(self, theta: np.ndarray) -> Point:
        """J at theta. Where that would cancel, one pass moves the centre there."""
        point, sound = self.estimate(theta)
        if sound:
            return point
        self.centre, self.sums = theta.copy(), self.problem.sums(theta)[:, : 1 + self.problem.size]
        return self.problem.point(theta, self.sums.copy())
