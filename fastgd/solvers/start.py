"""Where descent starts."""

import numpy as np

from fastgd.kernels.passes.centres import fit_intercepts
from fastgd.objective.gram_sums import target_centres
from fastgd.objective.problem import Point, Problem

#: The rows that give the best intercepts.
_INTERCEPT_ROWS = 1 << 20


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
        fit_intercepts(*design.some_targets(_INTERCEPT_ROWS), link.gives_probabilities, theta)
    return theta
