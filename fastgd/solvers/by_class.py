"""Softmax with l1 on many columns, where one Hessian would hold mostly coefficients at zero.

Each round, every class takes a proximal Newton step of its own, which finds the coefficients that
are not zero. L-BFGS on those, in the classes' Hessians, then makes up for how the classes interact.
"""

import itertools

import numpy as np

from fastgd.objective.by_class import ClassMetric
from fastgd.objective.metrics import MOST_DENSE, DiagonalMetric, coupled_size
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.driver import PLAUSIBLE, STALLED, Steps
from fastgd.solvers.newton import MOST_PROVED, advance
from fastgd.solvers.quasi_newton import Landscape, quasi_newton

#: L-BFGS takes a few steps while a round gains over this share of J, and then many.
_EARLY_GAIN, _FEW_STEPS, _MANY_STEPS = 2e-3, 5, 200
#: With few rows, one Hessian is singular, and slow from fewer parameters on.
_MOST_IF_WIDE = 600


def suits(problem: Problem) -> bool:
    """Sparse data is served as well by a diagonal. With l1 on all, nothing separates."""
    if not (problem.loss.is_softmax and problem.penalty.l1[1:].all()):
        return False
    rows, parameters = problem.source.size.rows, coupled_size(problem)
    most = MOST_PROVED if rows < 4 * parameters else MOST_DENSE  # with many rows, passes count
    many = parameters > (_MOST_IF_WIDE if rows < 2 * problem.size else most)
    return many and problem.source.in_memory and not problem.is_sparse


def _working_set(problem: Problem, point: Point, scales: np.ndarray) -> np.ndarray:
    """Each class's entries in use, and a third as many of those that would gain the most."""
    falls = problem.penalty.steepest(point.theta, point.gradient) ** 2 * scales
    falls[point.theta != 0] = falls[:, 0] = np.inf
    chosen = np.zeros(falls.shape, bool)
    for own, urgency in zip(chosen, falls, strict=True):
        used = int(np.isinf(urgency).sum())
        count = min(np.count_nonzero(urgency), used + max(64, used // 3))
        own[np.argsort(-urgency, kind="stable")[:count]] = True
    return chosen


def _round(problem: Problem, point: Point, chosen: np.ndarray, aim: float) -> tuple[Point, float]:
    """A better point, and what the classes' own steps promised."""
    metric, noise = ClassMetric(problem, point.theta, chosen), 1e-13 * point.cost
    step, gain = metric.step(point)
    if gain > 0 and (trial := advance(problem, point, step, gain, noise, 0.6)):
        point = trial.point
    metric.keep_support(point.theta)
    gaps = (max(aim / 10, min(1e-3 * gain, 1e-6 * point.cost)),) * 2
    landscape = Landscape(
        problem.evaluate, lambda _: metric, lambda _: gaps, penalty=problem.penalty
    )
    count = _FEW_STEPS if gain > _EARLY_GAIN * point.cost else _MANY_STEPS
    for reached in itertools.islice(quasi_newton(landscape, point), count):
        point = reached
    return point, gain


def descend(problem: Problem, point: Point, tol: float) -> Steps:
    """From `point`, which is not yielded again. It stalls if even these Hessians are too large."""
    scales = DiagonalMetric(problem, point.theta, 1.0).scales
    while True:
        chosen, aim = _working_set(problem, point, scales), tol / 20 * point.cost
        if (chosen.sum(axis=1) ** 2).sum() > MOST_DENSE**2:
            return STALLED
        entries, part = np.flatnonzero(chosen.any(axis=0)), problem
        if 2 * len(entries) < problem.size:  # a copy is then small, and its passes quick
            part = problem.with_columns(entries[1:] - 1)
        else:
            entries = np.arange(problem.size)
        start = Point(point.theta.take(entries, 1), point.cost, point.gradient.take(entries, 1))
        (reached, gain), theta = (
            _round(part, start, chosen[:, entries], aim),
            np.zeros(problem.shape),
        )
        theta[:, entries], fall = reached.theta, point.cost - reached.cost
        point = problem.evaluate(theta)
        yield point
        if fall <= aim:
            complete = not problem.penalty.steepest(theta, point.gradient)[~chosen].any()
            if complete or fall <= 0:
                return PLAUSIBLE if gain <= aim else STALLED
