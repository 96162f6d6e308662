"""The one loop that owns the history, the callback and the limit on steps."""

import array
import dataclasses
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from fastgd.errors import DivergenceError
from fastgd.losses.loss import Loss
from fastgd.objective.problem import Point


class Stop(NamedTuple):
    """Why a method ended."""

    status: str
    #: On separation, a direction along which J falls for ever.
    ray: np.ndarray | None = None
    #: A proved bound on the relative gap to the optimal cost, but for rounding.
    gap: float | None = None
    #: A root of the squared loss's Hessian on all rows, if the method has factored that.
    root: np.ndarray | None = None
    #: As `Metric.undetermined`, if some factors are absorbed.
    undetermined: np.ndarray | None = None
    #: The loss with its parameter, if that was estimated.
    loss: Loss | None = None


STALLED = Stop("stalled")
#: The end of a method that has solved the normal equations, and so left only rounding.
EXACT = Stop("converged", gap=0.0)
#: A method yields its start and then the point after each step, and returns why it ended.
Steps = Generator[Point, None, Stop]


class Diverged(Exception):
    """Raised by a method. The driver turns it into a `DivergenceError` with the history."""


@dataclasses.dataclass(frozen=True)
class Step:
    """What a callback sees after each step. `index` is the place of `cost` in the history."""

    index: int
    theta: np.ndarray
    cost: float


class Watchers(NamedTuple):
    #: A point's theta, in the form that users see.
    public: Callable[[Point], np.ndarray]
    callback: Callable[[Step], Any] | None = None
    record_path: bool = False
    #: Told each cost, for a progress bar.
    on_cost: Callable[[float], None] | None = None


class Outcome(NamedTuple):
    point: Point
    stop: Stop
    history: np.ndarray
    path: np.ndarray | None


def drive(steps: Steps, max_steps: int, watchers: Watchers, errors: Any = None) -> Outcome:
    """Run a method to its end. `errors` is the NumPy error state to give the callback."""
    history, path = array.array("d"), []
    try:
        point = next(steps)
        while True:
            history.append(point.cost)
            if watchers.record_path:
                path.append(watchers.public(point))
            if watchers.on_cost:
                watchers.on_cost(point.cost)
            if watchers.callback and len(history) > 1:
                with np.errstate(**errors or {}):
                    answer = watchers.callback(
                        Step(len(history) - 1, watchers.public(point), point.cost)
                    )
                if answer is True or answer is np.True_:
                    stop = Stop("callback")
                    break
            try:
                following = next(steps)
            except StopIteration as end:
                stop = end.value
                break
            if len(history) > max_steps:
                stop = Stop("max_steps")
                break
            point = following
    except Diverged as error:
        raise DivergenceError(str(error), np.array(history)) from None
    return Outcome(point, stop, np.array(history), np.array(path) if watchers.record_path else None)


def run_quietly(steps: Steps, max_steps: int) -> Outcome:
    """Run a method that is only a means for another."""
    return drive(steps, max_steps, Watchers(lambda point: point.theta))
