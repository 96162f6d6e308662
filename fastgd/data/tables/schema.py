"""The role of each column of a table, as a model remembers it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from fastgd.data.tables.levels import Levels


@dataclasses.dataclass(frozen=True)
class Schema:
    """The features are the numeric columns, then the one-hot columns of each categorical one."""

    numeric: tuple[str, ...]
    levels: dict[str, Levels]
    target: tuple[str, ...] = ()
    weights: str | None = None
    offset: str | None = None
    #: "error" or "drop": what becomes of a row with a missing cell.
    missing: str = "error"
    #: "error" or "zero": what becomes of a level that is not in `levels`.
    unknown: str = "error"
    #: Factors whose columns come after the features', have no penalty, and are not in `coef`.
    absorbed: dict[str, Levels] = dataclasses.field(default_factory=dict)
    #: Columns that only put the rows into groups, as `Batch.keys`.
    keys: dict[str, Levels] = dataclasses.field(default_factory=dict)

    @property
    def factors(self) -> dict[str, Levels]:
        return self.levels | self.absorbed

    @property
    def feature_names(self) -> list[str]:
        one_hot = (
            f"{column}={name}"
            for column, levels in self.levels.items()
            for name in levels.names[levels.has_base :]
        )
        return [*self.numeric, *one_hot]

    @property
    def places_of_terms(self) -> dict[str, slice]:
        """Where each feature, and each column's features, are among all."""
        places = {name: slice(at, at + 1) for at, name in enumerate(self.feature_names)}
        at = len(self.numeric)
        for column, levels in self.levels.items():
            places[column], at = slice(at, at + levels.columns), at + levels.columns
        return places

    @property
    def columns(self) -> list[str]:
        """Every column that has to be read."""
        named = [*self.numeric, *self.factors, *self.keys, *self.target, self.weights, self.offset]
        return list(dict.fromkeys(name for name in named if name is not None))


def choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    if value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}")
    return str(value)
