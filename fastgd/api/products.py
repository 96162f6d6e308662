"""Matrix products, with NumPy's meanings, on fastgd's kernels and threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api.types import MatrixLike
from fastgd.data.arrays import as_numbers, as_vector, is_sparse
from fastgd.data.batch import Batch, as_matrix
from fastgd.data.matrices import products
from fastgd.data.matrices.matrix import KERNEL_DTYPES, DenseMatrix, Matrix
from fastgd.errors import interruptible

#: A Gram matrix of this many columns takes 8 GB.
MOST_GRAM_COLUMNS = 32_768
#: Sparse products work on this many vectors at a time, whose rows then stay in cache.
_VECTORS_AT_ONCE = 32


def operand(value: Any, name: str, dimensions: tuple[int, ...] = (2,)) -> Any:
    array = value if is_sparse(value) else as_numbers(value, name)
    if array.ndim not in dimensions:
        kind = "a matrix" if dimensions == (2,) else "a matrix or a vector"
        raise ValueError(f"{name} must be {kind}, but has shape {array.shape}")
    return array


def checked_out(out: Any, shape: tuple[int, ...], dtype: Any, inputs: dict[str, Any]) -> np.ndarray:
    """`out` if it can take the result, or a new array if it is None."""
    if out is None:
        return np.empty(shape, dtype)
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(
            f"out has shape {out.shape} and dtype {out.dtype}, but the result has shape {shape} "
            f"and dtype {np.dtype(dtype)}"
        )
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    for name, value in inputs.items():
        if np.shares_memory(out, value.data if is_sparse(value) else value):
            raise ValueError(f"out, of shape {out.shape}, overlaps {name}, of shape {value.shape}")
    return out


def largest(array: Any) -> int:
    """The greatest magnitude among integers."""
    return max(-int(array.min()), int(array.max())) if 0 not in array.shape else 0


def as_int64(exact: Any) -> np.ndarray:
    """Python's unbounded integers as int64, or an error."""
    try:
        return np.asarray(exact).astype(np.int64)
    except OverflowError:
        raise OverflowError(
            "the integer result does not fit in int64: convert the inputs to floats if rounding "
            "is acceptable"
        ) from None


@interruptible
def _compute(
    floating: Callable[..., None],
    exact: Callable[..., Any],
    inputs: dict[str, Any],
    terms: int,
    shape: Any,
    out: Any,
) -> np.ndarray:
    """Run `floating(*inputs, out)` in the right dtype. Each result is a sum of `terms` products.

    Integers give int64: through float64 where that is exact, and otherwise through `exact`.
    """
    arrays = list(inputs.values())
    dtype = np.result_type(*(array.dtype for array in arrays)).newbyteorder("=")
    whole = all(array.dtype.kind in "biu" for array in arrays)
    if dtype.itemsize > 8:
        raise TypeError(f"{dtype} would lose digits: convert it to float64 first")
    out = checked_out(out, shape, np.int64 if whole else dtype, inputs)
    if not (out.size and terms):
        out[...] = 0
    elif whole and (bound := terms * np.prod([largest(a) for a in arrays], dtype=object)) >= 2**53:
        dense = (a.toarray() if is_sparse(a) else a for a in arrays)
        out[...] = as_int64(
            exact(*(a.astype(np.int64 if bound < 2**63 else object) for a in dense))
        )
    elif out.dtype in KERNEL_DTYPES and out.flags.c_contiguous and out.flags.aligned:
        floating(*arrays, out)
    else:
        floating(*arrays, own := np.empty(shape, dtype if dtype in KERNEL_DTYPES else float))
        out[...] = own
    return out


def _scores(X: Matrix, vectors: np.ndarray, out: np.ndarray) -> None:
    theta = np.zeros((len(vectors), 1 + X.shape[1]))
    theta[:, 1:] = vectors
    products.write_scores(Batch(X, None, None, None, 0.0), None, theta, out)


def _sums(X: Matrix, vectors: np.ndarray, out: np.ndarray) -> None:
    out[...] = products.column_sums(X, vectors).T.reshape(out.shape)


def _times_vectors(A: Any, B: np.ndarray, out: np.ndarray) -> None:
    """out = A @ B by the vector kernels, which share out their matrix's longer side."""
    vectors = B.reshape(len(B), -1).T
    flipped = A.format == "csc" if is_sparse(A) else A.shape[1] > A.shape[0]
    X, method = (as_matrix(A.T, "A"), _sums) if flipped else (as_matrix(A, "A"), _scores)
    if len(vectors) <= _VECTORS_AT_ONCE:
        return method(X, vectors, out)
    for at in range(0, len(vectors), _VECTORS_AT_ONCE):
        part = vectors[at : at + _VECTORS_AT_ONCE]
        method(X, part, own := np.empty((len(out), len(part)), out.dtype))
        out[:, at : at + len(part)] = own
    return None


def _product(A: Any, B: Any, out: np.ndarray) -> None:
    if is_sparse(B) or A.ndim == 1 or (A.shape[0] == 1 and not is_sparse(A) and B.ndim == 2):
        own = (
            out.reshape(-1)
            if A.ndim == 1 or len(out) == 1
            else np.empty(out.shape[::-1], out.dtype)
        )
        _times_vectors(B.T if B.ndim == 2 else B[None], A.T, own)
        if own.ndim == 2:
            out[...] = own.T
    elif is_sparse(A) or B.ndim == 1 or B.shape[1] == 1:
        _times_vectors(A, B, out)
    else:
        products.multiply(np.asarray(A, out.dtype), np.asarray(B, out.dtype), out)


def _multiply(inputs: dict[str, Any], transpose: bool, out: Any) -> np.ndarray:
    (left, A), (right, B) = inputs.items()
    if is_sparse(A) and is_sparse(B):
        raise TypeError("the product of two sparse matrices is sparse: use SciPy's A @ B")
    shape = A.shape[::-1] if transpose else A.shape
    if shape[-1] != B.shape[0]:
        side = "rows" if transpose else "columns"
        raise ValueError(
            f"{left} has shape {A.shape} and {right} has shape {B.shape}: the {shape[-1]} {side} "
            f"of {left} do not match the {B.shape[0]} rows of {right}"
        )
    if transpose:
        inputs = {left: A.T, right: B}
    return _compute(_product, np.matmul, inputs, B.shape[0], shape[:-1] + B.shape[1:], out)


def _vector(value: Any, name: str) -> np.ndarray:
    array = as_numbers(value, name)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise ValueError(f"{name} must be a vector, but has shape {array.shape}: use matmul")
    return array


def matvec(A: MatrixLike, x: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
    """A @ x, for a dense or sparse A of (m, n) and x of (n,). The result is (m,)."""
    return _multiply({"A": operand(A, "A"), "x": _vector(x, "x")}, False, out)


def rmatvec(A: MatrixLike, r: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
    """A.T @ r, for a dense or sparse A of (m, n) and r of (m,). The result is (n,)."""
    return _multiply({"A": operand(A, "A"), "r": _vector(r, "r")}, True, out)


def matmul(A: MatrixLike, B: MatrixLike, out: np.ndarray | None = None) -> np.ndarray:
    """A @ B, for A of (m, k) and B of (k, n). The result is (m, n).

    Either may be a vector, and one may be sparse.
    """
    return _multiply({"A": operand(A, "A", (1, 2)), "B": operand(B, "B", (1, 2))}, False, out)


def _gram(A: Any, _: Any, *rest: np.ndarray) -> None:
    *weights, out = rest
    X = as_matrix(A, "A")
    single = out.dtype == np.float32 and isinstance(X, DenseMatrix)
    batch = Batch(X, None, weights[0] if weights else None, None, 0.0)
    out[...] = products.gram_matrix(batch, np.float32 if single else np.float64)


def gram(A: MatrixLike, weights: ArrayLike | None = None) -> np.ndarray:
    """A.T @ diag(weights) @ A, for a dense or sparse A of (m, n). The result is (n, n)."""
    A = operand(A, "A")
    rows, columns = A.shape
    if columns > MOST_GRAM_COLUMNS:
        raise ValueError(
            f"A has {columns:,} columns, over a Gram matrix's limit of {MOST_GRAM_COLUMNS:,}"
        )
    inputs = {"A.T": A, "A": A}
    if weights is not None:
        inputs["weights"] = as_vector(as_numbers(weights, "weights"), "weights", rows, "row of A")

    def exact(left: Any, right: Any, scale: Any = 1) -> Any:
        return (left.T * scale) @ right

    return _compute(_gram, exact, inputs, rows, (columns, columns), None)
