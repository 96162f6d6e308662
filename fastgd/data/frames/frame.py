"""What every table in memory offers: each column as numbers, or as codes."""

import abc
import bisect
import datetime
import enum
import itertools
import numbers
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from fastgd.data.frames.coded import Coded
from fastgd.data.frames.names import Names
from fastgd.data.tables.levels import is_missing
from fastgd.runtime.threads import for_each

#: From this many rows on, a column's encoding is worth a hand-off to another thread.
_THREADED_ROWS = 20_000


class Kind(enum.Enum):
    __hash__ = object.__hash__  # Enum's own is written in Python, and wide tables hash many

    NUMBER = "numbers"
    TEXT = "text"
    #: Declared as categories, by a Categorical, an Enum or a dictionary type.
    CATEGORY = "categories"
    TIME = "dates or times"


#: What a column holds. A type that fastgd cannot use stands as its name, and no value as nothing.
Kinds = set[Kind | str]
_ONLY_NUMBERS = {Kind.NUMBER}
_KINDS_OF_TYPES: tuple[tuple[Any, Kind], ...] = (
    (str, Kind.TEXT),
    (datetime.date | datetime.time | datetime.timedelta, Kind.TIME),
    (np.datetime64 | np.timedelta64, Kind.TIME),
    (numbers.Real | Decimal | np.bool_, Kind.NUMBER),
)


def kinds_of_objects(values: Iterable[Any]) -> Kinds:
    """Numbers among text are taken for text, as they would be in a file."""
    types = {type(v) for v in values if isinstance(v, np.ndarray) or not is_missing(v)}
    kinds: Kinds = {
        next((kind for base, kind in _KINDS_OF_TYPES if issubclass(own, base)), own.__name__)
        for own in types
    }
    return kinds - {Kind.NUMBER} if Kind.TEXT in kinds else kinds


class Pieces:
    """A column that lies in several buffers, indexed without joining them."""

    def __init__(self, pieces: list[np.ndarray]) -> None:
        self.pieces, self.dtype = pieces, np.result_type(*{piece.dtype for piece in pieces})
        self.starts = [0, *itertools.accumulate(map(len, pieces))]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            start, stop, step = rows.indices(self.starts[-1])
            bounds = slice(
                bisect.bisect(self.starts, start) - 1, bisect.bisect_left(self.starts, stop)
            )
            pairs = zip(self.pieces[bounds], self.starts[bounds], strict=True)
            parts = [
                piece[max(start - first, (start - first) % step) : stop - first : step]
                for piece, first in pairs
            ]
        elif (rows[1:] < rows[:-1]).any():
            out, order = np.empty(len(rows), self.dtype), np.argsort(rows)
            out[order] = self[rows[order]]
            return out
        else:
            groups = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
            triples = zip(self.pieces, groups, self.starts, strict=False)
            parts = [piece[group - first] for piece, group, first in triples]
        if len(parts) == 1:
            return parts[0].astype(self.dtype, copy=False)
        return np.concatenate([self.pieces[0][:0], *parts], dtype=self.dtype)


Numbers = np.ndarray | Pieces


def in_pieces(parts: Iterable[Numbers]) -> Numbers:
    flat = (own for part in parts for own in getattr(part, "pieces", [part]))
    pieces = [piece for piece in flat if len(piece)]
    return Pieces(pieces) if len(pieces) > 1 else pieces[0] if pieces else np.empty(0)


class Frame(abc.ABC):
    """A library supplies the three readers of a column by its place. Each is called only once."""

    def __init__(self, names: Names, rows: int) -> None:
        self.names, self.rows, self.shape = names, rows, (rows, len(names.all))
        self._found: dict[tuple[str, str], Any] = {}

    @abc.abstractmethod
    def _kinds(self, place: int) -> Kinds: ...

    @abc.abstractmethod
    def _numbers(self, place: int) -> Numbers | None:
        """None unless the column's own type is numeric."""

    @abc.abstractmethod
    def _coded(self, place: int) -> Coded: ...

    def _once(self, reader: str, name: str) -> Any:
        if (key := (reader, name)) not in self._found:
            places = self.names.places
            place = places[name if name in places else self.names.find(name)]
            self._found[key] = getattr(self, reader)(place)
        return self._found[key]

    def numbers(self, name: str) -> Numbers | None:
        """A numeric column, with NaN for what is missing, and not copied where it need not be."""
        return self._once("_numbers", name)  # type: ignore[no-any-return]

    def kinds(self, name: str) -> Kinds:
        kinds: Kinds = self._once("_kinds", name)
        if kinds == _ONLY_NUMBERS and self.rows and (values := self.numbers(name)) is not None:
            first = values[:1][0]  # pandas gives a column without any value the type float
            return set() if first != first and np.isnan(values[:]).all() else kinds
        return kinds

    def coded(self, name: str) -> Coded:
        if unusable := [kind for kind in self._once("_kinds", name) if isinstance(kind, str)]:
            raise TypeError(f"column {name!r} holds {unusable[0]}, which fastgd cannot use")
        return self._once("_coded_quickly", name)  # type: ignore[no-any-return]

    def _coded_quickly(self, place: int) -> Coded:
        name = self.names.all[place]
        numbers = self.numbers(name) if self._once("_kinds", name) == _ONLY_NUMBERS else None
        whole = numbers is not None and numbers.dtype.kind in "iu" and self.rows
        return (whole and Coded.of_integers(numbers[:])) or self._once("_coded", name)  # type: ignore[index, no-any-return]

    def encode(self, names: Iterable[str]) -> None:
        """Prepare these columns for `coded`, side by side in threads."""
        if self.rows >= _THREADED_ROWS:
            for_each(
                self.coded, [name for name in names if ("_coded_quickly", name) not in self._found]
            )


class Stacked(Frame):
    """Tables one below another. A column's type may differ between them."""

    def __init__(self, frames: list[Frame]) -> None:
        super().__init__(frames[0].names, sum(frame.rows for frame in frames))
        self._frames = [frame for frame in frames if frame.rows] or frames

    def _kinds(self, place: int) -> Kinds:
        return set().union(*(frame.kinds(self.names.all[place]) for frame in self._frames))

    def _numbers(self, place: int) -> Numbers | None:
        name = self.names.all[place]
        parts: list[Any] = [
            frame.numbers(name) if frame.kinds(name) else np.full(frame.rows, np.nan)
            for frame in self._frames
        ]
        return None if any(part is None for part in parts) else in_pieces(parts)

    def _coded(self, place: int) -> Coded:
        return Coded.joined([frame.coded(self.names.all[place]) for frame in self._frames])
