"""Absorbed effects, as users see them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastgd.api import display
from fastgd.data.tables.levels import Levels, WholeNames
from fastgd.objective.peeling import INFINITE, Peeled
from fastgd.objective.problem import Problem


def at_their_limits(values: np.ndarray) -> np.ndarray:
    """Logarithms, with infinity for what only stands for it."""
    return np.where(np.abs(values) >= INFINITE / 2, np.copysign(np.inf, values), values)


class Effects(display.Printed, Mapping[Any, Any]):
    """Each level's effect: a float, or (outputs,). A level is found however it is spelt."""

    def __init__(self, column: str, levels: Levels, values: np.ndarray) -> None:
        self._column, self._levels, self._values = column, levels, values

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        names = self._levels.names
        return iter(names.numbers.tolist() if isinstance(names, WholeNames) else names)

    def __getitem__(self, level: Any) -> Any:
        if (place := self._levels.codes([level])[0]) < 0:
            raise KeyError(level)
        return self._values[place]

    def _table(self) -> display.Table:
        values = self._values.reshape(len(self), -1)
        heads = list(map(str, range(values.shape[1]))) if self._values.ndim > 1 else ["effect"]
        return display.Table(f"Effects of {self._column}", heads, self._levels.names, values)


def separated(
    problem: Problem, peeled: Peeled, given: np.ndarray, intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A theta without its effects, and those as (levels, outputs).

    Each factor's effects get a mean of zero over the rows, and the intercept takes the rest. In a
    model without one, the first factor does.
    """
    shown, effects = given[:, : problem.shown].copy(), given[:, problem.shown :].T.copy()
    ranges, live = problem.design.absorbed_ranges, peeled.weights[:, None] > 0
    for own in ranges:
        mean = np.einsum("l,lk->k", peeled.weights[own], effects[own]) / peeled.weights[own].sum()
        effects[own] = np.where(live[own], effects[own] - mean, peeled.limits[own, None])
        shown[:, 0] += mean
    if not intercept:
        effects[ranges[0]] += shown[:, 0]
        shown[:, 0] = 0.0
    return shown, effects
