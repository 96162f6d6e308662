"""The Hessian of a few columns beside many of which no row has two, such as a factor's levels.

The levels' own block is diagonal, or has a small block for each level if the outputs are coupled.
So they are eliminated exactly, and only the Schur complement of the other columns has to be
factored. That is where columns can be nearly collinear, and it gets the same care as a dense
Hessian.
"""

import functools

import numpy as np

from fastgd.data.batch import make_batch
from fastgd.data.matrices.products import gram_matrix
from fastgd.metrics.factor import Factor, Probe
from fastgd.metrics.factored import FactoredMetric
from fastgd.objective.levels import bordered_hessian
from fastgd.objective.problem import Problem

#: Of a level's block, scaled to a unit diagonal, eigenvalues below this are only rounding.
_LEAST_EIGENVALUE = 1e-13


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """BLAS would leave its threads spinning, which only many rows are worth."""
    return np.asarray(left @ right if len(left) > 8 else np.einsum("ij,jk->ik", left, right))


def _inverse_roots(blocks: np.ndarray) -> np.ndarray:
    """For each block B, an R for which RᵀR inverts B wherever it has curvature."""
    diagonals = np.einsum("faa->fa", blocks)
    scales = np.divide(1.0, np.sqrt(diagonals), out=np.zeros(diagonals.shape), where=diagonals > 0)
    if blocks.shape[1] == 1:
        return scales[:, :, None]
    values, vectors = np.linalg.eigh(blocks * scales[:, :, None] * scales[:, None])
    values = np.where(values > _LEAST_EIGENVALUE, values, np.inf)
    return np.asarray(vectors.transpose(0, 2, 1) * scales[:, None] / np.sqrt(values)[:, :, None])


class BorderedFactor(Factor):
    """As `Factor`, for a Hessian that is dense in `kept` and has a block for each row of `levels`.

    Both hold places in a flat theta. `cross` is (levels, outputs, kept).
    """

    def __init__(
        self,
        places: tuple[np.ndarray, np.ndarray],
        parts: tuple[np.ndarray, np.ndarray, np.ndarray],
        sizes: np.ndarray,
        probe: Probe,
    ) -> None:
        (self._kept, self._levels), (corner, cross, blocks) = places, parts
        self._roots, diagonal = _inverse_roots(blocks), np.empty(len(sizes))
        self._border = np.einsum("fab,fbj->faj", self._roots, cross).reshape(-1, len(corner))
        diagonal[self._kept], diagonal[self._levels] = (
            corner.diagonal(),
            np.einsum("faa->fa", blocks),
        )
        self._set_scales(diagonal, sizes)

        def reduced_probe(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            product, measured = probe(self._joined(directions, 0.0))
            rest, whitened = self._split(product)
            return rest, measured - _times(whitened, whitened.T)

        complement = corner - gram_matrix(make_batch(self._border))
        self._inner = inner = Factor(
            complement, sizes[self._kept], reduced_probe, corner.diagonal()
        )
        self.weakest, self.error, self.doubtful = inner.weakest, inner.error, inner.doubtful
        self.null, self.dependent = self._joined(inner.null, 0.0), self._kept[inner.dependent]
        if len(self.null):
            self.null -= self.solve(probe(self.null)[0])

    def _split(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Schur complement's right-hand side, and the levels' own in their unit metric."""
        whitened = np.einsum("fab,mfb->mfa", self._roots, right[:, self._levels])
        whitened = whitened.reshape(len(right), self._levels.size)
        return right[:, self._kept] - _times(whitened, self._border), whitened

    def _joined(self, kept: np.ndarray, whitened: np.ndarray | float) -> np.ndarray:
        left = (whitened - _times(kept, self._border.T)).reshape(len(kept), *self._levels.shape)
        whole = np.empty((len(kept), len(self.varies)))
        whole[:, self._kept] = kept
        whole[:, self._levels] = np.einsum("fab,mfa->mfb", self._roots, left)
        return whole

    def solve(self, right: np.ndarray) -> np.ndarray:
        rest, whitened = self._split(right)
        return self._joined(self._inner.solve(rest), whitened)


class EliminatedMetric(FactoredMetric):
    def __init__(
        self, problem: Problem, theta: np.ndarray, damping: float, levels: np.ndarray
    ) -> None:
        """`levels` says which features are eliminated."""
        super().__init__(problem, theta, damping, None)
        eliminated, outputs = np.append(False, levels), self.block[0]
        corner, cross, blocks = bordered_hessian(problem, theta, damping, levels)
        squares = np.empty(self.block)
        squares[:, ~eliminated] = np.einsum("ajaj->aj", corner)
        squares[:, eliminated] = np.einsum("faa->af", blocks)
        self._set_diagonal(squares)
        mixing = np.eye(outputs) - problem.loss.is_softmax / outputs
        np.einsum("ajbj->abj", corner)[...] += mixing[:, :, None] * self.l2[~eliminated]
        blocks += mixing * self.l2[eliminated, None, None]
        if problem.loss.is_softmax:
            self.grounded = np.arange(outputs)[:, None] == squares.argmax(axis=0)
            kept, own = self.grounded[:, ~eliminated], self.grounded[:, eliminated].T
            corner[kept] = corner[:, :, kept] = cross[own] = cross[:, :, kept] = 0.0
            blocks[own] = blocks.transpose(0, 2, 1)[own] = 0.0
        places = np.arange(self.side).reshape(self.block)
        self._places = places[:, ~eliminated].ravel(), places[:, eliminated].T
        side = len(self._places[0])
        self._parts = corner.reshape(side, side), cross.reshape(-1, outputs, side), blocks

    @functools.cached_property
    def factor(self) -> Factor:
        return BorderedFactor(self._places, self._parts, self._sizes, self._probe)
