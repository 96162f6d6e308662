"""Opening a frame or files: each column gets its role, and the features their encoding."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fastgd.data.frames.frame import Frame
from fastgd.data.frames.names import Names
from fastgd.data.opening.rows import (
    OWN_TARGET,
    Opened,
    chunks_of,
    is_name,
    streamed,
    with_given_exposure,
)
from fastgd.data.sources.source import Chunk, Source
from fastgd.data.tables.encoding import table_batch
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
from fastgd.errors import import_extra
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
#: Stands for the schema of a model that has no names, and so takes a table's columns in order.
BY_POSITION = Schema((), {})


def _names_columns(y: Any, names: Names) -> bool:
    if isinstance(y, list | tuple):
        named = bool(y) and all(map(is_name, y)) and len(set(y)) == len(y)
        return named and y[0] in names.places
    return is_name(y) or (isinstance(y, int) and not isinstance(y, bool))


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
    data = with_given_exposure(data, exposure)
    for role, name in ("weights", data.weights), ("offset", data.offset), ("exposure", exposure):
        if is_name(name):
            column: dict[str, Any] = {role: names.find(name, f"{role} column")}
            roles = dataclasses.replace(roles, **column)
    return roles, Chunk(*(None if is_name(own) else own for own in data))


def open_files(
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
    wanted = (name for own in lists for name in own if is_name(name))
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


def open_table(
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
        rows, prototype, untyped = chunks_of(rest, stream), origin, False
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
        read = lambda columns: streamed(origin.read(columns), rest, "name its column")  # noqa: E731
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
