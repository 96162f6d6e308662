"""The rows' share of a duality gap.

With the rows' slopes r, any curvatures D and the Newton step d that they give, u = r + D·X·d
balances the penalty as the slopes at the optimum do. So u is a dual point, and the gap is at most
the sum of each row's loss(z) + loss*(u) − u·z, where loss* is the conjugate. A row for which u is
beyond every slope that its loss can have makes that infinite: it is an outlier, or it is separated.

No formula for the conjugate is needed. If the curvature is at least h for as far as the slope takes
to change by δ = u − r, the row's term is at most δ²/2h.
"""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from fastgd.data.batch import Effort, Span
from fastgd.data.tables.coded_matrix import CodedMatrix
from fastgd.objective.curvature import Curvature, Scoring, Tails, column_sums, scores
from fastgd.objective.problem import Problem
from fastgd.objective.vectors import inner

#: A score with less curvature than this, without its weight, has no say in how settled a fit is.
_LEAST_CURVATURE = 1e-6
#: Up to this drift and this move of the scores, the bound without a pass is under ten times the
#: gain. Up to the third, the old curvature is so near that its step is sure to gain.
_MOST_DRIFT, _MOST_MOVE, _SMALL_DRIFT = 2.0, 0.02, 0.3
#: A damped row's slope is at most its loss, so its term and the shrinkage are each under half this.
_DAMPED_TERMS = 2.0


class DualSums(NamedTuple):
    #: The rows' terms; half of dᵀHd in the metric, and at the point; and Xᵀ(u − r), if asked for.
    terms: float
    modelled: float
    actual: float
    balance: np.ndarray | float
    #: The share by which u has to shrink for rows on a straight stretch of their loss.
    shrinkage: float
    #: The most by which the step moves a score that has curvature.
    move: float
    #: The largest loss of a row that u takes off the end of its tail, or -1 if there is none.
    drained: float
    #: The least loss of any row, negated, so that it merges as the last three do; or NaN.
    lowest: float


def _merged(first: DualSums, second: DualSums) -> DualSums:
    added = map(operator.add, first[:4], second[:4], strict=True)
    return DualSums._make((*added, *map(max, first[4:], second[4:], strict=True)))


def _curvature_bounds(
    scoring: Scoring, now: Curvature, delta: np.ndarray, span: Span
) -> np.ndarray:
    """δ²/2h, and infinity where the curvature does not last."""
    if now.chances is not None:  # the term is a Kullback-Leibler divergence, and h a probability
        here = now.weights * now.chances
        least = here + np.minimum(delta, 0.0)
    else:  # twice the Newton step for δ passes it, if half of the curvature is left there
        here = now.own
        probe = now.scores + np.where(here > 0, 2 * delta / here, 0.0)
        least = np.minimum(here, Curvature(scoring._replace(floor=0.0), probe, 0.0, span).own)
    return np.where((2 * least >= here) & (least > 0), delta * (delta / (2 * least)), np.inf)


def _on_span(
    scoring: Scoring, thetas: np.ndarray, damping: float, share: float, balanced: bool, span: Span
) -> DualSums:
    """`thetas` holds the step, the point, and where the curvature was measured if elsewhere."""
    outputs = thetas.shape[1]
    flat = thetas.reshape(-1, thetas.shape[2])
    if thetas[0, :, 1:].any():
        z = scores(span.X, scoring.shift, flat)
        change, z = z[:outputs], z[outputs:] + span.offset if span.offset.size else z[outputs:]
    else:
        z = scores(span.X, scoring.shift, flat[outputs:], span.offset)
        change = np.repeat(flat[:outputs, :1], span.X.rows, axis=1)
    now = Curvature(scoring, z[:outputs], damping, span)
    measured = Curvature(scoring, z[outputs:], damping, span) if len(thetas) > 2 else now
    delta = measured.times(change[None])[0] / share
    terms, shrinkage, drained = _curvature_bounds(scoring, now, delta, span), 0.0, -1.0
    if (at := np.nonzero((terms == np.inf) & (delta != 0)))[0].size:
        # Between the slope and zero, the term is convex and ends at the row's loss.
        slopes, softmax = now.slopes[at], now.chances is not None
        shares, values = delta[at] / slopes, now.values[0, at[1]] if softmax else now.values[at]
        inside = (np.abs(shares) <= 0.5) & ((slopes < 0) | (not softmax))
        terms[at] = np.where(inside, np.maximum(-shares, 0.0) * values, np.inf)
        shrinkage = shares[inside].max(initial=0.0)
        if not inside.all() and scoring.loss.family.may_separate:
            losses = Tails(scoring.loss, now.scores, span).losses[at][~inside]
            drained = losses[losses < np.inf].max(initial=-1.0)
    curved = now.own > _LEAST_CURVATURE * now.weights
    return DualSums(
        float(terms.sum(where=delta != 0)),
        modelled := 0.5 * inner(delta, change),
        modelled if measured is now or share < 1 else 0.5 * inner(now.times(change[None]), change),
        column_sums(span.X, scoring.shift, delta) if balanced else 0.0,
        float(shrinkage),
        float(np.abs(change).max(where=curved, initial=0.0)),
        float(drained),
        -_least_loss(now),
    )


def _least_loss(now: Curvature) -> float:
    """A row that is fitted exactly has no loss either, but it keeps its curvature."""
    losses = np.maximum(now.values, now.own) / now.weights if now.chances is None else now.chances
    return float(losses.min(where=np.greater(now.weights, 0), initial=np.inf))


def dual_sums(
    rows: Problem, thetas: list[np.ndarray], damping: float, share: float, balanced: bool
) -> DualSums:
    """One pass over `rows`, which have `share` of all weight. The sums are means over all rows."""
    task = functools.partial(_on_span, rows.scoring, np.array(thetas), damping, share, balanced)
    count = len(thetas) * rows.outputs
    effort = Effort(count, 200 * rows.outputs, 8 * thetas[0].size * balanced)
    found = rows.source.over_spans(task, effort, _merged)
    weight = rows.source.size.weight / share
    return DualSums._make((*(own / weight for own in found[:4]), *found[4:]))


def bounded_sums(
    rows: Problem, moves: tuple[np.ndarray, np.ndarray], gain: float, share: float, damped: float
) -> DualSums | None:
    """Bounds on `dual_sums` with no pass, if the `moves` are short: the step, and the drift.

    The drift is theta less the metric's. A table's scores move by at most what its numbers' ranges
    and its factors' largest effects allow. A self-concordant loss then keeps its curvature within a
    known factor. `damped` is J times the damping, which bounds the terms of rows that were damped.
    """
    X, loss = rows.design.head.X, rows.loss
    usable = loss.family.self_concordant and loss.is_convex and rows.source.in_memory
    if not (usable and isinstance(X, CodedMatrix)) or rows.floor:
        return None
    move, drifted = (X.largest_score(rows.design.shifts, own) for own in moves)
    if not (drifted <= _MOST_DRIFT and move <= share * _MOST_MOVE):
        return None
    growth = math.exp(drifted)
    terms = (gain * growth / (1 - growth * move / share) + _DAMPED_TERMS * move * damped) / share
    actual = gain if drifted <= _SMALL_DRIFT else gain * growth
    return DualSums(terms, gain, actual, 0.0, 0.0, move, -1.0, math.nan)


def _least_on_span(scoring: Scoring, theta: np.ndarray, span: Span) -> float:
    return _least_loss(Curvature.at(scoring, theta, 0.0, span))


def least_loss(problem: Problem, theta: np.ndarray) -> float:
    """One pass for the least loss of any row, without its weight."""
    task = functools.partial(_least_on_span, problem.scoring, theta)
    return problem.source.over_spans(task, Effort(problem.outputs, 64 * problem.outputs), min)
