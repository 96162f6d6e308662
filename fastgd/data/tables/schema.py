"""The role of each column of a table, as a model remembers it."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

from fastgd.errors import listing, suggestion


@dataclasses.dataclass(frozen=True)
class Schema:
    """The features are the numeric columns, then the one-hot columns of each categorical one."""

    numeric: tuple[str, ...]
    #: The sorted levels of each categorical column.
    levels: dict[str, tuple[str, ...]]
    #: Whether the first level of each has no column, being part of the intercept.
    drop_first: bool
    target: tuple[str, ...] = ()
    weights: str | None = None
    offset: str | None = None
    #: "error" or "drop": what becomes of a row with a missing cell.
    missing: str = "error"
    #: "error" or "zero": what becomes of a level that is not in `levels`.
    unknown: str = "error"

    @property
    def feature_names(self) -> list[str]:
        one_hot = (
            f"{column}={level}"
            for column, levels in self.levels.items()
            for level in levels[self.drop_first :]
        )
        return [*self.numeric, *one_hot]

    @property
    def columns(self) -> list[str]:
        """Every column that has to be read."""
        named = [*self.numeric, *self.levels, *self.target, self.weights, self.offset]
        return list(dict.fromkeys(name for name in named if name is not None))


def choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    if value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}")
    return str(value)


def refuse_duplicates(names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two columns are named {name!r}: rename or remove one of them")
        seen.add(name)


def _loose(name: str) -> str:
    return name.strip().casefold()


def common_spellings(names: list[str], seen: dict[str, str]) -> list[str]:
    """`names` as earlier tables spelt them, but for case and padding. `seen` remembers."""
    if len(set(map(_loose, names))) < len(names):  # this table tells such names apart
        return names
    return [seen.setdefault(_loose(name), name) for name in names]


class Names:
    """A table's column names, looked up exactly, or else without regard to case and padding."""

    def __init__(self, names: Iterable[Any]) -> None:
        native = list(names)
        self.all = [str(name) for name in native]
        refuse_duplicates(self.all)
        self.native = dict(zip(self.all, native, strict=True))

    def find(self, wanted: Any, role: str) -> str:
        """The column that a name, or a position from 0, stands for."""
        if str(wanted) in self.native:
            return str(wanted)
        is_place = re.fullmatch(r"-?[0-9]+", str(wanted)) and not any(map(str.isdigit, self.all))
        if is_place and -len(self.all) <= int(wanted) < len(self.all):
            return self.all[int(wanted)]
        alike = [name for name in self.all if _loose(name) == _loose(str(wanted))]
        if len(alike) == 1:
            return alike[0]
        hint = suggestion(str(wanted), self.all)
        if len(self.all) == 1:
            hint += " There is only one column: if this is a text file, state its separator."
        raise ValueError(
            f"the {role} {wanted!r} is not a column.{hint} The columns are {listing(self.all, 20)}."
        )

    def find_all(self, wanted: Any, role: str) -> list[str]:
        wanted = [wanted] if isinstance(wanted, str | int) else wanted
        return [] if wanted is None else [self.find(name, role) for name in wanted]
