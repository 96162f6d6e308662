"""Rows that are read afresh, a piece at a time, for each pass."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from fastgd.data.batch import Batch
from fastgd.data.sources.sampling import as_survey, draw, merge_draws
from fastgd.data.sources.source import (
    Merge,
    Meter,
    Result,
    Size,
    Source,
    Survey,
    refuse_empty,
    size_of,
)
from fastgd.errors import BadRow


@dataclasses.dataclass
class _Reading:
    """What all views of one stream share."""

    #: A pass that `first` began, so that looking at the first rows costs no extra read.
    begun: Iterator[Any] | None = None


def compose(first: Callable[[Any], Any], second: Callable[[Any], Any], piece: Any) -> Any:
    return second(first(piece))


def unchanged(piece: Any) -> Any:
    return piece


class Stream(Source):
    """`read()` starts a pass, and yields the pieces."""

    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self._read, self._reading, self.meter = read, _Reading(), Meter()
        self._convert: Callable[[Any], Any] = unchanged
        self._sizes = [Size()]  # shared with the sources made from this one

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reading": _Reading()}

    @property
    def size(self) -> Size:  # type: ignore[override]
        return self._sizes[0]

    def transformed(self, function: Callable[[Any], Any]) -> Self:
        result = copy.copy(self)
        result._convert = functools.partial(compose, self._convert, function)
        result._reading = self._reading
        return result

    def reweighted(self, function: Callable[[Any], Any]) -> Self:
        result = self.transformed(function)
        result._sizes = [self.size]
        return result

    def _begin(self) -> Iterator[Any]:
        begun, self._reading.begun = self._reading.begun, None
        return begun or iter(self._read())

    def _results(
        self, raw: Iterable[Any], task: Callable[[Any], Any]
    ) -> Iterator[tuple[Size, Any]]:
        """The size and `task` of each piece. Faults get their place in the whole."""
        size = Size()
        try:
            for piece in map(self._convert, raw):
                own = size_of(piece)
                result = task(piece)
                size = size.plus(own)
                yield own, result
        except BadRow as fault:
            raise fault.moved(size.rows + size.dropped) from None

    def first(self) -> Any:
        raw, seen, size = self._begin(), [], Size()

        def remembered() -> Iterator[Any]:
            for piece in raw:
                seen.append(piece)
                yield piece

        for own, piece in self._results(remembered(), unchanged):
            size = size.plus(own)
            if own.weight:
                # Only one piece is held: after a run of weightless ones, the pass starts again.
                self._reading.begun = itertools.chain(seen, raw) if size == own else None
                return piece
            seen.clear()
        return refuse_empty(size)

    def each(self, task: Callable[[Any], Result]) -> Iterator[Result]:
        """One pass that yields `task` of each piece, even of one that has no rows."""
        self.meter.passes += 1
        size = Size()
        for own, result in self._results(self._begin(), task):
            size = size.plus(own)
            self.meter.read(own.rows)
            yield result
        self._sizes[0] = size

    def reduce(self, task: Callable[[Any], Result], merge: Merge[Result]) -> Result:
        total: list[Result] = []
        for found in self.each(lambda piece: [task(piece)] if size_of(piece).rows else []):
            total = [merge(*total, *found)] if total and found else total or found
        refuse_empty(self.size)
        return total[0]

    def scan(self, step: Callable[[Result, Batch], Result], state: Result) -> Result:
        for batch in self.each(unchanged):
            state = step(state, batch) if batch.rows else state
        return state

    def map_rows(self, task: Callable[[Batch], np.ndarray], empty: np.ndarray) -> np.ndarray:
        return np.concatenate([empty, *self.each(task)])

    def survey(self, sample_rows: int, labels: bool) -> Survey:
        seen: list[int] = [0]

        def task(batch: Batch) -> Any:
            seen.append(seen[-1] + batch.rows)  # the more rows so far, the fewer of these can stay
            quota = 1 + sample_rows * batch.rows // seen[-1]
            return draw(quota, sample_rows, labels, batch, len(seen))

        return as_survey(self.reduce(task, merge_draws))
