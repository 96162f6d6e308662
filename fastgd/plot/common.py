"""What the pictures share."""

import contextlib
from typing import Any

import numpy as np

from fastgd.api.model import Model
from fastgd.data.sources.source import Chunk
from fastgd.errors import import_extra
from fastgd.objective.problem import Problem

pyplot = import_extra("matplotlib.pyplot", "plot")

MOST_POINTS = 3000


def axes_or_new(ax: Any, **options: Any) -> Any:
    return pyplot.figure(layout="constrained").add_subplot(**options) if ax is None else ax


def literal(text: Any) -> str:
    """A name as Matplotlib will show it, and not read it as a formula or hide it from a legend."""
    return ("\u200b" * str(text).startswith("_")) + str(text).replace("$", r"\$")


def some_rows(count: int, most: int) -> np.ndarray:
    """Indices of up to `most` of `count` rows, in order."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def steps_to_draw(count: int) -> np.ndarray:
    """The steps worth drawing: the early ones, where most happens, and some of the rest."""
    spread = np.geomspace(1, count, MOST_POINTS) - 1, np.linspace(0, count - 1, MOST_POINTS)
    return np.unique(np.round(spread).astype(int))


def problem_in_memory(model: Model, data: Chunk) -> Problem:
    with contextlib.ExitStack() as stack:
        problem, _ = model.problem_on(data, {}, stack)
    if not problem.source.in_memory:
        raise TypeError("plots take arrays and in-memory data frames: pass a sample of the rows")
    return problem
