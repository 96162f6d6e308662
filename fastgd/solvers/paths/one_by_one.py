"""The default solver at each strength in turn, which finishes whatever the quicker ways leave."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastgd.objective.problem import Point, Problem
from fastgd.solvers import default
from fastgd.solvers.driver import Stop, run_quietly


class Solved(NamedTuple):
    point: Point
    stop: Stop


def _ahead(problem: Problem, thetas: list[np.ndarray]) -> np.ndarray:
    """Where the last two thetas point, but not across a kink."""
    if len(thetas) < 2:
        return thetas[-1]
    guess = 2 * thetas[-1] - thetas[-2]
    return np.where(problem.penalty.kinked & (guess * thetas[-1] <= 0), 0.0, guess)


def one_by_one(
    problems: Sequence[Problem],
    start: np.ndarray,
    tol: float | None,
    known: Sequence[Solved | None] | None = None,
    evenly_spaced: bool = False,
) -> list[Solved]:
    """Each that is not `known` starts from those before it."""
    found, thetas = list[Solved](), [start]
    for problem, solved in zip(problems, known or [None] * len(problems), strict=True):
        if solved is None:
            guess = _ahead(problem, thetas[1:]) if evenly_spaced and found else thetas[-1]
            outcome = run_quietly(default.solve(problem, guess.copy(), tol), default.MAX_STEPS)
            solved = Solved(outcome.point, outcome.stop)
        found.append(solved)
        thetas = [*thetas[-2:], solved.point.theta]
    return found
