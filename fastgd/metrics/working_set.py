"""The columns that l1 or bounds leave in play, to which a Hessian can be confined."""

import numpy as np

from fastgd.objective.problem import Point, Problem

#: A KKT violation below this share of l1 is only the gradient's rounding.
_ROUNDING = 1e-12


def violations(problem: Problem, point: Point) -> np.ndarray:
    """Each KKT violation: by how much a slope outweighs l1. Infinity for an entry in use."""
    penalty = problem.penalty
    pull = -point.gradient if penalty.positive else np.abs(point.gradient)
    in_use = (point.theta != 0) | ~penalty.kinked
    return np.asarray(np.where(in_use, np.inf, pull - (1 + _ROUNDING) * penalty.l1))


def most_urgent(excess: np.ndarray, scales: np.ndarray, count: int) -> np.ndarray:
    """The `count` entries that are in use, would gain the most, or are the nearest to gaining.

    `scales` holds the inverse of each one's own curvature. One without any cannot gain.
    """
    if count >= len(excess):
        return np.arange(len(excess))
    urgency = np.where(
        scales > 0, excess * np.sqrt(scales), np.where(excess == np.inf, np.inf, -np.inf)
    )
    return np.sort(np.argpartition(-urgency, count)[:count])
