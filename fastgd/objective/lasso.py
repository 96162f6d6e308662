"""The exact minimum of a quadratic model plus l1, within bounds.

Coordinate descent finds which coefficients are not zero, but crawls on correlated columns. So it
alternates with exact solves on those coefficients, which stop where one would change sign.
"""

import numpy as np

from fastgd.kernels.proximal import coordinate_sweeps
from fastgd.objective.factor import Factor

_ROUNDS, _SWEEPS = 200, 30


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,j->i", matrix, vector))  # not BLAS: its threads would spin


class _Model:
    """gradient·d + ½|root @ d|² + l1·|start + d|, and a point `theta` on it."""

    def __init__(
        self,
        root: np.ndarray,
        start: np.ndarray,
        gradient: np.ndarray,
        l1: np.ndarray,
        lower: np.ndarray,
    ) -> None:
        self.root, self.start, self.gradient, self.l1 = root, start, gradient, l1
        self.kinked = (l1 > 0) | (lower == 0)
        self.theta = start.copy()

    def gain(self, theta: np.ndarray) -> float:
        step = theta - self.start
        first_order = self.gradient * step + self.l1 * (np.abs(theta) - np.abs(self.start))
        return -float(first_order.sum() + 0.5 * (_times(self.root, step) ** 2).sum())

    def slope(self) -> np.ndarray:
        return self.gradient + _times(self.root.T, _times(self.root, self.theta - self.start))

    def reach(self, step: np.ndarray) -> tuple[float, int]:
        """How far along `step` the first coefficient reaches zero, and which."""
        closing = self.kinked & (self.theta * step < 0)
        lengths = np.divide(-self.theta, step, out=np.full(len(step), np.inf), where=closing)
        return float(lengths.min()), int(lengths.argmin())

    def moved(self, step: np.ndarray, length: float) -> np.ndarray:
        """theta + length·step, with each coefficient stopped at zero."""
        theta = self.theta + length * step
        return np.where(self.kinked & (theta * self.theta <= 0), 0.0, theta)

    def slide(self, null: np.ndarray) -> bool:
        """Move along directions that only l1 can tell apart. Returns whether any was taken."""
        moved = False
        for index in range(len(null)):
            terms = self.l1 * np.sign(self.theta) * null[index]
            if abs(terms.sum()) > 1e-9 * np.abs(terms).sum():
                step = -np.sign(terms.sum()) * null[index]
                length, hit = self.reach(step)
                self.theta, moved = self.moved(step, length), True
                self.theta[hit] = 0.0
                null[index + 1 :] -= np.outer(null[index + 1 :, hit] / step[hit], step)
                null[index + 1 :, hit] = 0.0
        return moved

    def solve_support(self, H: np.ndarray) -> None:
        """Go to the minimum over the coefficients that are not zero, dropping any that reach it."""
        while len(free := np.flatnonzero((self.theta != 0) | ~self.kinked)):

            def probe(V: np.ndarray, free: np.ndarray = free) -> tuple[np.ndarray, np.ndarray]:
                image = V @ self.root[:, free].T
                return image @ self.root[:, free], image @ image.T

            factor = Factor(H[np.ix_(free, free)], probe=probe)
            if len(factor.null):
                null = np.zeros((len(factor.null), len(H)))
                null[:, free] = factor.clean_null()
                if self.slide(null):
                    continue
            step = np.zeros(len(H))
            step[free] = -factor.solve((self.slope() + self.l1 * np.sign(self.theta))[None, free])[
                0
            ]
            length, hit = self.reach(step)
            if length >= 1:
                self.theta = self.moved(step, 1.0)
                return
            first = self.moved(step, length)
            first[hit] = 0.0
            further = [self.moved(step, t) for t in (1.0, 0.3, 0.1) if t > length]
            self.theta = max([first, *further], key=self.gain)


def lasso_step(
    root: np.ndarray,
    H: np.ndarray,
    theta: np.ndarray,
    gradient: np.ndarray,
    l1: np.ndarray,
    lower: np.ndarray,
) -> tuple[np.ndarray, float]:
    """The step from theta to the model's minimum, and the model's fall. H is root.T @ root."""
    model, curved = _Model(root, theta, gradient, l1, lower), H.diagonal() > 0
    model.theta[~curved & (l1 > 0)] = 0.0
    slope, best, gain = model.slope(), theta, 0.0
    for _ in range(_ROUNDS):
        coordinate_sweeps(H, slope, model.theta, l1, lower, _SWEEPS)
        model.solve_support(H)
        if (reached := model.gain(model.theta)) <= gain:
            break
        slope, best, gain = model.slope(), model.theta.copy(), reached
        pull = np.where(lower == 0, -slope, np.abs(slope))
        if not ((best == 0) & curved & model.kinked & (pull > l1 * (1 + 1e-13))).any():
            break
    return best - theta, gain
