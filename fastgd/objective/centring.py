"""Choosing the shift that keeps off-centre columns from losing their digits.

Each column's shift is the median of a few rows. Being a value that the column holds, it makes a
constant column exactly zero; and unlike a mean, no outlier can drag it away from the other rows.
"""

from typing import Any

import numpy as np

from fastgd.data.batch import Batch
from fastgd.data.tables.coded_matrix import CodedMatrix
from fastgd.kernels.passes.centres import LARGEST, SMALLEST, column_medians
from fastgd.kernels.storage import read_only

_TYPICAL = 15


def range_error(what: str) -> ValueError:
    return ValueError(
        f"{what} varies on a scale outside the range {SMALLEST:g} to {LARGEST:g}, in which float64 "
        "can hold squares: rescale it"
    )


def even_step(shape: tuple[int, ...]) -> int:
    """The distance between a few rows that are spread evenly."""
    return -(-shape[0] // (_TYPICAL if shape[1] < 1024 else 5))


def typical_rows(batch: Batch) -> np.ndarray:
    """A few rows, spread evenly by weight."""
    count = len(rows := np.arange(0, batch.rows, even_step(batch.X.shape)))
    if batch.weights is None or 20 * min(batch.weights[rows].tolist()) > batch.weight / batch.rows:
        return rows
    rows = np.append(np.arange(0, batch.rows, -(-batch.rows // 1024)), batch.weights.argmax())
    rows.sort()
    weights = batch.weights[rows]
    cap = np.sort(weights[weights > 0])[-5:][0]  # one heavy outlier should not be the median
    reached = np.cumsum(np.minimum(weights, cap), dtype=float)
    return rows[np.searchsorted(reached, (np.arange(count) + 0.5) * (reached[-1] / count))]


def medians(cells: np.ndarray, name: str, columns: Any = None, centred: bool = True) -> np.ndarray:
    """The median of each column, or zeros if not `centred`. Raises if a spread is out of range."""
    middle = np.empty(cells.shape[1])
    if (outside := column_medians(np.array(cells, float, order="C"), centred, middle)) >= 0:
        column = outside if columns is None else columns[outside]
        raise range_error(f"column {column} of {name}" if len(middle) > 1 else name)
    return middle


def choose_shift(batch: Batch, rows: np.ndarray, intercept: bool) -> np.ndarray | None:
    """(features,), or None if there is no intercept to absorb a shift, or no column to shift."""
    X = batch.X
    if not X.is_sparse:
        shift = medians(X.take(rows), "X", centred=intercept)
        return read_only(shift) if intercept else None
    if isinstance(X, CodedMatrix):
        shift = np.zeros(X.shape[1])
        shift[: X.dense_columns] = medians(X.numbers.take(rows), "X", centred=intercept)
        return read_only(shift)
    # A column with a gap is zero there, so it cannot be far off centre for its spread.
    full, shift = X.filled(np.arange(X.shape[1])), np.zeros(X.shape[1])
    if len(full):
        shift[full] = medians(X.take(rows)[:, full].toarray(), "X", full, intercept)
    return read_only(shift) if shift.any() else None
