"""What `kmeans` and `ica` share: opening numeric rows that have no target."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastgd.api.prediction import Predictor
from fastgd.api.problems import storing_shifted
from fastgd.data.opening.entrance import open_data
from fastgd.data.opening.table import BY_POSITION
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.schema import Schema
from fastgd.errors import interruptible, listing
from fastgd.objective.centring import choose_shift, typical_rows
from fastgd.objective.design import Design


def open_numbers(
    data: Chunk, table: Mapping[str, Any], stack: contextlib.ExitStack, user: str
) -> Design:
    source, schema, *_ = open_data(data, table, stack)
    if schema and schema.factors:
        names = list(schema.factors)
        raise TypeError(f"{user} takes numbers only, and not {listing(names)}: use exclude={names}")
    if not (head := source.first()).X.shape[1]:
        raise ValueError("X has no columns")
    shift = choose_shift(head, typical_rows(head), True)
    design = Design(source, head, True, shift, schema=schema)
    return (
        design
        if source.in_memory
        else design.transformed(functools.partial(storing_shifted, shift))
    )


@interruptible
def map_rows(
    predictor: Predictor, schema: Schema | None, X: Any, table: Mapping[str, Any]
) -> np.ndarray:
    with contextlib.ExitStack() as stack:
        source = open_data(Chunk(X), table, stack, schema or BY_POSITION).source
        return source.map_rows(predictor, predictor.empty())  # type: ignore[no-any-return]


def column_names(schema: Schema | None, count: int) -> list[str]:
    return schema.feature_names if schema else [f"x{j}" for j in range(count)]
