"""Dask arrays and data frames. Rows stay where they are; only sums and a bounded sample travel."""

import copy
import functools
import math
import re
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastgd.data.arrays import as_array
from fastgd.data.batch import Batch
from fastgd.data.recognise import is_dask
from fastgd.data.sources.sampling import as_survey, draw, merge_draws
from fastgd.data.sources.source import (
    Chunk,
    Merge,
    Meter,
    Result,
    Size,
    Source,
    Survey,
    refuse_empty,
    size_of,
)
from fastgd.data.sources.stream import compose, unchanged
from fastgd.errors import BadRow, import_extra
from fastgd.runtime.threads import threads

_FAN_IN = 16
_HEAD_ROWS = 1024
#: How Dask names the steps that gather a partition in whatever order its pieces arrive.
_SHUFFLE = re.compile(r"^(diskshuffle|p2pshuffle|shuffle[-_]p2p|hash[-_]?join)")


def _on_piece(convert: Any, task: Any, index: int, *parts: Any) -> Any:
    """Runs on a worker: `task` of the piece that `parts` make."""
    try:
        # Dask shares out the cores, and NumPy's error state does not travel with a task.
        with threads(1), np.errstate(all="ignore"):
            return task(convert(Chunk(*parts)))
    except BadRow as fault:
        raise fault.moved(0, f" of partition {index}") from None


def _sized(task: Any, piece: Any) -> tuple[Size, list[Any]]:
    """The piece's size, and a list with `task`'s result if it has rows."""
    size = size_of(piece)
    return size, [task(piece)] if size.rows else []


def _merged(merge: Any, *results: tuple[Size, list[Any]]) -> tuple[Size, list[Any]]:
    size = functools.reduce(Size.plus, (own for own, _ in results))
    found = [result for _, own in results for result in own]
    if not found:
        return size, []
    # Merges work in place, but a task may be run again on the same inputs if a worker is lost.
    return size, [functools.reduce(merge, found[1:], copy.deepcopy(found[0]))]


def _head(batch: Batch) -> Batch | None:
    if not batch.weight:
        return None
    counted = np.arange(batch.rows) if batch.weights is None else np.flatnonzero(batch.weights)
    return batch.take(counted[:: -(-len(counted) // _HEAD_ROWS)])


def _continue(convert: Any, step: Any, index: int, state: Any, *parts: Any) -> Any:
    return _on_piece(
        convert, lambda batch: step(state, batch) if batch.rows else state, index, *parts
    )


def _lengths(collection: Any) -> tuple[float, ...]:
    if hasattr(collection, "chunks"):
        return tuple(collection.chunks[0])
    return (np.nan,) * collection.npartitions


def _partitions(collection: Any, shared: bool) -> list[Any]:
    """Tasks for the partitions. Those that others have to match row for row are `shared`.

    Optimised apart, X and y would each get a shuffle of their own, with another order of rows, and
    their partitions might be fused differently. Left as written, both come from the same tasks.
    """
    if not hasattr(collection, "chunks"):
        return list(collection.to_delayed(optimize_graph=not shared))
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(np.ravel(whole_rows.to_delayed(optimize_graph=not shared)))


def _shuffles(partitions: list[Any]) -> set[str]:
    """The names of the steps after which the order of rows is left to chance."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in partitions[0].dask}
    return {name for name in names if _SHUFFLE.search(name)}


def _aligned(values: Any, name: str, X: Any, rows: list[Any]) -> list[Any]:
    """`values` in the same partitions as X, whose own are `rows`."""
    if values is None or np.isscalar(values):
        return [values] * len(rows)
    if not is_dask(values):
        values = import_extra("dask.array", "dask").from_array(
            as_array(values, name), chunks=-1, name=False
        )
    own, lengths = _lengths(values), _lengths(X)
    remedy = f"Make {name} a column of X, or persist() their frame before you take them from it."
    if not np.isnan([*own, *lengths]).any():
        if sum(own) != sum(lengths):
            raise ValueError(f"{name} has {sum(own)} rows, but X has {sum(lengths)}")
        values = values.rechunk({0: lengths})
    parts = _partitions(values, shared=True)
    if len(parts) != len(rows):
        raise ValueError(
            f"X has {len(rows)} partitions of unknown length and {name} has {len(parts)}, so their "
            f"rows cannot be matched. {remedy} For arrays, call compute_chunk_sizes()."
        )
    if _shuffles(parts) != _shuffles(rows):
        raise ValueError(
            f"X and {name} are shuffled apart, so their rows cannot be matched. {remedy}"
        )
    return parts


class Cluster(Source):
    """The partitions of Dask collections, computed by the user's own scheduler."""

    def __init__(self, data: Chunk) -> None:
        self._dask, self.meter = import_extra("dask", "dask"), Meter()
        rows = _partitions(data.X, shared=any(map(is_dask, data[1:])))
        self._lengths = _lengths(data.X) if hasattr(data.X, "chunks") else (np.nan,) * len(rows)
        rest = (_aligned(getattr(data, name), name, data.X, rows) for name in Chunk._fields[1:])
        self._parts = list(zip(rows, *rest, strict=True))
        self._convert: Callable[[Any], Any] = unchanged
        self._sizes = [Size()]  # shared with the sources made from this one

    @property
    def size(self) -> Size:  # type: ignore[override]
        return self._sizes[0]

    def transformed(self, function: Callable[[Any], Any]) -> Self:
        result = copy.copy(self)
        result._convert = functools.partial(compose, self._convert, function)
        return result

    def reweighted(self, function: Callable[[Any], Any]) -> Self:
        result = self.transformed(function)
        result._sizes = [self.size]
        return result

    def _call(self, function: Callable[..., Any], fixed: tuple[Any, ...], *arguments: Any) -> Any:
        return self._dask.delayed(functools.partial(function, *fixed), pure=False)(*arguments)

    def _map(self, task: Callable[[Any], Any], index: int) -> Any:
        return self._call(_on_piece, (self._convert, task, index), *self._parts[index])

    def first(self) -> Any:
        size = Size()
        for index in range(len(self._parts)):
            own, found = self._map(functools.partial(_sized, _head), index).compute()
            if own.weight:
                return found[0]
            size = size.plus(own)
        return refuse_empty(size)

    def _reduce(self, tasks: list[Any], merge: Merge[Result]) -> Result:
        level = [self._map(functools.partial(_sized, task), at) for at, task in enumerate(tasks)]
        while len(level) > _FAN_IN:
            groups = (level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN))
            level = [self._call(_merged, (merge,), *group) for group in groups]
        self.meter.passes += 1
        size, found = _merged(merge, *self._dask.compute(*level))
        refuse_empty(size)
        if self.size.rows and size.rows + size.dropped != self.size.rows + self.size.dropped:
            raise ValueError("the Dask collection's rows changed between passes: persist() it")
        self._sizes[0] = size
        self.meter.read(size.rows)
        return found[0]  # type: ignore[no-any-return]

    def reduce(self, task: Callable[[Any], Result], merge: Merge[Result]) -> Result:
        return self._reduce([task] * len(self._parts), merge)

    def scan(self, step: Callable[[Result, Batch], Result], state: Result) -> Result:
        chain = self._dask.delayed(state, traverse=False)
        for index, parts in enumerate(self._parts):
            chain = self._call(_continue, (self._convert, step, index), chain, *parts)
        self.meter.passes += 1
        self.meter.read(self.size.rows)
        return chain.compute()  # type: ignore[no-any-return]

    def map_rows(self, task: Callable[[Batch], np.ndarray], empty: np.ndarray) -> Any:
        array = import_extra("dask.array", "dask")
        blocks = [
            array.from_delayed(self._map(task, index), (length, *empty.shape[1:]), meta=empty)
            for index, length in enumerate(self._lengths)
        ]
        return array.concatenate(blocks)

    def survey(self, sample_rows: int, labels: bool) -> Survey:
        quota = -(-sample_rows // len(self._parts))
        if not np.isnan(self._lengths).any():  # the longest partition sets the rate for all
            quota = math.ceil(sample_rows * max(self._lengths) / max(1, sum(self._lengths)))
        indices = range(len(self._parts))
        tasks = [functools.partial(draw, quota, sample_rows, labels, index=at) for at in indices]
        return as_survey(self._reduce(tasks, merge_draws))
