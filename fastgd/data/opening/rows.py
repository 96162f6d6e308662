"""Opening rows that need no names: arrays in memory, in a stream or on Dask."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.arrays import as_numbers
from fastgd.data.batch import Batch, make_batch
from fastgd.data.recognise import is_dask, refuse_reordered
from fastgd.data.sources.cluster import Cluster
from fastgd.data.sources.source import Chunk, Memory, Source, framed
from fastgd.data.tables.encoding import with_exposure
from fastgd.data.tables.schema import Schema

#: As y, it stands for the target that a model was fitted on.
OWN_TARGET = object()


class Opened(NamedTuple):
    source: Source
    schema: Schema | None = None
    #: Whether the rows come from text files, which have no mark of their own for a missing cell.
    untyped: bool = False
    #: Whether the user has said that every value of the target is a class.
    target_stated: bool = False
    #: False if a formula leaves the intercept out.
    intercept: bool = True


def is_name(value: Any) -> bool:
    return isinstance(value, str)


def with_given_exposure(data: Chunk, exposure: Any) -> Chunk:
    """For an exposure that is a number or an array."""
    if exposure is None or is_name(exposure):
        return data
    if is_name(data.offset):
        raise TypeError("with offset as a column's name, exposure has to be one too")
    refuse_reordered(data.X, exposure=exposure)
    exposure = exposure if is_dask(exposure) else as_numbers(exposure, "exposure")
    weights = (
        None
        if data.weights is None or is_name(data.weights) or is_dask(data.weights)
        else np.asarray(data.weights)
    )
    offset = with_exposure(data.offset, exposure, weights)
    return data._replace(offset=offset if np.ndim(offset) else float(offset))


def _with_constants(given: Chunk, chunk: Chunk) -> Chunk:
    """A stream's chunk, with the weights or offset that were given as one number for all rows."""
    return Chunk(
        chunk.X,
        *(own if all_ is None else all_ for all_, own in zip(given[1:], chunk[1:], strict=True)),
    )


def streamed(source: Source, given: Chunk, remedy: str) -> Source:
    for name in Chunk._fields[1:]:
        value = getattr(given, name)
        if value is not None and (name == "y" or is_name(value) or not np.isscalar(value)):
            raise TypeError(f"{name} cannot be given apart from streamed rows: {remedy}")
    return source.transformed(functools.partial(_with_constants, given))


def _array_batch(features: list[int], chunk: Chunk) -> Batch:
    """`features` holds the width that all chunks must have, once one has been seen."""
    batch = make_batch(*chunk)
    if batch.rows:
        features[:] = features or [batch.X.shape[1], batch.targets]
        if features != [batch.X.shape[1], batch.targets]:
            raise ValueError(
                f"a chunk has {batch.X.shape[1]} features and {batch.targets} targets, but the "
                f"first has {features[0]} and {features[1]}"
            )
    return batch


def chunks_of(given: Chunk, stream: Source | None) -> Source:
    """The chunks of what is not a file."""
    if stream:
        return streamed(stream, given, "put it in each chunk")
    return Cluster(given).transformed(framed) if is_dask(given.X) else Memory(given)


def refuse_names(values: Any) -> None:
    if names := [value for value in values if is_name(value)]:
        raise TypeError(f"{names[0]!r} names a column, but X is not a data frame or a file")


def open_arrays(data: Chunk, stream: Source | None, exposure: Any = None) -> Opened:
    refuse_names([*data[1:], exposure])
    data = with_given_exposure(data._replace(y=None) if data.y is OWN_TARGET else data, exposure)
    if not (stream or is_dask(data.X)):
        return Opened(Memory(make_batch(*data)))
    return Opened(chunks_of(data, stream).transformed(functools.partial(_array_batch, [])))
