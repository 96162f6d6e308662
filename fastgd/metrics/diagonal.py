"""Preconditioners for L-BFGS: cheap to measure, and blind to how most columns overlap."""

import numpy as np

from fastgd.kernels.algebra.directions import centred_step
from fastgd.metrics.factor import Factor
from fastgd.metrics.metric import Metric
from fastgd.objective.problem import Problem

#: What centring leaves of a column's curvature is only rounding below this share of it.
_LEAST_SHARE = 1e-12
#: A block's diagonal is raised by this share, so that no direction is left out.
_RIDGE = 1e-9
#: The least share of the rows' mean curvature that a column's rows count as having.
_LEAST_OF_MEAN = 0.1


class Preconditioner(Metric):
    #: Each column's mean, weighted by the curvature: what the intercept takes up of its slope.
    centres: np.ndarray

    def _levelled(self, step: np.ndarray) -> np.ndarray:
        """`step`, less what it adds to all classes alike: only the weak penalty could undo that."""
        if self.problem.loss.is_softmax and self.problem.penalty.smooth:
            step -= step.mean(axis=0)
        return step

    def _set_centres(self, means: np.ndarray) -> None:
        level = means[:, :1]
        counted = (level > 0) & self.problem.intercept
        self.centres = np.divide(means, level, out=np.zeros_like(means), where=counted)
        self.centres[:, 0] = 0.0


def _may_fade(problem: Problem) -> np.ndarray:
    """The entries that lose all curvature when their rows run far out. l1 adds none."""
    return np.append(False, problem.penalty.l2[1:] == 0) & problem.loss.family.may_separate


def first_spreads(problem: Problem) -> np.ndarray | None:
    """`DiagonalMetric.spreads` before any row has run far out, if one can."""
    if not _may_fade(problem).any():
        return None
    return DiagonalMetric(problem, np.zeros(problem.shape), 0.0).spreads


class DiagonalMetric(Preconditioner):
    """The curvature of each centred column alone.

    If `even`, the columns' curvatures are in proportion to their l2. Steps are then combinations of
    the rows, as the optimum is. Any other part of a step, only the weak penalty could undo.

    A column whose rows have all run far out would take endless steps. Given the `spreads` of an
    earlier metric, no column's curvature fades much faster than the mean of all rows'.
    """

    def __init__(
        self,
        problem: Problem,
        theta: np.ndarray,
        damping: float,
        even: bool = False,
        spreads: np.ndarray | None = None,
    ) -> None:
        self.problem, self.theta, self.damping, l2 = problem, theta, damping, problem.penalty.l2
        means, squares = self._moments()
        self._set_centres(means)
        self.diagonal = squares + l2
        curvature = np.maximum(squares - self.centres * means, _LEAST_SHARE * squares) + l2
        #: Each column's variance among the rows that have curvature, or 0 if it cannot run far out.
        fading = _may_fade(problem) & (means[:, :1] > 0)
        self.spreads = np.divide(curvature, means[:, :1], where=fading, out=0 * means)
        if spreads is not None:
            curvature = np.maximum(curvature, _LEAST_OF_MEAN * means[:, :1] * spreads)
        if even:
            curvature[:, 1:] = (curvature[:, 1:] / l2[1:]).mean() * l2[1:]
        curvature[:, 0] *= problem.intercept
        self.scales = np.divide(1.0, curvature, out=np.zeros_like(means), where=curvature > 1e-300)

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        theta = self.theta[: self.problem.coupled_outputs]
        return self.problem.moments(theta, self.damping)

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        centred_step(gradient, self.centres, self.scales, free, step := np.empty(gradient.shape))
        return self._levelled(step)


class BlockMetric(Preconditioner):
    """A whole Hessian for each output, without the terms between them. `rows` may be a sample."""

    def __init__(self, problem: Problem, rows: Problem, theta: np.ndarray, damping: float) -> None:
        self.problem, self.theta, self.damping = problem, theta, damping
        blocks = rows.hessian_blocks(theta, damping, [(a, a) for a in range(problem.outputs)])
        problem.refuse_non_finite(blocks)
        self._set_centres(blocks[:, 0])
        self.diagonal = diagonals = np.einsum("kjj->kj", blocks)
        if rows is not problem:  # a sample may have missed what gives a column its curvature
            squares = problem.moments(theta, damping)[1]
            squares[:, 0] *= problem.intercept
            np.copyto(diagonals, squares, where=diagonals < squares / 2)
        diagonals += problem.penalty.l2 + _RIDGE * diagonals
        self._factors = [Factor(block) for block in blocks]

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        pairs = zip(self._factors, gradient, strict=True)
        return self._levelled(np.concatenate([factor.solve(own[None]) for factor, own in pairs]))
