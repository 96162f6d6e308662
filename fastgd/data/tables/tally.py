"""Finding which levels a column has, a chunk at a time."""

import dataclasses
from collections import Counter

import numpy as np

from fastgd.data.frames.coded import Coded, Declared, as_list
from fastgd.data.tables import text
from fastgd.data.tables.levels import (
    MISSING_LEVEL,
    OTHER_LEVEL,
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
    #: How many rows have no value.
    missing: int = 0

    @classmethod
    def of(cls, coded: Coded, counted: np.ndarray | None, by_name: bool = False) -> Tally:
        """Whole numbers' rows are counted only if they are to be taken `by_name`."""
        counts, spellings = coded.counts(counted), Counter[str]()
        rows = len(coded.codes) if counted is None else int(np.count_nonzero(counted))
        if isinstance(coded.values, np.ndarray) and not by_name:
            used = coded.values[counts > 0]
            return cls(
                spellings,
                [used if _rising(used) else np.unique(used)],
                coded.declared,
                rows - int(counts.sum()),
            )
        for value, count in zip(as_list(coded.values), counts.tolist(), strict=True):
            if count and (name := value if type(value) is str else level_name(value)):
                spellings[name] = spellings.get(name, 0) + count
        return cls(spellings, [], coded.declared, rows - spellings.total())

    def _distinct_numbers(self) -> np.ndarray:
        if len(self.numbers) != 1:
            self.numbers = [np.unique(np.concatenate([np.empty(0, np.int64), *self.numbers]))]
        return self.numbers[0]

    def add(self, other: Tally) -> None:
        self.spellings.update(other.spellings)
        self.numbers += other.numbers
        self.missing += other.missing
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

    def levels(
        self, are_numbers: bool, untyped: bool, fills: bool = False, least: int = 0
    ) -> Levels:
        """With a level for missing cells if it `fills`, and one for those in under `least` rows."""
        levels = self._own_levels(are_numbers, untyped)
        if not (least or (fills and self.missing)):
            return levels
        counts = Counter({MISSING_LEVEL: self.missing})
        for place, count in zip(levels.codes(self.counts), self.counts.values(), strict=True):
            counts[levels.names[place]] += count
        every = dict.fromkeys([*levels.names, *[MISSING_LEVEL] * bool(fills and self.missing)])
        common = [name for name in every if counts[name] >= least]
        pooled = [OTHER_LEVEL] * (len(common) < len(every) and OTHER_LEVEL not in common)
        return Levels(compact_names([*common, *pooled]), are_numbers=are_numbers)

    def _own_levels(self, are_numbers: bool, untyped: bool) -> Levels:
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
