"""The rest of a course's linear algebra: sums, multiples, transposes and inverses.

Floats keep NumPy's result dtype. Integers give exact int64, or an `OverflowError`.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api.products import as_int64, largest, operand
from fastgd.data.arrays import as_numbers
from fastgd.data.batch import Batch
from fastgd.data.matrices.matrix import KERNEL_DTYPES
from fastgd.data.matrices.products import transpose_into, write_scores
from fastgd.data.tables.matrix import TableMatrix
from fastgd.options import check_count

__all__ = ["add", "combine", "identity", "inverse", "scale", "transpose"]


def combine(coefficients: Sequence[Any], arrays: Sequence[Any]) -> np.ndarray:
    """The sum of coefficients[i] * arrays[i], in one pass. The arrays must all have one shape."""
    factors = as_numbers(coefficients, "coefficients")
    terms = [as_numbers(array, f"arrays[{index}]") for index, array in enumerate(arrays)]
    if factors.shape != (len(terms),) or not terms:
        raise ValueError(
            f"there must be one coefficient for each of at least one array, but coefficients has "
            f"shape {factors.shape} and there are {len(terms)} arrays"
        )
    if len({term.shape for term in terms}) > 1:
        raise ValueError(
            f"the shapes must be equal, but are {', '.join(str(t.shape) for t in terms)}"
        )
    pairs = list(zip(factors.tolist(), terms, strict=True))
    if all(array.dtype.kind in "biu" for array in (factors, *terms)):
        fits = sum(abs(factor) * max(1, largest(term)) for factor, term in pairs) < 2**63
        return as_int64(
            sum(factor * term.astype(np.int64 if fits else object) for factor, term in pairs)
        )
    dtype = np.result_type(*terms, 1.0)
    if dtype.itemsize > 8:
        raise TypeError(f"{dtype} would lose digits: convert it to float64 first")
    order: Any = "F" if all(term.flags.f_contiguous for term in terms) else "C"
    out = np.empty(terms[0].shape, dtype if dtype in KERNEL_DTYPES else float, order)
    if out.size:  # a matrix-vector product, with each array as a column
        columns = TableMatrix((), [term.ravel(order) for term in terms], out.size)
        theta = np.append(0.0, factors.astype(float))[None]
        write_scores(Batch(columns, None, None, None, 0.0), None, theta, out.ravel(order))
    return out.astype(dtype, copy=False)


def add(A: ArrayLike, B: ArrayLike) -> np.ndarray:
    """A + B, for arrays of one shape. Nothing is broadcast."""
    return combine([1, 1], [as_numbers(A, "A"), as_numbers(B, "B")])


def scale(A: ArrayLike, c: ArrayLike) -> np.ndarray:
    """c * A, for a number c."""
    if as_numbers(c, "c").ndim:
        raise ValueError(f"c must be one number, but has shape {np.shape(c)}")
    return combine([c], [as_numbers(A, "A")])


def transpose(A: ArrayLike) -> np.ndarray:
    """A row-major copy of A.T: (n, m) for A of (m, n)."""
    array = operand(as_numbers(A, "A"), "A")
    out = np.empty(array.shape[::-1], array.dtype)
    transpose_into(array, out)
    return out


def identity(n: int) -> np.ndarray:
    """The (n, n) identity matrix, in float64."""
    check_count(n, "n", 0, optional=False)
    return np.eye(n)


def inverse(A: ArrayLike) -> np.ndarray:
    """The inverse of a square matrix, by LAPACK.

    Raises `numpy.linalg.LinAlgError`, a `ValueError`, if A is singular to working precision.
    That is judged with its rows and columns scaled alike, since units are no fault.
    """
    array = operand(as_numbers(A, "A"), "A")
    if array.shape[0] != array.shape[1]:
        raise ValueError(f"only a square matrix has an inverse, but A has shape {array.shape}")
    array = array.astype(np.float32 if array.dtype == np.float32 else float, copy=False)
    if not array.size or not np.isfinite(array).all():
        return np.linalg.inv(array)
    # Powers of two, so that scaling rounds nothing.
    rows = -np.frexp(np.abs(array).max(axis=1))[1][:, None]
    columns = -np.frexp(np.abs(np.ldexp(array, rows)).max(axis=0))[1][None]
    scaled, condition = np.ldexp(array, rows + columns), np.inf
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        result = np.linalg.inv(scaled)
        condition = float(np.linalg.norm(scaled, 1) * np.linalg.norm(result, 1))
    if not condition * np.finfo(array.dtype).eps < 1:
        raise np.linalg.LinAlgError(
            f"A, of shape {array.shape}, is singular to {array.dtype}'s precision: its condition "
            f"number is {condition:.2g}"
        )
    return np.asarray(np.ldexp(result, (rows + columns).T))
