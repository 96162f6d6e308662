"""Weighted sums of sparse columns and of their squares, in one read."""

from typing import Any

import numpy as np

from fastgd.kernels.products.block import sparse_cell
from fastgd.runtime.jit import kernel


@kernel
def sparse_moments(X: Any, shift: Any, weights: Any) -> Any:
    """(columns, 2). A column's two sums lie side by side, so a cell touches one line of cache."""
    sums = np.zeros((X.columns, 2))
    for row in range(X.rows):
        for entry in range(X.starts[row], X.starts[row + 1]):
            value, column = sparse_cell(X, shift, None, entry), X.indices[entry]
            sums[column, 0] += weights[row] * value
            sums[column, 1] += weights[row] * value * value
    return sums
