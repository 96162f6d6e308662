"""Deciding whether a text column really holds categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from fastgd.data.tables.levels import TRUTH, is_number

#: Of text, whose names take some hundred bytes each. Whole numbers count only as parameters.
MOST_LEVELS = 2_000_000

#: What programs write for a missing cell. In a file, nothing else tells these from levels.
_WRITTEN_MARKERS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"}
#: Among numbers or dates, these too are more likely missing cells than levels.
_MARKERS = {*map(str.casefold, _WRITTEN_MARKERS), "none", "nil", "-", "--", ".", "missing"}
_NUMBER = re.compile(
    r"""[-+−–(]?\s*[$€£¥]?\s*[-+−]?                 # sign and currency
        (?=[.,]?\d)[\d.,'’_\s]+(?:[eE][-+]?\d+)?    # digits, grouped in any country's way
        \s*[%$€£¥)-]?""",
    re.VERBOSE,
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(?:[a-z]{{3,9}},?\s)?                      # a weekday
         (?:\d{{1,4}}([-/.])\s?\d{{1,2}}\1\s?\d{{1,4}} | (?:19|20)\d\d[-/][01]\d
          | \d{{1,4}}(?:st|nd|rd|th|\.)?[-/\s]{_MONTH}[-/,\s]*\d{{0,4}}
          | {_MONTH}[-/\s]\d{{1,4}}(?:st|nd|rd|th)?(?:[-/,\s]+\d{{2,4}})?
          | \d{{1,2}}:\d\d(?::\d\d)?)
         (?:[T\s,].*)?""",
    re.VERBOSE | re.IGNORECASE,
)
#: How many of a column's commonest values say what it holds.
_EXAMINED = 2000


def is_truth(levels: Iterable[str]) -> bool:
    return all(level.casefold() in TRUTH for level in levels)


def _mostly(pattern: re.Pattern[str], counts: list[tuple[str, int]]) -> bool:
    matching = sum(count for text, count in counts if pattern.fullmatch(text.strip()))
    return 2 * matching > sum(count for _, count in counts)


def number_as_text(column: str, texts: Iterable[str]) -> ValueError:
    """The error for a column of numbers that arrived as text, with the remedy that suits it."""
    texts = list(texts)
    odd = min((text for text in texts if not is_number(text)), default=texts[0])
    if is_number(odd):
        remedy = "Convert the column to numbers"
    elif _NUMBER.fullmatch(odd.strip()):
        remedy = "Write plain numbers, or for a file state the decimal= and thousands= that it uses"
    else:
        remedy = (
            f'If that marks a missing cell, use missing="drop", for a file with na_values=[{odd!r}]'
        )
    return ValueError(
        f"column {column!r} should hold numbers, but has text such as {odd!r}. {remedy}"
    )


def date_error(column: str) -> ValueError:
    return ValueError(
        f"column {column!r} holds dates or times. Turn it into numbers, leave it out with "
        f"exclude=[{column!r}], or make each value a level with categorical=[{column!r}]."
    )


def _marker_error(column: str, texts: Iterable[Any]) -> ValueError | None:
    if not (marks := sorted(_WRITTEN_MARKERS.intersection(texts))):
        return None
    return ValueError(
        f"column {column!r} has the text {marks[0]!r}. If that marks a missing cell, use "
        f'na_values=[{marks[0]!r}] with missing="drop"; if it is a value like the others, use '
        f"categorical=[{column!r}]."
    )


def refuse_marked_labels(column: str, labels: set[Any], untyped: bool) -> None:
    """Raise if one of the labels may be a mark for missing ones, such as "?"."""
    texts = sorted(label for label in labels if isinstance(label, str))
    unmarked = [label for label in texts if label.casefold() not in _MARKERS]
    if 2 <= len(unmarked) < len(texts) and all(map(is_number, unmarked)):
        raise ValueError(
            f"{number_as_text(column, texts)}; if it is a class, use categorical=[{column!r}]."
        )
    if untyped and (error := _marker_error(column, texts)):
        raise error


def too_many_error(column: str, counts: Counter[str]) -> ValueError:
    account = category_fault(column, counts, False) or f"Use exclude=[{column!r}]."
    return ValueError(
        f"column {column!r} has more than {MOST_LEVELS:,} different values, the limit on levels. "
        f"{account}"
    )


def category_fault(column: str, counts: Counter[str], untyped: bool) -> ValueError | None:
    """The error for a text column whose values, with these counts, do not look like categories."""
    as_levels = f"if these are categories, use categorical=[{column!r}]"
    common = [pair for pair in counts.most_common(_EXAMINED) if pair[0].casefold() not in _MARKERS]
    if _mostly(_DATE, common):
        return date_error(column)
    if _mostly(_NUMBER, common):
        return ValueError(f"{number_as_text(column, counts)}; {as_levels}.")
    levels, rows = len(counts), counts.total()
    if (levels > 50 and levels > rows / 2) or (levels >= 8 and levels >= 0.9 * rows):
        return ValueError(
            f"column {column!r} looks like an identifier, with {levels:,} different values in "
            f"{rows:,} rows. Leave it out with exclude=[{column!r}]; {as_levels}."
        )
    spellings: dict[str, str] = {}
    for level in sorted(counts):
        plain = unicodedata.normalize("NFKC", level)
        if (other := spellings.setdefault(plain.strip().casefold(), level)) != level:
            show = ascii if unicodedata.normalize("NFKC", other) == plain else repr  # look-alikes
            return ValueError(
                f"column {column!r} has both {show(other)} and {show(level)}. Spell them alike; "
                f"{as_levels.replace('categories', 'different categories')}."
            )
    return _marker_error(column, counts) if untyped else None
