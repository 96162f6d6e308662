"""Working out a table's schema from the user's options and one look at its text columns."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fastgd.data.frames.frame import Frame, Kind, Kinds
from fastgd.data.frames.names import Names, loose, refuse_duplicates
from fastgd.data.sources.source import Chunk, Source
from fastgd.data.tables import text
from fastgd.data.tables.encoding import counted_rows
from fastgd.data.tables.levels import Levels
from fastgd.data.tables.schema import MISSING_CHOICES, UNKNOWN_CHOICES, Schema, choice
from fastgd.data.tables.tally import Tally
from fastgd.data.terms.derived import derived
from fastgd.errors import listing


class Choice(NamedTuple):
    """The columns that the options choose, before any row is read."""

    features: list[str]
    #: Those that are categories whatever they hold.
    stated: list[str]
    bases: dict[str, Any]
    #: The last of the features, and among the stated.
    absorbed: list[str]


class Purpose(NamedTuple):
    """What the fit wants of its table."""

    intercept: bool = False
    #: A penalty makes every level's coefficient unique, so none has to be the base.
    #: If only some columns or terms have one, this holds their `loose` names.
    penalised: bool | frozenset[str] = False
    #: Whether the target holds labels, and so may be text.
    labels: bool = False
    #: The columns that put the rows into groups.
    keys: Sequence[str] = ()
    #: Whether there is a fit, without which no factor can be absorbed.
    fitting: bool = False
    #: Whether a known schema's factors get the levels that these rows have.
    growing: bool = False
    #: The columns for `Batch.carried`.
    carried: Sequence[str] = ()

    def penalises(self, name: str) -> bool:
        return self.penalised if isinstance(self.penalised, bool) else loose(name) in self.penalised


def bases_in(options: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(base := options.get("base") or {}, Mapping):
        raise TypeError(f"base must map each column to its base level, not {base!r}")
    return dict(base)


def choose_columns(
    names: Names, roles: Schema, options: Mapping[str, Any], keys: Sequence[str]
) -> Choice:
    taken = roles.columns
    if options.get("features") is None:
        excluded = {*taken, *keys, *names.find_all(options.get("exclude"), "excluded column")}
        features = [name for name in names.ordinary if name not in excluded]
    elif options.get("exclude") is not None:
        raise ValueError("give features= or exclude=, not both")
    else:
        features = names.find_all(options["features"], "feature")
        refuse_duplicates(features)
    absorbed = names.find_all(options.get("absorb"), "absorbed column")
    refuse_duplicates(absorbed)
    features = [*(name for name in features if name not in absorbed), *absorbed]
    if both := [name for name in taken if name in features]:
        raise ValueError(f"{both[0]!r} is the target, weights or offset, so it cannot be a feature")
    stated = names.find_all(options.get("categorical"), "categorical column")
    if unused := [name for name in stated if name not in (*features, *keys, *roles.target)]:
        raise ValueError(f"the categorical column {unused[0]!r} is not among the features")
    bases = {names.find(name, "base's column"): own for name, own in bases_in(options).items()}
    return Choice(features, [*stated, *absorbed], bases, absorbed)


def apply_schema(known: Schema, roles: Schema, options: Mapping[str, Any]) -> Schema:
    """The features of `known`, with the target, weights and offset that `roles` names."""
    return dataclasses.replace(
        known,
        target=roles.target,
        weights=roles.weights,
        offset=roles.offset,
        exposure=roles.exposure,
        missing=choice("missing", options.get("missing", known.missing), MISSING_CHOICES),
        unknown=choice("unknown", options.get("unknown", known.unknown), UNKNOWN_CHOICES),
    )


def _kinds_in(schema: Schema, columns: list[str], chunk: Chunk) -> dict[str, Kinds]:
    frame = derived(schema, chunk).X
    return {name: frame.kinds(name) for name in columns}


def _merge_kinds(total: dict[str, Kinds], other: dict[str, Kinds]) -> dict[str, Kinds]:
    return {name: total[name] | other[name] for name in total}


def _tallies_in(schema: Schema, labels: bool, chunk: Chunk) -> dict[str, Tally]:
    (chunk := derived(schema, chunk)).X.encode(schema.levels)
    rows = counted_rows(schema, labels, chunk)
    return {
        name: Tally.of(chunk.X.coded(name), rows, bool(schema.min_count)) for name in schema.levels
    }


def _merge_tallies(total: dict[str, Tally], other: dict[str, Tally]) -> dict[str, Tally]:
    for name, tally in other.items():
        total[name].add(tally)
        total[name].refuse_too_many(name)
    return total


def levels_in(
    source: Source, schema: Schema, labels: bool, untyped: bool, pooled: bool = True
) -> dict[str, Levels]:
    """Those of the schema's categorical columns, in the rows that count."""
    tallies = source.reduce(functools.partial(_tallies_in, schema, labels), _merge_tallies)
    options = untyped, schema.missing == "fill", schema.min_count * pooled
    return {
        name: own.levels(schema.levels[name].are_numbers, *options) for name, own in tallies.items()
    }


def key_levels(
    source: Source, prototype: Frame, columns: list[str], untyped: bool
) -> dict[str, Levels]:
    """The groups in columns that are no features."""
    blank = {
        name: Levels((), are_numbers=prototype.kinds(name) == {Kind.NUMBER}) for name in columns
    }
    return levels_in(source, Schema((), blank), False, untyped)


def _type_fault(name: str, kinds: Kinds, stated: bool) -> Exception | None:
    if unusable := [kind for kind in kinds if isinstance(kind, str)]:
        return TypeError(
            f"column {name!r} holds {unusable[0]}: leave it out with exclude=[{name!r}]."
        )
    if stated or Kind.CATEGORY in kinds:
        return None
    if Kind.TIME in kinds:
        return text.date_error(name)
    if len(kinds) > 1:
        return ValueError(
            f"the files or chunks do not agree on column {name!r}: some have numbers, and some "
            f"text. Convert it, or use categorical=[{name!r}]."
        )
    return None


def _refuse_all(faults: list[Exception]) -> None:
    if len(faults) > 1:
        accounts = " ".join(f"({at}) {fault}" for at, fault in enumerate(faults, 1))
        kind = TypeError if all(isinstance(fault, TypeError) for fault in faults) else ValueError
        raise kind(f"{len(faults)} columns cannot be used as they are: {accounts}")
    if faults:
        raise faults[0]


def with_bases(levels: dict[str, Levels], bases: dict[str, Any], purpose: Purpose) -> Any:
    """Each column's levels add up to a column of ones, which a model can hold only once."""
    if others := [name for name in bases if name not in levels]:
        raise ValueError(f"base names {others[0]!r}, which is not a categorical feature")
    has_ones, result = purpose.intercept, {}
    for name, own in levels.items():
        names, has_base = own.names, name in bases or (has_ones and not purpose.penalises(name))
        if name in bases:
            if (at := own.codes([bases[name]])[0]) < 0:
                raise ValueError(
                    f"the base {bases[name]!r} is not a level of {name!r} in any row that counts. "
                    f"The levels are {listing(names)}."
                )
            names = (names[at], *names[:at], *names[at + 1 :])
        has_ones |= not (has_base or purpose.penalises(name))
        result[name] = dataclasses.replace(own, names=names, has_base=has_base)
    return result


def infer_schema(
    prototype: Frame,
    read: Callable[[list[str]], Source],
    roles: Schema,
    chosen: Choice,
    purpose: Purpose,
    untyped: bool,
) -> Schema:
    """Complete `roles`, which names the target, weights and offset.

    `prototype` need only have the columns' types, and `read(columns)` gives the rows. `untyped`
    says that they come from text files.
    """
    kinds = _kinds_in(roles, chosen.features, Chunk(prototype))
    if unsure := [name for name, own in kinds.items() if len(own) != 1]:
        kinds |= read(unsure).reduce(functools.partial(_kinds_in, roles, unsure), _merge_kinds)
    faults = {n: f for n, own in kinds.items() if (f := _type_fault(n, own, n in chosen.stated))}
    usable = [name for name in chosen.features if name not in faults]
    coded = {n: Levels(()) for n in usable if n in chosen.stated or kinds[n] - {Kind.NUMBER}}
    schema = dataclasses.replace(
        roles, numeric=tuple(name for name in usable if name not in coded), levels=coded
    )
    tallies: dict[str, Tally] = {}
    if coded:
        needed = schema.sources_of([*coded, schema.weights])
        source = read(needed if schema.missing == "error" else schema.columns)
        tallies = source.reduce(
            functools.partial(_tallies_in, schema, purpose.labels), _merge_tallies
        )
    for name, tally in list(tallies.items()):
        tally.refuse_too_many(name)
        if name in chosen.stated or Kind.CATEGORY in kinds[name]:
            continue
        if text.is_truth(tally.counts):
            del tallies[name]
        elif fault := text.category_fault(name, tally.counts, untyped):
            faults[name] = fault
    _refuse_all([faults[name] for name in chosen.features if name in faults])
    levels = {
        name: tally.levels(
            kinds[name] == {Kind.NUMBER},
            untyped,
            schema.missing == "fill",
            schema.min_count * (name not in chosen.absorbed),
        )
        for name, tally in tallies.items()
    }
    numeric = tuple(name for name in usable if name not in levels)
    absorbed = {name: levels.pop(name) for name in chosen.absorbed}
    purpose = purpose._replace(intercept=purpose.intercept or bool(absorbed))
    return dataclasses.replace(
        schema,
        numeric=numeric,
        absorbed=absorbed,
        levels=with_bases(levels, chosen.bases, purpose),
    )
