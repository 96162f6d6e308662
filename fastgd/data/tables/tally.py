"""Finding which levels a column has, a chunk at a time."""

import dataclasses
from collections import Counter

import numpy as np

from fastgd.data.frames.coded import Coded, Declared, as_list
from fastgd.data.tables import text
from fastgd.data.tables.levels import (
    Levels,
    WholeNames,
    compact_names,
    level_name,
    names_of_texts,
    sorted_levels,
)


def _rising(numbers: np.ndarray) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all())


@dataclasses.dataclass
class Tally:
    """The values in the rows that count, and the longest order that was declared for them."""

    spellings: Counter[str]
    #: Whole numbers. The first array has no repeats, and the others have yet to join it.
    numbers: list[np.ndarray]
    declared: Declared

    @classmethod
    def of(cls, coded: Coded, counted: np.ndarray | None) -> Tally:
        counts, spellings = coded.counts(counted), Counter[str]()
        if isinstance(coded.values, np.ndarray):
            used = coded.values[counts > 0]
            return cls(spellings, [used if _rising(used) else np.unique(used)], coded.declared)
        for value, count in zip(coded.values, counts.tolist(), strict=True):
            if count and (name := value if type(value) is str else level_name(value)):
                spellings[name] = spellings.get(name, 0) + count
        return cls(spellings, [], coded.declared)

    def _distinct_numbers(self) -> np.ndarray:
        if len(self.numbers) != 1:
            self.numbers = [np.unique(np.concatenate([np.empty(0, np.int64), *self.numbers]))]
        return self.numbers[0]

    def add(self, other: Tally) -> None:
        self.spellings.update(other.spellings)
        self.numbers += other.numbers
        self.declared = self.declared.or_longer(other.declared)
        # Joining only when they have doubled keeps the cost of a chunk to that of its own rows.
        if self.numbers and sum(map(len, self.numbers)) > 2 * len(self.numbers[0]):
            self._distinct_numbers()

    @property
    def counts(self) -> Counter[str]:
        """By name. A whole number counts once."""
        numbers = self._distinct_numbers()
        return self.spellings + Counter(WholeNames(numbers)) if len(numbers) else self.spellings

    def refuse_too_many(self, column: str) -> None:
        if len(self.spellings) > text.MOST_LEVELS:
            raise text.too_many_error(column, self.spellings)

    def levels(self, are_numbers: bool, untyped: bool) -> Levels:
        """In the declared order if that has them all, and otherwise sorted."""
        declared, numbers = self.declared.read(), self._distinct_numbers()
        in_order = not len(declared) or (isinstance(declared, np.ndarray) and _rising(declared))
        if len(numbers) and not self.spellings and in_order:
            return Levels(WholeNames(numbers), are_numbers=are_numbers)
        counts = self.counts
        renamed = {} if are_numbers else names_of_texts(counts, untyped)
        found = set(renamed.values()) or counts
        names = (own if type(own) is str else level_name(own) for own in as_list(declared))
        spellings = (renamed.get(name, name) for name in names if name)
        ordered = list(dict.fromkeys(name for name in spellings if name in found))
        ordered = ordered if len(ordered) == len(found) else sorted_levels(found)
        return Levels(compact_names(ordered), are_numbers=are_numbers)
