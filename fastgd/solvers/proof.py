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
from fastgd.metrics.metric import MOST_DENSE, Metric, Proposal
from fastgd.objective.dual import DualSums, bounded_sums, dual_sums, least_loss
from fastgd.objective.problem import Point, Problem
from fastgd.solvers.descent import LEAST_DAMPING, NOISE, Situation, Verdict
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
#: Under this share of a typical loss, the rounding of off-centre columns can hide a row's
#: curvature. From there on, the search for a direction is thorough.
_FAINT = 1e-7
#: A step whose squared length, in the diagonal's metric, is this many times its gain runs between
#: columns that all but agree. Taking it unseen would leave J to their rounding.
_LONG_STEP = 1e6
#: A last step that gains less than this share of J changes no digit that matters.
_LEAST_GAIN = 1e-19
#: The estimate of rounding is rough, so steps that have stopped gaining get this many times it.
_STUCK_ROUNDING = 4
#: The gradient is rounded too, and can hide a gap of this many times that estimate.
_HIDDEN_BY_ROUNDING = 100
#: Below this share of a typical loss, J may be going to zero.
_VANISHING = 1e-2
#: A bound that is this many times the gain shows that the metric is poor.
_DOUBTED = 10
#: L-BFGS understates its gap, so it goes on to this many times below the aim before a Newton stage.
_HAND_OVER = 20

_NO_ROWS = DualSums(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0, -math.inf)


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


def _share(problem: Problem, metric: Metric) -> float:
    """Of all weight, what the metric's rows have."""
    return min(1.0, metric.problem.source.size.weight / problem.source.size.weight)


def _rows_at(
    problem: Problem, point: Point, metric: Metric, step: np.ndarray, balanced: bool
) -> DualSums:
    rows, share = metric.problem, _share(problem, metric)
    older = [] if metric.theta is point.theta or problem.loss.is_squared else [metric.theta]
    return dual_sums(rows, [step, point.theta, *older], metric.damping, share, balanced)


def _without_a_pass(
    problem: Problem, point: Point, metric: Metric, proposal: Proposal
) -> DualSums | None:
    if metric.damping > LEAST_DAMPING:
        return None
    moves, damped = (proposal.step, point.theta - metric.theta), metric.damping * point.cost
    return bounded_sums(metric.problem, moves, abs(proposal.gain), _share(problem, metric), damped)


def bound_on_gap(
    problem: Problem, point: Point, metric: Metric, proposal: Proposal, quick: bool = False
) -> Bound:
    """J at the point less its least value is at most this, but for rounding.

    If `quick`, it may be a looser bound that takes no pass.
    """
    penalty, (step, gain, *_) = problem.penalty, proposal
    exact = np.broadcast_to(metric.exact, problem.size)
    if exact.all() and problem.loss.is_squared:  # its model is J itself, or a sample's share of it
        return Bound(abs(gain) / _share(problem, metric), True, _NO_ROWS)
    projected = exact[0] and exact[1 + unpenalised(problem)].all()
    if exact.all() or not (projected or can_price(problem)):
        if problem.loss.is_squared:
            return Bound(abs(gain) if proposal.solved else math.inf, False, _NO_ROWS)
        known = _without_a_pass(problem, point, metric, proposal) if quick else None
        rows = known or _rows_at(problem, point, metric, step, False)
        gap = abs(gain) + max(0.0, rows.terms - rows.modelled) + rows.shrinkage * point.cost
        return Bound(gap if proposal.solved else math.inf, bool(exact.all()), rows)
    rows = _rows_at(problem, point, metric, step, True)
    if not projected:
        block = _unpenalised_metric(metric.problem, metric.theta, metric.damping)
        step = step - block.solve(point.gradient + rows.balance)
        rows = _rows_at(problem, point, metric, step, True)
    # Where the step is exact, the pull is known better than a pass can measure it.
    pull, reached = penalty.l2 * point.theta - point.gradient - rows.balance, point.theta + step
    held = np.where(
        reached == 0, penalty.held(pull), penalty.l1 * np.sign(reached) + penalty.l2 * reached
    )
    priced, cut = penalty.duality_gap(point.theta, np.where(exact, held, pull))
    return Bound(rows.terms + priced + min(1.0, max(cut, rows.shrinkage)) * point.cost, True, rows)


def _unpenalised_metric(problem: Problem, theta: np.ndarray, damping: float) -> DenseMetric:
    return DenseMetric.measured(problem.without_penalty(), theta, damping, unpenalised(problem))


class Judge:
    """It remembers only which searches were in vain, so as not to repeat them."""

    def __init__(self, problem: Problem, tolerance: Tolerance) -> None:
        self.problem, self.tolerance = problem, tolerance
        chances = problem.loss.link_function.gives_probabilities
        self._typical_loss = 1.0 if chances else min(tolerance.first_cost, 1.0)
        #: The loss under which a tail is spent, or 0 if the loss has none.
        self.floor = _SPENT * self._typical_loss * problem.loss.family.may_separate
        self._least_floor = self._priced_at = math.inf
        self._floored_at: Point | None = None
        self._has_optimum = False

    def aim(self, point: Point) -> float:
        return self.tolerance.aim * abs(point.cost)

    def preconditioned_aim(self, point: Point) -> float:
        return self.aim(point) + _OUT_OF_DIGITS * self.tolerance.first_cost

    def _converged(self, point: Point, bound: Bound, rounding: float) -> Stop:
        if not (bound.is_proved and self.problem.loss.is_convex):
            return Stop("converged")
        gap = bound.gap + _HIDDEN_BY_ROUNDING * rounding
        enough = self.tolerance.enough
        return Stop(
            "converged", gap=min(gap / (point.cost - gap), enough) if gap < point.cost else enough
        )

    def _escape(self, point: Point, ray: Ray, rounding: float) -> Verdict | None:
        """On to well beyond where the rows count as done, so that other steps do not undo that."""
        if not ray.length:
            return None
        length = ray.length * math.log(_DONE) / math.log(_NEARLY_DONE)
        reached = self.problem.evaluate(point.theta + length * ray.direction)
        noise = NOISE * point.cost + 4 * math.sqrt(point.cost * rounding)
        return Verdict(escape=reached) if reached.cost <= point.cost + noise else None

    def _all_separated(self, point: Point, metric: Metric) -> Verdict | None:
        """Where J itself is going to zero, which needs no Hessian to see."""
        vanishing = self.floor and 0 <= point.cost < _VANISHING * self._typical_loss
        if not vanishing or point.theta[:, 1:][:, ~self.problem.penalty.free].any():
            return None
        if not (
            ray := ray_of_all_rows(self.problem, point.theta, _NEARLY_DONE * self._typical_loss)
        ):
            return None
        rounding = metric.rounding(point.theta)
        done = (
            Verdict(Stop("separation", ray.direction))
            if point.cost <= self.floor + rounding
            else None
        )
        return self._escape(point, ray, rounding) or done

    def _ray(self, point: Point, metric: Metric, last: bool = False) -> Ray | None:
        """For a metric without the spent tails. Only unpenalised entries can grow for ever."""
        rows, penalty = metric.problem, self.problem.penalty
        free = np.flatnonzero(penalty.free)
        most = _MOST_PROJECTED if penalty.smooth else MOST_DENSE  # or else the metric's own serves
        if not (penalty.smooth and penalty.free.all()) and (1 + len(free)) * rows.outputs <= most:
            metric = DenseMetric.measured(rows.without_penalty(), point.theta, 0.0, free)
        if not (null := metric.null_space(point.theta)):
            return None
        thorough = last or rows.floor <= _FAINT * self._typical_loss
        ray = find_ray(rows, null, point.theta, _NEARLY_DONE * self._typical_loss, thorough)
        self._has_optimum = thorough and not ray
        return ray

    def _hides_rows(self, point: Point, metric: Metric, rows: DualSums) -> bool:
        """Whether rows are so far out that the step may not have felt them."""
        if not self.floor or metric.problem.floor or self._has_optimum:
            return False
        seen = metric.problem.source is self.problem.source and not math.isnan(rows.lowest)
        faint = _FAINT * self._typical_loss
        if seen and -rows.lowest > faint:
            return False
        if point.cost and not (self.problem.penalty.free.any() and metric.may_hide_rows):
            return False
        return seen or least_loss(self.problem, point.theta) <= faint

    def _next_floor(self, point: Point, metric: Metric, drained: float) -> float | None:
        """One that leaves out the drained rows, unless the last such was too like it."""
        floor = max(3 * drained, self.floor, metric.problem.floor)
        if self._floored_at is point and not floor > 2 * metric.problem.floor > 0:
            return None
        if floor > max(self.floor * _PROGRESS, self._least_floor / _PROGRESS):
            return None
        self._least_floor, self._floored_at = min(self._least_floor, floor), point
        return floor

    def _last_step(
        self, point: Point, metric: Metric, proposal: Proposal, rows: DualSums
    ) -> Proposal | None:
        """The step, if it is sure to give more digits."""
        gain = proposal.gain + rows.modelled - rows.actual
        visible = gain > max(
            proposal.gain / 2, _LEAST_GAIN * point.cost + metric.rounding(point.theta)
        )
        if not (visible and np.all(metric.exact)) or rows.shrinkage:
            return None
        if self.floor and -rows.lowest <= self.floor:  # rows without curvature could come back
            gain = min(
                gain,
                point.cost * (1 + NOISE) - self.problem.evaluate(point.theta + proposal.step).cost,
            )
        short = (proposal.step**2 * metric.diagonal).sum() < _LONG_STEP * gain
        return proposal._replace(gain=gain) if short else None

    def _remedy(
        self,
        point: Point,
        metric: Metric,
        proposal: Proposal,
        situation: Situation,
        bound: Bound,
        hidden: bool,
    ) -> Verdict:
        """What may help when there is no proof."""
        far = proposal.gain > self.tolerance.enough * abs(point.cost)
        drained = hidden or bound.rows.drained >= 0
        doubted = drained or bound.gap > _DOUBTED * max(proposal.gain, self.aim(point))
        if not situation.fresh or metric.damping > LEAST_DAMPING:
            return Verdict(floor=0.0 if doubted or situation.stuck else None)
        if metric.problem.source is not self.problem.source:
            return Verdict(hand_over=hidden or (doubted and (situation.stuck or far)))
        if hidden:
            return Verdict(floor=_FAINT * self._typical_loss)
        if drained and (floor := self._next_floor(point, metric, bound.rows.drained)):
            return Verdict(floor=floor)
        return Verdict(proposal=proposal if metric.problem.floor else None)

    def __call__(
        self, point: Point, metric: Metric, proposal: Proposal, situation: Situation
    ) -> Verdict:
        """For a Newton metric."""
        problem, rows, ray, at = self.problem, metric.problem, None, point
        if verdict := self._all_separated(point, metric):
            return verdict
        rounding = metric.rounding(point.theta) * (_STUCK_ROUNDING if situation.stuck else 1)
        if rows.floor:
            if (ray := self._ray(point, metric)) and (
                verdict := self._escape(point, ray, rounding)
            ):
                return verdict
            proposal = metric.step(at := rows.evaluate(point.theta))
        allowed = self.tolerance.enough * abs(point.cost) + (self.floor if ray else 0.0)
        may_run = (
            self.floor and situation.fresh and (situation.failed or problem.penalty.free.any())
        )
        if proposal.gain > allowed + rounding and not may_run:
            return Verdict()
        bound = bound_on_gap(problem, at, metric, proposal, quick=not situation.stuck)
        if bound.rows.drained < 0 and 0 <= point.cost < bound.gap:  # no loss is below zero
            bound = bound._replace(gap=point.cost, is_proved=True)
        bound = bound._replace(gap=bound.gap + max(0.0, point.cost - at.cost))
        # An old metric's rounding may be that of curvature which has since gone.
        if not bound.gap <= allowed + (rounding if situation.fresh else 0.0):
            if bound.gap <= allowed + rounding:
                return Verdict(floor=0.0)
            return self._remedy(point, metric, proposal, situation, bound, False)
        whole, hidden = rows.source is problem.source, self._hides_rows(point, metric, bound.rows)
        reach = _SETTLED * math.sqrt(max(self.tolerance.enough, PROMISED)) * (1 if whole else 10)
        settled = bound.rows.move <= reach or problem.loss.link_function.in_units_of_y
        arrived = settled and proposal.gain <= 2 * (self.aim(point) + rounding)
        if hidden or not (arrived or situation.stuck):
            return self._remedy(point, metric, proposal, situation, bound, hidden)
        if rows.floor > _FAINT * self._typical_loss and not ray:  # the search above was a quick one
            ray = self._ray(point, metric, last=True)
            if ray and (verdict := self._escape(point, ray, rounding)):
                return verdict
        stop = Stop("separation", ray.direction) if ray else self._converged(point, bound, rounding)
        return Verdict(
            stop,
            self._last_step(point, metric, proposal, bound.rows) if settled and whole else None,
        )

    def preconditioned(
        self, point: Point, metric: Metric, proposal: Proposal, situation: Situation
    ) -> Verdict:
        """For L-BFGS. l2 alone can prove its point; otherwise a Newton stage has to."""
        problem, penalty, aim = self.problem, self.problem.penalty, self.preconditioned_aim(point)
        assert isinstance(metric, Preconditioner)
        if verdict := self._all_separated(point, metric):
            return verdict
        curved = penalty.has_l2 and penalty.l2[penalty.kinked].all() and can_price(problem)
        if metric.is_partial or not curved:
            complete = situation.fresh or not metric.is_partial
            return Verdict(hand_over=complete and proposal.gain <= aim / _HAND_OVER)
        spent = situation.failed or proposal.gain <= _OUT_OF_DIGITS * self.tolerance.first_cost
        steepest = penalty.steepest(point.theta, point.gradient)
        residual = (steepest - metric.centres * steepest[:, :1]) * (penalty.l2 > 0)
        expected = penalty.price_of(residual, point.cost) + proposal.gain
        if expected > min(aim, self._priced_at) and not spent:
            return Verdict()
        block = _unpenalised_metric(problem, point.theta, LEAST_DAMPING)
        bound = bound_on_gap(problem, point, block, block.step(point))
        rounding = metric.rounding(point.theta)
        if bound.gap <= self.tolerance.enough * abs(point.cost) + rounding:
            hidden = self._hides_rows(point, block, bound.rows)
            return Verdict(
                None if hidden else self._converged(point, bound, rounding), hand_over=True
            )
        self._priced_at = expected / 4
        return Verdict(hand_over=spent or bound.rows.drained >= 0)
