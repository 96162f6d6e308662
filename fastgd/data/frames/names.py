"""The names of a table's columns."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from fastgd.errors import listing, suggestion

#: What pandas, Polars and Dask call row labels that had no name when they were saved.
_UNNAMED_LABELS = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?|")


def refuse_duplicates(names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two columns are named {name!r}: rename or remove one of them")
        seen.add(name)


def loose(name: str) -> str:
    return name.strip().casefold()


def common_spellings(names: list[str], seen: dict[str, str]) -> list[str]:
    """`names` as earlier tables spelt them, but for case and padding. `seen` remembers."""
    if len(set(map(loose, names))) < len(names):  # this table tells such names apart
        return names
    return [seen.setdefault(loose(name), name) for name in names]


class Names:
    """Names are looked up exactly, or else without regard to case and padding.

    `labels` are no features unless they are asked for. `unplaced` columns, such as an index, are
    not among those that the user sees, so they do not count when a column is given by its place.
    """

    def __init__(
        self, names: Iterable[Any], labels: Collection[str] = (), unplaced: Collection[str] = ()
    ) -> None:
        self.all = [str(name) for name in names]
        self.places = {name: place for place, name in enumerate(self.all)}
        if len(self.places) < len(self.all):
            refuse_duplicates(self.all)
        self.labels = {*labels, *filter(_UNNAMED_LABELS.fullmatch, self.all)}
        self.unplaced = {*unplaced, *(name for name in self.labels if name.startswith("__"))}

    @property
    def ordinary(self) -> list[str]:
        return [name for name in self.all if name not in self.labels]

    def get(self, wanted: Any) -> str | None:
        """The column that a name, or a place from 0, stands for."""
        if (wanted := str(wanted)) in self.places:
            return str(wanted)
        if re.fullmatch(r"-[0-9]+" if any(map(str.isdigit, self.all)) else r"-?[0-9]+", wanted):
            placed = [name for name in self.all if name not in self.unplaced]
            if -len(placed) <= int(wanted) < len(placed):
                return placed[int(wanted)]
        alike = [name for name in self.all if loose(name) == loose(wanted)]
        return alike[0] if len(alike) == 1 else None

    def find(self, wanted: Any, role: str = "feature") -> str:
        return self.find_all([wanted], role)[0]

    def find_all(self, wanted: Any, role: str) -> list[str]:
        """As `get`, for none, one or several. One error names all that are not there."""
        wanted = [wanted] if isinstance(wanted, str | int) else [] if wanted is None else wanted
        found = {name: self.get(name) for name in wanted}
        if not (absent := [name for name, own in found.items() if own is None]):
            return [str(found[name]) for name in wanted]
        hint = suggestion(str(absent[0]), self.all)
        if len(self.all) == 1:
            hint += " There is only one column: if this is a text file, state its separator=."
        elif self.all and all(re.fullmatch(r"column\d+", name) for name in self.all):
            hint += " If the file's first line holds the names, use header=True."
        fault = "{} {} is not a column" if len(absent) == 1 else "{}s {} are not columns"
        raise ValueError(
            f"the {fault.format(role, listing(absent))}.{hint} "
            f"The columns are {listing(self.all, 20)}."
        )
