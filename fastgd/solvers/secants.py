"""L-BFGS: correcting a metric with what recent steps showed of the curvature."""

import collections
from collections.abc import Callable

import numpy as np

from fastgd.objective.problem import Point
from fastgd.objective.vectors import inner


class Secants:
    def __init__(self, most: int) -> None:
        self._pairs: collections.deque[tuple[np.ndarray, np.ndarray, float]]
        self._pairs = collections.deque(maxlen=most)

    def __len__(self) -> int:
        return len(self._pairs)

    def clear(self) -> None:
        self._pairs.clear()

    def add(self, before: Point, after: Point) -> None:
        step, change = after.theta - before.theta, after.gradient - before.gradient
        if (curvature := inner(step, change)) > 0:
            self._pairs.append((step, change, curvature))

    def direction(
        self,
        gradient: np.ndarray,
        solve: Callable[[np.ndarray], np.ndarray],
        rescale: bool = False,
        free: np.ndarray | None = None,
    ) -> np.ndarray:
        """The quasi-Newton step in the `free` entries. `rescale` suits a metric of unsure size."""
        pairs = list(self._pairs)
        if free is not None:
            pairs = [(step * free, change * free, 0.0) for step, change, _ in pairs]
            pairs = [(s, c, own) for s, c, _ in pairs if (own := inner(s, c)) > 0]
        rest, shares = -gradient, []
        for step, change, curvature in reversed(pairs):
            shares.append(inner(step, rest) / curvature)
            rest -= shares[-1] * change
        direction = solve(rest)
        if rescale and pairs:
            _, change, curvature = pairs[-1]
            direction *= curvature / max(inner(change, solve(change)), 1e-300)
        for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
            direction += (share - inner(change, direction) / curvature) * step
        return direction
