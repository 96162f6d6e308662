"""The squared loss: one Gram pass, and more passes only where digits are in doubt."""

from collections.abc import Generator

import numpy as np

from fastgd.kernels import compensated
from fastgd.objective.metrics import DenseMetric
from fastgd.objective.problem import Point, Problem
from fastgd.objective.quadratic import Quadratic
from fastgd.objective.vectors import inner
from fastgd.solvers.driver import CONVERGED, STALLED, Steps
from fastgd.solvers.guide import FLOAT32_WEAKEST
from fastgd.solvers.small import PRECISE_CELLS

#: With no pivot below this, the Gram matrix alone gives about ten digits of each coefficient.
_WELL_CONDITIONED = 1e-5
#: The proven error of predictions, relative to y's spread, at which sampled descent stops.
_PREDICTION_ERROR = 1e-8


def _refine(problem: Problem, metric: DenseMetric, theta: np.ndarray, precise: bool) -> Steps:
    """Newton steps from gradients measured on the rows, until they stop shrinking."""
    evaluate = problem.evaluate_precisely if precise else problem.evaluate
    last_gain, digits = np.inf, 1e-26 if precise else 1e-13
    while True:
        point = evaluate(theta)
        step, gain = metric.step(point)
        rounding = metric.rounding(theta)  # (2ε)² times the squared size of theta
        done = gain * metric.factor.error**2 <= digits**2 * 5e30 * rounding
        if done or not gain < last_gain / 2:
            break
        yield point
        theta, last_gain = theta + step, gain
    if not (done or gain <= 1e-10 * point.cost + 4 * rounding):
        yield point
        return STALLED
    # The last step may be below theta's rounding, yet matter to an intercept far from the data.
    given = compensated.unshifted(theta, step, problem.shifts)
    yield Point(theta + step, max(0.0, point.cost - gain), point.gradient, given)
    return CONVERGED


def by_gram(problem: Problem, start: np.ndarray | None) -> Steps:
    """Yields J at `start`, if there is one, and then steps to the optimum."""
    quadratic = Quadratic(problem)
    if start is not None:
        yield quadratic.evaluate(start)
    metric = DenseMetric(problem, quadratic.centre, quadratic.hessian)
    problem.root = metric.factor.root
    centre = problem.point(quadratic.centre, quadratic.sums.copy())
    theta = metric.smallest(centre.theta + metric.step(centre)[0])
    small = problem.source.size.rows * problem.size * problem.outputs <= PRECISE_CELLS
    if not small and metric.factor.weakest > _WELL_CONDITIONED:
        point, sound = quadratic.estimate(theta)
        if sound:
            yield point
            return CONVERGED
    return (yield from _refine(problem, metric, theta, small or metric.factor.weakest < 1e-10))


def by_sample(problem: Problem) -> Generator[Point, None, bool]:
    """Conjugate gradients in the metric of a sample. Returns whether that reached the optimum.

    With hundreds of features, this takes a fraction of the time of the whole Gram matrix.
    """
    assert problem.sample is not None
    rows, share = problem.on(problem.sample), problem.sample.weight / problem.source.size.weight
    quadratic = Quadratic(rows, np.float32)
    if not quadratic.finite:
        return False
    metric = DenseMetric(rows, quadratic.centre, quadratic.hessian, probing=False)
    if metric.factor.doubtful or metric.factor.weakest < FLOAT32_WEAKEST:
        return False
    centre = rows.point(quadratic.centre, quadratic.sums.copy())
    point = problem.evaluate(centre.theta + metric.step(centre)[0])
    problem.refuse_non_finite(point.cost, point.gradient)
    # The spread that the sample shows may be an outlier's; its share of it is certain.
    explained = -0.5 * centre.gradient[0, 0] ** 2 * problem.intercept
    allowed = _PREDICTION_ERROR**2 * max(share * (centre.cost + explained), point.cost)
    direction, last_gain = np.zeros(problem.shape), np.inf
    while not metric.overlooks(point):
        yield point
        step, gain = metric.step(point)
        if gain <= share * min(allowed, 1e-10 * point.cost + metric.rounding(point.theta)):
            yield Point(point.theta + step, max(0.0, point.cost - gain), point.gradient)
            return True
        if gain > 0.2 * last_gain:
            break
        direction, last_gain = step + (gain / last_gain) * direction, gain
        ahead = problem.evaluate(point.theta + direction)
        # J is a parabola along the line, so its minimum there costs no further pass.
        change, slope = ahead.gradient - point.gradient, inner(point.gradient, direction)
        if not (curvature := inner(change, direction)) > 0:
            break
        length = -slope / curvature
        cost = max(0.0, ahead.cost - 0.5 * curvature * (1 - length) ** 2)
        point = Point(point.theta + length * direction, cost, point.gradient + length * change)
    return False
