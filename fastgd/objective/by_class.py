"""A Hessian for each class on its own entries, for softmax with l1.

l1 picks other columns for each class, so the columns in play, times the classes, are many times the
coefficients that are not zero.
"""

import numpy as np

from fastgd.kernels.lasso import lasso_step
from fastgd.objective.factor import Factor
from fastgd.objective.problem import Point, Problem
from fastgd.runtime.threads import for_each

#: Each entry's curvature is raised by this share, so that none is a combination of the others.
_RIDGES = (1e-8, 1e-5, 1e-2)


class ClassMetric:
    def __init__(self, problem: Problem, theta: np.ndarray, chosen: np.ndarray) -> None:
        """`chosen` is shaped as theta, and says which entries may move."""
        self.penalty, self.entries = problem.penalty, [np.flatnonzero(own) for own in chosen]
        self._hessians: list[np.ndarray] = []
        self._factors: list[tuple[np.ndarray, Factor]] = []
        for output, entries in enumerate(self.entries):
            (H,) = problem.hessian_blocks(theta, 1e-3, [(output, output)], entries[1:] - 1)
            problem.refuse_non_finite(H)
            np.einsum("jj->j", H)[...] += problem.penalty.l2[entries]
            self._hessians.append(H)

    def step(self, point: Point) -> tuple[np.ndarray, float]:
        """Each class's step as if the others stood still, and the sum of what they would gain."""
        step, falls = np.zeros(point.theta.shape), np.zeros(len(self.entries))

        def solve(output: int) -> None:
            H, entries = self._hessians[output], self.entries[output]
            own, found = (
                (point.theta[output, entries], point.gradient[output, entries]),
                np.empty(len(H)),
            )
            for ridge in _RIDGES:
                np.einsum("jj->j", H)[...] *= 1 + ridge
                if (fall := lasso_step(H, *own, *self.penalty.bounds(1, entries), found)) >= 0:
                    step[output, entries], falls[output] = found, fall
                    break

        for_each(solve, range(len(falls)))
        return step, float(falls.sum())

    def keep_support(self, theta: np.ndarray) -> None:
        """Make `solve` move only the entries that theta has away from a kink."""
        self._factors = []
        for H, entries, own in zip(self._hessians, self.entries, theta, strict=True):
            kept = np.flatnonzero((own[entries] != 0) | ~self.penalty.kinked[entries])
            self._factors.append((entries[kept], Factor(H[np.ix_(kept, kept)])))

    def solve(self, gradient: np.ndarray, free: np.ndarray) -> np.ndarray:
        step, gradient = np.zeros(gradient.shape), gradient * free
        for output, (entries, factor) in enumerate(self._factors):
            step[output, entries] = factor.solve(gradient[None, output, entries])[0]
        return np.asarray(step * free)
