"""The identity of a level: one name for one value, whatever its dtype or container.

A CSV file has only text, so the text that a program writes for a value (`2.0`, `True`,
`2024-01-31 00:00:00`) stands for that value. Any other spelling (`007`, `250.10`) is a code, and
stays as it is.
"""

import dataclasses
import datetime
import functools
import itertools
import numbers
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

#: The codes of a cell that rightly has no level, of one that is missing, and of a new value.
NO_LEVEL, MISSING, UNKNOWN = -1, -2, -3
#: The levels that `missing="fill"` and `min_count` make.
MISSING_LEVEL, OTHER_LEVEL = "(missing)", "(other)"
_EXACT_IN_FLOAT = 2**53
TRUTH = {"true": True, "false": False}

# Lengths are bounded so that no text can stand for an integer with millions of digits.
_NUMBER = re.compile(r"[-+]?(\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][-+]?\d{1,3})?", re.ASCII)
_WRITTEN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0|\.\d*[1-9])?(e[-+]\d+)?")
_SHORT_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)?)?")
_INTERVAL = re.compile(r"[(\[](\S+), \S+[)\]]")


def is_missing(value: Any) -> bool:
    """None, or a value that is not equal to itself: NaN, NaT and pandas' NA."""
    same = value is not None and value == value
    return same is not True and same is not np.True_


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.strip()) is not None


def _number_name(value: Any) -> str:
    if isinstance(value, np.floating):  # its shortest spelling: float32's 0.1 is the level 0.1
        value = float(str(value))
    if isinstance(value, Decimal) and value != value.to_integral_value():
        exact = Decimal(repr(float(value))) == value
        return repr(float(value)) if exact else format(value, "f").rstrip("0")
    return str(int(value)) if abs(value) < np.inf and value == int(value) else str(value)


def _moment_name(moment: datetime.datetime) -> str:
    if moment.tzinfo:
        moment = moment.astimezone(datetime.UTC)
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def level_name(value: Any) -> str | None:
    """The name of the level that a cell holds, or None if the cell is missing."""
    if isinstance(value, str):
        return str(value) or None
    if is_missing(value):
        return None
    if isinstance(value, numbers.Real | Decimal | np.bool_):
        return _number_name(value)
    return _moment_name(value) if isinstance(value, datetime.datetime) else str(value)


def _parsed(text: str, any_spelling: bool) -> Any:
    """The value that a program writes as `text`, or None. Numbers may have `any_spelling`."""
    if _NUMBER.fullmatch(text):
        if not (any_spelling or _WRITTEN_NUMBER.fullmatch(text)):
            return None
        exact = Decimal(text)
        rounded = "e" in text and Decimal(repr(float(text))) == exact  # as 1e+23 is, in a float
        return float(text) if rounded else exact
    if _MOMENT.fullmatch(text):
        try:
            return datetime.datetime.fromisoformat(text)
        except ValueError:
            return None
    return TRUTH.get(text.casefold())


def _value_name(text: str, any_spelling: bool = False) -> str | None:
    return level_name(_parsed(text, any_spelling))


def names_of_texts(texts: Collection[str], untyped: bool) -> dict[str, str]:
    """The level of each of a column's texts, if they all stand for values; otherwise nothing.

    Only in `untyped` text can one value have two spellings, such as 2 in one file and 2.0 in the
    next. In a frame's text column they are two codes.
    """
    names = {}
    for text in texts:
        if (name := _value_name(text)) is None:
            return {}
        names[text] = name
    return names if untyped or len(set(names.values())) == len(names) else {}


def values_of_texts(texts: list[str]) -> np.ndarray | None:
    """A file's distinct texts as booleans or numbers, if all are such and none is a code."""
    if all(text.casefold() in TRUTH for text in texts):
        return np.array([TRUTH[text.casefold()] for text in texts], bool)
    if not all(map(is_number, texts)):
        return None
    names = [str(_value_name(text, True)) for text in texts]
    if len(set(names)) < len(names) and not names_of_texts(texts, True):
        return None
    values = np.array([int(name) if name.lstrip("-").isdigit() else float(name) for name in names])
    return values if list(map(level_name, values.tolist())) == names else None


def sorted_levels(names: Iterable[str]) -> list[str]:
    """By value if all are numbers or intervals, and otherwise as text."""
    by_text = sorted(names)
    if all(map(is_number, by_text)):
        return sorted(by_text, key=Decimal)
    try:
        return sorted(by_text, key=lambda name: float(_INTERVAL.fullmatch(name)[1]))  # type: ignore[index]
    except TypeError, ValueError:
        return by_text


def are_floats(names: Iterable[str]) -> bool:
    """Whether each is exactly the name of a float."""
    return all(is_number(name) and level_name(float(name)) == name for name in names)


class WholeNames(Sequence[str]):
    """The names of rising whole numbers, such as ids. Each is spelt only when it is asked for."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: Any) -> Any:
        return WholeNames(self.numbers[at]) if isinstance(at, slice) else str(self.numbers[at])

    def __iter__(self) -> Iterator[str]:
        return map(str, self.numbers.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def places(self, wanted: np.ndarray) -> np.ndarray:
        """Each number's place, or UNKNOWN."""
        if np.array_equal(wanted, self.numbers):
            return np.arange(len(wanted))
        found = np.searchsorted(self.numbers, wanted).clip(max=len(self) - 1)
        return np.where(self.numbers[found] == wanted, found, UNKNOWN)


def compact_names(names: Sequence[str]) -> Sequence[str]:
    """As `WholeNames`, if they are such."""
    if not (names and all(map(_SHORT_INTEGER.fullmatch, names))):
        return tuple(names)
    numbers = np.array(list(map(int, names)))
    return WholeNames(numbers) if (numbers[1:] > numbers[:-1]).all() else tuple(names)


@dataclasses.dataclass(frozen=True)
class Levels:
    """The levels of one categorical column, and the way from any cell to its level."""

    names: Sequence[str]
    #: Whether the first level is the base, which has no coefficient.
    has_base: bool = False
    #: Whether they were numbers in the fitted table. Then 1.50 in a file is the level 1.5.
    are_numbers: bool = False

    @property
    def columns(self) -> int:
        """How many of the levels have a coefficient."""
        return max(0, len(self.names) - self.has_base)

    @property
    def listed(self) -> list[Any] | np.ndarray:
        """The levels as `places` takes them."""
        if isinstance(self.names, WholeNames):
            return self.names.numbers
        return (
            [float(name) for name in self.names]
            if self._are_floats and self._own_names == list(self.names)
            else list(self.names)
        )

    @property
    def values(self) -> np.ndarray:
        """The levels as numbers if they were such, and otherwise as text."""
        listed = self.listed
        return (
            np.array(listed, object if listed[:1] and isinstance(listed[0], str) else None)
            if isinstance(listed, list)
            else listed
        )

    def __getstate__(self) -> dict[str, Any]:
        """Without the lookup tables, which are as quick to build as to send to a worker."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def _by_name(self) -> dict[str | None, int]:
        return {None: MISSING, "": MISSING, **dict(zip(self.names, itertools.count()))}

    @functools.cached_property
    def _by_value(self) -> dict[str | None, int]:
        """The levels by the value that each could stand for, where only one could."""
        names = [_value_name(name.strip(), True) or name.strip() for name in self.names]
        counts = Counter(names)
        return {name: code for code, name in enumerate(names) if counts[name] == 1}

    @property
    def _own_names(self) -> list[str]:
        return [name for name in self.names if name not in (MISSING_LEVEL, OTHER_LEVEL)]

    def place_of(self, name: str, otherwise: int) -> int:
        return (
            otherwise if isinstance(self.names, WholeNames) else self._by_name.get(name, otherwise)
        )

    @functools.cached_property
    def _are_values(self) -> bool:
        return bool(names_of_texts(self._own_names, False))

    @functools.cached_property
    def _are_floats(self) -> bool:
        return self.are_numbers and are_floats(self._own_names)

    def _code_by_value(self, value: Any) -> int:
        name = level_name(value)
        if isinstance(value, str) and self._are_values:
            value = _parsed(value, self.are_numbers)
            name = level_name(value)
        elif isinstance(value, str) and _value_name(value, True):  # a code, as the levels are
            return UNKNOWN
        if name not in self._by_value and isinstance(value, numbers.Real | Decimal):
            name = level_name(float(value)) if self._are_floats else None  # rounded as they were
        return self._by_value.get(name, UNKNOWN)

    def codes(self, values: Iterable[Any]) -> list[int]:
        """Each value's place among the levels, or MISSING or UNKNOWN."""
        by_name = self._by_name
        return [
            self._code_by_value(value)
            if (code := by_name.get(value if type(value) is str else level_name(value))) is None
            else code
            for value in values
        ]

    def places(self, values: list[Any] | np.ndarray) -> np.ndarray:
        """As `codes`, and quick for an array of whole numbers."""
        if not (isinstance(values, np.ndarray) and isinstance(self.names, WholeNames)):
            return np.array(self.codes(values), np.intp)
        found = self.names.places(values)
        rounded = np.flatnonzero((found < 0) & (np.abs(values) > _EXACT_IN_FLOAT))
        if len(rounded):
            found[rounded] = self.codes(values[rounded].tolist())
        return found
