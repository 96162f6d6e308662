"""The squared loss at every strength, from its Gram sums and with no pass."""

from collections.abc import Sequence

import numpy as np

from fastgd.kernels.solvers.lasso import lasso_step
from fastgd.kernels.solvers.small_squares import CANCELLED
from fastgd.objective.gram_sums import GramSums
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point
from fastgd.solvers.driver import EXACT
from fastgd.solvers.paths.one_by_one import Solved
from fastgd.solvers.paths.spectral import is_ridge_path, ridge_steps


def from_gram(
    sums: GramSums, centres: np.ndarray, penalties: Sequence[Penalty], start: np.ndarray
) -> list[Solved | None]:
    """Each is the exact minimum of its quadratic, or None where the sums have too few digits."""
    H, slopes = sums.gram / sums.weight, -sums.cross / sums.weight
    diagonal, squares = np.einsum("jj->j", H), H.diagonal().copy()
    steps, sound = np.empty((len(penalties), *start.shape)), np.ones(len(penalties), bool)
    step, change = start.copy(), np.empty(start.shape[1])
    step[:, 0] -= centres
    known = ~sound
    if is_ridge_path(penalties):
        steps, known = ridge_steps(H, slopes, penalties)
    for at in np.flatnonzero(~known).tolist():
        penalty = penalties[at]
        diagonal[:] = squares + penalty.l2
        for own, slope in zip(step, slopes, strict=True):
            gradient = slope + np.einsum("ij,j->i", H, own)
            if lasso_step(H, own, gradient, penalty.l1, penalty.lower, change) >= 0:
                own += change
            else:
                sound[at] = False
        steps[at] = step
    losses, terms = sums.mean_losses(steps)
    steps[:, :, 0] += centres
    found, unknown = list[Solved | None](), np.full(start.shape, np.nan)
    for theta, penalty, loss, size, ok in zip(steps, penalties, losses, terms, sound, strict=True):
        cost = float(loss + (penalty.l1 * np.abs(theta) + penalty.l2 / 2 * theta**2).sum())
        exact = ok and cost >= CANCELLED * size
        found.append(Solved(Point(theta, cost, unknown), EXACT) if exact else None)
    return found
