"""Arithmetic on whole thetas that stays out of BLAS, whose threads would go on spinning."""

import numpy as np

from fastgd.kernels.algebra import cholesky


def inner(left: np.ndarray, right: np.ndarray) -> float:
    """The sum of the products of two float64 arrays of one shape."""
    return float(cholesky.inner(left.ravel(), right.ravel()))
