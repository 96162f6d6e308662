"""The scores of one record, for programs that predict a row at a time.

Making a batch of it takes far longer than its arithmetic. Nothing is refused here: all that is not
plainly in order goes the usual way, which names the fault.
"""

import math
from typing import Any

import numpy as np

from fastgd.data.tables.coding import stand_ins
from fastgd.data.tables.levels import MISSING, NO_LEVEL, UNKNOWN, Levels
from fastgd.data.tables.schema import Schema
from fastgd.data.targets import LARGEST_LOGARITHM
from fastgd.data.terms import nodes
from fastgd.data.terms.dates import date_parts
from fastgd.data.terms.derived import cell_name

_NUMBERS = (float, int, bool, np.float64, np.int64)


class _Unusual(Exception):
    pass


class _Record:
    def __init__(self, schema: Schema, cells: dict[Any, Any]) -> None:
        self._schema, self._cells = schema, cells

    def _unfilled(self, name: str) -> float:
        if node := self._schema.terms.get(name):
            return float(date_parts([self._cells[node[1]]], *node)[0])
        if (value := self._cells[name]) is not None and type(value) not in _NUMBERS:
            raise _Unusual
        return math.nan if value is None else float(value)

    def _read(self, node: nodes.Node) -> Any:
        if node[0] == "is":
            return float(self.place(node[1], self._schema.parts[node[1]]) == node[2])
        value = self._unfilled(node[1])
        if node[0] == "missing":
            return float(value != value)
        filled = value != value and self._schema.missing == "fill"
        return self._schema.means.get(node[1], value) if filled else value

    def number(self, name: str) -> float:
        node = self._schema.terms.get(name)
        if node is None or node[0] in nodes.DATE_PARTS:
            return self._read(("input", name))  # type: ignore[no-any-return]
        return np.asarray(nodes.evaluate(node, self._read)).item()  # type: ignore[no-any-return]

    def place(self, name: str, levels: Levels) -> int:
        schema = self._schema
        if not (node := schema.terms.get(name)):
            if (value := self._cells[name]) is not None and type(value) not in (str, *_NUMBERS):
                raise _Unusual
        elif node[0] == "C":
            value = np.asarray(nodes.evaluate(node[1], self._read)).item()
        else:
            value = cell_name(
                schema, node[1], [self.place(own, schema.parts[own]) for own, _ in node[1]]
            )
        if (place := levels.codes([value])[0]) < 0:
            place = stand_ins(schema, levels)[place == UNKNOWN]
        if place == MISSING or (place == UNKNOWN and schema.unknown == "error"):
            raise _Unusual
        return max(place, NO_LEVEL)


def record_scores(
    schema: Schema, cells: dict[Any, Any], theta: np.ndarray, shift: Any, has_offset: bool
) -> np.ndarray | None:
    """(1, outputs), or None."""
    record, first = _Record(schema, cells), 1 + len(schema.numeric)
    if has_offset and not (schema.offset or schema.exposure):
        return None
    try:
        with np.errstate(all="ignore"):
            values = np.array([record.number(name) for name in schema.numeric])
            scores = theta[:, 0] + theta[:, 1:first] @ (
                values - (0 if shift is None else shift[: first - 1])
            )
            for name, levels in schema.factors.items():
                if (place := record.place(name, levels) - levels.has_base) >= 0:
                    scores += theta[:, first + place]
                first += levels.columns
            offset = record.number(schema.offset) if schema.offset else 0.0
            scores += offset + (np.log(record.number(schema.exposure)) if schema.exposure else 0.0)
    except _Unusual, KeyError, ValueError, OverflowError:
        return None
    one_row = not any(isinstance(own, list | tuple | np.ndarray) for own in cells.values())
    return (
        scores[None]
        if one_row and offset < LARGEST_LOGARITHM and np.isfinite(scores).all()
        else None
    )
