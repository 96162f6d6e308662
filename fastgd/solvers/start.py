"""Where descent starts."""

import numpy as np

from fastgd.kernels.passes.centres import fit_intercepts
from fastgd.objective.gram_sums import target_centres
from fastgd.objective.peeling import level_totals
from fastgd.objective.problem import Point, Problem

#: The rows that give the best intercepts.
_INTERCEPT_ROWS = 1 << 20
#: A level's first effect is shrunk as if it also had this many average rows.
_PRIOR_ROWS = 0.25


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


def with_level_effects(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """A plain start, with each level of the largest absorbed factor near its own mean.

    From one mean for all, some level would always cut the first Newton steps short.
    """
    design, link = problem.design, problem.loss.link_function
    if not design.absorbed or link.in_units_of_y or problem.outputs > 1:
        return theta
    largest = int(np.argmax(design.absorbed))
    totals, expected = level_totals(design, largest, link, theta[0, 0])
    own, mean = design.absorbed_ranges[largest], link.inverse(theta[0, :1].copy())[0]
    prior = _PRIOR_ROWS * mean * problem.source.size.weight / problem.source.size.rows
    ratios = (totals + prior) / (expected + prior)
    if link.gives_probabilities:
        ratios *= (1 - mean) / np.maximum(1 - ratios * mean, _PRIOR_ROWS * 1e-2)
    effects = np.zeros(problem.shape)
    effects[0, problem.shown :][own] = np.nan_to_num(np.log(ratios), posinf=0.0, neginf=0.0)
    return theta + effects
