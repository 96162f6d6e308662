"""Newton steps by conjugate gradients, each of whose products with the true Hessian is a pass."""

import math
from collections.abc import Callable

import numpy as np

from fastgd.metrics.dense import DenseMetric
from fastgd.metrics.diagonal import DiagonalMetric
from fastgd.metrics.metric import EPSILON, Metric, NullSpace, Proposal, leftover_null_space
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner

_MOST_PRODUCTS = 3000
#: A step that a stop will rest on leaves this share of the gradient's squared size.
_SOLVED = 1e-8


class IterativeMetric(Metric):
    """The preconditioner is a diagonal, but exact for dense columns, which can be collinear.

    `columns` holds their places, and all columns' spreads as `DiagonalMetric` takes them.
    A step that gains under the relative gap `aim` is solved closely enough to prove it.
    """

    def __init__(
        self,
        problem: Problem,
        theta: np.ndarray,
        damping: float,
        columns: tuple[np.ndarray, np.ndarray | None],
        aim: float,
    ) -> None:
        self.problem, self.theta, self.damping, self._aim = problem, theta, damping, aim
        dense, spreads = columns
        self._columns = DiagonalMetric(problem, theta, damping, spreads=spreads)
        self.diagonal, self._block = self._columns.diagonal, None
        if len(dense) and problem.penalty.smooth:
            self._block = DenseMetric.measured(problem, theta, damping, dense)

    def _preconditioned(self, residual: np.ndarray, free: np.ndarray | None) -> np.ndarray:
        others = np.broadcast_to(self.diagonal > 0, residual.shape) & (
            True if free is None else free
        )
        if self._block is None:
            return self._columns.solve(residual, others)
        others &= ~self._block.exact
        return self._columns.solve(residual, others) + self._block.solve(residual)

    def _times(self, direction: np.ndarray) -> np.ndarray:
        product = self.problem.hessian_product(self.theta, self.damping, direction[None])[0][0]
        return np.asarray(product + self.problem.penalty.l2 * direction)

    def _conjugate(
        self, right: np.ndarray, free: np.ndarray | None, enough: Callable[..., bool]
    ) -> tuple[np.ndarray, bool]:
        """H⁻¹ right, until `enough(solution, residual, share left)`; and whether it was."""
        found, residual, direction = np.zeros(right.shape), right.copy(), np.zeros(right.shape)
        first = last = 0.0
        for _ in range(_MOST_PRODUCTS):
            scaled = self._preconditioned(residual, free)
            size = inner(scaled, residual)
            first = first or size
            if not size > 0 or enough(found, residual, size / first):
                return found, True
            direction, last = scaled + (size / last if last else 0.0) * direction, size
            product = self._times(direction) * (1.0 if free is None else free)
            bend = inner(product, direction)
            if not bend > EPSILON**2 * inner(direction * self.diagonal, direction):
                break
            found += size / bend * direction
            residual -= size / bend * product
        return found, False

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        return self._conjugate(gradient, free, lambda _, __, left: left <= _SOLVED)[0]

    def step(self, point: Point) -> Proposal:
        penalty, slopes, free = self.problem.penalty, point.gradient, None
        if not penalty.smooth:
            slopes = penalty.steepest(point.theta, point.gradient)
            free = (point.theta != 0) | (slopes != 0) | ~penalty.kinked
        floor = max(self.rounding(point.theta), EPSILON**2 * abs(point.cost))

        def enough(found: np.ndarray, residual: np.ndarray, left: float) -> bool:
            gain = 0.5 * inner(found, slopes)
            if (
                free is not None
                and ((point.theta - found) * point.theta < 0).mean() > 0.01 * free.mean()
            ):
                return True  # the signs will change, and the model with them
            if not gain or gain > self._aim * abs(point.cost):
                return left <= min(0.01, math.sqrt(gain / abs(point.cost)))
            price = penalty.price_of(residual, point.cost)
            return left * gain <= floor or (left <= _SOLVED and price <= self._aim * point.cost / 4)

        found, solved = self._conjugate(slopes, free, enough)
        if free is not None:  # a coefficient leaves zero only to the side that its slope says
            found[penalty.kinked & (point.theta == 0) & (found * slopes < 0)] = 0.0
        return Proposal(-found, 0.5 * inner(found, slopes), free is not None, solved)

    def null_space(self, theta: np.ndarray) -> NullSpace:
        def curved_part(null: np.ndarray) -> np.ndarray:
            return self._conjugate(self._times(null), None, lambda _, __, left: left < 1e-14)[0]

        return leftover_null_space(theta, self.diagonal, curved_part)
