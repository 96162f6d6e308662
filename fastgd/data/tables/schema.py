"""The role of each column of a table, as a model remembers it."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from fastgd.data.tables.levels import Levels
from fastgd.data.terms.nodes import Node, inputs_of

MISSING_CHOICES, UNKNOWN_CHOICES = ("error", "drop", "fill"), ("error", "zero")


@dataclasses.dataclass(frozen=True)
class Schema:
    """The features are the numeric columns, then the one-hot columns of each categorical one."""

    numeric: tuple[str, ...]
    levels: dict[str, Levels]
    target: tuple[str, ...] = ()
    weights: str | None = None
    offset: str | None = None
    #: "error", "drop" or "fill": what becomes of a row with a missing cell.
    missing: str = "error"
    #: "error" or "zero": what becomes of a level that is not in `levels`.
    unknown: str = "error"
    #: Factors whose columns come after the features', have no penalty, and are not in `coef`.
    absorbed: dict[str, Levels] = dataclasses.field(default_factory=dict)
    #: The column whose logarithm is added to the offset.
    exposure: str | None = None
    #: Levels in fewer rows than this were pooled, or 0.
    min_count: int = 0
    #: The names above that are not the table's own columns, each with how it is computed.
    terms: dict[str, Node] = dataclasses.field(default_factory=dict)
    #: The factors that terms are computed from.
    parts: dict[str, Levels] = dataclasses.field(default_factory=dict)
    #: The features of each term of the formula that has several numeric ones.
    spans: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    #: What a missing number becomes.
    means: dict[str, float] = dataclasses.field(default_factory=dict)
    #: The options that CSV files were read with.
    csv: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: Only while data is open: the columns for `Batch.keys`, and those for `Batch.carried`.
    keys: dict[str, Levels] = dataclasses.field(default_factory=dict)
    carried: tuple[str, ...] = ()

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
        places |= {name: slice(*span) for name, span in self.spans.items()}
        at = len(self.numeric)
        for column, levels in self.levels.items():
            places[column], at = slice(at, at + levels.columns), at + levels.columns
        return places

    def sources_of(self, names: Iterable[str | None]) -> list[str]:
        """The table's own columns that these are, or are computed from."""
        found: list[str] = []
        for name in names:
            if name in self.terms:
                found += self.sources_of(inputs_of(self.terms[name]))
            elif name is not None:
                found.append(name)
        return list(dict.fromkeys(found))

    @property
    def columns(self) -> list[str]:
        """Every column that has to be read."""
        roles = *self.target, self.weights, self.offset, self.exposure
        return self.sources_of([*self.numeric, *self.factors, *self.keys, *self.carried, *roles])


def choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    if value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}")
    return str(value)
