"""A fit for each of many groups. All take their Newton steps together, in shared passes.

A group stops when its exact step gains less than the tolerance and moves no score by much, which is
the judge's own condition for a finite optimum. Any that does not get there is given to the default
solver alone.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from fastgd.kernels.solvers.group_steps import GAIN, RANK, WEAKEST, newton_steps
from fastgd.kernels.solvers.small_squares import WELL_CONDITIONED
from fastgd.metrics.factor import TRUSTED
from fastgd.objective.centring import choose_shift, typical_rows
from fastgd.objective.groups import Grouped, Moments
from fastgd.objective.scales import deviations, deviations_from
from fastgd.runtime.threads import for_each
from fastgd.solvers import default
from fastgd.solvers.driver import run_quietly
from fastgd.solvers.proof import PROMISED

STATUSES = ("converged", "singular", "too_small", "separation", "stalled", "max_steps")
_CONVERGED, _SINGULAR, _TOO_SMALL, _UNSOLVED = 0, 1, 2, -1
#: Groups step together up to this many parameters each, and this many numbers in their Hessians.
_MOST_SIZE, _MOST_NUMBERS = 256, 1 << 27
#: Most take under ten steps. One that takes this many is probably separated.
_MOST_STEPS = 25
#: The last step moves no score by more than this, so no row's curvature changes by much either.
_SETTLED = 1e-4
#: Each thread takes about this much of the groups' factoring at a time.
_WORK = 1 << 20


class GroupFits(NamedTuple):
    """Each has an entry for each group. A theta is (outputs, size), for its own shift."""

    thetas: np.ndarray
    shifts: np.ndarray
    costs: np.ndarray
    gaps: np.ndarray
    rows: np.ndarray
    #: The loss's own, which may have been estimated.
    parameters: np.ndarray
    #: Places in `STATUSES`.
    statuses: np.ndarray


class _Together:
    def __init__(
        self, grouped: Grouped, moments: Moments, fits: GroupFits, standardize: bool
    ) -> None:
        self.grouped, self.problem, self.fits = grouped, grouped.problem, fits
        self.weights, self.thetas = (
            np.where(moments.weights > 0, moments.weights, 1.0),
            fits.thetas[:, 0],
        )
        penalty, size = self.problem.penalty, self.problem.size
        self.l1, self.l2 = (np.broadcast_to(own, self.thetas.shape) for own in penalty.strengths)
        if standardize:
            variances = (
                np.einsum("gjj->gj", moments.products)[:, : size - 1] / self.weights[:, None]
            )
            scales = deviations_from(np.zeros(1), np.pad(variances, [(0, 0), (1, 0)]))
            self.l1, self.l2 = self.l1 * scales, self.l2 * scales**2

    def _penalties(self, own: np.ndarray) -> np.ndarray:
        thetas = self.thetas[own]
        return np.asarray(
            (self.l1[own] * np.abs(thetas) + self.l2[own] / 2 * thetas**2).sum(axis=1)
        )

    def _steps(
        self, own: np.ndarray, H: np.ndarray, slopes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the data's mean Hessians and gradients, which it changes."""
        penalty, thetas = self.problem.penalty, np.ascontiguousarray(self.thetas[own])
        if penalty.has_l2:
            np.einsum("gjj->gj", H)[...] += self.l2[own]
            slopes += self.l2[own] * thetas
        if not self.problem.intercept:
            H[:, 0] = H[:, :, 0] = slopes[:, 0] = 0.0
        l1 = np.empty((0, 0)) if penalty.smooth else np.array(self.l1[own], order="C")
        steps, report = np.zeros(thetas.shape), np.empty((len(thetas), 3))
        count = max(1, _WORK // (200 + self.problem.size**3 // 8))

        def solve(part: slice) -> None:
            bounds = l1[part], penalty.lower
            newton_steps(
                H[part], slopes[part], thetas[part], bounds, TRUSTED, steps[part], report[part]
            )

        for_each(solve, [slice(at, at + count) for at in range(0, len(thetas), count)])
        return steps, report

    def least_squares(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """Fit the squared loss. Returns each group's rank, and whether its fit has its digits."""
        features, fits, every = self.problem.size - 1, self.fits, slice(None)
        products, means = moments.products / self.weights[:, None, None], moments.means
        if self.problem.intercept:
            fits.shifts[:], self.thetas[:, 0] = means[:, :features], means[:, features]
        else:
            products += means[:, :, None] * means[:, None]
        H, slopes = np.zeros((len(means), 1 + features, 1 + features)), np.zeros(self.thetas.shape)
        H[:, 0, 0], H[:, 1:, 1:] = 1.0, products[:, :features, :features]
        slopes[:, 1:] = -products[:, features, :features]
        steps, report = self._steps(every, H, slopes)  # type: ignore[arg-type]
        self.thetas += steps
        fits.costs[:] = np.maximum(products[:, features, features] / 2 - report[:, GAIN], 0.0)
        return report[:, RANK], (report[:, WEAKEST] > WELL_CONDITIONED) & (report[:, GAIN] >= 0)

    def start_at_means(self, moments: Moments) -> None:
        link, y = self.problem.loss.link_function, moments.means[:, self.problem.size - 1 :]
        if not link.in_units_of_y:
            self.thetas[:] = 0.0
            scores = np.log(y[:, 0] / (1 - y[:, 0]) if link.gives_probabilities else y[:, 0])
            scores = np.nan_to_num(scores - y[:, 1:].sum(axis=1), posinf=0.0, neginf=0.0)
            self.thetas[:, 0] = scores * self.problem.intercept

    def descend(self, active: np.ndarray, ranks: np.ndarray, tol: float) -> np.ndarray:
        """Step the `active` groups. Returns a mask of those that have arrived."""
        fits, arrived, last_steps = (
            self.fits,
            np.zeros(len(active), bool),
            np.zeros(self.thetas.shape),
        )
        fits.costs[active], in_units = np.inf, self.problem.loss.link_function.in_units_of_y
        for _ in range(_MOST_STEPS):
            if not len(own := np.flatnonzero(active)):
                break
            sums, weights = (
                self.grouped.derivatives(fits.shifts, self.thetas, active),
                self.weights[own],
            )
            costs = sums[:, 0, 0] / weights + self._penalties(own)
            fell = costs <= fits.costs[own] * (1 + 1e-12)
            last_steps[own[~fell]] /= 2  # too long a step: half of it is taken back
            self.thetas[own[~fell]] -= last_steps[own[~fell]]
            own, sums, costs, weights = own[fell], sums[fell], costs[fell], weights[fell, None]
            steps, report = self._steps(own, sums[:, 3:] / weights[:, None], sums[:, 1] / weights)
            sound = (report[:, GAIN] >= 0) & (report[:, RANK] >= ranks[own])
            settled = in_units | ((np.abs(steps) * sums[:, 2]).sum(axis=1) <= _SETTLED)
            done = sound & settled & (2 * report[:, GAIN] <= tol * costs / 1000)
            self.thetas[own[sound]] += steps[sound]
            last_steps[own], fits.costs[own] = steps, costs
            fits.gaps[own] = 2 * report[:, GAIN] / costs
            arrived[own[done]], active[own[done | ~sound]] = True, False
        return arrived


def _alone(grouped: Grouped, fits: GroupFits, standardize: bool, tol: float | None) -> None:
    whole = grouped.problem
    for group, batch in grouped.batches(np.flatnonzero(fits.statuses == _UNSOLVED)):
        if not batch.weight:
            continue
        shift = choose_shift(batch, typical_rows(batch), whole.intercept)
        problem = whole.on(dataclasses.replace(whole.design.on(batch), shift=shift))
        if standardize:
            problem = problem.with_penalty(whole.penalty.standardised(deviations(problem)))
        point, stop, *_ = run_quietly(default.solve(problem, None, tol), default.MAX_STEPS)
        fits.thetas[group], fits.shifts[group] = point.theta, problem.design.shifts
        fits.costs[group], fits.gaps[group] = point.cost, np.nan if stop.gap is None else stop.gap
        fits.rows[group] = batch.rows if batch.weights is None else np.count_nonzero(batch.weights)
        fits.parameters[group] = (stop.loss or problem.loss).parameter
        fits.statuses[group] = STATUSES.index(stop.status)


def fit_each_group(grouped: Grouped, standardize: bool, tol: float | None) -> GroupFits:
    problem, count = grouped.problem, len(grouped.joint)
    thetas, shifts = np.zeros((count, *problem.shape)), np.zeros((count, problem.size - 1))
    costs, gaps, rows = np.zeros((3, count))
    parameters = np.full(count, problem.loss.parameter)
    fits = GroupFits(thetas, shifts, costs, gaps, rows, parameters, np.full(count, _UNSOLVED))
    needed, unpenalised = problem.size - 1 + problem.intercept, not problem.penalty.strengths.any()
    ranks = np.full(count, float(needed))
    if problem.size <= _MOST_SIZE and count * problem.size**2 <= _MOST_NUMBERS:
        problem.refuse_non_finite(*(moments := grouped.moments()))
        together, fits.rows[:] = _Together(grouped, moments, fits, standardize), moments.rows
        ranks, arrived = together.least_squares(moments)
        arrived &= problem.loss.is_squared and problem.outputs == 1
        if problem.outputs == 1 and problem.loss.is_convex and problem.loss.is_plain:
            together.start_at_means(moments)
            arrived |= together.descend(~arrived & (moments.weights > 0), ranks, tol or PROMISED)
        fits.statuses[arrived | (moments.weights == 0)] = _CONVERGED
    _alone(grouped, fits, standardize, tol)
    fits.statuses[(fits.statuses == _CONVERGED) & (ranks < needed)] = _SINGULAR
    fits.statuses[(fits.rows < needed) & unpenalised] = _TOO_SMALL
    return fits
