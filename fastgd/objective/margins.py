"""What a direction does to each row, for telling whether it separates them.

A margin is the change of a score towards the side on which its loss falls for ever. For softmax it
is the change of the row's own class less that of another. A score with no such side has to stay.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Batch, Effort
from fastgd.objective.curvature import Scoring, Tails, column_sums, scores
from fastgd.objective.problem import Problem
from fastgd.runtime.threads import fold

#: Margins are shares of the terms that they are sums of. Rounding leaves less than this.
ROUNDING = 1e-13
#: A row counts as separated from this many times the direction's noise, within these limits.
_CLEAR, _CLEAR_LIMITS = 1e4, (1e-11, 1e-8)
#: The share of a column's shift that counts among the terms: it stands for the data's own rounding.
_SHIFT_SHARE = 1e-3
#: How many of the rows that a direction worsens are named, for a linear program.
_MOST_NAMED = 1000


class Margins(NamedTuple):
    #: The most by which a score moves that is not spent, or that has no tail.
    noise: float
    #: The most by which a spent score gets worse, and the most by which one improves.
    worst: float
    best: float
    #: How far along the direction all separated scores are done.
    length: float
    #: The worst scores' shares, and their rows of the signed design matrix for a flat theta.
    shares: np.ndarray
    rows: Any
    #: The sum of such rows over all spent scores.
    total: np.ndarray


def least_margin(noise: float) -> float:
    return float(np.clip(_CLEAR * noise, *_CLEAR_LIMITS))


def _merged(first: Margins, second: Margins) -> Margins:
    from scipy import sparse

    shares = np.concatenate([first.shares, second.shares])
    worst = np.argsort(shares, kind="stable")[:_MOST_NAMED]
    rows = sparse.vstack([first.rows, second.rows], format="csr")[worst]
    largest: Any = tuple(map(max, first[:4], second[:4], strict=True))
    return Margins._make((*largest, shares[worst], rows, first.total + second.total))


def _shifted(cells: Any, shift: np.ndarray | None) -> Any:
    if isinstance(cells, np.ndarray):
        return cells - (0.0 if shift is None else shift)
    cells = cells.astype(float)
    cells.data -= 0.0 if shift is None else shift[cells.indices]
    return cells


def _signed_rows(cells: Any, signs: np.ndarray) -> Any:
    """For each row of cells, its [1 | cells] times each output's sign, side by side."""
    from scipy import sparse

    whole = sparse.hstack([np.ones((cells.shape[0], 1)), sparse.csr_array(cells)], format="csr")
    outputs, places = np.nonzero(signs)
    parts, size = whole[places].tocoo(), whole.shape[1]
    values = parts.data * signs[outputs, places][parts.row]
    where = places[parts.row], outputs[parts.row] * size + parts.col
    return sparse.coo_array((values, where), (len(signs.T), len(signs) * size)).tocsr()


def _on_range(
    scoring: Scoring,
    theta: np.ndarray,
    direction: np.ndarray,
    done: float,
    batch: Batch,
    bounds: Any,
) -> Margins:
    span, shift = batch.span(*bounds), scoring.shift
    tails = Tails(scoring.loss, scores(span.X, shift, theta, span.offset), span)
    cells, sizes = _shifted(batch.X.take(slice(*bounds)), shift), np.abs(direction)
    constant = sizes[:, 0] + (0.0 if shift is None else _SHIFT_SHARE * sizes[:, 1:] @ np.abs(shift))
    change, terms = scores(span.X, shift, direction), (abs(cells) @ sizes[:, 1:].T + constant).T
    spent = (tails.sides != 0) & (tails.losses <= scoring.floor)
    factors = tails.sides * spent
    if softmax := scoring.loss.is_softmax:
        own = span.y.astype(np.intp)
        change -= np.take_along_axis(change, own, 0)
        terms = terms + np.take_along_axis(terms, own, 0)
        np.put_along_axis(factors, own, spent.sum(axis=0, keepdims=True), 0)
    shares = np.divide(change, terms, out=np.zeros(change.shape), where=terms > 0)
    shares *= span.weights > 0 if span.weights.size else 1.0
    noise, shares = np.abs(shares).max(where=~spent, initial=0.0), shares * tails.sides * spent
    going = (shares > least_margin(noise)) & (tails.losses > done)
    lengths = np.log(tails.losses[going] / done) / (tails.rates * np.abs(change))[going]
    outputs, rows = np.nonzero(shares < -ROUNDING)
    worst = np.argsort(shares[outputs, rows], kind="stable")[:_MOST_NAMED]
    outputs, rows, signs = outputs[worst], rows[worst], np.zeros((len(theta), len(worst)))
    signs[outputs, np.arange(len(worst))] = tails.sides[outputs, rows]
    if softmax:
        signs[own[0, rows], np.arange(len(worst))] = 1.0
    return Margins(
        noise,
        -shares.min(),
        shares.max(),
        lengths.max(initial=0.0),
        shares[outputs, rows],
        _signed_rows(cells[rows], signs),
        column_sums(span.X, shift, factors).ravel(),
    )


def _on_batch(
    scoring: Scoring, theta: np.ndarray, direction: np.ndarray, done: float, batch: Batch
) -> Margins:
    effort = Effort(len(theta), 200 * len(theta) + int(2 * batch.X.row_bytes), 8 * theta.size)
    task = functools.partial(_on_range, scoring, theta, direction, done, batch)
    return fold(task, batch.ranges(effort), _merged)


def margins(problem: Problem, theta: np.ndarray, direction: np.ndarray, done: float) -> Margins:
    """One pass. Scores are spent as the problem's floor says at theta, and `done` at that loss."""
    task = functools.partial(_on_batch, problem.scoring, theta, direction, done)
    return problem.source.reduce(task, _merged)
