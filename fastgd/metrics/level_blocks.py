"""The eliminated levels' own block of a Hessian. Vectors are columns, with a row for each level."""

from typing import Protocol

import numpy as np

from fastgd.data.batch import make_batch
from fastgd.data.matrices.products import gram_matrix

#: Of a level's block, scaled to a unit diagonal, eigenvalues below this are only rounding.
_LEAST_EIGENVALUE = 1e-13


class LevelBlock(Protocol):
    #: Whether its solutions are exact but for rounding.
    exact: bool

    def solve(self, right: np.ndarray, cost: float | None = None) -> np.ndarray:
        """The inverse times `right`. For a gradient, J as `cost` says how exact it must be."""

    def project(
        self, cross: np.ndarray, right: np.ndarray, cost: float | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """P, the inverse times `cross`, which it may overwrite; crossᵀP; and `solve` of `right`."""


class Separate:
    """Levels of which no row has two. Each has a (outputs, outputs) block of its own."""

    exact = True

    def __init__(self, blocks: np.ndarray) -> None:
        diagonals = np.einsum("faa->fa", blocks)
        scales = np.divide(
            1.0, np.sqrt(diagonals), out=np.zeros(diagonals.shape), where=diagonals > 0
        )
        #: For each block, an R for which RᵀR inverts it wherever it has curvature.
        self._roots = scales[:, :, None]
        if blocks.shape[1] > 1:
            values, vectors = np.linalg.eigh(blocks * scales[:, :, None] * scales[:, None])
            values = np.where(values > _LEAST_EIGENVALUE, values, np.inf)
            self._roots = vectors.transpose(0, 2, 1) * scales[:, None] / np.sqrt(values)[:, :, None]

    def _times(self, values: np.ndarray, transposed: bool, out: np.ndarray | None) -> np.ndarray:
        if self._roots.shape[1] == 1:
            return np.asarray(np.multiply(values, self._roots[:, 0], out=out))
        parts = values.reshape(*self._roots.shape[:2], -1)
        product = np.einsum("fba,fbj->faj" if transposed else "fab,fbj->faj", self._roots, parts)
        return np.asarray(product.reshape(values.shape))

    def solve(self, right: np.ndarray, cost: float | None = None) -> np.ndarray:
        return self._times(whitened := self._times(right, False, None), True, whitened)

    def project(
        self, cross: np.ndarray, right: np.ndarray, cost: float | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        whitened = self._times(cross, False, cross)
        explained = gram_matrix(make_batch(whitened)) if cross.size else np.empty((0, 0))
        return self._times(whitened, True, whitened), explained, self.solve(right)
