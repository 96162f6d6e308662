"""A triangular root of a Hessian, as accurate as a QR factor of the data, and its null space.

A Gram matrix squares the condition number, so its Cholesky factor is trusted only down to small
pivots. Each variable that is left gives a doubtful direction, whose curvature is then measured on
the rows themselves by `probe`. Well-conditioned data never pays for this.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastgd.kernels.cholesky import pivoted_root, substitute

EPSILON = float(np.finfo(float).eps)
#: A pivot with less of its variable left than this has fewer than five good digits.
_TRUSTED = 1e-10
_LAPACK_SIZE = 700
#: Directions V, one in each row, to V @ H and V @ H @ V.T.
Probe = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _unpivoted(A: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray, float] | None:
    """A root, its order and its `weakest`, for a large A that is plainly well conditioned."""
    from scipy.linalg import lapack

    unit = np.sqrt(scale)
    lower, failed = lapack.dpotrf(_scaled(A, unit).T, lower=True, overwrite_a=True)
    # With the norm given as 1, this estimates the smallest eigenvalue, and tends to err low.
    weakest = 0.0 if failed else float(lapack.dpocon(lower, 1.0, "L")[0])
    return (
        (np.multiply(lower.T, unit, out=lower.T), np.arange(len(A)), weakest)
        if weakest > 1e-5
        else None
    )


def _scaled(A: np.ndarray, unit: np.ndarray) -> np.ndarray:
    scaled = A / unit
    scaled /= unit[:, None]
    return np.asarray(scaled)


def _cholesky(A: np.ndarray, scale: np.ndarray, least: Any) -> tuple[np.ndarray, np.ndarray]:
    """As `pivoted_root`. LAPACK is worth its spinning threads only for a large matrix."""
    if len(A) < _LAPACK_SIZE or np.ndim(least):
        return pivoted_root(np.ascontiguousarray(A), scale, np.full(len(A), least))  # type: ignore[no-any-return]
    from scipy.linalg import lapack

    unit = np.sqrt(scale)
    lower, pivots, rank, _ = lapack.dpstrf(_scaled(A, unit).T, least, lower=True, overwrite_a=True)
    root = np.triu(lower.T[:rank]).take(np.argsort(pivots), axis=1)
    root *= unit
    return root, pivots[:rank].astype(np.intp) - 1


class Factor:
    """H = root.T @ root. `sizes` is each variable's root mean square before it was centred."""

    def __init__(
        self, H: np.ndarray, sizes: np.ndarray | None = None, probe: Probe | None = None
    ) -> None:
        diagonal = H.diagonal()
        self.varies = diagonal > 0
        self.diagonal = scale = np.where(self.varies, diagonal, 1.0)
        self._rounding = 4 * EPSILON * (np.sqrt(np.abs(diagonal)) if sizes is None else sizes)
        least = _TRUSTED
        if sizes is not None:  # far off centre, a column's own rounding may be all that is left
            least = min(max(least, 16 * ((self._rounding**2 / scale) * self.varies).max()), 1e-4)
        plain = _unpivoted(H, scale) if len(H) >= _LAPACK_SIZE and least < 1e-5 else None
        self.root, self.order = plain[:2] if plain else _cholesky(H, scale, least)
        last = self.order[-1] if len(self.order) else None
        #: The least share of a variable that no other explains: about 1 / the condition number.
        self.weakest = 1.0 if last is None else float(self.root[-1, last] ** 2 / scale[last])
        self.weakest = min(1.0, plain[2]) if plain else self.weakest
        #: About the relative error of a solution.
        self.error = 64 * EPSILON / self.weakest
        #: Directions that change no score, one in each row, and the variable that each moves by 1.
        self.null, self.redundant = np.empty((0, len(H))), np.empty(0, np.intp)
        self.doubtful = len(self.order) < np.count_nonzero(self.varies)
        if self.doubtful and probe:
            self._resolve(H, probe)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """H⁻¹ b for each row b of `right`. Variables that others can stand in for stay zero."""
        return np.asarray(substitute(self.root, self.order, np.ascontiguousarray(right)))

    def _noise(self, directions: np.ndarray) -> np.ndarray:
        """The curvature that rounding the data alone would give each direction."""
        return np.asarray((np.abs(directions) @ self._rounding) ** 2)

    def _resolve(self, H: np.ndarray, probe: Probe) -> None:
        rest = np.setdiff1d(np.flatnonzero(self.varies), self.order)
        V = -self.solve(H[rest])
        V[np.arange(len(rest)), rest] = 1.0
        for _ in range(4):
            product, measured = probe(V)
            explained = self.solve(product)  # what rounding left of the trusted directions in V
            V -= explained
            own = measured - explained @ product.T
            self.root[:, rest] -= self.root @ V.T
            noise, before = self._noise(V), measured.diagonal()
            doubt = _TRUSTED * before + self.error * np.abs(before - own.diagonal())
            root, order = _cholesky(own, noise, np.maximum(1.0, doubt / noise))
            others = np.setdiff1d(np.arange(len(rest)), order)
            if len(order):
                rows = np.zeros((len(order), len(H)))
                rows[:, rest] = root
                pivots = root[np.arange(len(order)), order] ** 2
                self.root, self.order = (
                    np.vstack([self.root, rows]),
                    np.append(self.order, rest[order]),
                )
                self.weakest = min(self.weakest, (pivots / self.diagonal[rest[order]]).min())
                self.error = max(self.error, np.sqrt(noise[order] / pivots).max())
            V, rest = V[others] - substitute(root, order, own[others]) @ V, rest[others]
            if (doubt[others] <= noise[others]).all():
                break
        self.null, self.redundant = V, rest

    def overlooks(self, gradient: np.ndarray, cost: float) -> bool:
        """Whether J slopes, beyond rounding, along a direction that has no curvature here."""
        if not self.varies.all() and gradient[:, ~self.varies].any():
            return True
        slopes = gradient @ self.null.T
        return bool(slopes.size and (slopes**2 > abs(cost) * self._noise(self.null)).any())

    def clean_null(self) -> np.ndarray:
        """`null` without the entries that are only rounding, which rescaling would magnify."""
        parts = np.abs(self.null) * np.sqrt(self.diagonal)
        blur = np.minimum(
            16 * np.sqrt(self._noise(self.null) / self.weakest), 1e-7 * parts.max(axis=1)
        )
        return np.where(parts > blur[:, None], self.null, 0.0)
