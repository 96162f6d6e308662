"""The one entrance for data: whatever the user passes becomes a source of batches."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastgd.data.arrays import as_numbers
from fastgd.data.batch import Batch, make_batch
from fastgd.data.files.options import CSV_OPTIONS
from fastgd.data.frames.frame import Frame
from fastgd.data.frames.names import Names
from fastgd.data.recognise import is_dask, is_path, is_series, is_table, refuse_reordered
from fastgd.data.sources.chunks import Chunks, chunk_stream
from fastgd.data.sources.cluster import Cluster
from fastgd.data.sources.source import Chunk, Memory, Source, framed
from fastgd.data.tables.encoding import table_batch, with_exposure
from fastgd.data.tables.roles import (
    Choice,
    Purpose,
    apply_schema,
    bases_in,
    choose_columns,
    infer_schema,
    key_levels,
    levels_in,
)
from fastgd.data.tables.schema import Schema
from fastgd.data.terms import expansion
from fastgd.data.terms.formula import Formula, Variable, read_formula
from fastgd.data.terms.learning import Read, with_means
from fastgd.errors import import_extra, suggestion
from fastgd.options import check_count

if TYPE_CHECKING:
    from fastgd.data.files.table import Files

TABLE_OPTIONS = (
    "features",
    "exclude",
    "categorical",
    "absorb",
    "base",
    "formula",
    "min_count",
    "exposure",
    "missing",
    "unknown",
)
_OTHER_OPTIONS = ("weights", "offset", "intercept", "loss", "solver", "max_steps", "classes")
#: Stands for the schema of a model that has no names, and so takes a table's columns in order.
BY_POSITION = Schema((), {})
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


def _refuse_options(options: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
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
        named = bool(y) and all(map(_is_name, y)) and len(set(y)) == len(y)
        return named and y[0] in names.places
    return _is_name(y) or (isinstance(y, int) and not isinstance(y, bool))


def _with_exposure(data: Chunk, exposure: Any) -> Chunk:
    """For an exposure that is a number or an array."""
    if exposure is None or _is_name(exposure):
        return data
    if _is_name(data.offset):
        raise TypeError("with offset as a column's name, exposure has to be one too")
    refuse_reordered(data.X, exposure=exposure)
    exposure = exposure if is_dask(exposure) else as_numbers(exposure, "exposure")
    weights = (
        None
        if data.weights is None or _is_name(data.weights) or is_dask(data.weights)
        else np.asarray(data.weights)
    )
    offset = with_exposure(data.offset, exposure, weights)
    return data._replace(offset=offset if np.ndim(offset) else float(offset))


def _split_roles(
    data: Chunk, exposure: Any, names: Names, known: Schema | None
) -> tuple[Schema, Chunk]:
    """Which of y, weights, offset and exposure are columns, and a chunk with the others."""
    roles = BY_POSITION
    if known and data.offset is None:
        data = data._replace(offset=known.offset)
    if known and known.weights and data.y is not None and data.weights is None:
        data = data._replace(weights=names.get(known.weights))
    if known and data.y is OWN_TARGET:
        roles, data = (
            dataclasses.replace(
                roles,
                target=tuple(
                    n if n in known.terms else names.find(n, "target") for n in known.target
                ),
            ),
            data._replace(y=None),
        )
    elif _names_columns(data.y, names):
        roles = dataclasses.replace(roles, target=tuple(names.find_all(data.y, "target")))
        data = data._replace(y=None)
    exposure = known.exposure if known and exposure is None else exposure
    data = _with_exposure(data, exposure)
    for role, name in ("weights", data.weights), ("offset", data.offset), ("exposure", exposure):
        if _is_name(name):
            column: dict[str, Any] = {role: names.find(name, f"{role} column")}
            roles = dataclasses.replace(roles, **column)
    return roles, Chunk(*(None if _is_name(own) else own for own in data))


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


def _rows(given: Chunk, stream: Source | None) -> Source:
    """The chunks of what is not a file."""
    if stream:
        return _streamed(stream, given, "put it in each chunk")
    return Cluster(given).transformed(framed) if is_dask(given.X) else Memory(given)


def _refuse_names(values: Any) -> None:
    if names := [value for value in values if _is_name(value)]:
        raise TypeError(f"{names[0]!r} names a column, but X is not a data frame or a file")


def _open_arrays(data: Chunk, stream: Source | None, exposure: Any = None) -> Opened:
    _refuse_names([*data[1:], exposure])
    data = _with_exposure(data._replace(y=None) if data.y is OWN_TARGET else data, exposure)
    if not (stream or is_dask(data.X)):
        return Opened(Memory(make_batch(*data)))
    return Opened(_rows(data, stream).transformed(functools.partial(_array_batch, [])))


def _open_files(
    data: Chunk, options: Mapping[str, Any], known: Schema | None, stack: contextlib.ExitStack
) -> Files:
    import_extra("pyarrow", "files")
    from fastgd.data.files.table import Files

    named = [*data[1:], *(options.get(name) for name in TABLE_OPTIONS[:4]), known and known.columns]
    named += [
        options.get("exposure"),
        re.findall(r"[^\W\d][\w.]*", str(options.get("formula") or "")),
    ]
    lists = (own if isinstance(own, list | tuple) else [own] for own in named)
    wanted = (name for own in lists for name in own if _is_name(name))
    return Files(data.X, options, wanted, stack, known.csv if known else {})


def _choose(
    names: Names, roles: Schema, options: Mapping[str, Any], keys: list[str], has_y: bool
) -> tuple[Schema, Choice, Formula | None]:
    """The columns of a new model, by the options or by their formula."""
    check_count(least := options.get("min_count"), "min_count", 1)
    roles = dataclasses.replace(apply_schema(roles, roles, options), min_count=int(least or 0))
    if options.get("formula") is None:
        return roles, choose_columns(names, roles, options, keys), None
    if has_y or options.get("features") is not None:
        raise TypeError(
            "formula= takes the place of y and features=, so give only the one or the others"
        )
    left_out = [*roles.columns, *keys, *names.find_all(options.get("exclude"), "excluded column")]
    absorbed = names.find_all(options.get("absorb"), "absorbed column")
    formula = read_formula(options["formula"], names, [*left_out, *absorbed])
    more = [(Variable(name, ("input", name)),) for name in absorbed]
    formula, stated = expansion.simplified(formula._replace(absorbed=[*formula.absorbed, *more]))
    stated += names.find_all(options.get("categorical"), "categorical column")
    roles, chosen = expansion.inputs(formula, roles, stated)
    return roles, chosen._replace(bases=bases_in(options)), formula


def _open_table(
    data: Chunk,
    origin: Files | Frame,
    stream: Source | None,
    options: Mapping[str, Any],
    known: Schema | None,
    purpose: Purpose,
) -> Opened:
    """`origin` is the files, or a frame with the names and the types of the rows."""
    names, formula = origin.names, None
    roles, rest = _split_roles(data, options.get("exposure"), names, known)
    keys = names.find_all(purpose.keys, "grouping column")
    if known is BY_POSITION:
        numeric = tuple(name for name in names.ordinary if name not in (*roles.columns, *keys))
        known = dataclasses.replace(known, numeric=numeric)
    if known:
        schema, chosen = apply_schema(known, roles, options), Choice([], [], {}, [])
    else:
        schema, chosen, formula = _choose(names, roles, options, keys, data.y is not None)
    if purpose.carried:
        schema = dataclasses.replace(
            schema, carried=tuple(names.find_all(purpose.carried, "kept column"))
        )
    used = names.find_all(
        dict.fromkeys([*schema.columns, *schema.sources_of(chosen.features), *keys]), "feature"
    )
    read: Read
    if isinstance(origin, Frame):
        rows, prototype, untyped = _rows(rest, stream), origin, False
        read = lambda _: rows  # noqa: E731
    else:
        coded = [
            name
            for name in (*schema.factors, *schema.parts, *chosen.stated)
            if name not in schema.terms
        ]
        numbers = names.find_all(
            schema.sources_of(
                [
                    *schema.numeric,
                    *chosen.features,
                    *schema.target,
                    schema.weights,
                    schema.offset,
                    schema.exposure,
                ]
            ),
            "feature",
        )
        coded = names.find_all(coded, "feature") + [
            name for name in (*keys, *schema.carried) if name not in numbers
        ]
        labels = [name for name in schema.target if name not in schema.terms] * purpose.labels
        # Without a target the rows are to be predicted, and each needs its own line of results.
        blank_rows = "skip" if schema.target else "refuse" if schema.missing == "error" else "keep"
        coded = [name for name in coded if name not in schema.target]
        prototype, untyped = origin.load(used, coded, labels, blank_rows), origin.untyped
        read = lambda columns: _streamed(origin.read(columns), rest, "name its column")  # noqa: E731
        schema = schema if known else dataclasses.replace(schema, csv=origin.stated)
    if formula:
        schema = expansion.formula_schema(
            formula, prototype, read, schema, chosen, purpose, untyped
        )
    elif not known:
        schema = infer_schema(prototype, read, schema, chosen, purpose, untyped)
        schema = with_means(schema, read, purpose.labels)
    if purpose.growing:
        levels = levels_in(read(schema.columns), schema, purpose.labels, untyped)
        schema = dataclasses.replace(schema, levels=levels)
    if keys:
        whole = not (
            schema.min_count
            or schema.missing == "fill"
            or schema.unknown == "zero"
            or not schema.target
        )
        found = {
            n: dataclasses.replace(own, has_base=False)
            for n, own in schema.factors.items()
            if whole
        }
        if others := [name for name in keys if name not in found]:
            found |= key_levels(read(others), prototype, others, untyped)
        schema = dataclasses.replace(schema, keys={name: found[name] for name in keys})
    source = read(schema.columns).transformed(
        functools.partial(table_batch, schema, purpose.labels)
    )
    stated = any(name in chosen.stated for name in schema.target)
    return Opened(source, schema, untyped, stated, not formula or formula.intercept)


def _is_one_row(X: Any, known: Schema | None) -> bool:
    """Whether X is a Series that is labelled by the model's columns, and not by rows."""
    return bool(known and is_series(X) and any(name in X.index for name in known.columns))


def open_data(
    data: Chunk,
    options: Mapping[str, Any],
    stack: contextlib.ExitStack,
    known: Schema | None = None,
    purpose: Purpose = Purpose(),  # noqa: B008
) -> Opened:
    """Open X with its y, weights and offset, for as long as `stack` lasts.

    A table's features are those of `known`, or else are worked out from the table and `options`.
    """
    X = data.X
    if type(X) is np.ndarray and not (options or purpose.keys):
        return _open_arrays(data, None)
    if options.get("absorb") is not None and not purpose.fitting:
        raise TypeError("absorb= is only for fitting")
    allowed = TABLE_OPTIONS if known is None else ("exposure", "missing", "unknown")
    if is_path(X):
        _refuse_options(options, (*allowed, *CSV_OPTIONS))
        files = _open_files(data, options, known, stack)
        return _open_table(data, files, None, options, known, purpose)
    stream = chunk_stream(X) if isinstance(X, Chunks) else None
    data = framed(data._replace(X=X.to_dict()) if _is_one_row(X, known) else data)
    prototype = stream.first().X if stream else framed(Chunk(X._meta)).X if is_dask(X) else data.X
    _refuse_options(options, allowed if is_table(prototype) else ("exposure",))
    if not is_table(prototype):
        _refuse_names(purpose.keys)
        return _open_arrays(data, stream, options.get("exposure"))
    return _open_table(data, prototype, stream, options, known, purpose)
