"""The squared loss: one Gram pass, and more passes only where digits are in doubt."""

from collections.abc import Generator

import numpy as np

from fastgd.kernels.passes import compensated
from fastgd.kernels.solvers.small_squares import WELL_CONDITIONED
from fastgd.metrics.compiled import PRECISE_CELLS
from fastgd.metrics.dense import DenseMetric
from fastgd.metrics.factor import TRUSTED, Factor
from fastgd.metrics.metric import Proposal
from fastgd.objective.gram_sums import Quadratic
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.descent import Situation
from fastgd.solvers.driver import STALLED, Steps, Stop
from fastgd.solvers.proof import PROMISED, Judge, Tolerance
from fastgd.solvers.shape import Shape
from fastgd.solvers.start import first_point

#: The proven error of predictions, relative to y's spread, at which sampled descent stops.
_PREDICTION_ERROR = 1e-8
#: From this many features on, a Gram matrix in float32 and a pass beat one in float64.
_FLOAT32_SIZE = 128


def _judged(problem: Problem, point: Point, metric: DenseMetric, proposal: Proposal) -> Stop | None:
    """Steps here go on for the coefficients' digits, which asks more than the proof does."""
    judge = Judge(problem, Tolerance(PROMISED, PROMISED, 0.0))
    return judge(point, metric, proposal, Situation(True, True, False, 0.0)).stop


def _refine(problem: Problem, metric: DenseMetric, theta: np.ndarray, precise: bool) -> Steps:
    """Newton steps from gradients measured on the rows, until they stop shrinking."""
    evaluate = problem.evaluate_precisely if precise else problem.evaluate
    last_gain, digits = np.inf, 1e-26 if precise else 1e-13
    while True:
        point = evaluate(theta)
        step, gain, *_ = proposal = metric.step(point)
        rounding = metric.rounding(theta)  # (2ε)² times the squared size of theta
        done = gain * metric.factor.error**2 <= digits**2 * 5e30 * rounding
        done &= gain <= PROMISED / 10 * point.cost + rounding
        if done or not gain < last_gain / 2:
            break
        yield point
        theta, last_gain = theta + step, gain
    if not (stop := _judged(problem, point, metric, proposal)):
        yield point
        return STALLED
    # The last step may be below theta's rounding, yet matter to an intercept far from the data.
    given = compensated.unshifted(theta, step, problem.design.shifts)
    yield Point(theta + step, max(0.0, point.cost - gain), point.gradient, given)
    return stop


def _weakest(metric: DenseMetric, quadratic: Quadratic, theta: np.ndarray) -> float:
    """Of the columns in use. Those that l1 holds at zero may be collinear, as all levels are."""
    if (penalty := metric.problem.penalty).smooth:
        return metric.factor.weakest
    used, sums = np.flatnonzero(theta.any(axis=0) | ~penalty.kinked), quadratic.gram_sums
    factor = Factor(sums.gram[np.ix_(used, used)] / sums.weight + np.diag(penalty.l2[used]))
    return metric.factor.weakest if factor.doubtful else factor.weakest


def _by_gram(problem: Problem, start: np.ndarray | None, wants_root: bool) -> Steps:
    """Yields J at `start`, if there is one, and then steps to the optimum."""
    quadratic = Quadratic(problem)
    if start is not None:
        yield quadratic.evaluate(start)
    metric = DenseMetric(problem, quadratic.centre, quadratic.hessian)
    centre = problem.point(quadratic.centre, quadratic.sums.copy())
    theta = metric.smallest(centre.theta + metric.step(centre).step)
    small = problem.source.size.rows * problem.size * problem.outputs <= PRECISE_CELLS
    if not small and _weakest(metric, quadratic, theta) > WELL_CONDITIONED:
        point, sound = quadratic.estimate(theta)
        if sound and (stop := _judged(problem, point, metric, metric.step(point))):
            yield point
            factored = wants_root or problem.penalty.smooth
            return stop._replace(root=metric.factor.root) if factored else stop
    stop = yield from _refine(problem, metric, theta, small or metric.factor.weakest < TRUSTED)
    return stop._replace(root=metric.factor.root)


def _each_output(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("kj,kj->k", left, right))


def _by_rough_gram(problem: Problem, rows: Problem) -> Generator[Point, None, Stop | None]:
    """Conjugate gradients in the float32 metric of `rows`. None if they do not arrive.

    With hundreds of features, this takes a fraction of the time of the whole Gram matrix.
    """
    share, quadratic = (
        rows.source.size.weight / problem.source.size.weight,
        Quadratic(rows, np.float32),
    )
    if not quadratic.gram_sums.is_finite:
        return None
    metric = DenseMetric(rows, quadratic.centre, quadratic.hessian, rough=True)
    if not metric.has_digits:
        return None
    costs, slopes = rows.finish(quadratic.centre, quadratic.sums.copy())
    point = problem.evaluate(quadratic.centre - metric.solve(slopes))
    problem.refuse_non_finite(point.cost, point.gradient)
    # The spread that a sample shows may be an outlier's; its share of it is certain.
    allowed = _PREDICTION_ERROR**2 * share * (costs - 0.5 * slopes[:, 0] ** 2 * problem.intercept)
    # On all rows only rounding spoils the metric, so the last step leaves this share of the gap.
    shrinking = min(1.0, (1e-5 / metric.factor.weakest) ** 2) if rows is problem else 1.0
    direction, last_gains = np.zeros(problem.shape), np.full(problem.outputs, np.inf)
    while not metric.overlooks(point):
        yield point
        step = -metric.solve(point.gradient)
        gains = -0.5 * _each_output(step, point.gradient)
        enough = np.minimum(allowed / shrinking, 1e-10 * point.cost + metric.rounding(point.theta))
        if not (moving := gains > share * enough).any():
            yield Point(point.theta + step, max(0.0, point.cost - gains.sum()), point.gradient)
            return _judged(problem, point, metric, Proposal(step, float(gains.sum())))
        if (gains > 0.2 * last_gains)[moving].any():
            break
        direction, last_gains = step + np.nan_to_num(gains / last_gains)[:, None] * direction, gains
        direction[~moving] = 0.0
        ahead = problem.evaluate(point.theta + direction)
        # J is a parabola along the line, so its minimum there costs no further pass.
        change = ahead.gradient - point.gradient
        if not ((bends := _each_output(change, direction)) > 0)[moving].all():
            break
        lengths = np.nan_to_num(-_each_output(point.gradient, direction) / bends)[:, None]
        cost = max(0.0, ahead.cost - 0.5 * float((bends * (1 - lengths[:, 0]) ** 2).sum()))
        point = Point(point.theta + lengths * direction, cost, point.gradient + lengths * change)
    return None


def solve(problem: Problem, shape: Shape, start: np.ndarray | None) -> Steps:
    """Steps to the optimum. J at `start` comes first, unless it is zero and would cost a pass."""
    roomy = shape.size > _FLOAT32_SIZE and shape.rows > 2 * shape.size
    dense = shape.in_memory and not shape.sparse
    if not shape.wants_root and (shape.has_sample or (roomy and dense and shape.smooth)):
        if start is not None and start.any():
            yield first_point(problem, start)
        if stop := (yield from _by_rough_gram(problem, problem.on_sample())):
            return stop
        start = None
    return (yield from _by_gram(problem, start, shape.wants_root))
