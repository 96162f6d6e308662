"""What every kind of data offers, and the kind that is all in memory."""

import abc
import copy
import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from fastgd.data.batch import Batch, Effort, Span
from fastgd.data.matrices.matrix import RUN
from fastgd.data.recognise import as_frame, is_table, refuse_reordered
from fastgd.data.targets import labels_in

Result = TypeVar("Result")
Merge = Callable[[Result, Result], Result]


class Size(NamedTuple):
    rows: int = 0
    weight: float = 0.0
    dropped: int = 0
    #: How many missing cells each column had in the rows that were dropped.
    blame: Counter[str] = Counter()  # noqa: RUF012  (it is never changed in place)

    def plus(self, other: Size) -> Size:
        return Size(*map(operator.add, self, other, strict=True))

    def blamed(self) -> str:
        """The columns that have the most missing cells, for a message."""
        worst = self.blame.most_common(5)
        return "most in " + ", ".join(f"{name!r} ({count:,})" for name, count in worst)


class Chunk(NamedTuple):
    """Rows as the user gave them. X may be a data frame that holds the rest as columns."""

    X: Any
    y: Any = None
    weights: Any = None
    offset: Any = None


def framed(chunk: Chunk) -> Chunk:
    """The chunk with X as a `Frame`, if it is a table."""
    refuse_reordered(chunk.X, y=chunk.y, weights=chunk.weights, offset=chunk.offset)
    return chunk._replace(X=as_frame(chunk.X)) if is_table(chunk.X) else chunk


def size_of(piece: Batch | Chunk) -> Size:
    if isinstance(piece, Batch):
        return Size(piece.rows, piece.weight, piece.dropped, piece.blame)
    rows = piece.X.shape[0] if hasattr(piece.X, "shape") else len(piece.X)
    return Size(rows, rows)


class Survey(NamedTuple):
    """What one look at all rows finds: a uniform sample of them, and the labels if asked for."""

    sample: Batch | None
    labels: set[Any]


@dataclasses.dataclass
class Meter:
    """Counts the passes of a fit, and tells a progress bar."""

    passes: int = 0
    rows_read: int = 0
    listener: Callable[[], None] | None = None

    def read(self, rows: int) -> None:
        self.rows_read += rows
        if self.listener:
            self.listener()


def add_sums(total: Any, other: Any) -> Any:
    """The usual merge: add arrays, or tuples of them, in place."""
    if isinstance(total, tuple):
        return tuple(map(add_sums, total, other, strict=True))
    total += other
    return total


class Source(abc.ABC):
    """Rows in pieces. The pieces are batches, or the chunks that become them."""

    #: Known from the start in memory, and otherwise after the first pass.
    size: Size
    meter: Meter
    in_memory = False

    @abc.abstractmethod
    def transformed(self, function: Callable[[Any], Any]) -> Self:
        """The source of `function(piece)`. The two share a meter."""

    def reweighted(self, function: Callable[[Any], Any]) -> Self:
        """As `transformed`, for a function that changes the weights, and so the size."""
        return self.transformed(function)

    @abc.abstractmethod
    def first(self) -> Any:
        """The first rows that have weight. This is not a pass."""

    @abc.abstractmethod
    def reduce(self, task: Callable[[Any], Result], merge: Merge[Result]) -> Result:
        """One pass: run `task` on each piece that has rows, and merge in a fixed order."""

    @abc.abstractmethod
    def scan(self, step: Callable[[Result, Batch], Result], state: Result) -> Result:
        """One pass in order, in which each batch gets the state that the last one left."""

    @abc.abstractmethod
    def map_rows(self, task: Callable[[Batch], np.ndarray], empty: np.ndarray) -> Any:
        """An array with `task`'s result for each row. `empty` has its dtype and width."""

    @abc.abstractmethod
    def survey(self, sample_rows: int, labels: bool) -> Survey:
        """Draw about `sample_rows` rows, and find y's labels if `labels`."""

    def over_spans(
        self, task: Callable[[Span], Result], effort: Effort, merge: Merge[Result] = add_sums
    ) -> Result:
        """One pass that runs `task` on each span of each batch."""
        on_batch = functools.partial(Batch.over_spans, task=task, merge=merge, effort=effort)
        return self.reduce(on_batch, merge)

    def refuse_non_finite(self) -> None:
        self.reduce(Batch.refuse_non_finite, _nothing)


def _nothing(*_: Any) -> None:
    return None


def refuse_empty(size: Size) -> None:
    if not size.rows:
        dropped = f": all {size.dropped:,} have missing cells, {size.blamed()}" * bool(size.dropped)
        raise ValueError(f"the data has no rows{dropped}")
    if not size.weight:
        raise ValueError("the weights are all zero, so no row counts")


class Memory(Source):
    """A single piece."""

    in_memory = True

    def __init__(self, piece: Any) -> None:
        self.piece, self.size, self.meter = piece, size_of(piece), Meter()

    def transformed(self, function: Callable[[Any], Any]) -> Self:
        piece = function(self.piece)
        if piece is self.piece:
            return self
        result = copy.copy(self)
        result.piece, result.size = piece, size_of(piece)
        return result

    def first(self) -> Any:
        refuse_empty(self.size)
        return self.piece

    def each(self, task: Callable[[Any], Result]) -> Iterator[Result]:
        yield task(self.piece)

    def reduce(self, task: Callable[[Any], Result], merge: Merge[Result]) -> Result:
        refuse_empty(self.size)
        self.meter.passes += 1
        result = task(self.piece)
        self.meter.read(self.size.rows)
        return result

    def scan(self, step: Callable[[Result, Batch], Result], state: Result) -> Result:
        return self.reduce(functools.partial(step, state), _nothing)  # type: ignore[arg-type]

    def map_rows(self, task: Callable[[Batch], np.ndarray], empty: np.ndarray) -> np.ndarray:
        return task(self.piece)

    def survey(self, sample_rows: int, labels: bool) -> Survey:
        batch = self.first()
        found = labels_in(batch) if labels else set()
        if not sample_rows:
            return Survey(None, found)
        step = _step_off_the_beat(round(batch.rows / sample_rows))
        if batch.X.row_major:
            return Survey(batch.take(slice(step // 2, None, step)), found)  # a view: no copy
        run = 4 * RUN if batch.X.column_major and sample_rows >= 8192 else RUN
        runs = np.arange(0, batch.rows - run + 1, step * run)
        return Survey(batch.take((runs[:, None] + np.arange(run)).ravel()), found)


def _step_off_the_beat(step: int) -> int:
    """A step near `step` that shares no factor with the usual periods of data."""
    while step > 7 and np.gcd(step, 2 * 3 * 5 * 7) > 1:
        step -= 1
    return max(1, step)
