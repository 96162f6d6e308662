"""From a column's own values to numbers, or to the places of a model's levels."""

from typing import Any

import numpy as np

from fastgd.data.frames.coded import Coded, as_list
from fastgd.data.frames.frame import Frame, Kind, Numbers
from fastgd.data.tables import text
from fastgd.data.tables.levels import (
    MISSING,
    MISSING_LEVEL,
    NO_LEVEL,
    OTHER_LEVEL,
    TRUTH,
    UNKNOWN,
    Levels,
    WholeNames,
    is_missing,
    level_name,
)
from fastgd.data.tables.schema import Schema


def numbers_of(frame: Frame, name: str, role: str = "feature") -> Numbers:
    """A column as numbers. Text may stand for them only if it is true, false or empty."""
    if (plain := frame.numbers(name)) is not None:
        return plain
    if Kind.TIME in frame.kinds(name):
        raise TypeError(f"the {role} {name!r} holds dates or times: turn it into numbers")
    coded, results, odd = frame.coded(name), [], []
    for value, count in zip(as_list(coded.values), coded.counts(), strict=True):
        number: Any = TRUTH.get(value.casefold()) if isinstance(value, str) else value
        usable = not is_missing(number) and hasattr(number, "__float__")
        results.append(float(number) if usable else np.nan)
        if count and not usable and level_name(value):
            odd.append(str(value))
    if odd:
        hint = '; for labels, use loss="logistic".' * (role == "target")
        raise ValueError(f"{text.number_as_text(name, sorted(odd))}{hint}")
    return coded.mapped(results, np.nan, float)


def stand_ins(schema: Schema, levels: Levels) -> tuple[int, int]:
    """The places that a missing cell and a new level get."""
    new = levels.place_of(OTHER_LEVEL, NO_LEVEL) if schema.min_count else UNKNOWN
    if schema.missing != "fill":
        return MISSING, new
    return levels.place_of(MISSING_LEVEL, max(new, NO_LEVEL)), new


def level_places(schema: Schema, coded: Coded, levels: Levels) -> tuple[np.ndarray, int]:
    """Each of a column's values' place among the levels, and that of a missing cell."""
    present: Any = slice(None)
    found = np.full(len(coded.values), UNKNOWN)
    if isinstance(coded.values, np.ndarray) and not isinstance(levels.names, WholeNames):
        present = coded.counts() > 0  # of a range of numbers, the rows may have only a few
    found[present] = levels.places(coded.values[present])
    if (others := stand_ins(schema, levels)) != (MISSING, UNKNOWN):
        found = np.select([found == MISSING, found == UNKNOWN], others, found)
    return found, others[0]
