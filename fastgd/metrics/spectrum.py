"""A small matrix with the singular values of a least-squares fit's weighted rows."""

import numpy as np

from fastgd.data.batch import make_batch
from fastgd.data.matrices.products import gram_matrix, row_products
from fastgd.metrics.factor import Factor
from fastgd.objective.design import Design

#: The most rows whose inner products are formed only for this.
_MOST_ROWS = 4096


def design_root(design: Design, root: np.ndarray | None) -> np.ndarray | None:
    """A root with independent rows of the Gram matrix of [1 | X], up to a rotation of X.

    `root` is that of the Hessian, if the fit left one. If not, and X is large, there is none.
    Without an intercept the first column is zero.
    """
    batch = design.head
    if root is not None:
        return np.asarray(root * np.sqrt(batch.weight))
    if batch.rows > min(_MOST_ROWS, 1 + design.features) or batch.X.is_sparse:
        return None
    rotated = Factor(row_products(batch.X, design.shift, 1.0)).root.T
    whole = np.column_stack([np.full(batch.rows, float(design.intercept)), rotated])
    return Factor(gram_matrix(make_batch(whole, weights=batch.weights))).root
