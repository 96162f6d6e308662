"""Each column's weighted standard deviation, by which a penalty is standardised."""

import numpy as np

from fastgd.losses.loss import NAMED
from fastgd.objective.problem import Problem

#: A variance under this share of the mean square is only rounding, so the column is constant.
_CONSTANT = 1e-13


def deviations_from(means: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """From means and mean squares. A constant column gets 1, so that it keeps its penalty."""
    variances = squares - means**2
    return np.sqrt(np.where(variances > _CONSTANT * squares, variances, 1.0))


def plain_moments(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """One pass for the weighted mean and mean square of the ones and of each shifted column."""
    plain = problem.with_floor(0.0).without_penalty(NAMED["squared"])
    means, squares = plain.moments(np.zeros((1, problem.size)), 0.0)
    return means[0], squares[0]


def deviations(problem: Problem) -> np.ndarray:
    return deviations_from(*plain_moments(problem))
