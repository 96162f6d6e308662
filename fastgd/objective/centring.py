"""Choosing the shift that keeps off-centre columns from losing their digits.

Each column's shift is the median of a few rows. Being a value that the column holds, it makes a
constant column exactly zero; and unlike a mean, no outlier can drag it away from the other rows.
"""

from typing import Any

import numpy as np

from fastgd.data.batch import Batch
from fastgd.kernels.storage import read_only

#: Squares of numbers outside this range, and their sums, leave the range of float64.
SMALLEST, LARGEST = 1e-140, 1e140


def range_error(what: str) -> ValueError:
    return ValueError(
        f"{what} varies on a scale outside the range {SMALLEST:g} to {LARGEST:g}, in which float64 "
        "can hold squares: rescale it"
    )


def typical_rows(batch: Batch) -> np.ndarray:
    """A few rows, spread evenly by weight."""
    count = 31 if batch.X.shape[1] < 2048 else 5
    if batch.weights is None:
        return np.arange(0, batch.rows, -(-batch.rows // count))
    rows = np.append(np.arange(0, batch.rows, -(-batch.rows // 1024)), batch.weights.argmax())
    rows.sort()
    reached = np.cumsum(batch.weights[rows], dtype=float)
    return rows[np.searchsorted(reached, (np.arange(count) + 0.5) * (reached[-1] / count))]


def medians(cells: np.ndarray, name: str, columns: Any = None, centred: bool = True) -> np.ndarray:
    """The median of each column, or zeros if not `centred`. Raises if a spread is out of range."""
    ordered = np.sort(cells, axis=0)
    middle = ordered[len(ordered) // 2] if centred else np.zeros(cells.shape[1])
    spread = np.maximum(ordered[-1] - middle, middle - ordered[0])
    if spread.size and not (spread.min() > SMALLEST and spread.max() < LARGEST):
        outside = ((spread > 0) & (spread < SMALLEST)) | ((spread > LARGEST) & (spread < np.inf))
        if outside.any():
            column = outside.argmax() if columns is None else columns[outside.argmax()]
            raise range_error(f"column {column} of {name}" if len(spread) > 1 else name)
        middle[~np.isfinite(middle)] = 0.0  # the first pass will name the cell
    return np.asarray(middle)


def choose_shift(batch: Batch, rows: np.ndarray, intercept: bool) -> np.ndarray | None:
    """(features,), or None if there is no intercept to absorb a shift, or no column to shift."""
    X = batch.X
    if not X.is_sparse:
        shift = medians(X.dense(rows), "X", centred=intercept)
        return read_only(shift) if intercept else None
    # A column with a gap is zero there, so it cannot be far off centre for its spread.
    cells, shift = X.take(rows), np.zeros(X.shape[1])
    stored, counts = np.unique(cells.indices, return_counts=True)
    full = X.filled(stored[counts == len(rows)])
    shift[full] = medians(cells[:, full].toarray().astype(float), "X", full, intercept)
    return read_only(shift) if shift.any() else None
