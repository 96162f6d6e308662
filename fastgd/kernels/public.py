"""The kernels that users call from their own compiled code.

They take float32 or float64 arrays of any layout; one that is not contiguous is copied. They check
shapes, run on the calling thread, and hold no lock.
"""

import functools
from typing import Any

import numpy as np
from numba import intp, types
from numba.core.errors import TypingError

from fastgd.kernels.algebra.cholesky import pivoted_root, substitute
from fastgd.kernels.passes import fused
from fastgd.kernels.products import matrix_products, vector_products
from fastgd.kernels.products.gram import dense_gram, mirrored
from fastgd.kernels.products.thin_gram import MOST_THIN
from fastgd.kernels.simd.scalars import greater
from fastgd.kernels.storage import NOTHING, Columns, Rows
from fastgd.losses.compiled import block_loss
from fastgd.losses.elementary import exp as exp
from fastgd.losses.elementary import log as log
from fastgd.losses.loss import Loss, as_loss
from fastgd.runtime.jit import LINKS_CALLBACKS, allocating_by_type, kernel, linked_address


@allocating_by_type
def _storage(A: Any) -> Any:
    def of_columns(A: Any) -> Any:
        rows, columns = A.shape
        return Columns(A.T.reshape(A.size), rows, rows, columns, intp(0), np.empty(0, np.intp))

    def of_rows(A: Any) -> Any:
        rows, columns = A.shape
        return Rows(np.ascontiguousarray(A).reshape(A.size), columns, rows, columns, intp(0))

    if not isinstance(A, types.Array) or A.ndim != 2 or not isinstance(A.dtype, types.Float):
        raise TypingError(f"a matrix must be a 2-D array of float32 or float64, not {A}")
    return of_columns if A.layout == "F" else of_rows


@kernel
def _as_row(values: Any, lead: int) -> Any:
    """A (1, lead + n) float64 copy of a vector, after `lead` zeros."""
    out = np.zeros((1, lead + len(values)))
    for i in range(len(values)):
        out[0, lead + i] = values[i]
    return out


@kernel
def matvec(A: Any, x: Any) -> Any:
    """A @ x in A's dtype, for A of (m, n) and x of (n,)."""
    if len(x) != A.shape[1]:
        raise ValueError("matvec: x needs one value for each column of A")
    out = np.empty(len(A), A.dtype)
    vector_products.scores(_storage(A), None, _as_row(x, 1), np.empty(0), out, True)
    return out


@kernel
def matmul(A: Any, B: Any) -> Any:
    """A @ B in A's dtype, for A of (m, k) and B of (k, n)."""
    (rows, depth), columns, zero = A.shape, B.shape[1], np.intp(0)
    if len(B) != depth:
        raise ValueError("matmul: B needs one row for each column of A")
    out = np.zeros(rows * columns, A.dtype)
    if out.size and depth:
        matrix_products.product(
            _storage(A), _storage(B), out, (zero, rows), (zero, columns), (zero, depth)
        )
    return out.reshape(rows, columns)


@functools.cache
def _for_loss(loss: Loss) -> Any:
    loss.compiled()
    address, parameter = linked_address(block_loss(loss.formula, loss.key)[0]), loss.parameter

    def cost_and_gradient(X: Any, y: Any, theta: Any) -> Any:
        """J and its gradient, for X of (m, n), y of (m,) and theta of (1 + n,), intercept first."""
        if len(y) != len(X) or not len(X) or len(theta) != 1 + X.shape[1]:
            raise ValueError(
                "cost_and_gradient: X must be (m, n), y (m,) and theta (1 + n,), with m > 0"
            )
        none, strengths = np.empty(0), np.zeros((2, len(theta)))
        rows, weight = _storage(X), float(len(X))
        return fused.objective(
            rows,
            _as_row(y, 0),
            none,
            none,
            address(),
            parameter,
            weight,
            strengths,
            len(X) > 0,
            theta,
        )

    cost_and_gradient.__qualname__ = f"cost_and_gradient_{loss.key}_{parameter.hex()}"
    return kernel(cost_and_gradient, cache=loss.is_built_in and LINKS_CALLBACKS)


def for_loss(loss: Any) -> Any:
    """The `cost_and_gradient` kernel of another loss. Call this from Python, outside your kernel.

    `loss` is as in `fit`. y is not checked: for "logistic" it must be 0 or 1.
    """
    return _for_loss(as_loss(loss))


cost_and_gradient = for_loss("squared")


@kernel
def least_squares(X: Any, y: Any) -> Any:
    """The theta of (1 + n,) that minimises the squared loss, for X of (m, n) and y of (m,).

    It solves the centred normal equations. A column that the others explain to ten digits of its
    variance gets no coefficient; `fit` resolves those too.
    """
    if len(y) != len(X) or not len(X):
        raise ValueError("least_squares: X must be (m, n) and y (m,), with m > 0")
    size, ones, work = 1 + X.shape[1], len(X) > 0, np.empty((4, greater(len(y), 1 + X.shape[1])))
    targets, shift, scale, least = work[:1], work[1], work[2][:size], work[3]
    for i in range(len(y)):
        targets[0, i] = y[i]
    for j in range(size):
        shift[j], scale[j], least[j] = X[0, j] if j < size - 1 else 0.0, 1.0, 1e-10
    operands = _storage(X), shift, NOTHING, targets, targets[0], ones
    upper = dense_gram(*operands, None) if size < MOST_THIN else dense_gram(*operands, least)
    sums = mirrored(upper, size + 1, ones)
    for j in range(size + 1):
        if not np.isfinite(sums[j, j]):
            return np.full(size, np.nan)
        if j < size and sums[j, j] > 0:
            scale[j] = sums[j, j]
    root, order = pivoted_root(sums, scale, least)
    theta = substitute(root, order, sums[size:, :size])[0]
    theta[0] += targets[0, 0]
    for j in range(1, size):
        theta[0] -= shift[j - 1] * theta[j]
    return theta
