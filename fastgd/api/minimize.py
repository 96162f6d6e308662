"""`minimize`: the solvers, on any function."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api.cautions import shortfall
from fastgd.api.fit import Solver, check_run
from fastgd.api.theta import refuse_non_finite_theta
from fastgd.data.arrays import as_numbers
from fastgd.errors import ConvergenceWarning, interruptible
from fastgd.objective.problem import Point
from fastgd.solvers import default
from fastgd.solvers.any_function import descend
from fastgd.solvers.driver import Outcome, Step, Watchers, drive, run_quietly
from fastgd.solvers.sgd import SGD


@dataclasses.dataclass(frozen=True)
class Minimum:
    """The result of `minimize`. `theta` has the shape of the start; the rest is as in `Model`."""

    theta: np.ndarray
    cost: float
    history: np.ndarray = dataclasses.field(repr=False)
    status: str
    path: np.ndarray | None = dataclasses.field(default=None, repr=False)

    @property
    def converged(self) -> bool:
        return self.status == "converged"


@interruptible
def minimize(
    function: Callable[[np.ndarray], tuple[Any, Any]],
    start: ArrayLike,
    solver: Solver = None,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callable[[Step], Any] | None = None,
    record_path: bool = False,
) -> Minimum:
    """Descend from `start` to a local minimum of any smooth function.

    Args:
        function: `function(theta)` returns the cost and its gradient, which has theta's shape.
        start: The first theta, of any shape.
        solver: None for L-BFGS, or `GradientDescent`. The other options are those of `fit`.
    """
    limit = check_run(solver, tol, max_steps, callback)
    if isinstance(solver, SGD):
        raise ValueError("minimize cannot use SGD, which needs rows to make batches of: use fit")
    refuse_non_finite_theta(start, "start")
    theta = as_numbers(start, "start").astype(float)
    shape = theta.shape
    if not theta.size:
        raise ValueError("start is empty")

    def evaluate(at: np.ndarray) -> Point:
        result = function(at.reshape(shape).copy())
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("function must return a pair: the cost and its gradient")
        cost, gradient = as_numbers(result[0], "the cost"), as_numbers(result[1], "the gradient")
        if cost.size != 1 or gradient.size != at.size:
            raise ValueError(
                f"function must return one cost and a gradient of shape {shape}, not shapes "
                f"{cost.shape} and {gradient.shape}"
            )
        return Point(at, float(cost.item()), np.array(gradient, float).reshape(at.shape), at)

    def optimum(point: Point) -> Outcome:
        return run_quietly(descend(evaluate, point, None), default.MAX_STEPS)

    def public(point: Point) -> np.ndarray:
        return point.theta.reshape(shape).copy()

    errors = np.geterr()
    with np.errstate(all="ignore"):
        first = evaluate(theta.reshape(1, -1))
        if not np.isfinite([first.cost, *first.gradient.ravel()]).all():
            raise ValueError("the cost or its gradient is not finite at the start")
        steps = (
            solver.descend(evaluate, first, tol, optimum)
            if solver
            else descend(evaluate, first, tol)
        )
        outcome = drive(steps, limit, Watchers(public, callback, record_path), errors)
    if warning := shortfall(outcome, solver is None, None):
        warnings.warn(warning, ConvergenceWarning, stacklevel=2)
    point = outcome.point
    return Minimum(public(point), point.cost, outcome.history, outcome.stop.status, outcome.path)
