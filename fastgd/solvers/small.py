"""Small problems, which one compiled call solves if they are well behaved."""

from collections.abc import Generator

import numpy as np

from fastgd.metrics.compiled import newton_steps, normal_equations
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.descent import Situation
from fastgd.solvers.driver import EXACT, Stop
from fastgd.solvers.proof import Judge, Tolerance
from fastgd.solvers.shape import Shape


def by_squares(problem: Problem) -> Generator[Point, None, Stop | None]:
    """Zero, where the gradient is not worked out, and the solution of the normal equations."""
    found, (first, cost) = normal_equations(problem)
    if not cost >= 0:
        return None
    (theta, given, gradient), zeros = found, np.zeros(problem.shape)
    yield Point(zeros, float(first), zeros + np.nan)
    yield Point(theta, float(cost), gradient, given)
    return EXACT


def by_newton(
    problem: Problem, shape: Shape, theta: np.ndarray, tolerance: Tolerance
) -> Generator[Point, None, Stop | None]:
    points, proposal, metric = newton_steps(problem, shape.hessian_passes, theta, *tolerance[:2])
    if not metric:
        return None
    judge = Judge(problem, tolerance._replace(first_cost=points[0].cost))
    verdict = judge(last := points[-1], metric, proposal, Situation(True, False, False, 0.0))
    if verdict.stop and (taken := verdict.proposal):
        points[-1] = last._replace(theta=last.theta + taken.step, cost=last.cost - taken.gain)
    yield from points
    return verdict.stop
