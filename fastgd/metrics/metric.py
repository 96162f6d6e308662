"""What descent and its proof ask of a metric."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner

EPSILON = float(np.finfo(float).eps)
#: The most parameters whose Hessian is held whole: it takes 512 MB.
MOST_DENSE = 8192
#: A null direction's entries are rounding below this share of those that it was projected from.
_NULL_ROUNDING = 1e-9


class Proposal(NamedTuple):
    """A step, and the fall in J that the metric's quadratic model expects of it."""

    step: np.ndarray
    gain: float
    #: Whether it takes no account of kinks, so that coefficients have to be stopped at zero.
    orthant_wise: bool = False
    #: Whether an iterative solver reached its goal.
    solved: bool = True


class NullSpace(NamedTuple):
    """Directions without curvature, for a flat theta."""

    #: Some as rows of a matrix, and how much of each the point has.
    directions: np.ndarray
    amounts: np.ndarray
    #: The entries that have no curvature on their own, and their values at the point.
    flat: np.ndarray
    flat_amounts: np.ndarray


def leftover_null_space(
    theta: np.ndarray, diagonal: np.ndarray, curved_part: Callable[[np.ndarray], np.ndarray]
) -> NullSpace:
    """Besides flat entries, only the one direction that is left of theta without H⁺H·theta."""
    flat = np.broadcast_to(diagonal <= 0, theta.shape)
    null, unit = np.where(flat, 0.0, theta), np.sqrt(diagonal)
    rounding = _NULL_ROUNDING * np.abs(null * unit).max()
    for _ in range(2):
        null = null - curved_part(null)
    null[np.abs(null) * unit <= rounding] = 0.0
    directions = null.reshape(1, -1)[: int(null.any())]
    return NullSpace(directions, np.ones(len(directions)), np.flatnonzero(flat), theta[flat])


class Metric(abc.ABC):
    """Measured on the rows of `problem`, at `theta`, with `damping`."""

    problem: Problem
    theta: np.ndarray
    damping: float
    #: The Hessian's diagonal, in theta's shape or as one row for all outputs.
    diagonal: np.ndarray
    #: Which of an output's entries a step solves the quadratic model for, but for rounding.
    exact: Any = False
    #: Whether it moves only some coefficients, so that it has to be measured again for others.
    is_partial = False
    #: For how many steps it serves, if its steps' progress cannot tell.
    life: float = math.inf

    @abc.abstractmethod
    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        """The inverse times `gradient`. Entries that are not `free` stay zero."""

    def step(self, point: Point) -> Proposal:
        step = -self.solve(point.gradient)
        return Proposal(step, -0.5 * inner(step, point.gradient))

    def overlooks(self, point: Point) -> bool:
        """Whether J can fall along a direction that the metric does not have."""
        return False

    def rounding(self, theta: np.ndarray) -> float:
        """The gap in J that rounding theta and the scores may leave."""
        problem = self.problem
        # A logarithm near 0 has the rounding of the mean that it stands for.
        others = problem.design.offset_square + (not problem.loss.link_function.in_units_of_y)
        level = 1.0 if problem.loss.is_squared else float(self.diagonal[:, 0].max())
        return (2 * EPSILON) ** 2 * (float((theta * theta * self.diagonal).sum()) + others * level)

    @property
    def may_hide_rows(self) -> bool:
        """Whether some direction has so little curvature that its step would be only rounding."""
        return True

    def null_space(self, theta: np.ndarray) -> NullSpace | None:
        """None if this kind of metric cannot tell."""
        return None

    def smallest(self, theta: np.ndarray) -> np.ndarray:
        """Of all thetas with the same scores, the one with the smallest coefficients."""
        return theta

    def undetermined(self) -> np.ndarray | None:
        """A mask of one output's entries that the data leaves open, if that is known."""
        return None


class GivenMetric(Metric):
    """Stands for one that gave an exact step elsewhere, such as in a kernel, for its proof."""

    exact = True

    def __init__(
        self,
        problem: Problem,
        theta: np.ndarray,
        damping: float,
        least_gap: float,
        diagonal: np.ndarray | None = None,
    ) -> None:
        self.problem, self.theta, self.damping, self.least_gap = problem, theta, damping, least_gap
        self.diagonal = np.zeros(theta.shape) if diagonal is None else diagonal

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        raise TypeError("this metric has given its only step")

    @property
    def may_hide_rows(self) -> bool:
        """The step's own factor was well conditioned, but for entries without curvature."""
        return not self.diagonal[:, 1 - self.problem.intercept :].all()

    def rounding(self, theta: np.ndarray) -> float:
        return self.least_gap + super().rounding(theta)
