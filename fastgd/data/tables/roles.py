"""Working out a table's schema from the user's options and one look at its text columns."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import narwhals as nw

from fastgd.data.source import Source
from fastgd.data.tables import text
from fastgd.data.tables.frames import Frame, count_levels
from fastgd.data.tables.schema import Schema, choice, refuse_duplicates

Counts = dict[str, Counter[str]]


def _merge_counts(total: Counts, other: Counts) -> Counts:
    for name, counts in other.items():
        total[name].update(counts)
        if len(total[name]) > text.MOST_LEVELS:
            text.refuse_non_categories(name, total[name])
            raise ValueError(
                f"column {name!r} has more than {text.MOST_LEVELS:,} different values, the limit "
                f"on levels. Leave it out with exclude=[{name!r}]."
            )
    return total


def _feature_columns(frame: Frame, taken: list[str], options: dict[str, Any]) -> list[str]:
    names = frame.names
    if options.get("features") is None:
        excluded = {*taken, *names.find_all(options.get("exclude"), "excluded column")}
        return [name for name in names.all if name not in excluded]
    if options.get("exclude") is not None:
        raise ValueError("give features= or exclude=, not both")
    features = names.find_all(options["features"], "feature")
    refuse_duplicates(features)
    if both := [name for name in features if name in taken]:
        raise ValueError(f"{both[0]!r} is the target, weights or offset, so it cannot be a feature")
    return features


def apply_schema(known: Schema, roles: Schema, options: dict[str, Any]) -> Schema:
    """The features of `known`, with the target, weights and offset that `roles` names."""
    return dataclasses.replace(
        known,
        target=roles.target,
        weights=roles.weights,
        offset=roles.offset,
        missing=choice("missing", options.get("missing", known.missing), ("error", "drop")),
        unknown=choice("unknown", options.get("unknown", known.unknown), ("error", "zero")),
    )


def infer_schema(
    frame: Frame, read: Callable[[list[str]], Source], roles: Schema, options: dict[str, Any]
) -> Schema:
    """Complete `roles`, which names the target, weights and offset.

    `frame` need only have the columns' types. `read(columns)` gives the rows.
    """
    features = _feature_columns(frame, roles.columns, options)
    stated = frame.names.find_all(options.get("categorical"), "categorical column")
    if unused := [name for name in stated if name not in features]:
        raise ValueError(f"the categorical column {unused[0]!r} is not among the features")
    dtypes = frame.other_dtypes(features)
    for name, dtype in dtypes.items():
        if dtype.is_nested() or dtype == nw.Binary:
            raise TypeError(f"column {name!r} holds {dtype}: leave it out with exclude=[{name!r}]")
        if dtype.is_temporal() and name not in stated:
            raise text.date_error(name)
    coded = [name for name in features if name in stated or name in dtypes]
    schema = dataclasses.replace(
        roles,
        numeric=tuple(name for name in features if name not in stated and name not in dtypes),
        levels=dict.fromkeys(coded, ()),
    )
    schema = apply_schema(schema, roles, options)
    if not coded:
        return schema
    source = read(schema.columns if schema.missing == "drop" else coded)
    counts = source.reduce(functools.partial(count_levels, schema), _merge_counts)
    for name in [name for name in coded if name not in stated]:
        if dtypes[name] in (nw.Categorical, nw.Enum):
            continue
        if text.is_truth(counts[name]):
            del counts[name]
        else:
            text.refuse_non_categories(name, counts[name])
    return dataclasses.replace(
        schema,
        numeric=tuple(name for name in features if name not in counts),
        levels={name: text.sorted_levels(found) for name, found in counts.items()},
    )
