"""L-BFGS: correcting a metric with what recent steps showed of the curvature."""

from collections.abc import Callable

import numpy as np

from fastgd.kernels.directions import rewind, unwind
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

    def direction(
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
