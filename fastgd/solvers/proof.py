"""The one judge of every fit. From a point and a Newton step there: converged, separated, or go on.

The bound is a duality gap. Any curvatures give a valid dual point, also an old Hessian's or a
sample's (see `objective/dual.py`), so a poor metric can cost time but not the truth. Where the step
is not exact, the penalty's conjugate prices what is left. Entries without a penalty have no such
price, and are solved for exactly first.

Rows that the dual point takes off the end of their tail are outliers, or are separated. Either way
the Hessian is measured again without them. Their whole loss then counts as gap, and its null space
holds any direction of separation.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgd.metrics.dense import DenseMetric
from fastgd.metrics.diagonal import Preconditioner
from fastgd.metrics.metric import MOST_DENSE, Metric, NullSpace, Proposal
from fastgd.objective.dual import DualSums, dual_sums, least_loss
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.descent import LEAST_DAMPING, Situation, Verdict
from fastgd.solvers.driver import Stop
from fastgd.solvers.separation import Ray, find_ray, ray_of_all_rows

#: The relative gap that a fit stays within by default.
PROMISED = 1e-9
#: Shares of a typical row's loss. Under the first, a tail is too faint for a gradient to show. A
#: separated row is taken to the second, and counts as there from the third.
_SPENT, _DONE, _NEARLY_DONE = 1e-13, 1e-30, 1e-20
#: L-BFGS follows only the gradient's rounding once it gains less than this share of the first cost.
_OUT_OF_DIGITS = 1e-24
#: The most parameters without a penalty that are solved for apart from the step.
_MOST_PROJECTED = 1024
#: A light row hardly shows in J. So the step has to move no score by more than this many times the
#: root of the tolerance, if the metric is of all rows; and by ten times that if of a sample.
_SETTLED = 3.0
#: A search among rows that are not yet spent is repeated only when their loss is down by this
#: factor.
_PROGRESS = 100.0
#: Linear programs wait until the rows in question have under this share of a typical loss.
_THOROUGH = 1e-7
#: A step whose squared length, in the diagonal's metric, is this many times its gain runs between
#: columns that all but agree. Taking it unseen would leave J to their rounding.
_LONG_STEP = 1e6

_NO_ROWS = DualSums(0.0, 0.0, 0.0, 0.0, 0.0, -1.0, -math.inf)


class Tolerance(NamedTuple):
    """Relative gaps: the one to stop at, and the one that a proof has to reach."""

    aim: float
    enough: float
    #: J where the fit began.
    first_cost: float


class Bound(NamedTuple):
    gap: float
    #: If False, the gap rests on the step alone, which is exact only as far as an iteration went.
    is_proved: bool
    rows: DualSums


def unpenalised(problem: Problem) -> np.ndarray:
    """The features that have neither a penalty nor a bound."""
    return np.flatnonzero(~problem.penalty.kinked[1:] & (problem.penalty.l2[1:] == 0))


def can_price(problem: Problem) -> bool:
    """Whether the gap can be bounded from an inexact step."""
    return (1 + len(unpenalised(problem))) * problem.coupled_outputs <= _MOST_PROJECTED


def _rows_at(
    problem: Problem, point: Point, metric: Metric, step: np.ndarray, balanced: bool
) -> DualSums:
    rows = metric.problem
    share = min(1.0, rows.source.size.weight / problem.source.size.weight)
    older = [] if metric.theta is point.theta or problem.loss.is_squared else [metric.theta]
    return dual_sums(rows, [step, point.theta, *older], metric.damping, share, balanced)


def bound_on_gap(problem: Problem, point: Point, metric: Metric, proposal: Proposal) -> Bound:
    """J at the point less its least value is at most this, but for rounding."""
    penalty, (step, gain, *_) = problem.penalty, proposal
    exact = np.broadcast_to(metric.exact, problem.size)
    if exact.all() and problem.loss.is_squared:  # its model is J itself, or a sample's share of it
        share = metric.problem.source.size.weight / problem.source.size.weight
        return Bound(abs(gain) / min(1.0, share), True, _NO_ROWS)
    projected = exact[0] and exact[1 + unpenalised(problem)].all()
    if exact.all() or not (projected or can_price(problem)):
        rows = _rows_at(problem, point, metric, step, False)
        gap = abs(gain) + max(0.0, rows.terms - rows.modelled) + rows.shrinkage * point.cost
        return Bound(gap if proposal.solved else math.inf, bool(exact.all()), rows)
    rows = _rows_at(problem, point, metric, step, True)
    if not projected:
        block = _unpenalised_metric(metric.problem, metric.theta, metric.damping)
        step = step - block.solve(point.gradient + rows.balance)
        rows = _rows_at(problem, point, metric, step, True)
    # Where the step is exact, the pull is known better than a pass can measure it.
    pull, reached = penalty.l2 * point.theta - point.gradient - rows.balance, point.theta + step
    known = np.clip(pull, -np.inf if penalty.positive else -penalty.l1, penalty.l1)
    known = np.where(reached == 0, known, penalty.l1 * np.sign(reached) + penalty.l2 * reached)
    priced, cut = penalty.duality_gap(point.theta, np.where(exact, known, pull))
    return Bound(rows.terms + priced + min(1.0, max(cut, rows.shrinkage)) * point.cost, True, rows)


def _unpenalised_metric(problem: Problem, theta: np.ndarray, damping: float) -> DenseMetric:
    return DenseMetric.measured(problem.without_penalty(), theta, damping, unpenalised(problem))


class Judge:
    """It remembers only which searches were in vain, so as not to repeat them."""

    def __init__(self, problem: Problem, tolerance: Tolerance) -> None:
        self.problem, self.tolerance = problem, tolerance
        #: A typical row's loss.
        self._scale = (
            1.0
            if problem.loss.link_function.gives_probabilities
            else min(tolerance.first_cost, 1.0)
        )
        #: The loss under which a tail is spent, or 0 if the loss has none.
        self.floor = _SPENT * self._scale * problem.loss.family.may_separate
        self._searched = self._priced_at = math.inf
        self._searched_point: Point | None = None

    def aim(self, point: Point) -> float:
        return self.tolerance.aim * abs(point.cost)

    def preconditioned_aim(self, point: Point) -> float:
        return self.aim(point) + _OUT_OF_DIGITS * self.tolerance.first_cost

    def _stop(self, point: Point, bound: Bound, rounding: float, ray: Ray | None) -> Stop:
        if ray:
            return Stop("separation", ray.direction)
        if not (bound.is_proved and self.problem.loss.is_convex):
            return Stop("converged")
        gap = max(0.0, bound.gap - rounding)
        return Stop(
            "converged", gap=gap and min(gap / max(point.cost - gap, gap), self.tolerance.enough)
        )

    def _escape(self, ray: Ray) -> Verdict:
        """On to well beyond where the rows count as done, so that other steps do not undo that."""
        return Verdict(escape=ray.direction * ray.length * math.log(_DONE) / math.log(_NEARLY_DONE))

    def _null_space(self, metric: Metric, theta: np.ndarray) -> NullSpace | None:
        """Only the coefficients without a penalty can grow for ever."""
        free = np.flatnonzero(self.problem.penalty.free)
        whole = self.problem.penalty.smooth and len(free) == self.problem.size - 1
        if not whole and (1 + len(free)) * self.problem.outputs <= MOST_DENSE // (
            1 + 7 * self.problem.penalty.smooth
        ):
            metric = DenseMetric.measured(metric.problem.without_penalty(), theta, 0.0, free)
        return metric.null_space(theta)

    def _all_separated(self, point: Point) -> Verdict | None:
        problem = self.problem
        plain = not (problem.penalty.has_l1 or problem.penalty.has_l2)
        if not (self.floor and plain and point.cost < 1e-2 * self._scale):
            return None
        if not (ray := ray_of_all_rows(problem, point.theta, _NEARLY_DONE * self._scale)):
            return None
        if ray.length:
            return self._escape(ray)
        return Verdict(Stop("separation", ray.direction)) if point.cost <= self.floor else None

    def _hides_rows(self, point: Point, metric: Metric, rows: DualSums) -> bool:
        """Whether rows are so far out that the step may not have felt them."""
        if not (self.floor and not metric.problem.floor):
            return False
        whole, can_run = (
            metric.problem.source is self.problem.source,
            self.problem.penalty.free.any(),
        )
        if whole and -rows.lowest > self.floor:
            return False
        if point.cost and not (can_run and metric.may_hide_rows):
            return False
        return whole or least_loss(self.problem, point.theta) <= self.floor

    def _without_tails(self, point: Point, metric: Metric, drained: float) -> Verdict:
        floor = max(3 * drained, self.floor, metric.problem.floor)
        new = self._searched_point is not point or floor > 2 * metric.problem.floor > 0
        if not (new and (floor <= self.floor * _PROGRESS or floor < self._searched / _PROGRESS)):
            return Verdict()
        self._searched, self._searched_point = min(self._searched, floor), point
        return Verdict(floor=floor)

    def __call__(
        self, point: Point, metric: Metric, proposal: Proposal, situation: Situation
    ) -> Verdict:
        """For a Newton metric."""
        problem, rows, ray, at = self.problem, metric.problem, None, point
        if verdict := self._all_separated(point):
            return verdict
        if rows.floor:
            if null := self._null_space(metric, point.theta):
                thorough = rows.floor <= _THOROUGH * self._scale
                ray = find_ray(rows, null, point.theta, _NEARLY_DONE * self._scale, thorough)
            if ray and ray.length and not situation.failed:
                return self._escape(ray)
            proposal = metric.step(at := rows.evaluate(point.theta))
        plain = self.tolerance.enough * abs(point.cost) + (self.floor if ray else 0.0)
        rounding = metric.rounding(point.theta)
        if proposal.gain > plain + rounding and not (self.floor and situation.fresh):
            return Verdict()
        bound = bound_on_gap(problem, at, metric, proposal)
        if bound.rows.drained < 0 and point.cost < bound.gap:  # no loss is below zero
            bound = bound._replace(gap=abs(point.cost), is_proved=True)
        bound = bound._replace(gap=bound.gap + max(0.0, point.cost - at.cost))
        hidden, whole = False, rows.source is problem.source
        # An old metric's rounding may be that of curvature which has since gone.
        if bound.gap <= plain + (rounding if situation.fresh else 0.0):
            hidden = self._hides_rows(point, metric, bound.rows)
            reach = (
                _SETTLED * math.sqrt(max(self.tolerance.enough, PROMISED)) * (1 if whole else 10)
            )
            settled = bound.rows.move <= reach or problem.loss.link_function.in_units_of_y
            arrived = settled and proposal.gain <= 2 * (self.aim(point) + rounding)
            if not hidden and (arrived or situation.stuck):
                safe = settled and whole and self._is_safe(point, metric, proposal, bound)
                return Verdict(self._stop(point, bound, rounding, ray), proposal if safe else None)
        doubted = hidden or bound.rows.drained >= 0 or bound.gap > 10 * (abs(proposal.gain) + plain)
        if not situation.fresh or metric.damping > LEAST_DAMPING:
            return Verdict(
                floor=0.0 if doubted or situation.stuck or plain < proposal.gain else None
            )
        if not whole:
            return Verdict(
                hand_over=hidden or (doubted and (situation.stuck or proposal.gain > plain))
            )
        if hidden or bound.rows.drained >= 0:
            verdict = self._without_tails(point, metric, bound.rows.drained)
            if verdict.floor:
                return verdict
        return Verdict(proposal=proposal if rows.floor else None)

    def _is_safe(self, point: Point, metric: Metric, proposal: Proposal, bound: Bound) -> bool:
        """Whether the step gives more digits, with no pass to check it."""
        length = float((proposal.step**2 * metric.diagonal).sum())
        visible = proposal.gain > 1e-10 * PROMISED * point.cost + metric.rounding(point.theta)
        modelled = bound.rows.terms <= 1.1 * bound.rows.modelled and not bound.rows.shrinkage
        return (
            visible
            and modelled
            and bool(np.all(metric.exact))
            and length < _LONG_STEP * proposal.gain
        )

    def preconditioned(
        self, point: Point, metric: Metric, proposal: Proposal, situation: Situation
    ) -> Verdict:
        """For L-BFGS. l2 alone can prove its point; otherwise a Newton stage has to."""
        problem, penalty, aim = self.problem, self.problem.penalty, self.preconditioned_aim(point)
        assert isinstance(metric, Preconditioner)
        if verdict := self._all_separated(point):
            return verdict
        spent = situation.failed or proposal.gain <= _OUT_OF_DIGITS * self.tolerance.first_cost
        if (
            not (can_price(problem) and penalty.l2[penalty.kinked].all())
            or len(unpenalised(problem)) == problem.size - 1
            or metric.is_partial
        ):
            return Verdict(
                hand_over=proposal.gain <= aim / 20
                and not (metric.is_partial and not situation.fresh)
            )
        steepest = penalty.steepest(point.theta, point.gradient)
        residual = (steepest - metric.centres * steepest[:, :1]) * (penalty.l2 > 0)
        expected = penalty.price_of(residual, point.cost) + proposal.gain
        if expected > min(aim, self._priced_at) and not spent:
            return Verdict()
        block = _unpenalised_metric(problem, point.theta, LEAST_DAMPING)
        block.exact = block.exact & ~(penalty.l2 > 0)
        step = -block.solve(point.gradient)
        bound = bound_on_gap(problem, point, block, Proposal(step, 0.0))
        rounding = metric.rounding(point.theta)
        if bound.gap <= self.tolerance.enough * abs(point.cost) + rounding:
            if self._hides_rows(point, block, bound.rows):
                return Verdict(hand_over=True)
            return Verdict(self._stop(point, bound, rounding, None))
        self._priced_at = expected / 4
        return Verdict(hand_over=spent or bound.rows.drained >= 0)
