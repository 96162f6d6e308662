"""Newton's method with a Hessian that is reused, and corrected by L-BFGS, while it serves."""

import math
from typing import NamedTuple

import numpy as np

from fastgd.kernels.newton import KEPT
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner
from fastgd.solvers.driver import CONVERGED, STALLED, Steps, Stop
from fastgd.solvers.guide import LEAST_DAMPING, Guide
from fastgd.solvers.line_search import Trial, search
from fastgd.solvers.secants import Secants

#: A gap below this share of J cannot be seen in float64.
INVISIBLE = 1e-15
#: The relative gap that a fit stays within by default; up to this many parameters, with a proof.
PROMISED, MOST_PROVED = 1e-9, 1536


class Tolerance(NamedTuple):
    """Relative gaps: the one to stop at, and the one that counts if rounding stops a fit first."""

    aim: float
    enough: float


def separation_scale(problem: Problem, first_cost: float) -> float:
    """The size of J against which a vanishing gap means separation, or 0 if there can be none."""
    if not (problem.loss.may_separate and problem.penalty.free.any()):
        return 0.0
    return 1.0 if problem.loss.link == "logit" else min(abs(first_cost), 1.0)


def advance(
    problem: Problem, point: Point, direction: np.ndarray, gain: float, noise: float, flat: float
) -> Trial | None:
    """The line search along a step that promises `gain`."""
    penalty = problem.penalty

    def slope(at: Point, side: np.ndarray) -> float:
        if not penalty.has_l1:
            return inner(at.gradient, direction)
        return inner(
            at.gradient + penalty.l1 * np.sign(np.where(at.theta == 0, side, at.theta)), direction
        )

    def along(length: float) -> Trial:
        reached = problem.evaluate(point.theta + length * direction)
        return Trial(length, reached, slope(reached, -direction))

    start = Trial(0.0, point, min(slope(point, direction), -gain * 1e-3))
    return search(along, start, noise, flat, 1e6 if penalty.smooth else 1.0)


class _Descent:
    """The state of one run. `gain` is the fall in J that the metric expects of a whole step."""

    def __init__(self, guide: Guide, point: Point, tolerance: Tolerance) -> None:
        self.guide, self.problem = guide, guide.problem
        self.point, self.tolerance = point, tolerance
        self.secants, self.first_cost = Secants(10, point.theta.size), abs(point.cost)
        self.separation = separation_scale(self.problem, point.cost)
        self.last_gain, self.rounding = math.inf, 0.0
        self.damped_at: Point | None = None
        self.start, self.first_rank = point.theta, guide.rank
        #: The step that the proof of convergence found safe for every row.
        self.safe_step: np.ndarray | None = None
        #: For how many steps in a row: the gain has not halved; nor has J fallen beyond its noise;
        #: the gain has fallen as on a tail.
        self.stuck = self.idle = self.sliding = 0
        #: Whether some row pushes back against the tail, and the rounding before the last leap.
        self.opposed, self.leapt_at = False, math.inf

    def allowed(self, share: float) -> float:
        """The gap that is `share` of J, beyond what rounding leaves."""
        return share * abs(self.point.cost) + self.rounding

    def plan(self) -> tuple[np.ndarray, float]:
        """The Newton step and its gain, from a new metric if the old one has stopped serving."""
        guide, point = self.guide, self.point
        self.rounding = guide.metric.rounding(point.theta)
        if guide.age:
            constant = self.problem.loss.is_squared
            renew = guide.wanted_damping != guide.damping and not constant
            if not (renew or guide.incomplete(point)):
                step, gain = guide.metric.step(point)
                ratio = gain / self.last_gain if self.last_gain > 0 else 0.0
                serving = ratio < (0.2 if guide.dear else 0.01)
                if serving or gain <= self.allowed(self.tolerance.aim):
                    return step, gain
                guide.strikes += 1 if gain < 1e-3 * abs(point.cost) else 0.3
            guide.refresh(point)
            self.rounding = guide.metric.rounding(point.theta)
        step, gain = guide.metric.step(point)
        if guide.sampled and (gain > 10 * abs(point.cost) or guide.incomplete(point)):
            guide.distrust(point)
            return guide.metric.step(point)
        return step, gain

    def judge(self, step: np.ndarray, gain: float, failed: bool) -> Stop | bool:
        """Why to stop, or else whether the metric is new. If `failed`, no step has helped."""
        # A negative gain is no proof. Only where rows run away is it their gradient's rounding.
        guide, point, stuck = self.guide, self.point, failed or self.stuck >= 2
        gap = (gain if self.separation else abs(gain)) / guide.share
        enough = self.allowed(self.tolerance.enough) + stuck * 1e-18 * self.first_cost
        close = gap <= (enough if stuck else self.allowed(self.tolerance.aim))
        vanished = gap <= INVISIBLE * max(abs(point.cost), self.separation)
        if not (close or (vanished and self.separation)) or guide.incomplete(point):
            return False
        if guide.damping > LEAST_DAMPING:  # a damped metric understates the gap
            guide.wanted_damping = LEAST_DAMPING
            guide.refresh(point)
            return True
        if point.cost == 0 and self.separation and self.problem.loss.link == "logit":
            return Stop("separation", point.theta)
        # A small gain proves nothing while a row that dominates the curvature is about to lose it.
        left, kept, gentle = guide.retention(point, step, gap / enough if enough else 0.0)
        enough -= (1 - left) * self.rounding  # that too was judged by the curvature that has gone
        if kept >= KEPT and gap <= left * enough:
            faded = guide.rank < self.first_rank and point.cost < 1e-8 * self.separation
            if faded:  # rows ran so far along a direction that it has no curvature left
                return Stop("separation", point.theta - self.start)
            # A long step that gains little runs between columns that all but agree.
            short = gentle and guide.metric.extents(step).sum() < 1e6 * gain
            self.safe_step = step if short else None
            return CONVERGED if close else False
        if not (vanished or failed) and left >= (0.02 if guide.dear else 0.5):
            guide.strikes += kept < KEPT  # another step may settle it
            if not (guide.sampled and guide.strikes > 2):
                return False
        if guide.distrust(point):
            return True
        # Rows are losing their curvature for no visible gain, and an outlier's can hide a wide gap.
        if not self.separation or guide.chases_outlier(step, gain):
            pursued = gap > 1e-30 * max(abs(point.cost), self.separation)
        else:
            if not stuck:  # or else the step is only rounding
                self.opposed = gap < 1e-6 * point.cost and guide.is_opposed(point, step)
            pursued = self.opposed and not stuck and gap > 1e-60
        if pursued and not failed:
            return False
        return Stop("separation", step) if self.separation and not self.opposed else CONVERGED

    def leap(self) -> bool:
        """Push an outlier far out, if its score is so coarse that no step would."""
        point, problem = self.point, self.problem
        if problem.loss.is_squared or not 1e-24 < self.rounding < self.leapt_at / 2:
            return False
        entry = self.guide.metric.extents(point.theta).argmax()
        for factor in (1 + 1e-12, 1 - 1e-12):
            theta = point.theta.copy()
            theta.flat[entry] *= factor
            reached = problem.evaluate(theta)
            harmless = reached.cost <= point.cost * (1 + self.tolerance.enough)
            if harmless and problem.retention(point.theta, theta)[0] < 0.1:
                self.point, self.last_gain, self.leapt_at = reached, math.inf, self.rounding
                self.guide.refresh(reached)
                return True
        return False

    def run(self) -> Steps:
        guide, settled = self.guide, False
        while True:
            step, gain = self.plan()
            self.stuck = self.stuck + 1 if gain > self.last_gain / 2 else 0
            verdict = self.judge(step, gain, False)
            if verdict is False:
                if self.move(step, gain):
                    yield self.point
                    continue
                verdict = self.judge(step, gain, True) or guide.distrust(self.point) or self.damp()
            if isinstance(verdict, Stop) and self.leap():
                yield self.point
                continue
            if verdict is CONVERGED and not settled:
                settled, smallest = True, guide.metric.smallest(self.point.theta)
                if smallest is not self.point.theta:
                    tried = self.problem.evaluate(smallest)
                    # Rows that have lost all curvature can still feel a "null" direction.
                    if tried.cost <= self.point.cost + self.allowed(1e-6):
                        self.point = tried
                        yield tried
                        continue
            if verdict is CONVERGED and self.safe_step is step and gain > self.allowed(1e-19):
                # More digits for no pass. Its gradient is then a little out of date.
                yield self.point._replace(
                    theta=self.point.theta + step, cost=self.point.cost - gain
                )
            if isinstance(verdict, Stop):
                return verdict

    def damp(self) -> Stop | bool:
        """The last resort when no step along the metric's direction helps."""
        if self.guide.damping >= 1 or self.damped_at is self.point:
            return STALLED
        self.guide.wanted_damping, self.damped_at = 1.0, self.point
        self.guide.refresh(self.point)
        return True

    def move(self, step: np.ndarray, gain: float) -> Trial | None:
        """Take the next step, if any lowers J."""
        guide, point, rounding = self.guide, self.point, self.rounding
        if not gain > 0 or self.idle > 30:
            return None
        if not guide.age:
            self.secants.clear()
        direction = step
        if self.secants and self.problem.penalty.smooth:
            direction = self.secants.direction(point.gradient, guide.metric.solve)
        noise = 1e-13 * abs(point.cost) + 4 * math.sqrt(abs(point.cost) * rounding) + rounding
        # On an exponential tail each whole step divides the gain by e, so longer ones are sought.
        self.sliding = (
            self.sliding + 1 if 0.01 < gain / self.last_gain < 0.5 and not guide.age else 0
        )
        far = self.sliding >= 3 and gain > 1e3 * INVISIBLE * max(abs(point.cost), self.separation)
        trial = advance(self.problem, point, direction, gain, noise, 0.03 if far else 0.6)
        if trial is None or np.array_equal(trial.point.theta, point.theta):
            return None
        self.secants.add(point, trial.point)
        self.idle = self.idle + 1 if self.stuck and point.cost - trial.point.cost <= noise else 0
        self.point, self.last_gain = trial.point, gain
        guide.stepped(trial.length)
        return trial


def newton(guide: Guide, point: Point, tolerance: Tolerance) -> Steps:
    """Descend from `point`, which is not yielded again."""
    return _Descent(guide, point, tolerance).run()


def approach(guide: Guide, point: Point, gap: float) -> np.ndarray | None:
    """A theta within about `gap` of the optimum, relatively, if a few steps find one. No proof."""
    descent = _Descent(guide, point, Tolerance(0.0, 0.0))
    for _ in range(15):
        step, gain = descent.plan()
        if gain <= gap * abs(descent.point.cost):
            return descent.point.theta + step
        if not descent.move(step, gain):
            break
    return None
