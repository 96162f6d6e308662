"""Ridge at every strength, from one eigendecomposition: of the columns' products, or the rows'."""

from collections.abc import Sequence

import numpy as np

from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Problem
from fastgd.objective.weighted_rows import WeightedRows
from fastgd.solvers.driver import Stop
from fastgd.solvers.paths.one_by_one import Solved
from fastgd.solvers.proof import PROMISED

#: An eigendecomposition takes as long as about this many Cholesky factors.
_FEWEST_STRENGTHS = 12
#: Up to this condition number, a solution from it has nine digits.
_MOST_CONDITION = 1e6


def is_ridge_path(penalties: Sequence[Penalty]) -> bool:
    """For penalties that fall in proportion to each other."""
    last = penalties[-1]
    return (
        len(penalties) >= _FEWEST_STRENGTHS
        and last.smooth
        and last.has_l2
        and bool(last.l2[1:].all())
    )


def _solutions(
    A: np.ndarray, right: np.ndarray, penalties: Sequence[Penalty]
) -> tuple[np.ndarray, np.ndarray]:
    """right @ (A + s)⁻¹ for each strength s, as a share of the first; and which are accurate."""
    values, vectors = np.linalg.eigh(A)
    shares = np.array([own.l2[1] for own in penalties]) / penalties[0].l2[1]
    raised = np.maximum(values, 0.0) + shares[:, None]
    weighed = (right @ vectors / raised[:, None]).reshape(-1, len(A))
    solved = (weighed @ vectors.T).reshape(len(shares), *right.shape)
    return solved, raised[:, -1] < _MOST_CONDITION * raised[:, 0]


def ridge_steps(
    H: np.ndarray, slopes: np.ndarray, penalties: Sequence[Penalty]
) -> tuple[np.ndarray, np.ndarray]:
    """The minima of a quadratic, as (strengths, outputs, size); and which have their digits."""
    unit, ones = np.sqrt(penalties[0].l2[1:]), H[0, 0] or np.inf
    means = H[0, 1:] / ones
    centred = (H[1:, 1:] - np.outer(means, H[0, 1:])) / unit / unit[:, None]
    coefs, sound = _solutions(centred, (slopes[:, :1] * means - slopes[:, 1:]) / unit, penalties)
    coefs /= unit
    return np.dstack([-slopes[:, 0] / ones - coefs @ means, coefs]), sound


def ridge_in_row_space(problems: Sequence[Problem], tol: float | None) -> list[Solved | None]:
    """For wide data in memory. One pass then proves the fits, and any that it cannot is None."""
    first, penalties = problems[0], [own.penalty for own in problems]
    rows = WeightedRows(first)
    coefs = rows.coefficients(_solutions(rows.products, rows.targets, penalties)[0])
    y_means, means = rows.y_means, rows.means
    thetas, found = np.dstack([y_means - coefs @ means, coefs]), list[Solved | None]()
    for problem, theta, sums in zip(problems, thetas, first.sums_of_each(thetas), strict=True):
        _, cost, slopes, _ = point = problem.point(theta, sums)
        # For centred columns, J curves by 1 in the intercept and by at least l2 in the others.
        left = (slopes[:, 1:] - slopes[:, :1] * means) ** 2 / problem.penalty.l2[1:]
        gap = float(left.sum() + (slopes[:, 0] ** 2).sum()) / 2
        proved = gap < (tol or PROMISED) * (cost - gap)
        found.append(Solved(point, Stop("converged", gap=gap / (cost - gap))) if proved else None)
    return found
