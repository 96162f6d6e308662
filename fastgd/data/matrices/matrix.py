"""A matrix in memory, as the passes need it, and its dense kind."""

import abc
from typing import Any

import numpy as np

from fastgd.data.arrays import as_numbers, bad_cell, describe, first_true
from fastgd.data.matrices.spans import split_rows
from fastgd.errors import BadRow
from fastgd.kernels.products.block import STRETCH_BYTES
from fastgd.kernels.storage import NO_ADDRESSES, Columns, Rows, Storage, read_only
from fastgd.runtime.threads import for_each

KERNEL_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))
Selection = slice | np.ndarray
#: Neighbouring rows are sampled in runs of a multiple of this, since they share cache lines.
RUN = 16


class Matrix(abc.ABC):
    shape: tuple[int, int]
    #: The bytes that a kernel reads for a row.
    row_bytes: float
    #: Whether kernels read the user's own memory. If not, `part` converts each time.
    in_place: bool
    is_sparse = row_major = column_major = False
    #: As `Table.factors`, if the last columns are held as codes.
    factors: np.ndarray | None = None

    @property
    def dense_columns(self) -> int:
        """The columns before those."""
        return self.shape[1]

    @property
    def least_span_bytes(self) -> int:
        """Memory serves the runs of a column poorly if they are short."""
        return STRETCH_BYTES // 2 * self.shape[1] * self.column_major

    @abc.abstractmethod
    def part(self, start: int, stop: int) -> Storage:
        """A range of rows, for a kernel."""

    @abc.abstractmethod
    def take(self, rows: Selection) -> Any:
        """Some rows, as a NumPy array or a SciPy sparse array."""

    def subset(self, rows: Selection) -> Any:
        """Some rows, in a form that is as quick to read as this."""
        return self.take(rows)

    def stacked(self, below: list[Matrix]) -> Any:
        """These rows and then those of the others, in such a form."""
        cells = [matrix.take(slice(None)) for matrix in (self, *below)]
        if not any(matrix.is_sparse for matrix in (self, *below)):
            return np.concatenate(cells)
        from scipy import sparse

        return sparse.vstack([sparse.csr_array(part) for part in cells], format="csr")

    def take_columns(self, columns: np.ndarray) -> Any:
        """A copy of some columns, laid out so that the same kernels read it."""
        cells = self.take(slice(None))
        return cells.take(columns, axis=1) if self.row_major else cells[:, columns]

    def dense(self, rows: Selection) -> np.ndarray:
        """Some rows, as a row-major float64 array."""
        taken = self.take(rows)
        return np.ascontiguousarray(taken.toarray() if self.is_sparse else taken, np.float64)

    def storing(self, columns: np.ndarray) -> Matrix:
        """The same matrix, with a stored cell in every row of `columns`, so they can be shifted."""
        return self

    def filled(self, columns: np.ndarray) -> np.ndarray:
        """Those of `columns` that have a stored cell in every row."""
        return columns

    def bad_cell(self, value: float, row: int, column: int) -> BadRow:
        return bad_cell("X", describe(value), (row, column))

    def refuse_non_finite(self) -> None:
        """The slow search for a cell to name, once a sum has come out as not finite."""
        for start, stop in split_rows(self.shape[0], self.row_bytes):
            cells = self.take(slice(start, stop))
            values = cells.data if self.is_sparse else cells
            if not (finite := np.isfinite(values)).all():
                index = first_true(~finite)
                row, column = index if len(index) == 2 else (c[index] for c in cells.tocoo().coords)
                raise self.bad_cell(values[index], start + int(row), int(column))


def in_place_storage(array: np.ndarray) -> Rows | Columns | None:
    """A kernel's view of a 2-D array, if its dtype and strides allow one."""
    (rows, columns), flags = array.shape, array.flags
    if array.dtype not in KERNEL_DTYPES:
        return None
    if flags.c_contiguous and columns != 1:
        return Rows(read_only(array.ravel()), columns, rows, columns)
    if flags.f_contiguous:
        return Columns(read_only(array.ravel("F")), rows, rows, columns, 0, NO_ADDRESSES)
    down, across = (stride / array.itemsize for stride in array.strides)
    by_rows = across == 1 or columns == 1
    stride, count, length = (down, rows, columns) if by_rows else (across, columns, rows)
    if not (by_rows or down == 1) or stride < 0 or not stride.is_integer():
        return None
    size = (count - 1) * int(stride) + length
    flat = np.lib.stride_tricks.as_strided(array, (size,), (array.itemsize,), writeable=False)
    if by_rows:
        return Rows(flat, int(stride), rows, columns)
    return Columns(flat, int(stride), rows, columns, 0, NO_ADDRESSES)


def storage_of(array: np.ndarray, dtype: Any = np.float64) -> Rows | Columns:
    """A kernel's view of a 2-D array, or of its copy in `dtype`."""
    return in_place_storage(array) or storage_of(np.array(array, dtype, order="K"))


def gathered(columns: Any, rows: np.ndarray, dtype: Any) -> np.ndarray:
    """Some rows of some columns, as a column-major array. Each thread reads along its columns."""
    out, runs = np.empty((len(columns), len(rows)), dtype), rows[::RUN] // RUN
    # A sample's rows come in runs, and each run can move as a single item.
    in_runs = len(rows) > RUN and np.array_equal(
        (RUN * runs[:, None] + np.arange(RUN)).ravel(), rows
    )
    item = np.dtype((np.void, RUN * out.itemsize))

    def task(bounds: tuple[int, int]) -> None:
        for index in range(*bounds):
            column = columns[index]
            if (
                in_runs
                and type(column) is np.ndarray
                and column.dtype == dtype
                and column.flags.forc
            ):
                items = column[: len(column) // RUN * RUN].view(item)
                items.take(runs, out=out[index].view(item), mode="clip")
            else:
                out[index] = column[rows]

    for_each(task, split_rows(len(columns), 32 * len(rows)))
    return out.T


class DenseMatrix(Matrix):
    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape = array, (array.shape[0], array.shape[1])
        self._whole = in_place_storage(array)
        self.in_place = self._whole is not None
        self.row_bytes = array.shape[1] * (array.itemsize if self.in_place else 8)
        self.row_major = isinstance(self._whole, Rows)
        self.column_major = isinstance(self._whole, Columns)

    def __reduce__(self) -> Any:
        return DenseMatrix, (self.array,)

    def part(self, start: int, stop: int) -> Storage:
        whole, rows = self._whole, stop - start
        if whole is None:
            return storage_of(self.array[start:stop])
        if rows == whole.rows:
            return whole
        if isinstance(whole, Rows):
            return Rows(whole.values[start * whole.stride :], whole.stride, rows, whole.columns)
        return Columns(whole.values, whole.stride, rows, whole.columns, start, NO_ADDRESSES)

    def take(self, rows: Selection) -> np.ndarray:
        if isinstance(self._whole, Columns) and not isinstance(rows, slice) and len(rows) > 256:
            return gathered(self.array.T, rows, self.array.dtype)
        quick = self.array.flags.c_contiguous and not isinstance(rows, slice)
        return self.array.take(rows, axis=0) if quick else self.array[rows]  # type: ignore[arg-type]


def dense_matrix(X: Any, name: str = "X") -> DenseMatrix:
    array = as_numbers(X, name)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be (rows, features) or (rows,), but has shape {array.shape}")
    return DenseMatrix(array if array.ndim == 2 else array[:, None])
