"""What races share."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench import peers
from bench.gap import cost_and_gap
from bench.harness import Contest
from bench.problems import make

WIDTHS = (1, 2, 3, 5, 10, 17, 50, 127, 500, 2048)
#: Costs below this are only rounding.
_LEAST_COST = 1e-14


class Goal(NamedTuple):
    """A group of races and its targets, which hold for the full size."""

    name: str
    #: The least geometric mean of the ratios, and the least single ratio.
    mean: float | None = None
    least: float | None = None
    most_mb: float | None = None
    most_seconds: float | None = None


class Race(NamedTuple):
    goal: Goal
    name: str
    #: Given an ExitStack for what has to be cleaned up, makes the `Contest`.
    build: Callable


@functools.lru_cache(2)
def _numbers(count, dtype):
    return np.random.default_rng(0).standard_normal(count, dtype)


def matrix(width, dtype, order, full):
    """400 MB of random numbers, or for the quick size 100 MB."""
    cells = _numbers((400 if full else 100) * 10**6 // np.dtype(dtype).itemsize, dtype)
    return cells[: len(cells) // width * width].reshape((-1, width), order=order)


def layouts(full):
    """(width, dtype, order) of each dense case."""
    if not full:
        return [
            (3, "float64", "C"),
            (17, "float32", "C"),
            (127, "float64", "C"),
            (10, "float32", "F"),
            (500, "float64", "F"),
        ]
    return [(w, dtype, order) for dtype in ("float64", "float32") for order in "CF" for w in WIDTHS]


def close_to(expected, tolerance):
    """A check that a result, or each part of one, is within `tolerance` of the expected's size."""

    def check(result):
        pairs = (
            zip(result, expected, strict=True)
            if isinstance(expected, tuple)
            else [(result, expected)]
        )
        error = max(float(np.abs(np.asarray(a) - b).max() / np.abs(b).max()) for a, b in pairs)
        return None if error <= tolerance else f"off by {error:.0e}"

    return check


def cost_check(cost_of, best, within=1e-6):
    """A check that a result comes `within` fastgd's cost. If it is any lower, the race fails."""

    def check(result):
        excess = (cost_of(result) - best) / (best + _LEAST_COST)
        if excess < -2e-9 and best > 1e-9:
            raise AssertionError(f"a peer's cost is {-excess:.1e} below fastgd's")
        return None if excess <= within else f"{excess:.0e} above the optimum"

    return check


def fit_contest(data, ours, rivals, within=1e-6, **more):
    """A race of fits. `ours` returns a `Model` or a theta; a peer has to come `within` its cost."""

    def cost_of(result):
        return cost_and_gap(data, getattr(result, "theta", result), gap=False)[0]

    best, gap = cost_and_gap(data, data.fit().theta)
    check, floor = cost_check(cost_of, best, within), _LEAST_COST

    def check_ours(result):
        return check(result) if gap <= 2e-9 * best + floor else f"its gap is up to {gap / best:.0e}"

    return Contest(ours, rivals, check, check_ours, **more)


def fit_race(goal, spec, full):
    def build(_):
        data = make(spec)
        return fit_contest(
            data, data.fit, peers.all_peers(data) if full else peers.numpy_peers(data)
        )

    return Race(goal, str(spec), build)
