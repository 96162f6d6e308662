"""The one entrance for data: whatever the user passes becomes a source of batches."""

import contextlib
import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Batch, make_batch
from fastgd.data.chunks import Chunks, chunk_stream
from fastgd.data.cluster import Cluster
from fastgd.data.csv import CSV_OPTIONS
from fastgd.data.files import Files
from fastgd.data.recognise import is_dask, is_frame, is_path
from fastgd.data.source import Chunk, Memory, Source
from fastgd.data.stream import Stream
from fastgd.data.tables.schema import Names, Schema
from fastgd.data.tables.text import are_numbers
from fastgd.errors import suggestion

COLUMN_OPTIONS = ("features", "exclude", "categorical")
TABLE_OPTIONS = (*COLUMN_OPTIONS, "missing", "unknown")
_OTHER_OPTIONS = ("weights", "offset", "intercept", "loss", "solver", "max_steps", "classes")
#: Stands for the schema of a model that has no names, and so takes a table's columns in order.
BY_POSITION = Schema((), {}, drop_first=False)


class Opened(NamedTuple):
    source: Source
    schema: Schema | None = None
    #: Whether whole numbers were read as floats, as they are from CSV.
    untyped: bool = False


def _refuse_options(options: dict[str, Any], allowed: tuple[str, ...]) -> None:
    for name in options:
        if name in allowed:
            continue
        if name in CSV_OPTIONS:
            raise TypeError(f"{name}= is for CSV files only")
        if name in TABLE_OPTIONS:
            raise TypeError(f"{name}= is only for fitting data frames and files, which have names")
        raise TypeError(
            f"there is no option {name!r}.{suggestion(name, [*allowed, *_OTHER_OPTIONS])}"
        )


def _is_name(value: Any) -> bool:
    return isinstance(value, str)


def _names_columns(y: Any, names: Names) -> bool:
    if isinstance(y, list | tuple):
        return bool(y) and all(map(_is_name, y)) and len(set(y)) == len(y) and y[0] in names.native
    return _is_name(y) or (isinstance(y, int) and not isinstance(y, bool))


def _split_roles(data: Chunk, names: Names) -> tuple[Schema, Chunk]:
    """Which of y, weights and offset are columns of the table, and a chunk with the others."""
    roles = BY_POSITION
    if _names_columns(data.y, names):
        roles = dataclasses.replace(roles, target=tuple(names.find_all(data.y, "target")))
        data = data._replace(y=None)
    for role in ("weights", "offset"):
        if _is_name(name := getattr(data, role)):
            column: dict[str, Any] = {role: names.find(name, f"{role} column")}
            roles, data = dataclasses.replace(roles, **column), data._replace(**{role: None})
    return roles, data


def _with_constants(given: Chunk, chunk: Chunk) -> Chunk:
    """A stream's chunk, with the weights or offset that were given as one number for all rows."""
    return Chunk(
        chunk.X,
        *(own if all_ is None else all_ for all_, own in zip(given[1:], chunk[1:], strict=True)),
    )


def _streamed(source: Source, given: Chunk, remedy: str) -> Source:
    for name in Chunk._fields[1:]:
        value = getattr(given, name)
        if value is not None and (name == "y" or _is_name(value) or not np.isscalar(value)):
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


def _chunks(given: Chunk, origin: Files | Stream | None, columns: list[str]) -> Source:
    """The rows as the user gave them, with at least these `columns` if they are a table."""
    if isinstance(origin, Files):
        return _streamed(origin.read(columns), given, "name its column")
    if origin:
        return _streamed(origin, given, "put it in each chunk")
    return Cluster(given) if is_dask(given.X) else Memory(given)


def _open_arrays(data: Chunk, origin: Files | Stream | None) -> Opened:
    if names := [value for value in data[1:] if _is_name(value)]:
        raise TypeError(f"{names[0]!r} names a column, but X is not a data frame or a file")
    if not (origin or is_dask(data.X)):
        return Opened(Memory(make_batch(*data)))
    return Opened(_chunks(data, origin, []).transformed(functools.partial(_array_batch, [])))


def open_data(
    data: Chunk,
    options: dict[str, Any],
    stack: contextlib.ExitStack,
    known: Schema | None = None,
    drop_first: bool = False,
    labels: bool = False,
) -> Opened:
    """Open X with its y, weights and offset, for as long as `stack` lasts.

    A table's features are those of `known`, or else are worked out from the table and `options`.
    Its target may be text only if it holds `labels`.
    """
    X = data.X
    if type(X) is np.ndarray and not options:
        return _open_arrays(data, None)
    allowed = TABLE_OPTIONS if known is None else ("missing", "unknown")
    origin: Files | Stream | None = None
    if is_path(X):
        _refuse_options(options, (*allowed, *CSV_OPTIONS))
        origin = Files(X, options, _text_columns(known), stack)
        prototype = origin.prototype
    else:
        origin = chunk_stream(X) if isinstance(X, Chunks) else None
        prototype = origin.first().X if origin else X._meta if is_dask(X) else X
        _refuse_options(options, allowed if is_frame(prototype) else ())
    if not is_frame(prototype):
        return _open_arrays(data, origin)

    from fastgd.data.tables.frames import Frame, table_batch
    from fastgd.data.tables.roles import apply_schema, infer_schema

    if known and known.offset and data.offset is None:
        data = data._replace(offset=known.offset)
    frame = Frame(prototype)
    roles, rest = _split_roles(data, frame.names)
    read = functools.partial(_chunks, rest, origin)
    if known is BY_POSITION:
        columns = [name for name in frame.names.all if name not in roles.columns]
        known = dataclasses.replace(known, numeric=tuple(columns))
    if known:
        schema = apply_schema(known, roles, options)
    else:
        roles = dataclasses.replace(roles, drop_first=drop_first)
        schema = infer_schema(frame, read, roles, options)
    known_frame = frame if X is prototype else None  # rows in memory are looked at only once
    source = read(schema.columns).transformed(
        functools.partial(table_batch, schema, labels, frame=known_frame)
    )
    return Opened(source, schema, isinstance(origin, Files) and origin.untyped)


def _text_columns(known: Schema | None) -> list[str]:
    """Columns that must be read as text even if this file's values all look like numbers."""
    return (
        []
        if known is None
        else [n for n, levels in known.levels.items() if not are_numbers(levels)]
    )
