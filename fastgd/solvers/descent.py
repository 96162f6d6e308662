"""The one loop of descent: measure a metric, step, search, and ask the judge when little is left.

With a Newton metric, the Hessian is used again, corrected by L-BFGS, for as long as it serves. With
a preconditioner, L-BFGS does most of the work. The loop never decides that it has arrived.
"""

import dataclasses
import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from fastgd.metrics.metric import Metric, Proposal
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point
from fastgd.solvers.driver import Stop
from fastgd.solvers.line_search import advance
from fastgd.solvers.secants import Secants

LEAST_DAMPING = 1e-7
#: Differences in J below this share of it are rounding.
NOISE = 1e-13
#: The line search ends when the slope is under this share of its start's: for L-BFGS, for Newton's
#: method, and on an exponential tail, where a whole Newton step is far too short.
_LOOSE, _USUAL, _CLOSE = 0.9, 0.6, 0.03
#: On such a tail each step divides the gain by about e. These are the least and most such ratios.
_TAIL_RATIOS = 0.01, 0.6
#: Tails are looked into once the gain is under this share of J, or J has fallen to this share.
_TAIL_GAIN, _TAIL_COST = 1e-3, 1e-3
#: After this many steps with no visible fall, or this many of the judge's remedies, a stage ends.
_MOST_IDLE, _MOST_REMEDIES = 30, 40
#: A sample is given up after this many signs that it misleads.
_MOST_STRIKES = 2
#: A preconditioner's life doubles up to this many steps. One for some coefficients alone is renewed
#: when the gain has fallen to this share of its own step's.
_LONGEST_LIFE, _EXHAUSTED = 25, 1e-3


class Situation(NamedTuple):
    """What the judge may know of the descent so far."""

    #: Whether the metric is of this point, and whether steps have stopped gaining.
    fresh: bool
    stuck: bool
    failed: bool
    #: What the last quarter of the steps gained.
    recent: float


class Verdict(NamedTuple):
    """What the judge says. With nothing set, descent goes on."""

    stop: Stop | None = None
    #: With a stop, a last step that is safe to take with no pass. Without, one to try next.
    proposal: Proposal | None = None
    #: A better point, at which some separated rows are done.
    escape: Point | None = None
    #: The metric should be measured again; if above 0, without the tails that are under this.
    floor: float | None = None
    #: The stage can do no more.
    hand_over: bool = False


@dataclasses.dataclass(frozen=True)
class Method:
    evaluate: Callable[[np.ndarray], Point]
    #: The metric at a point, for a damping and a floor; None if it has become too large.
    measure: Callable[[Point, float, float], Metric | None]
    judge: Callable[[Point, Metric, Proposal, Situation], Verdict]
    #: The gain at a point from which the judge is asked.
    aim: Callable[[Point], float]
    penalty: Penalty | None = None
    #: For a Newton metric, it is kept while each gain is under this share of the one before.
    reuse: float | None = None
    #: It is not even tried again after a gain of more than this share of J.
    reuse_below: float = math.inf
    #: The share of all weight that the metric's rows have.
    share: float = 1.0
    #: For a preconditioner: after how many steps it is first measured again, and the most steps.
    renewal: float = math.inf
    budget: float = math.inf
    #: How many steps L-BFGS remembers.
    memory: int = 10
    damping: float = LEAST_DAMPING
    is_quadratic: bool = False
    #: Whether a metric costs far more than the judge's pass, which may then look at each.
    is_dear: bool = False
    #: The floor under which separated rows stay out of the metric, or 0 if there can be none.
    floor: float = 0.0
    #: Rounding in J that does not shrink with it.
    noise: float = 0.0
    #: Whether a stop should say which entries the data leaves open.
    names_undetermined: bool = False


def _next_damping(damping: float, length: float) -> float:
    """Damp more after a step that had to be cut short, and less after a whole one."""
    if length < 0.1:
        return min(1.0, damping / max(length, 1e-3))
    return max(LEAST_DAMPING, damping / 10) if length > 0.7 else damping


def _is_hopeless(falls: list[float], aim: float, budget: float) -> bool:
    """Whether, at the present rate, `budget` steps will leave the falls far above `aim`."""
    steps = len(falls)
    if steps < max(6, budget / 8):
        return False
    window = min(5, steps // 2)
    before, lately = math.fsum(falls[-2 * window : -window]), math.fsum(falls[-window:])
    rate = min(1.0, lately / before) if before else 0.0
    return steps >= budget or lately * rate ** ((budget - steps) / window) > 50 * aim


class _Descent:
    metric: Metric

    def __init__(self, method: Method, point: Point) -> None:
        self.method, self.point, self.is_newton = method, point, method.reuse is not None
        self.secants = Secants(max(1, method.memory), point.theta.size)
        self.damping, self.falls, self.ended = method.damping, list[float](), False
        #: The floor of the present metric, and the one to return to after a single step with it.
        self.floor = self.lasting_floor = 0.0
        self.last_gain = self.first_gain = self.least_gain = math.inf
        #: For how many steps in a row the gain has not halved, J has not fallen beyond its noise,
        #: and the gain has fallen as it does on an exponential tail.
        self.stuck = self.idle = self.on_tail = 0
        self.age, self.strikes, self.remedies, self.judged_cost = 0, 0.0, 0, abs(point.cost)
        self.damped_at: Point | None = None
        self.is_smallest = False

    def measure(self) -> None:
        given_up = self.method.share < 1 and self.strikes >= _MOST_STRIKES
        metric = None if given_up else self.method.measure(self.point, self.damping, self.floor)
        if metric is None:
            self.ended = True
            return
        self.metric, self.age = metric, 0
        if self.is_newton or metric.is_partial:
            self.secants.clear()

    def _newton_step(self) -> Proposal:
        """From a new metric, if the old one has stopped serving."""
        point, method = self.point, self.method
        if self.age:
            outdated = self.damping != self.metric.damping and not method.is_quadratic
            outdated |= self.last_gain > method.reuse_below * abs(point.cost)
            partial = method.share < 1 or not np.all(self.metric.exact)
            if method.reuse and not (outdated or (partial and self.metric.overlooks(point))):
                proposal = self.metric.step(point)
                if proposal.gain < method.reuse * self.last_gain or self._is_small(proposal.gain):
                    return proposal
                self.strikes += 1 if proposal.gain < _TAIL_GAIN * abs(point.cost) else 0.3
            self.measure()
        proposal = self.metric.step(point)
        # No gain can exceed J, so a sample that promises far more has too little curvature.
        if method.share < 1 and (
            proposal.gain > 10 * abs(point.cost) or self.metric.overlooks(point)
        ):
            self.ended = True
        return proposal

    def _preconditioned_step(self) -> Proposal:
        falls, aim = self.falls, self.method.aim(self.point)
        # A new one is not worth its pass if two more steps at the present rate reach the aim.
        ending = len(falls) > 2 and falls[-1] ** 2 < aim * falls[-3]
        life = _LONGEST_LIFE if ending else min(len(falls) - self.age + 1, _LONGEST_LIFE)
        if self.age >= min(self.metric.life, max(self.method.renewal, life)):
            self.measure()
        if self.metric.is_partial and self.age:
            proposal = self.secants.proposal(self.point, self.metric, self.method.penalty, True)
            if proposal.gain > _EXHAUSTED * self.first_gain:
                return proposal
            self.measure()
        if self.metric.is_partial and not self.ended:
            self.first_gain = (proposal := self.metric.step(self.point)).gain
            return proposal
        return self.secants.proposal(self.point, self.metric, self.method.penalty, True)

    def _is_small(self, gain: float) -> bool:
        rounding = self.metric.rounding(self.point.theta) if self.is_newton else 0.0
        return gain <= self.method.share * (self.method.aim(self.point) + rounding)

    def _is_due(self, proposal: Proposal) -> bool:
        """Whether to ask the judge: little is left, or rows seem to be running away."""
        cost = abs(self.point.cost)
        running = (
            self.on_tail >= 2 or (self.method.is_dear and not self.age)
        ) and proposal.gain < _TAIL_GAIN * cost
        running |= cost < _TAIL_COST * self.judged_cost
        running |= self.floor != self.lasting_floor
        stuck = self.stuck >= 2 and proposal.gain < _TAIL_GAIN * cost
        return stuck or self._is_small(proposal.gain) or (running and self.method.floor > 0)

    def _finish(self, verdict: Verdict) -> Generator[Point, None, Stop | bool]:
        point = self.point
        if not self.is_smallest and verdict.stop and verdict.stop.status == "converged":
            self.is_smallest, smallest = True, self.metric.smallest(point.theta)
            if smallest is not point.theta:
                tried = self.method.evaluate(smallest)
                # Rows that have lost all curvature can still feel a "null" direction.
                if tried.cost <= point.cost * (1 + 1e-6) + self.metric.rounding(point.theta):
                    self.point, self.age = tried, self.age + 1
                    yield tried
                    return True
        if last := verdict.proposal:  # its gradient is a little out of date
            yield point._replace(theta=point.theta + last.step, cost=point.cost - last.gain)
        if verdict.stop and self.method.names_undetermined:
            return verdict.stop._replace(undetermined=self.metric.undetermined())
        return verdict.stop or False

    def _consult(self, proposal: Proposal, failed: bool) -> Generator[Point, None, Stop | bool]:
        """Why to stop; or else whether anything has changed, which outdates the proposal."""
        recent = math.fsum(self.falls[-max(3, len(self.falls) // 4) :]) if self.falls else math.inf
        fresh = not self.age or self.method.is_quadratic
        situation = Situation(fresh, failed or self.stuck >= 2, failed, recent)
        verdict = self.method.judge(self.point, self.metric, proposal, situation)
        self.judged_cost = abs(self.point.cost)
        if verdict.stop:
            return (yield from self._finish(verdict))
        self.remedies += verdict.escape is not None or verdict.floor is not None
        if verdict.hand_over or self.remedies > _MOST_REMEDIES:
            self.ended = True
            return True
        if verdict.escape is not None:
            self.point, self.lasting_floor = verdict.escape, self.method.floor
            yield self.point
            self._start_afresh(self.method.floor)
        elif verdict.floor is not None:
            self.strikes += 1 if self.age else _MOST_STRIKES
            self.damping = LEAST_DAMPING
            self._start_afresh(verdict.floor or self.floor)
        elif verdict.proposal and not failed and self._move(verdict.proposal):
            yield self.point
        else:
            return False
        return True

    def _start_afresh(self, floor: float) -> None:
        self.floor, self.stuck, self.idle = floor, 0, 0
        self.last_gain = self.least_gain = math.inf
        self.measure()

    def _noise(self) -> float:
        cost = abs(self.point.cost)
        rounding = self.metric.rounding(self.point.theta) if self.is_newton else 0.0
        return NOISE * cost + 4 * math.sqrt(cost * rounding) + rounding + self.method.noise

    def _move(self, proposal: Proposal) -> bool:
        """Take the next step, if any lowers J."""
        method, point, gain, noise = self.method, self.point, proposal.gain, self._noise()
        if not gain > 0 or self.idle > _MOST_IDLE:
            return False
        smooth = method.penalty is None or method.penalty.smooth
        if self.is_newton and self.secants and smooth and method.memory:
            proposal = self.secants.proposal(point, self.metric, None, False)._replace(gain=gain)
        low, high = _TAIL_RATIOS
        sliding = self.is_newton and not self.age and low < gain / self.last_gain < high
        self.on_tail = self.on_tail + 1 if sliding else 0
        flat = _LOOSE if not self.is_newton else _CLOSE if self.on_tail >= 3 else _USUAL
        trial = advance(method.evaluate, method.penalty, point, proposal, noise, flat)
        if trial is None or np.array_equal(trial.point.theta, point.theta):
            return False
        self.secants.add(point, trial.point)
        self.falls.append(abs(trial.length * (gain - 0.5 * trial.slope)))
        stuck = (
            self.is_newton and gain > self.least_gain / 2 and point.cost - trial.point.cost <= noise
        )
        self.idle, self.least_gain = self.idle + 1 if stuck else 0, min(gain, self.least_gain)
        self.point, self.last_gain, self.age = trial.point, gain, self.age + 1
        if self.is_newton:
            self.strikes += trial.length < 0.1
            self.damping = _next_damping(self.metric.damping, trial.length)
        if self.floor != self.lasting_floor:
            self.floor = self.lasting_floor
            self.measure()
        return True

    def _recover(self) -> bool:
        """When no step helps: a plainer direction, then a better metric, then a damped one."""
        if self.floor > self.lasting_floor or (self.is_newton and self.age):
            self.floor, self.strikes = self.lasting_floor, self.strikes + 1
        elif self.secants and not self.is_newton:
            self.secants.clear()
            return True
        elif self.is_newton and self.method.share == 1 and self.damped_at is not self.point:
            self.damping, self.damped_at = 1.0, self.point
        else:
            return False
        self.measure()
        return True

    def run(self) -> Generator[Point, None, Stop | None]:
        self.measure()
        while not self.ended:
            proposal = self._newton_step() if self.is_newton else self._preconditioned_step()
            if self.ended:
                break
            self.stuck = (
                self.stuck + 1 if self.is_newton and proposal.gain > self.last_gain / 2 else 0
            )
            outcome = self._is_due(proposal) and (yield from self._consult(proposal, False))
            if not outcome:
                if _is_hopeless(self.falls, self.method.aim(self.point), self.method.budget):
                    break
                if self._move(proposal):
                    yield self.point
                    continue
                outcome = (yield from self._consult(proposal, True)) or self._recover()
            if outcome is not True:
                return outcome or None
        return None


def descend(method: Method, point: Point) -> Generator[Point, None, Stop | None]:
    """From `point`, which is not yielded again. None means that another method has to go on."""
    return _Descent(method, point).run()
