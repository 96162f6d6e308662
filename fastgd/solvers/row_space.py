"""A start for data with far more features than rows, from a fit with one feature for each row.

With an l2 penalty the optimal coefficients are a combination of the rows, and so are the smallest
ones without it. The fit then depends on X only through the rows' inner products.
"""

from collections.abc import Callable

import numpy as np

from fastgd.data.batch import Batch, make_batch
from fastgd.data.products import column_sums, gram_matrix
from fastgd.data.source import Memory
from fastgd.data.spans import split_rows
from fastgd.objective.centring import typical_rows
from fastgd.objective.factor import Factor
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point, Problem

_MOST_PARAMETERS = 3000


def suits(problem: Problem) -> bool:
    rows, penalty = problem.source.size.rows, problem.penalty
    outputs = 1 if problem.loss.is_squared else problem.outputs
    alike = penalty.l2[1:].all() if penalty.has_l2 else problem.loss.is_squared
    whole = problem.head is not None and problem.head[0].rows == rows
    wide = problem.size > max(256, 1.5 * rows) and rows * outputs <= _MOST_PARAMETERS
    return bool(wide and whole and alike and penalty.smooth)


def _inner_products(batch: Batch, shift: np.ndarray, scale: np.ndarray) -> np.ndarray:
    cells = batch.X.take(slice(None))
    if batch.X.is_sparse:
        cells = cells.astype(float)
        cells.data = (cells.data - shift[cells.indices]) * scale[cells.indices]
        return np.asarray((cells @ cells.T).toarray())
    total = np.zeros((batch.rows, batch.rows))
    for part in split_rows(len(shift), 8 * batch.rows, batch.rows**2):
        columns = slice(*part)
        total += gram_matrix(make_batch(((cells[:, columns] - shift[columns]) * scale[columns]).T))
    return total


def start(problem: Problem, solve: Callable[[Problem], Point]) -> np.ndarray:
    """`solve` gives the optimum of the reduced problem."""
    assert problem.head is not None
    batch, shift, penalty = problem.head[0], problem.shifts, problem.penalty
    scale = penalty.l2[1:] ** -0.5 if penalty.has_l2 else np.ones(len(shift))
    products = _inner_products(batch, shift, scale)
    problem.refuse_non_finite(products)
    factor = Factor(products)
    reduced_batch = make_batch(factor.root.T, batch.y, batch.weights, batch.offset)
    reduced_penalty = Penalty(len(factor.root), l2=float(penalty.has_l2))
    reduced = Problem(
        Memory(reduced_batch), problem.loss, reduced_penalty, problem.outputs, problem.intercept
    )
    reduced.head = reduced_batch, typical_rows(reduced_batch)
    found = solve(reduced).theta
    amounts = factor.solve(found[:, 1:] @ factor.root)
    coef = column_sums(batch.X, amounts) - np.outer(amounts.sum(axis=1), shift)
    return np.column_stack([found[:, 0], coef * scale**2])
