"""Sparse columns of which no row has two, as a factor's levels: finding them, and their sums."""

from typing import Any

import numpy as np

from fastgd.kernels.products.block import sparse_cell
from fastgd.runtime.jit import kernel


@kernel
def count_cells(X: Any, shift: Any) -> Any:
    """How many cells of each column are not zero."""
    counts = np.zeros(X.columns, np.int64)
    for entry in range(X.starts[0], X.starts[X.rows]):
        counts[X.indices[entry]] += sparse_cell(X, shift, None, entry) != 0.0
    return counts


@kernel
def outranked(X: Any, shift: Any, ranks: Any) -> Any:
    """Which columns share a row with one of lower rank. No row has two of the others."""
    found = np.zeros(X.columns, np.bool_)
    for row in range(X.rows):
        lowest = np.intp(-1)
        for entry in range(X.starts[row], X.starts[row + 1]):
            if sparse_cell(X, shift, None, entry) != 0.0:
                column = np.intp(X.indices[entry])
                if lowest < 0 or ranks[column] < ranks[lowest]:
                    column, lowest = lowest, column
                if column >= 0:
                    found[column] = True
    return found


@kernel
def add_border(X: Any, shift: Any, weights: Any, places: Any, out: Any) -> None:
    """Add each level's weighted products with itself, with the ones and with the other columns.

    `places` is each other column's place from 0, and for a level -1 less its row of `out`.
    """
    for row in range(X.rows):
        level, value = np.intp(-1), 0.0
        for entry in range(X.starts[row], X.starts[row + 1]):
            if places[X.indices[entry]] < 0 and sparse_cell(X, shift, None, entry) != 0.0:
                level = -1 - places[X.indices[entry]]
                value = sparse_cell(X, shift, None, entry)
        if level < 0:
            continue
        sums = out[level]
        weighted = value * weights[row] if weights.size else value
        sums[0] += weighted * value
        sums[1] += weighted
        for entry in range(X.starts[row], X.starts[row + 1]):
            place = places[X.indices[entry]]
            if place >= 0:
                sums[2 + place] += weighted * sparse_cell(X, shift, None, entry)
