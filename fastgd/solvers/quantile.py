"""The exact optimum of the pinball loss.

A sample's fit, found in the same way, shows which rows are near the optimum. Those are solved for
exactly, beside the rest merged into two rows. Any row that then turns out to be on the other side
joins them, until the true cost meets the merged problem's dual bound.
"""

import math
from typing import Any

import numpy as np

from fastgd.objective.bands import Band, band, width_holding
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point, Problem
from fastgd.solvers import interior_point
from fastgd.solvers.driver import STALLED, Steps, Stop
from fastgd.solvers.plan import MOST_ROOMY
from fastgd.solvers.proof import PROMISED
from fastgd.solvers.start import first_point, plain_start

#: Up to this many rows, and this many for each parameter, all rows are solved for at once.
_FEW_ROWS, _FEW_FOR_EACH = 4000, 200
#: A sample has this share of the rows, and at most this many bytes.
_SAMPLE_SHARE, _SAMPLE_BYTES = 1 / 8, 256 << 20
#: The band's share of the rows is this many times the root of parameters over the sample's rows.
_BAND = 3.5
#: After this many rounds in which rows had to join, the band is widened instead.
_MOST_JOINS = 4
#: A sample's own fit may stop at this gap.
_ROUGH = 1e-5
#: A coefficient whose part in the scores is under this share of J is at its kink.
_AT_KINK = 1e-10
#: The scores' own rounding, as a share of their size.
_ROUNDING = 1e-15


def _penalty_at(penalty: Penalty, theta: np.ndarray) -> float:
    return float((penalty.l1 * np.abs(theta) + penalty.l2 / 2 * theta**2).sum())


def _solve_band(
    penalty: Penalty, near: Band, theta: np.ndarray, quantile: float
) -> tuple[np.ndarray, float, float]:
    """Its optimum, a bound on the cost, and that cost's rounding. A kink is one more row."""
    from scipy import sparse

    rows: Any = near.rows
    sizes, kinks = np.asarray(abs(rows).sum(axis=0)), np.flatnonzero(penalty.kinked)
    # No slope can be larger than its column, so a kink that steep acts as a bound.
    falling, rising = (
        penalty.l1[kinks] + penalty.positive * (2 * sizes[kinks] + 1e-300),
        penalty.l1[kinks],
    )
    own = sparse.csr_array(
        (falling + rising, (np.arange(len(kinks)), kinks)), (len(kinks), len(theta))
    )
    if len(kinks):
        rows = (
            np.vstack([rows, own.toarray()])
            if isinstance(rows, np.ndarray)
            else sparse.vstack([rows, own], format="csr")
        )
    quantiles = np.append(np.full(len(near.residuals), quantile), falling / (falling + rising))
    step, bound = interior_point.minimise(
        rows, np.append(near.residuals, -(own @ theta)), quantiles, penalty.l2, theta
    )
    reached, rounding = theta + step, _ROUNDING * (sizes @ (np.abs(theta) + np.abs(step)))
    reached[
        penalty.kinked & (np.abs(reached) * (sizes + penalty.l1) <= _AT_KINK * bound + rounding)
    ] = 0.0
    return np.maximum(reached, penalty.lower), bound, rounding


def _optimum(
    problem: Problem, target: int, quantile: float, start: np.ndarray, tol: float
) -> tuple[np.ndarray, float, float]:
    """Theta, its cost, and the relative gap."""
    rows, sample, share = problem.source.size.rows, problem, 1.0
    if rows > max(_FEW_ROWS, _FEW_FOR_EACH * problem.size):
        count = int(min(_SAMPLE_SHARE * rows, _SAMPLE_BYTES / (16 + problem.design.row_bytes)))
        sample = problem.on(problem.design.sampled(count)).on_sample()
    if sample.source is not problem.source:
        start = _optimum(sample, target, quantile, start, _ROUGH)[0]
        share = _BAND * math.sqrt(problem.size / sample.source.size.rows)
    while True:
        width = width_holding(sample, start, target, share) if share < 1 else math.inf
        thetas = [start]
        near = band(problem, thetas, (target, quantile, width))
        for _ in range(_MOST_JOINS):
            theta, bound, rounding = _solve_band(problem.penalty, near, start, quantile)
            count = len(near.residuals)
            near = band(problem, thetas := [*thetas, theta], (target, quantile, width))
            cost, joined = (
                near.loss + _penalty_at(problem.penalty, theta),
                len(near.residuals) - count,
            )
            gap = max(0.0, abs(cost - bound) - rounding)
            if not joined or gap <= tol * bound:
                return theta, cost, gap and gap / max(bound, 1e-300)
            if joined > count:
                break
        share *= 2


def solve(problem: Problem, start: np.ndarray | None, tol: float | None) -> Steps:
    if problem.size > MOST_ROOMY:
        raise ValueError(f"a quantile fit is limited to {MOST_ROOMY:,} parameters, levels included")
    yield (first := first_point(problem, plain_start(problem) if start is None else start))
    loss, tol = problem.loss, tol or PROMISED
    quantiles = loss.quantiles or [loss.parameter] * problem.outputs
    fits = [
        _optimum(problem, at, own, first.theta[at], tol / 1000) for at, own in enumerate(quantiles)
    ]
    thetas, costs, gaps = zip(*fits, strict=True)
    yield Point(np.array(thetas), float(sum(costs)), np.full(problem.shape, np.nan))
    return Stop("converged", gap=float(max(gaps))) if max(gaps) <= tol else STALLED
