"""Reading row-major data from several distant places at once.

Memory can serve LANES streams almost twice as fast as one. So a kernel may visit the rows in
another order: its row i is then row (i % LANES) * stream_rows + i // LANES, as long as i is under
LANES * stream_rows, and itself from there on. y and other values for each row are dealt out to
match.
"""

from typing import Any

from numba import intp

from fastgd.kernels.products.block import copy, fill
from fastgd.kernels.products.narrow import is_narrow
from fastgd.kernels.simd.memory import lines, load, prefetch, store
from fastgd.kernels.simd.registers import LANES, square, transposed
from fastgd.kernels.storage import Rows, is_a
from fastgd.runtime.jit import allocating_by_type, by_type, helper

#: Fewer bytes than this are probably in cache, where the order only costs.
_LEAST_BYTES = 1 << 19


@allocating_by_type
def in_streams(X: Any, step: Any) -> Any:
    """X in that order, if it pays, for blocks of `step` rows: a multiple of LANES, or 0 for not."""

    def of_rows(X: Any, step: Any) -> Any:
        pays = step and not is_narrow(X) and X.rows * X.columns * X.values.itemsize >= _LEAST_BYTES
        stream_rows = X.rows // step * (step // LANES) if pays else 0
        return Rows(X.values, X.stride, X.rows, X.columns, intp(stream_rows))

    return of_rows if is_a(X, Rows) else lambda X, step: X


@by_type
def stream_rows_of(X: Any) -> Any:
    """The distance between X's streams, or None for a storage that has none."""
    return (lambda X: X.stream_rows) if is_a(X, Rows) else lambda X: None


@helper
def true_row(stream_rows: Any, row: int) -> int:
    if stream_rows is not None and row < LANES * stream_rows:
        return row % LANES * stream_rows + row // LANES
    return row


@helper
def fill_rows(
    target: Any, count: int, constant: float, source: Any, start: int, stream_rows: Any
) -> None:
    """As `fill`, in the order of the streams. It writes whole squares."""
    if stream_rows is not None and start < LANES * stream_rows and source.size:
        streams = lines(square(), source, start // LANES, stream_rows, LANES)
        for at in range(0, count, LANES * LANES):
            values = transposed(load(square(), streams, at // LANES, (count - at) // LANES))
            prefetch(square(), streams, at // LANES + 64, 0, 1)
            store(lines(square(), target, at, LANES, LANES), values + constant, 0, LANES)
    else:
        fill(target, count, constant, source, start)


@helper
def write_rows(source: Any, count: int, target: Any, start: int, stream_rows: Any) -> None:
    """The reverse of `fill_rows`."""
    if stream_rows is not None and start < LANES * stream_rows:
        streams = lines(square(), target, start // LANES, stream_rows, LANES)
        for at in range(0, count, LANES * LANES):
            values = load(square(), lines(square(), source, at, LANES, LANES), 0, LANES)
            store(streams, transposed(values), at // LANES, (count - at) // LANES)
    else:
        copy(source, count, target[start:])
