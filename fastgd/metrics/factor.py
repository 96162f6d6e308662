"""A triangular root of a Hessian, as accurate as a QR factor of the data, and its null space.

A Gram matrix squares the condition number, so its Cholesky factor is trusted only down to small
pivots. Each variable that is left gives a doubtful direction, whose curvature is then measured on
the rows themselves by `probe`. Well-conditioned data never pays for this.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgd.kernels.algebra.cholesky import pivoted_root, substitute
from fastgd.kernels.algebra.triangular import plain_root, solve_in_place
from fastgd.kernels.products.gram import mirrored
from fastgd.metrics.metric import EPSILON
from fastgd.objective.vectors import inner

#: A pivot with less of its variable left than this has fewer than five good digits.
TRUSTED = 1e-10
#: The sizes from which no pivoting is tried first, and from which LAPACK's threads pay.
_PLAIN_SIZE, _LAPACK_SIZE, _LAPACK_PLAIN_SIZE = 100, 700, 1400
#: Directions V, one in each row, to V @ H and V @ H @ V.T.
Probe = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class PlainFactor:
    """A's root without pivoting, which is several times faster. It has none if `weakest` is 0."""

    def __init__(self, A: np.ndarray) -> None:
        if len(A) < _LAPACK_PLAIN_SIZE:
            self.root = np.zeros(A.shape)
            definite = plain_root(np.ascontiguousarray(A), self.root)
        else:
            from scipy.linalg import lapack

            lower, failed = lapack.dpotrf(A.T, lower=True)
            self.root, definite = lower.T, not failed
        #: About the least eigenvalue of A scaled to a unit diagonal, by inverse iteration.
        self.weakest = 0.0
        if definite:
            unit, probe = np.sqrt(A.diagonal()), np.sin(np.arange(1.0, len(A) + 1) ** 2)[None]
            first = unit * self.solve(unit * probe)
            second = unit * self.solve(unit * first)
            self.weakest = min(1.0, math.sqrt(inner(first, first) / inner(second, second)))

    def solve(self, right: np.ndarray) -> np.ndarray:
        """A⁻¹ b for each row b of `right`."""
        solve_in_place(self.root, out := np.array(right, order="C"))
        return out

    def inverse(self) -> np.ndarray:
        from scipy.linalg import lapack

        upper = lapack.dpotri(self.root.T, lower=True)[0].T
        return np.asarray(mirrored(upper.ravel(), len(upper), False))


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
    """H = root.T @ root. `sizes` is each variable's root mean square before it was centred.

    If H is a Schur complement, `diagonal` is the one that it has been subtracted from.
    """

    def __init__(
        self,
        H: np.ndarray,
        sizes: np.ndarray | None = None,
        probe: Probe | None = None,
        diagonal: np.ndarray | None = None,
    ) -> None:
        self._set_scales(H.diagonal() if diagonal is None else diagonal, sizes)
        least, scale = TRUSTED, self.diagonal
        if sizes is not None and len(
            H
        ):  # far off centre, a column's own rounding may be all that is left
            least = min(max(least, 16 * ((self.rounding**2 / scale) * self.varies).max()), 1e-4)
        self._plain = self._unpivoted(H, 10 * least) if len(H) >= _PLAIN_SIZE else None
        if self._plain:
            self.order = np.flatnonzero(self.varies)
            self.root = self._plain.root if self.varies.all() else self._plain.root[self.order]
            #: The least share of a variable that no other explains: about 1 / the condition number.
            self.weakest = self._plain.weakest
        else:
            self.root, self.order = _cholesky(H, scale, least)
            last = self.order[-1] if len(self.order) else None
            self.weakest = 1.0 if last is None else float(self.root[-1, last] ** 2 / scale[last])
        #: About the relative error of a solution.
        self.error = 64 * EPSILON / self.weakest
        #: Directions that change no score, one in each row.
        self.null = np.empty((0, len(H)))
        self.doubtful = len(self.order) < np.count_nonzero(self.varies)
        #: For each of those, the variable that only it has.
        self.dependent = np.empty(0, np.intp)
        if self.doubtful and probe:
            self._resolve(H, probe)

    def _set_scales(self, diagonal: np.ndarray, sizes: np.ndarray | None) -> None:
        self.varies = diagonal > 0
        self.diagonal = np.where(self.varies, diagonal, 1.0)
        #: How far rounding the data alone could move each column of the root.
        self.rounding = 4 * EPSILON * (np.sqrt(np.abs(diagonal)) if sizes is None else sizes)

    def _unpivoted(self, H: np.ndarray, least: float) -> PlainFactor | None:
        """The plain factor, if H is well conditioned. A variable that never varies stands alone."""
        if not self.varies.all():
            H, flat = H.copy(), np.flatnonzero(~self.varies)
            H[flat] = H[:, flat] = 0.0
            H[flat, flat] = 1.0
        plain = PlainFactor(H)
        plain.weakest *= (H.diagonal() / self.diagonal).min()
        return plain if plain.weakest > least else None

    def solve(self, right: np.ndarray) -> np.ndarray:
        """H⁻¹ b for each row b of `right`. Variables that others can stand in for stay zero."""
        if self._plain:
            return self._plain.solve(right * self.varies)
        return np.asarray(substitute(self.root, self.order, np.ascontiguousarray(right)))

    def residuals(self, gradients: np.ndarray) -> np.ndarray:
        """For each row g of `gradients`, the r for which r @ root is g, but for rounding."""
        from scipy.linalg import solve_triangular

        if not len(self.order):
            return np.empty((len(gradients), 0))
        pivots, right = self.root[:, self.order], gradients[:, self.order]
        return np.asarray(solve_triangular(pivots, right.T, trans="T", check_finite=False).T)

    def _noise(self, directions: np.ndarray) -> np.ndarray:
        """The curvature that rounding the data alone would give each direction."""
        return np.asarray((np.abs(directions) @ self.rounding) ** 2)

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
            doubt = TRUSTED * before + self.error * np.abs(before - own.diagonal())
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
        self.null, self.dependent = V, rest

    def overlooks(self, gradient: np.ndarray, cost: float) -> bool:
        """Whether J slopes, beyond rounding, along a direction that has no curvature here."""
        if not self.varies.all() and gradient[:, ~self.varies].any():
            return True
        slopes = gradient @ self.null.T
        return bool(slopes.size and (slopes**2 > abs(cost) * self._noise(self.null)).any())

    def clean_null(self) -> np.ndarray:
        """`null` without the entries that are only rounding, which rescaling would magnify."""
        parts = np.abs(self.null) * np.sqrt(self.diagonal)
        rounding = np.minimum(
            16 * np.sqrt(self._noise(self.null) / self.weakest), 1e-7 * parts.max(axis=1, initial=0)
        )
        return np.where(parts > rounding[:, None], self.null, 0.0)
