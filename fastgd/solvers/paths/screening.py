"""l1 on wide data: a few strengths at a time are solved on a copy of the likely columns.

One pass then gives all columns' slopes at all those points. A point stands if every other column
stays at zero even at the proof's dual point, so that its gap is that of the whole problem.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fastgd.objective.problem import Point, Problem
from fastgd.objective.screens import slopes_of_all
from fastgd.solvers.paths.one_by_one import Solved
from fastgd.solvers.proof import PROMISED

#: The strengths that share a pass: more would need more columns, and fewer more passes.
_BLOCK = 8
#: Beside the columns in play, this many more are taken, or this share of those if that is more.
_SPARE, _SPARE_SHARE = 100, 0.5
#: A column's curvature along the path is taken to stay under this many times that at its start.
_CURVATURE_GROWTH = 16

Inner = Callable[[Sequence[Problem], np.ndarray, np.ndarray], list[Solved]]


def _pulls(problem: Problem, slopes: np.ndarray, slack: np.ndarray | float = 0.0) -> np.ndarray:
    """Each feature's largest slope as a share of its l1. From 1 on, it leaves zero."""
    pulls = (-slopes if problem.penalty.positive else np.abs(slopes)) + slack
    return np.asarray(pulls.max(axis=0)[1:] / problem.penalty.l1[1:])


def screened(
    problems: Sequence[Problem], strengths: np.ndarray, start: np.ndarray, inner: Inner
) -> list[Solved]:
    """`inner(problems, strengths, start)` solves a block on some columns."""
    whole, found, theta = problems[0], list[Solved](), start
    forced = np.empty(0, np.intp)
    curvatures = _CURVATURE_GROWTH * whole.moments(start[: whole.coupled_outputs], 0.0)[1]
    urgency = _pulls(whole, whole.without_penalty().evaluate(start).gradient)
    while block := problems[len(found) :][:_BLOCK]:
        urgency[forced] = urgency[theta[:, 1:].any(axis=0)] = np.inf
        in_play = int((urgency >= 1).sum()) if found or len(forced) else 0
        count = min(
            len(urgency), max(in_play, len(forced)) + max(_SPARE, int(_SPARE_SHARE * in_play))
        )
        chosen = np.argpartition(-urgency, count - 1)[:count]
        columns = np.union1d(chosen, np.flatnonzero(urgency == np.inf))
        entries, part = np.append(0, 1 + columns), whole.design.of_columns(columns)
        parts = [
            Problem(part, whole.loss, own.penalty.of_entries(entries), whole.outputs)
            for own in block
        ]
        solved = inner(parts, strengths[len(found) :][: len(block)], theta.take(entries, axis=1))
        thetas = np.zeros((len(block), *theta.shape))
        thetas[:, :, entries] = own_thetas = np.array([own.point.theta for own in solved])
        slopes = slopes_of_all(whole, parts[0], own_thetas)
        forced, standing, urgency = columns, True, np.zeros(len(urgency))
        for problem, (point, stop), reached, own in zip(block, solved, thetas, slopes, strict=True):
            gap = PROMISED if stop.gap is None else stop.gap
            pulls = _pulls(problem, own, np.sqrt(2 * gap * point.cost * curvatures))
            if standing := standing and not (np.delete(pulls, columns) > 1).any():
                gradient = own + problem.penalty.l2 * reached
                found.append(Solved(Point(reached, point.cost, gradient), stop._replace(ray=None)))
                theta, forced, urgency = reached, np.empty(0, np.intp), pulls
            else:
                urgency = np.maximum(urgency, pulls)
    return found
