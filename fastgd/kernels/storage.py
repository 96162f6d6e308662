"""The four ways in which a kernel sees a matrix. The arrays in them are flat and read-only."""

from typing import Any, NamedTuple

import numpy as np

from fastgd.runtime.jit import kernel


class Rows(NamedTuple):
    """Cell (i, j) is `values[i * stride + j]`. Only kernels set `stream_rows`: see `streams`."""

    values: np.ndarray
    stride: int
    rows: int
    columns: int
    stream_rows: int = 0


class Columns(NamedTuple):
    """Cell (i, j) is `values[first + j * stride + i]`.

    Where each column is a buffer of its own, as in a data frame, `addresses[j]` takes the place
    of `values[j * stride]`, and `values` only gives the dtype.
    """

    values: np.ndarray
    stride: int
    rows: int
    columns: int
    first: int
    addresses: np.ndarray


class Sparse(NamedTuple):
    """Compressed rows. Indices are unsigned, which spares the kernels a test for negatives."""

    values: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    rows: int
    columns: int


class Table(NamedTuple):
    """Dense columns, and then the one-hot columns of some factors, held as a code for each row.

    Code 0 sets none of a factor's columns, and code k sets its k-th. `codes` is one buffer seen as
    integers of 1, 2 and 4 bytes, and `factors` has a row for each factor.
    """

    dense: Columns
    codes: tuple[np.ndarray, np.ndarray, np.ndarray]
    factors: np.ndarray
    first: int
    rows: int
    columns: int

    def between(self, start: int, stop: int) -> Table:
        dense = self.dense._replace(first=self.dense.first + start, rows=stop - start)
        return self._replace(dense=dense, first=self.first + start, rows=stop - start)

    def codes_of(self, factor: int) -> np.ndarray:
        view, start = self.factors[factor, :2].tolist()
        return self.codes[view][start + self.first :][: self.rows]  # type: ignore[no-any-return]


#: A row of `Table.factors`: which view of the codes it takes, and where its own start there; the
#: place of its first column among the one-hot ones, and how many it has.
VIEW, CODES_START, FIRST_LEVEL, LEVELS = range(4)
Storage = Rows | Columns | Sparse | Table


def is_a(numba_type: Any, storage: type) -> bool:
    """Whether the Numba type of an argument is that of `storage`."""
    return bool(numba_type.instance_class is storage)


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that a kernel compiles once for writable and read-only data alike."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


#: Stands for an absent shift, offset or set of weights.
NOTHING = read_only(np.empty(0))
NO_EXTRAS = read_only(np.empty((0, 0)))
NO_ADDRESSES = read_only(np.empty(0, np.intp))


class _Addresses(np.ndarray):
    """Addresses that keep alive the arrays which they point into."""

    owners: Any


def held_addresses(addresses: Any, owners: Any) -> np.ndarray:
    held = np.array(addresses, np.intp).view(_Addresses).copy()
    held.owners = owners
    return read_only(held)


def select_columns(X: Rows | Columns | Sparse, columns: np.ndarray) -> Any:
    """Some of the columns of X, in rising order."""
    if isinstance(X, Rows):
        strides = X.stride * X.values.itemsize, X.values.itemsize
        cells = np.lib.stride_tricks.as_strided(X.values, (X.rows, X.columns), strides)[:, columns]
        return Rows(read_only(cells.ravel()), len(columns), X.rows, len(columns))
    if isinstance(X, Columns):
        strided = X.values.ctypes.data + columns * X.stride * X.values.itemsize
        addresses = held_addresses(X.addresses[columns] if X.addresses.size else strided, X)
        return X._replace(columns=len(columns), addresses=addresses)
    place = np.full(X.columns, len(columns), X.indices.dtype)
    place[columns] = np.arange(len(columns))
    room = int(X.starts[-1] - X.starts[0]) + 1
    arrays = np.empty(room, X.values.dtype), np.empty(room, place.dtype), np.empty_like(X.starts)
    keep_columns(X, place, len(columns), *arrays)
    return Sparse(*map(read_only, arrays), X.rows, len(columns))  # type: ignore[call-arg, arg-type]


@kernel
def keep_columns(X: Any, place: Any, count: int, values: Any, indices: Any, starts: Any) -> None:
    """Write the sparse rows with each column moved to its `place`, if that is under `count`."""
    kept, starts[0] = np.uintp(0), 0
    for row in range(X.rows):
        for entry in range(X.starts[row], X.starts[row + 1]):
            values[kept], indices[kept] = X.values[entry], place[X.indices[entry]]
            kept += np.uintp(indices[kept] < count)  # a branch here would be unpredictable
        starts[row + 1] = kept
