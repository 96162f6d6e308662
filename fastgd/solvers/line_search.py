"""Choosing how far to go along a direction."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgd.metrics.metric import Proposal
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point
from fastgd.objective.vectors import inner

_MOST_TRIALS = 60
#: How many times its own length a step may be taken.
_LONGEST = 1e30


class Trial(NamedTuple):
    """The point at `length` along the line, and J's slope along the line there."""

    length: float
    point: Point
    slope: float


def _between(low: Trial, high: Trial, start: Trial) -> float:
    """The next length to try in a bracket."""
    width = high.length - low.length
    rise = high.point.cost - low.point.cost
    if not math.isfinite(rise + high.slope):
        share = 0.1 if low.length else min(0.1, high.length)
    elif low.length and high.length > 30 * low.length:
        return math.sqrt(low.length * high.length)
    elif rise > -10 * low.slope * width or high.slope <= 0:  # steep: the slopes would mislead
        bend = rise - low.slope * width
        share = (
            max(-0.5 * low.slope * width / bend, 0.1 if low.length else 1e-3) if bend > 0 else 0.5
        )
    else:
        share = low.slope / (low.slope - high.slope)
        share = max(share, 0.1) if low is not start or share < 1e-3 else share
    return low.length + min(share, 0.9) * width


def _search(
    along: Callable[[float], Trial], start: Trial, noise: float, flat: float, longest: float
) -> Trial | None:
    """A length, from 1 first, at which J has fallen and its slope is under `flat` of the start's.

    Differences in J below `noise` say nothing, so there the slope decides alone.
    Returns None if no length is better than the start.
    """
    low, high, length = start, None, 1.0
    for _ in range(_MOST_TRIALS):
        trial = along(length)
        fallen = (
            trial.point.cost <= low.point.cost + 1e-4 * (length - low.length) * low.slope + noise
        )
        if fallen and abs(trial.slope) <= -flat * start.slope:
            return trial
        if fallen and trial.slope < 0:
            low = trial
        else:
            high = trial
        if high is None:
            if length >= longest:
                break
            length = min(longest, length * (2 if length < 16 else 8))
        elif high.length - low.length < 0.01 * low.length:
            break
        else:
            length = _between(low, high, start)
    return None if low is start else low


def advance(
    evaluate: Callable[[np.ndarray], Point],
    penalty: Penalty | None,
    point: Point,
    proposal: Proposal,
    noise: float,
    flat: float,
) -> Trial | None:
    """`_search` along a proposal. An orthant-wise one stops coefficients at zero."""
    direction, l1 = proposal.step, penalty.l1 if penalty and penalty.has_l1 else None
    sides = None
    if penalty and proposal.orthant_wise:
        sides = np.sign(np.where(point.theta == 0, direction, point.theta)) * penalty.kinked

    def slope(at: Point, coming_from: np.ndarray, moving: np.ndarray) -> float:
        if l1 is None:
            return inner(at.gradient, moving)
        return inner(
            at.gradient + l1 * np.sign(np.where(at.theta == 0, coming_from, at.theta)), moving
        )

    def along(length: float) -> Trial:
        theta, moving = point.theta + length * direction, direction
        if sides is not None:
            theta, moving = np.where(kept := theta * sides >= 0, theta, 0.0), direction * kept
        reached = evaluate(theta)
        return Trial(length, reached, slope(reached, point.theta, moving))

    first = slope(point, direction, direction)
    if first > proposal.gain:  # a row that the metric has left out is in the way
        return None
    # A proximal step ends on the kinks that it has found, and has no reason to go past them.
    longest = _LONGEST if penalty is None or penalty.smooth or proposal.orthant_wise else 1.0
    return _search(
        along, Trial(0.0, point, min(first, -1e-3 * proposal.gain)), noise, flat, longest
    )
