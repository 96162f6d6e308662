"""L-BFGS: correcting a metric with what recent steps showed of the curvature."""

from collections.abc import Callable

import numpy as np

from fastgd.kernels.algebra.directions import rewind, unwind
from fastgd.metrics.metric import Metric, Proposal
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point
from fastgd.objective.vectors import inner


class Secants:
    def __init__(self, most: int, size: int) -> None:
        self._pairs, self._curvatures = np.empty((most, 2, size)), np.empty(most)
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, len(self._pairs))

    def clear(self) -> None:
        self._added = 0

    def add(self, before: Point, after: Point) -> None:
        at = self._added % len(self._pairs)
        step = np.subtract(after.theta.ravel(), before.theta.ravel(), out=self._pairs[at, 0])
        change = np.subtract(
            after.gradient.ravel(), before.gradient.ravel(), out=self._pairs[at, 1]
        )
        self._curvatures[at] = inner(step, change)  # a pair without any is passed over
        self._added += 1

    def _direction(
        self,
        gradient: np.ndarray,
        solve: Callable[[np.ndarray], np.ndarray],
        rescale: bool = False,
        free: np.ndarray | None = None,
    ) -> np.ndarray:
        """The quasi-Newton step in the `free` entries. `rescale` suits a metric of unsure size."""
        if not (count := len(self)):
            return solve(-gradient)
        newest, curvatures = (self._added - 1) % count, self._curvatures.copy()
        mask = None if free is None else free.ravel()
        ring, rest, shares = (
            (self._pairs[:count], newest, curvatures, mask),
            -gradient,
            np.empty(count),
        )
        unwind(*ring, rest.reshape(-1), shares)
        direction = np.ascontiguousarray(solve(rest))
        if rescale and curvatures[newest] > 0:
            change = self._pairs[newest, 1].reshape(gradient.shape)
            direction *= curvatures[newest] / max(inner(change, solve(change)), 1e-300)
        rewind(*ring, direction.reshape(-1), shares)
        return direction

    def proposal(
        self, point: Point, metric: Metric, penalty: Penalty | None, rescale: bool
    ) -> Proposal:
        """With kinks it is orthant-wise: a coefficient leaves zero only down its slope."""
        if penalty is None or penalty.smooth:
            step = self._direction(point.gradient, metric.solve, rescale)
            return Proposal(step, -0.5 * inner(step, point.gradient))
        steepest = penalty.steepest(point.theta, point.gradient)
        at_kink = penalty.kinked & (point.theta == 0)
        free = ~at_kink | (steepest != 0)
        for _ in range(2):
            step = self._direction(
                steepest * free, lambda rest: metric.solve(rest, free), rescale, free
            )
            if not (wrong := at_kink & (step * steepest > 0)).any():
                break
            np.logical_and(free, ~wrong, out=free)
        step[wrong] = 0.0
        return Proposal(step, -0.5 * inner(step, steepest), orthant_wise=True)
