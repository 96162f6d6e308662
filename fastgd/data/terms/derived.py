"""A table with a schema's computed columns. Their numbers are worked out a block at a time."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastgd.data.frames.coded import Coded, as_list
from fastgd.data.frames.frame import Frame, Kind, Kinds, Numbers
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.coding import level_places, numbers_of
from fastgd.data.tables.schema import Schema
from fastgd.data.terms import nodes
from fastgd.data.terms.dates import date_parts
from fastgd.data.terms.nodes import Node

#: The level of an interaction that stands for all its cells without a coefficient.
BASE_CELLS = "(base)"


def cell_name(schema: Schema, factors: Any, places: Iterable[int]) -> str:
    """The level of an interaction, from its factors' own places."""
    pairs = list(zip(factors, places, strict=True))
    if any(place < contrasted for (_, contrasted), place in pairs):
        return BASE_CELLS
    return ":".join(schema.parts[name].names[at].replace(":", "\\:") for (name, _), at in pairs)


class Computed:
    """A column that is indexed as an array is."""

    dtype = np.dtype(np.float64)

    def __init__(self, frame: Derived, node: Node) -> None:
        self._frame, self._node = frame, node

    def __getitem__(self, rows: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(
                nodes.evaluate(self._node, functools.partial(self._frame.read, rows)), float
            )


class Derived(Frame):
    def __init__(self, base: Frame, schema: Schema) -> None:
        super().__init__(base.names, base.rows)
        self._base, self._schema, self._own = base, schema, dict[tuple[str, str], Any]()

    def _kinds(self, place: int) -> Kinds:
        return self._base.kinds(self.names.all[place])

    def _numbers(self, place: int) -> Numbers | None:
        return self._base.numbers(self.names.all[place])

    def _coded(self, place: int) -> Coded:
        return self._base.coded(self.names.all[place])

    def _kept(self, reader: Any, name: str) -> Any:
        if (key := (reader.__name__, name)) not in self._own:
            self._own[key] = reader(name)
        return self._own[key]

    def _unfilled(self, name: str) -> Numbers:
        if not (node := self._schema.terms.get(name)):
            return numbers_of(self._base, name)
        coded = self._base.coded(node[1])
        return coded.mapped(date_parts(as_list(coded.values), *node), np.nan, float)

    def _places(self, name: str) -> np.ndarray:
        coded, levels = self.coded(name), self._schema.parts[name]
        narrow = np.min_scalar_type(-3 - len(levels.names))
        return coded.mapped(*level_places(self._schema, coded, levels), narrow)

    def read(self, rows: Any, node: Node) -> np.ndarray:
        if node[0] == "is":
            return np.asarray(self._kept(self._places, node[1])[rows] == node[2], float)
        values = np.asarray(self._kept(self._unfilled, node[1])[rows], float)
        if node[0] == "missing":
            return np.asarray(np.isnan(values), float)
        mean = self._schema.means.get(node[1]) if self._schema.missing == "fill" else None
        return values if mean is None else np.where(np.isnan(values), mean, values)

    def _cells(self, name: str) -> Coded:
        factors = self._schema.terms[name][1]
        counts = [1 + len(self._schema.parts[own].names) for own, _ in factors]
        joint: Any = np.zeros(self.rows, np.int64 if math.prod(counts) >= 2**31 else np.int32)
        for (own, _), count in zip(factors, counts, strict=True):
            joint *= count
            joint += np.maximum(self._kept(self._places, own), -1) + 1
        if self.rows and (coded := Coded.of_integers(joint)):
            present = coded.counts() > 0
            cells, codes = (
                np.asarray(coded.values)[present],
                coded.mapped(np.cumsum(present) - 1, -1, np.int32),
            )
        else:
            cells, codes = np.unique(joint, return_inverse=True)
        places = (np.array(np.unravel_index(cells, counts)).T - 1).tolist()
        return Coded(codes, [cell_name(self._schema, factors, own) for own in places])

    def _as_levels(self, name: str) -> Coded:
        values, codes = np.unique(
            Computed(self, self._schema.terms[name][1])[:], return_inverse=True
        )
        return Coded(codes, values.tolist())

    def kinds(self, name: str) -> Kinds:
        if not (node := self._schema.terms.get(name)):
            return self._base.kinds(name)
        return {Kind.CATEGORY if node[0] == "cells" else Kind.NUMBER}

    def numbers(self, name: str) -> Any:
        node, schema = self._schema.terms.get(name), self._schema
        if node and node[0] not in nodes.DATE_PARTS:
            return None if node[0] in ("C", "cells") else Computed(self, node)
        if not (node or (schema.missing == "fill" and name in schema.means)):
            return self._base.numbers(name)
        values = self._kept(self._unfilled, name)
        gappy = values.dtype.kind == "f" and np.isnan(values[:]).any()
        return Computed(self, ("input", name)) if gappy else values

    def coded(self, name: str) -> Coded:
        if not (node := self._schema.terms.get(name)):
            return self._base.coded(name)
        return self._kept(self._cells if node[0] == "cells" else self._as_levels, name)  # type: ignore[no-any-return]

    def encode(self, names: Iterable[str]) -> None:
        self._base.encode(name for name in names if name not in self._schema.terms)


def derived(schema: Schema, chunk: Chunk) -> Chunk:
    """The chunk, with the schema's computed columns if it has any."""
    if isinstance(chunk.X, Derived) or not (schema.terms or schema.means):
        return chunk
    return chunk._replace(X=Derived(chunk.X, schema))
