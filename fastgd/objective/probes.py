"""Quick looks at a few rows of a design, for planning a fit. A wrong answer only costs time."""

import numpy as np

from fastgd.objective.design import Design

#: How many rows say whether columns overlap, and the most overlap that a diagonal copes with.
_ROWS, _MOST_OVERLAP = 48, 3.5
#: A diagonal cannot suit both the rows and l2 if the columns' squares differ by more than this.
_MOST_SPREAD = 1e3
#: A column of sparse data counts as dense from this share of the rows, and at most so many do.
_DENSE_SHARE, _MOST_DENSE_COLUMNS = 0.25, 256


def _some_cells(design: Design) -> np.ndarray:
    X = design.head.X
    return np.asarray(X.dense(slice(0, None, max(1, X.shape[0] // _ROWS))) - design.shifts)


def nearly_independent(design: Design) -> bool:
    """Whether the mean squared eigenvalue of these dense columns' correlations is near 1.

    That is the mean squared product of two standardised rows, divided by the number of columns.
    """
    cells = _some_cells(design)
    cells -= cells.mean(axis=0) * design.intercept
    squares = np.einsum("ij,ij->j", cells, cells) / len(cells)
    cells = cells[:, squares > 0] / np.sqrt(squares[squares > 0])
    products = np.einsum("ij,kj->ik", cells, cells)[np.triu_indices(len(cells), 1)]
    return bool(products.size) and bool(products.var() < _MOST_OVERLAP * cells.shape[1])


def like_sized(design: Design, l2: np.ndarray) -> bool:
    """Whether most dense columns have about the same curvature, beside their `l2`."""
    cells = design.head.X.dense(design.typical) - design.shifts
    strengths = np.sort(np.einsum("ij,ij->j", cells, cells) / l2) + len(cells)
    return bool(strengths[-len(strengths) // 10] < _MOST_SPREAD * strengths[len(strengths) // 10])


def dense_columns(design: Design, outputs: int) -> np.ndarray:
    """The few columns of sparse data that many rows have; none if the data is dense."""
    X = design.head.X
    if not X.is_sparse:
        return np.empty(0, np.intp)
    cells = X.take(np.arange(0, X.shape[0], max(1, X.shape[0] // (8 * _ROWS))))
    counts = np.bincount(cells.indices[cells.data != 0], minlength=X.shape[1])
    fullest = np.argsort(-counts, kind="stable")[: _MOST_DENSE_COLUMNS // outputs]
    return np.sort(fullest[counts[fullest] >= _DENSE_SHARE * cells.shape[0]])
