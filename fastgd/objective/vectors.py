"""Arithmetic on whole thetas that stays out of BLAS, whose threads would go on spinning."""

import numpy as np

from fastgd.data.batch import make_batch
from fastgd.data.matrices.matrix import DenseMatrix
from fastgd.data.matrices.products import column_sums, write_scores
from fastgd.kernels.algebra import cholesky

#: Products with more vectors than this are worth BLAS.
_FEW_VECTORS = 8


def inner(left: np.ndarray, right: np.ndarray) -> float:
    """The sum of the products of two float64 arrays of one shape."""
    return float(cholesky.inner(left.ravel(), right.ravel()))


def transposed_product(vectors: np.ndarray, tall: np.ndarray) -> np.ndarray:
    """vectors.T @ tall"""
    if vectors.shape[1] > _FEW_VECTORS or not (vectors.size and tall.size):
        return np.asarray(vectors.T @ tall)
    return column_sums(DenseMatrix(tall), vectors.T)


def tall_product(tall: np.ndarray, vectors: np.ndarray, threaded: bool = False) -> np.ndarray:
    """tall @ vectors. BLAS stays out, however many they are, if `threaded` work is to follow."""
    if (vectors.shape[1] > _FEW_VECTORS and not threaded) or not (vectors.size and tall.size):
        return np.asarray(tall @ vectors)
    out = np.empty((len(tall), vectors.shape[1]))
    theta = np.zeros((vectors.shape[1], 1 + len(vectors)))
    theta[:, 1:] = vectors.T
    write_scores(make_batch(tall), None, theta, out)
    return out
