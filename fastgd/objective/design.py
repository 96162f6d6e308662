"""A small matrix with the singular values of a least-squares fit's weighted rows."""

import numpy as np

from fastgd.data.batch import make_batch
from fastgd.data.products import gram_matrix, row_products
from fastgd.objective.factor import Factor
from fastgd.objective.metrics import MOST_DENSE
from fastgd.objective.problem import Problem


def design_root(problem: Problem) -> np.ndarray | None:
    """A root with independent rows of the Gram matrix of [1 | X], up to a rotation of X.

    Without an intercept its first column is zero. None if the fit left none and X is too large.
    """
    assert problem.head is not None
    root, batch = problem.root, problem.head[0]
    if root is None and batch.rows <= min(MOST_DENSE, problem.size) and not problem.is_sparse:
        rotated = Factor(row_products(batch.X, problem.shift, 1.0)).root.T
        design = np.column_stack([np.full(batch.rows, float(problem.intercept)), rotated])
        return Factor(gram_matrix(make_batch(design, weights=batch.weights))).root
    return None if root is None else root * np.sqrt(batch.weight)
