"""Where descent starts, and how many rows its sample gets."""

import numpy as np

from fastgd.data.batch import Batch
from fastgd.kernels.passes.centres import fit_intercepts
from fastgd.objective.gram_sums import target_centres
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.plan import MOST_CHEAP
from fastgd.solvers.proof import PROMISED

#: From this many features on, a sample's metric and fused passes beat the whole Gram matrix.
_SAMPLED_SQUARES = 600
#: The most cells in a sample that has to be a copy.
_COPIED_CELLS = 6 << 20
#: A sample has at least so many rows, and this share of all rows up to the second count. A stream's
#: size is not known when it is drawn, so it gets the third, from which on data in memory is
#: sampled.
_FEWEST_ROWS, _USUAL_SHARE, _USUAL_ROWS, _MANY_ROWS = 4096, 1 / 32, 16_384, 32_768
#: The rows that give the best intercepts.
_INTERCEPT_ROWS = 1 << 20


def sample_rows(size: int, outputs: int, squared: bool, batch: Batch | None, smooth: bool) -> int:
    """How many rows to sample. `size` is for one output; `batch` is all rows, if in memory."""
    dense = batch is None or not batch.X.is_sparse
    if squared and not (batch and dense and smooth and size > _SAMPLED_SQUARES):
        return 0
    parameters = size * (1 if squared else outputs)
    count = max(
        min(max(_FEWEST_ROWS, int(batch.rows * _USUAL_SHARE)), _USUAL_ROWS)
        if batch
        else _MANY_ROWS,
        (128 if squared else 64) * size,
        24 * parameters,
    )
    if batch:
        # Each pass divides the gap by count / parameters, and the proof costs rows / count more.
        for passes in (4, 3):
            enough = 1.3 * (parameters**passes * batch.rows / PROMISED) ** (1 / (passes + 1))
            count = max(count, int(enough)) if enough < batch.rows / 16 else count
        count = min(count, batch.rows // (2 if squared else 4)) if batch.rows >= _MANY_ROWS else 0
    if dense and not (batch and batch.X.row_major):
        count = min(count, _COPIED_CELLS // size)
    return (
        count if count >= (40 if squared else 10) * parameters and parameters <= MOST_CHEAP else 0
    )


def first_point(problem: Problem, theta: np.ndarray) -> Point:
    point = problem.evaluate(theta)
    problem.refuse_non_finite(point.cost, point.gradient)
    return point


def plain_start(problem: Problem) -> np.ndarray:
    """The best theta that has no coefficients, going by some of the rows."""
    theta, design, link = np.zeros(problem.shape), problem.design, problem.loss.link_function
    if problem.intercept and link.in_units_of_y:
        theta[:, 0] = target_centres(design)
    elif problem.intercept:
        batch = design.sample or design.head
        targets = batch.targets_of(0, min(batch.rows, _INTERCEPT_ROWS))
        fit_intercepts(*targets, link.gives_probabilities, theta)
    return theta
