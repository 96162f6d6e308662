"""SciPy's sparse matrices. CSR is read in place, and other formats are converted to it once."""

import operator
from typing import Any

import numpy as np

from fastgd.data.matrices.matrix import KERNEL_DTYPES, Matrix, Selection
from fastgd.data.matrices.spans import split_rows
from fastgd.kernels.passes.sparse_checks import index_faults
from fastgd.kernels.storage import Sparse, read_only
from fastgd.runtime.threads import fold


def _unsigned(indices: np.ndarray, dtype: Any) -> np.ndarray:
    """A negative index becomes a huge one, which the range check then refuses."""
    return read_only(np.ascontiguousarray(indices, dtype).view(f"u{np.dtype(dtype).itemsize}"))


class SparseMatrix(Matrix):
    is_sparse = True

    def __init__(self, csr: Any) -> None:
        self.csr, self.shape = csr, (int(csr.shape[0]), int(csr.shape[1]))
        wide = max(csr.indices.itemsize, csr.indptr.itemsize) > 4
        index_dtype = np.int64 if wide else np.int32
        self._indices = _unsigned(csr.indices, index_dtype)
        self._starts = _unsigned(csr.indptr, index_dtype)
        self.in_place = csr.dtype in KERNEL_DTYPES and csr.data.flags.c_contiguous
        # A stored cell costs about as much time as four dense ones.
        self.row_bytes = 8 + 32 * len(csr.indices) / max(1, self.shape[0])

    def __reduce__(self) -> Any:
        return SparseMatrix, (self.csr,)

    def part(self, start: int, stop: int) -> Sparse:
        values, indices, starts = self.csr.data, self._indices, self._starts[start : stop + 1]
        if not self.in_place:
            stored = slice(starts[0], starts[-1])
            values, indices = values[stored].astype(np.float64), indices[stored]
            starts = read_only(starts - starts[0])
        return Sparse(read_only(values), indices, starts, stop - start, self.shape[1])

    def take(self, rows: Selection) -> Any:
        return self.csr[rows]

    def filled(self, columns: np.ndarray) -> np.ndarray:
        def count(span: tuple[int, int]) -> np.ndarray:
            stored = self.csr.indices[self.csr.indptr[span[0]] : self.csr.indptr[span[1]]]
            return np.bincount(stored, minlength=self.shape[1])[columns]

        few = min(self.shape[0], 256)  # these rule most columns out
        columns = columns[count((0, few)) == few]
        if not len(columns):
            return columns
        return columns[fold(count, self._spans(), operator.add) == self.shape[0]]

    def storing(self, columns: np.ndarray) -> Matrix:
        gappy = np.setdiff1d(columns, self.filled(columns))
        if not len(gappy):
            return self
        cells, rows = self.csr.tocoo(), self.shape[0]
        zeros = np.repeat(np.arange(rows), len(gappy)), np.tile(gappy, rows)
        places = tuple(np.concatenate(pair) for pair in zip(cells.coords, zeros, strict=True))
        values = np.concatenate([cells.data, np.zeros(len(zeros[0]))])
        # `tocsr` adds up repeated cells, which the CSR constructor of SciPy 1.13.0 does not.
        return SparseMatrix(type(cells)((values, places), shape=self.shape).tocsr())

    def _spans(self) -> list[tuple[int, int]]:
        return split_rows(self.shape[0], self.row_bytes, self.shape[1] * 64)

    def has_repeats(self, name: str) -> bool:
        """Whether a cell is stored twice. Raises if the structure is not safe to read."""
        starts, stored = self.csr.indptr, min(len(self.csr.data), len(self.csr.indices))
        rising = len(starts) == self.shape[0] + 1 and (starts[1:] >= starts[:-1]).all()
        if not rising or starts[0] != 0 or starts[-1] > stored:
            raise ValueError(f"{name} is a damaged sparse matrix: its indptr does not fit its data")
        outside, repeats = fold(lambda s: index_faults(self.part(*s)), self._spans(), np.maximum)
        if outside:
            raise _index_error(name)
        return bool(repeats)


def _index_error(name: str) -> ValueError:
    return ValueError(f"{name} is a damaged sparse matrix: it has an index out of range")


def sparse_matrix(X: Any, name: str = "X") -> SparseMatrix:
    """Check a SciPy matrix or array. SciPy's own conversions would trust its indices too."""
    from scipy import sparse

    if X.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {X.dtype}")
    if X.ndim > 2:
        raise ValueError(f"{name} must be (rows, features), but has shape {X.shape}")
    if X.format == "csc":
        sparse_matrix(X.T, name)
    elif X.format == "bsr":
        X.copy().check_format()
    if X.format not in ("csr", "csc") or X.ndim == 1:
        X = X.tocoo()
        for indices, size in zip(X.coords, X.shape, strict=True):
            if len(indices) != len(X.data) or ((indices < 0) | (indices >= size)).any():
                raise _index_error(name)
        X = X.reshape(-1, 1) if X.ndim == 1 else X
    matrix = SparseMatrix(X if X.format == "csr" else sparse.csr_array(X))
    if matrix.has_repeats(name):
        merged = matrix.csr.astype(np.float64, copy=True)
        merged.has_canonical_format = merged.has_sorted_indices = False
        merged.sum_duplicates()
        return SparseMatrix(merged)
    return matrix
