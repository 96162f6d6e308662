"""Finding a direction that worsens no row and improves some for ever.

Such a direction can move only the scores that are spent, so it lies in the null space of the
Hessian without them. The point's own part in that space is nearly always one, since descent has
been following it. Otherwise a linear program decides, on the rows that stand in the way.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.kernels.algebra.cholesky import pivoted_root, substitute
from fastgd.losses.loss import NAMED
from fastgd.metrics.metric import NullSpace
from fastgd.objective.margins import ROUNDING, Margins, least_margin, margins
from fastgd.objective.problem import Problem
from fastgd.objective.scales import plain_moments

#: The most by which rounding in a null direction may move a score, as a share of its terms.
_MOST_NOISE = 1e-7
#: A direction moves the rows if their squared changes are over this share of their squared terms.
_MOVES = 1e-25
_MOST_PROGRAMS = 30


class Ray(NamedTuple):
    direction: np.ndarray
    #: How far along it the separated rows are done: 0 if they are already.
    length: float


def _separates(found: Margins) -> bool:
    rounding = max(10 * found.noise, ROUNDING)
    return (
        found.noise <= _MOST_NOISE
        and found.worst <= rounding
        and found.best > max(least_margin(found.noise), 10 * rounding)
    )


def _tried(
    problem: Problem, theta: np.ndarray, flat: np.ndarray, done: float
) -> tuple[Ray | None, Margins]:
    direction = flat.reshape(theta.shape)
    if not problem.loss.is_softmax:
        direction = np.maximum(direction, problem.penalty.lower)
    found = margins(problem, theta, direction, done)
    if problem.loss.is_softmax:  # what all classes share changes nothing
        level = direction.min(axis=0) if problem.penalty.positive else direction.mean(axis=0)
        direction = direction - level
    return Ray(direction, found.length) if _separates(found) else None, found


def ray_of_all_rows(problem: Problem, theta: np.ndarray, done: float) -> Ray | None:
    """theta's entries without a penalty, if they put every row on the right side."""
    direction = theta * np.append(True, problem.penalty.free)
    return _tried(problem.with_floor(np.inf), theta, direction.ravel(), done)[0]


def _moving(problem: Problem, null: NullSpace) -> tuple[Any, np.ndarray]:
    """A sparse basis of those null directions that move any row, and the point's amount of each."""
    from scipy import sparse

    plain = problem.with_floor(0.0).without_penalty(NAMED["squared"])
    squares = plain_moments(problem)[1]
    raw = np.tile(
        squares + squares[0] * np.append(0.0, problem.design.shifts) ** 2, problem.outputs
    )
    directions, amounts = null.directions, null.amounts
    if len(directions) and not problem.penalty.positive:  # with bounds, any may make room
        shaped = directions.reshape(-1, *problem.shape)
        shaped = shaped - shaped.mean(axis=1, keepdims=True) * problem.loss.is_softmax
        overlaps = plain.hessian_product(np.zeros(problem.shape), 0.0, shaped)[1]
        least = np.maximum(_MOVES * (directions**2 @ raw), 1e-12 * overlaps.diagonal()) + 1e-300
        root, order = pivoted_root(np.ascontiguousarray(overlaps), least, np.ones(len(least)))
        amounts = substitute(root, order, (overlaps @ amounts)[None])[0, order]
        directions = directions[order]
    used = squares[null.flat % problem.size] > 0
    units = sparse.eye_array(len(raw), format="csr")[null.flat[used]]
    basis = sparse.vstack([sparse.csr_array(directions), units], format="csr")
    return basis, np.append(amounts, null.flat_amounts[used])


def _program(problem: Problem, basis: Any, rows: Any, total: np.ndarray) -> np.ndarray | None:
    """Amounts of the basis that worsen none of `rows`, and improve most of them, or `total`."""
    from scipy import optimize, sparse

    rows = sparse.vstack([rows, sparse.csr_array(total[None])], format="csr")
    moves, terms = rows @ basis.T, abs(rows) @ abs(basis.T)
    moves, count = moves.multiply(abs(moves) > 100 * ROUNDING * terms), rows.shape[0]
    if problem.penalty.positive and not problem.loss.is_softmax:
        bounded = np.tile(problem.penalty.lower == 0, problem.outputs)
        moves = sparse.vstack([moves, basis.T.tocsr()[bounded]])
    moves = sparse.csr_array(moves)
    moves.eliminate_zeros()
    # The geometric mean is a column's usual size, whatever its outliers.
    logs = np.bincount(moves.indices, np.log(np.abs(moves.data)), moves.shape[1])
    scales = np.exp(logs / np.maximum(1, np.bincount(moves.indices, minlength=moves.shape[1])))
    moves = moves @ sparse.diags_array(1 / scales)
    moves = (
        sparse.diags_array(1 / np.maximum(abs(moves).max(axis=1).toarray().ravel(), 1e-300)) @ moves
    )
    found = optimize.linprog(
        np.append(np.zeros(len(scales)), -np.ones(count)),
        sparse.hstack([-moves, sparse.eye_array(moves.shape[0], count)]),
        np.zeros(moves.shape[0]),
        bounds=[(None, None)] * len(scales) + [(0, 1)] * count,
    )
    return None if found.status or -found.fun < 0.5 else found.x[: len(scales)] / scales


def find_ray(
    problem: Problem, null: NullSpace, theta: np.ndarray, done: float, thorough: bool
) -> Ray | None:
    """A separating direction in the `null` space. Only a `thorough` search uses linear programs."""
    from scipy import sparse

    if not (len(null.directions) or len(null.flat)):
        return None
    basis, amounts = _moving(problem, null)
    named: list[Any] = []
    for _ in range(_MOST_PROGRAMS if len(amounts) else 0):
        ray, found = _tried(problem, theta, basis.T @ amounts, done)
        if ray or not thorough or (named and not len(found.shares)):
            return ray
        named.append(found.rows)
        if (
            len(named) == 1
        ):  # rows that the point's own direction improves stand in the way of others
            named.append(
                margins(problem, theta, -(basis.T @ amounts).reshape(theta.shape), done).rows
            )
        if (better := _program(problem, basis, sparse.vstack(named), found.total)) is None:
            break
        amounts = better
    return None
