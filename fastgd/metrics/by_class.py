"""A Hessian for each class on its own working set, for softmax with l1.

l1 picks other columns for each class, so the columns in play, times the classes, are many times the
coefficients that are not zero. Each class takes a proximal Newton step of its own, which finds
those. L-BFGS on them then makes up for how the classes interact.
"""

import numpy as np

from fastgd.kernels.solvers.lasso import lasso_step
from fastgd.metrics.diagonal import Preconditioner
from fastgd.metrics.factor import Factor
from fastgd.metrics.metric import Proposal
from fastgd.objective.problem import Point, Problem
from fastgd.runtime.threads import for_each

#: Each entry's curvature is raised by these shares in turn, until none is a combination of others.
_RIDGES = (1e-8, 1e-5, 1e-2)
#: L-BFGS takes a few steps while the classes' own gain over this share of J, and then many.
_EARLY_GAIN, _FEW_STEPS, _MANY_STEPS = 2e-3, 6, 200


class ClassMetric(Preconditioner):
    is_partial = True

    def __init__(
        self, problem: Problem, theta: np.ndarray, damping: float, entries: list[np.ndarray]
    ) -> None:
        """`entries` holds those of each class that may move, the intercept first."""
        self.problem, self.theta, self.damping, self._entries = problem, theta, damping, entries
        self.centres, self.diagonal = np.zeros((2, *theta.shape))
        self._hessians: list[np.ndarray] = []
        self._factors: list[tuple[np.ndarray, Factor]] = []
        for output, own in enumerate(entries):
            (H,) = problem.hessian_blocks(theta, damping, [(output, output)], own[1:] - 1)
            problem.refuse_non_finite(H)
            np.einsum("jj->j", H)[...] += problem.penalty.l2[own]
            self._hessians.append(H)
            self.diagonal[output, own] = H.diagonal()

    def step(self, point: Point) -> Proposal:
        """Each class's step as if the others stood still, and the sum of what they would gain."""
        step, falls, penalty = (
            np.zeros(point.theta.shape),
            np.zeros(len(self._entries)),
            self.problem.penalty,
        )

        def solve(output: int) -> None:
            H, entries = self._hessians[output], self._entries[output]
            own = point.theta[output, entries], point.gradient[output, entries]
            found = np.empty(len(H))
            for ridge in _RIDGES:
                np.einsum("jj->j", H)[...] *= 1 + ridge
                if (fall := lasso_step(H, *own, *penalty.bounds(1, entries), found)) >= 0:
                    step[output, entries], falls[output] = found, fall
                    break

        for_each(solve, range(len(falls)))
        self.life = _FEW_STEPS if falls.sum() > _EARLY_GAIN * point.cost else _MANY_STEPS
        self._support = (point.theta + step != 0) | ~penalty.kinked
        return Proposal(step, float(falls.sum()))

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        """It moves only the entries that the classes' own steps left away from a kink."""
        assert free is not None
        for output in range(len(self._factors), len(gradient)):
            entries = self._entries[output]
            kept = np.flatnonzero(self._support[output, entries])
            self._factors.append(
                (entries[kept], Factor(self._hessians[output][np.ix_(kept, kept)]))
            )
        step, gradient = np.zeros(gradient.shape), gradient * free
        for output, (entries, factor) in enumerate(self._factors):
            step[output, entries] = factor.solve(gradient[None, output, entries])[0]
        return np.asarray(step * free)
