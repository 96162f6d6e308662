"""Products of a whole matrix in memory, shared out between the threads."""

import itertools
from typing import Any

import numpy as np

from fastgd.data.batch import Batch, Effort, Span, floats
from fastgd.data.matrices.level_sums import add_level_sums, arrange, dense_part
from fastgd.data.matrices.matrix import Matrix, in_place_storage, storage_of
from fastgd.data.matrices.spans import split_rows
from fastgd.data.matrices.sparse import SparseMatrix
from fastgd.data.sources.source import add_sums
from fastgd.kernels.products import gram, matrix_products, vector_products
from fastgd.kernels.products.level_sums import spread_out
from fastgd.kernels.products.thin_gram import MOST_THIN
from fastgd.kernels.simd.registers import LANES
from fastgd.kernels.storage import (
    NO_EXTRAS,
    NOTHING,
    Rows,
    Sparse,
    Storage,
    Table,
    read_only,
    select_columns,
)
from fastgd.runtime.threads import fold, for_each

_PRECISIONS = {dtype: np.empty(0, dtype) for dtype in (np.float32, np.float64)}


def write_scores(batch: Batch, shift: Any, theta: np.ndarray, out: np.ndarray) -> None:
    """Fill the contiguous `out` with (rows, outputs) scores. theta is (outputs, 1 + features)."""
    flat, outputs = out.reshape(-1), len(theta)

    def task(bounds: tuple[int, int]) -> None:
        X, offset = batch.X.part(*bounds), floats(batch.offset, *bounds)
        vector_products.scores(X, shift, theta, offset, flat[bounds[0] * outputs :], True)

    for_each(task, batch.ranges(Effort(outputs)))


def column_sums(X: Matrix, factors: np.ndarray, shift: Any = None) -> np.ndarray:
    """factors @ (X - shift) in float64, for factors of (outputs, rows)."""
    dtype = np.float32 if factors.dtype == np.float32 else np.float64

    def task(bounds: tuple[int, int]) -> Any:
        part = np.ascontiguousarray(factors[:, bounds[0] : bounds[1]], dtype)
        sums = vector_products.new_sums(outputs, X.shape[1])
        vector_products.add_to_sums(X.part(*bounds), shift, None, read_only(part), sums)
        return sums

    outputs = len(factors)
    least = max(64 * X.shape[1], X.least_span_bytes * X.in_place) * outputs
    ranges = split_rows(X.shape[0], (X.row_bytes + 8) * outputs, least)
    return np.asarray(fold(task, ranges, add_sums)[:, 1 : 1 + X.shape[1]])


def gram_layout(size: int, dtype: Any = np.float64) -> np.ndarray | None:
    """The `precision` that gives `dense_gram` its faster way to `size` columns."""
    return None if size <= (MOST_THIN if dtype is np.float64 else 16) else _PRECISIONS[dtype]


def _padded(size: int, dtype: Any) -> int:
    """The side of `dense_gram`'s result."""
    lanes = LANES * 8 // np.dtype(dtype).itemsize
    return size + LANES if gram_layout(size, dtype) is None else -(-size // lanes) * lanes


def _table_gram(X: Table, shift: Any, columns: np.ndarray | None, operands: Any) -> np.ndarray:
    (weights, extras, centres, ones), layout = (
        operands,
        arrange(X.dense.columns, X.factors, columns),
    )
    (X, shift), count = dense_part(X, shift, layout), len(layout.dense) + len(layout.levels)
    extras, table = (
        read_only(np.ascontiguousarray(extras, float)),
        np.zeros(layout.shape(len(extras))),
    )
    add_level_sums(X, layout, (shift, weights, extras, centres), table)
    corner = upper_gram(X.dense, shift, weights, np.float64, extras, centres)
    levels = layout.levels if columns is None else np.searchsorted(columns, layout.levels)
    others = np.append(np.arange(len(layout.dense)), count + np.arange(len(extras) + 1))
    others[-1] = others[-1] if ones else -1
    return np.asarray(spread_out(table, levels, others, corner, count + len(extras) + ones))


def upper_gram(
    X: Storage,
    shift: Any,
    weights: np.ndarray,
    dtype: Any = np.float64,
    extras: np.ndarray = NO_EXTRAS,
    centres: np.ndarray = NOTHING,
    ones: bool = True,
    columns: np.ndarray | None = None,
) -> np.ndarray:
    """The flat upper triangle, which `gram.mirrored` completes once the spans' are added up."""
    if isinstance(X, Table):
        return _table_gram(X, shift, columns, (weights, extras, centres, ones))
    X, shift, _ = narrowed(X, shift, columns)
    # Packing the cells hides a subtraction and a conversion, so neither is worth a kernel of its
    # own.
    if shift is None and not isinstance(X, Sparse):
        shift = read_only(np.zeros(X.columns))
    extras = extras if extras.dtype == np.float64 else read_only(extras.astype(np.float64))
    size, operands = X.columns + len(extras) + ones, (X, shift, weights, extras, centres, ones)
    # A product of stored cells takes about as long as fifty on the tile.
    if isinstance(X, Sparse) and size * X.rows > 7 * (int(X.starts[-1] - X.starts[0]) + 2 * X.rows):
        upper = gram.sparse_gram(*operands, _padded(size, dtype))
    else:
        upper = gram.dense_gram(*operands, gram_layout(size, dtype))
    return np.asarray(upper, float)


def narrowed(X: Storage, shift: Any, columns: np.ndarray | None) -> tuple[Any, Any, Any]:
    """X, shift and columns for several calls of `upper_gram`, which then share one selection."""
    if columns is not None and not len(columns):  # only the ones, which need no look at X
        return storage_of(np.empty((X.rows, 0))), None, None
    if columns is None or isinstance(X, Table):
        return X, shift, columns
    return select_columns(X, columns), None if shift is None else read_only(shift[columns]), None


def gram_effort(size: int, count: int = 1, scratch: int = 0, X: Matrix | None = None) -> Effort:
    """The effort of `count` Gram matrices of `size` columns, which may be those of X."""
    # A large result takes new pages of memory, which cost more than their bytes.
    page_cost = 1 if size <= 256 else 3 if size <= 1024 else 8
    stored = size if X is None or X.factors is None else X.dense_columns + len(X.factors)
    return Effort(count * (1 + stored / 100), scratch, 8 * count * size * size * page_cost)


def gram_matrix(batch: Batch, dtype: Any = np.float64) -> np.ndarray:
    """X.T @ diag(weights) @ X in float64, from arithmetic in `dtype`."""

    def task(span: Span) -> np.ndarray:
        return upper_gram(span.X, None, span.weights, dtype, ones=False)

    size = batch.X.shape[1]
    return np.asarray(
        gram.mirrored(batch.over_spans(task, add_sums, gram_effort(size)), size, False)
    )


def row_products(X: Matrix, shift: Any, weights: Any) -> np.ndarray:
    """(X - shift) @ diag(weights) @ (X - shift).T, for one weight or one for each column."""
    (rows, columns), cells = X.shape, X.take(slice(None))
    uneven = weights if np.ptp(weights) else None

    def task(bounds: tuple[int, int]) -> np.ndarray:
        part = cells[:, bounds[0] : bounds[1]]
        if shift is not None:
            part = np.subtract(part, shift[bounds[0] : bounds[1]], dtype=float)
        return upper_gram(storage_of(part.T), None, floats(uneven, *bounds), ones=False)

    if X.is_sparse:
        cells = cells.astype(float)
        cells.data -= 0.0 if shift is None else shift[cells.indices]
        products = gram_matrix(Batch(SparseMatrix(cells.T.tocsr()), None, uneven, None, 0.0))
    else:
        slowness, _, result, _ = gram_effort(rows)
        ranges = split_rows(columns, 8 * rows * slowness, 8 * result, int(slowness) << 20)
        products = gram.mirrored(fold(task, ranges, add_sums), rows, False)
    products *= np.max(weights) if uneven is None else 1.0
    return products


def _cuts(length: int, count: int, multiple: int) -> list[tuple[int, int]]:
    step = -(-length // (max(1, count) * multiple)) * multiple
    return [(start, min(start + step, length)) for start in range(0, length, step)]


def multiply(A: np.ndarray, B: np.ndarray, out: np.ndarray) -> None:
    """out = A @ B, for non-empty matrices of one float dtype and a row-major `out`."""
    (rows, depth), columns = A.shape, B.shape[1]
    left, right = storage_of(A, A.dtype), storage_of(B, B.dtype)
    # In the time that one byte is read from memory, about one multiplication is made.
    work = rows * depth * columns + out.itemsize * (A.size + B.size + out.size)
    tasks = min(max(2, work >> 23), 32) if work > 3 << 20 else 1
    tasks = max(tasks, work >> 29)  # Ctrl-C waits for a task
    if depth > 8 * max(rows, columns) and out.nbytes < 4 << 20:

        def partial(levels: tuple[int, int]) -> np.ndarray:
            own = np.empty(out.size, out.dtype)
            matrix_products.product(left, right, own, (0, rows), (0, columns), levels)
            return own.astype(float, copy=False)

        out[...] = fold(partial, _cuts(depth, tasks, 256), add_sums).reshape(out.shape)
        return
    # A task packs its part of B, so it should have many rows; it reads its rows of A once for
    # each part, so it should have many columns.
    down = max(1, min(tasks, rows // 512 if columns > 96 else tasks, max(2, rows // 512) * 4))
    down = 2 if down == 1 and tasks > 1 and rows >= columns else down
    across = min(-(-tasks // down), max(1 + (down == 1), columns // 240))
    parts = list(itertools.product(_cuts(rows, down, 8), _cuts(columns, across, 48)))
    flat = out.reshape(-1)
    for_each(lambda part: matrix_products.product(left, right, flat, *part, (0, depth)), parts)


def transpose_into(A: np.ndarray, out: np.ndarray) -> None:
    """Fill the row-major `out` with A.T."""
    floats_of_size: Any = {4: np.float32, 8: np.float64}.get(A.itemsize)
    source = in_place_storage(A.view(floats_of_size)) if floats_of_size and A.size else None
    if not isinstance(source, Rows):
        out[...] = A.T
        return
    flat, (rows, columns) = out.view(floats_of_size).reshape(-1), A.shape
    # Each task fills its own rows of `out` where it can, so that no two fault in the same page.
    if 8 * columns > rows:
        parts = [((0, rows), part) for part in split_rows(columns, 2 * rows * A.itemsize)]
    else:
        parts = [(part, (0, columns)) for part in split_rows(rows, 2 * columns * A.itemsize)]
    for_each(lambda part: matrix_products.transpose(source, flat, *part), parts)
