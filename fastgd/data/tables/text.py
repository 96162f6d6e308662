"""Deciding whether a text column really holds categories, and putting its levels in order."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

MOST_LEVELS = 2_000_000
TRUTH = {"true": 1.0, "false": 0.0}

_MARKERS = {"?", "na", "n/a", "nan", "null", "none", "nil", "-", "--", ".", "#n/a", "missing"}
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
_EXAMINED = 2000


def level_name(value: Any) -> str:
    """Levels are text. A number has one name, whether its column holds integers or floats."""
    whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value)) if whole else str(value)


def sorted_levels(levels: Iterable[str]) -> tuple[str, ...]:
    """In order of value if all are numbers, and otherwise of text."""
    by_text = sorted(levels)
    return tuple(sorted(by_text, key=float) if all(map(_is_plain, by_text)) else by_text)


def _is_plain(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text.strip()) is not None


def are_numbers(levels: Iterable[str]) -> bool:
    """Whether all the levels are what `level_name` makes of numbers."""
    return all(_is_plain(level) and level_name(float(level)) == level for level in levels)


def is_truth(levels: Iterable[str]) -> bool:
    return all(level.casefold() in TRUTH for level in levels)


def _mostly(pattern: re.Pattern[str], counts: list[tuple[str, int]]) -> bool:
    matching = sum(count for text, count in counts if pattern.fullmatch(text.strip()))
    return 2 * matching > sum(count for _, count in counts)


def number_as_text(column: str, texts: Iterable[str]) -> ValueError:
    """The error for a column of numbers that arrived as text, with the remedy that suits it."""
    texts = list(texts)
    odd = next((text for text in texts if not _is_plain(text)), texts[0])
    if _is_plain(odd):
        remedy = "Convert the column to numbers"
    elif _NUMBER.fullmatch(odd.strip()):
        remedy = 'Write plain numbers, or for a file state its decimal="," or thousands=","'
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


def refuse_marked_labels(column: str, labels: set[Any]) -> None:
    """Raise if numeric labels are text only because of a mark for missing ones, such as "?"."""
    texts = sorted(label for label in labels if isinstance(label, str))
    unmarked = [label for label in texts if label.casefold() not in _MARKERS]
    if 2 <= len(unmarked) < len(texts) and all(map(_is_plain, unmarked)):
        raise ValueError(f"{number_as_text(column, texts)}; if it is a class, state the classes=.")


def refuse_non_categories(column: str, counts: Counter[str]) -> None:
    """Raise unless the text column's values, with these counts, look like categories."""
    as_levels = f"if these are categories, use categorical=[{column!r}]"
    common = [pair for pair in counts.most_common(_EXAMINED) if pair[0].casefold() not in _MARKERS]
    if _mostly(_DATE, common):
        raise date_error(column)
    if _mostly(_NUMBER, common):
        raise ValueError(f"{number_as_text(column, sorted(counts))}; {as_levels}.")
    levels, rows = len(counts), counts.total()
    if (levels > 50 and levels > rows / 2) or (levels >= 8 and levels >= 0.9 * rows):
        raise ValueError(
            f"column {column!r} looks like an identifier, with {levels:,} different values in "
            f"{rows:,} rows. Leave it out with exclude=[{column!r}]; {as_levels}."
        )
    spellings: dict[str, str] = {}
    for level in sorted(counts):
        plain = unicodedata.normalize("NFKC", level)
        if (other := spellings.setdefault(plain.strip().casefold(), level)) != level:
            show = ascii if unicodedata.normalize("NFKC", other) == plain else repr  # look-alikes
            raise ValueError(
                f"column {column!r} has both {show(other)} and {show(level)}. Spell them alike; "
                f"{as_levels.replace('categories', 'different categories')}."
            )
