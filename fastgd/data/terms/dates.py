"""The year, month, weekday and hour of dates, as their own clock shows them."""

import datetime
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastgd.data.tables.levels import level_name
from fastgd.errors import import_extra

_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)[-/.] ?(\d\d?)[-/.] ?\d{2,4}\b")
_ZONE = re.compile(r"(?<=:\d\d)(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$")
_HAS_YEAR = re.compile(r"\d{4}|\d\d?\W+\w+\W+\d\d\b")
#: It supplies what a text leaves out, such as the day.
_FIRST = datetime.datetime(2000, 1, 1)


def day_orders(values: Iterable[Any]) -> set[bool]:
    """Whether the day comes first, for each text such as 31/01/2024 that shows it."""
    pairs = (
        found.groups()
        for own in values
        if isinstance(own, str) and (found := _DAY_AND_MONTH.match(own))
    )
    return {int(first) > 12 for first, second in pairs if max(int(first), int(second)) > 12}


def _moment(value: Any, column: str, day_first: bool | None) -> Any:
    if isinstance(value, datetime.date):
        return value
    if isinstance(value, str) and _HAS_YEAR.search(value):
        if not (found := _DAY_AND_MONTH.match(value)):
            day_first = False
        elif own := day_orders([value]):
            day_first = own.pop()
        elif day_first is None and int(found[1]) != int(found[2]):
            raise ValueError(
                f"column {column!r} has dates such as {value!r}, in which the day cannot be told "
                "from the month: write them as 2024-01-31"
            )
        try:
            return datetime.datetime.fromisoformat(value.strip())
        except ValueError:
            parser = import_extra("dateutil.parser", "tables")
        try:
            return parser.parse(_ZONE.sub("", value), default=_FIRST, dayfirst=bool(day_first))
        except ValueError, OverflowError:
            pass
    raise ValueError(f"column {column!r} should hold dates, but has {value!r}")


def date_parts(values: list[Any], part: str, column: str, day_first: bool | None) -> np.ndarray:
    """NaN for what is missing. Monday is weekday 0."""
    out = np.full(len(values), np.nan)
    for at, value in enumerate(values):
        if level_name(value):
            moment = _moment(value, column, day_first)
            out[at] = moment.weekday() if part == "weekday" else getattr(moment, part, 0)
    return out
