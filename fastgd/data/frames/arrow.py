"""PyArrow's tables, which is also what files are read into."""

import functools
import json
from typing import Any

import numpy as np
import pyarrow as pa

from fastgd.data.frames.coded import Coded, Values, whole_numbers
from fastgd.data.frames.frame import Frame, Kind, Kinds, Numbers, in_pieces
from fastgd.data.frames.names import Names

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BRACKETS = {"right": "(]", "left": "[)", "both": "[]", "neither": "()"}


def _extension(field: Any) -> tuple[str, bytes]:
    """The name and settings of a type from another library, whether or not that is imported."""
    if isinstance(kind := field.type, pa.BaseExtensionType):
        return kind.extension_name, getattr(kind, "__arrow_ext_serialize__", bytes)()
    notes = field.metadata or {}
    name = notes.get(b"ARROW:extension:name", b"").decode()
    return name, notes.get(b"ARROW:extension:metadata", b"")


def _is_numeric(kind: Any) -> bool:
    types = pa.types
    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def kinds_of_arrow(column: Any, field: Any) -> Kinds:
    kind, (extension, _) = field.type, _extension(field)
    if pa.types.is_null(kind) or 0 < len(column) == column.null_count:
        return set()
    if extension:
        return {Kind.CATEGORY if extension == "pandas.interval" else extension}
    if pa.types.is_dictionary(kind) and not pa.types.is_nested(kind.value_type):
        return {Kind.CATEGORY}
    if _is_numeric(kind):
        return {Kind.NUMBER}
    plain_time = pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
    return {Kind.TEXT if kind in _TEXT_TYPES else Kind.TIME if plain_time else str(kind)}


def _widened(column: Any) -> Any:
    """The column in a type for which every version of PyArrow has its functions."""
    if pa.types.is_decimal(column.type) and column.type.bit_width < 128:
        return column.cast(pa.decimal128(38, column.type.scale))
    wider = {pa.string_view(): pa.large_string(), pa.float16(): pa.float32()}.get(column.type)
    return column.cast(wider) if wider else column


def numbers_of_arrow(column: Any, field: Any) -> Numbers | None:
    if _extension(field)[0] or not _is_numeric(column.type):
        return None
    if pa.types.is_decimal(column.type) or (column.null_count and column.type == pa.bool_()):
        column = _widened(column).cast(pa.float64())
    return in_pieces(chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks)


def _values(dictionary: Any, places: np.ndarray | None = None) -> Values:
    dictionary = dictionary if places is None else _widened(dictionary).take(places)
    if isinstance(dictionary.type, pa.BaseExtensionType):
        return _intervals(dictionary.storage, pa.field("", dictionary.type))
    if (pa.types.is_integer(dictionary.type) or pa.types.is_floating(dictionary.type)) and (
        whole := whole_numbers(dictionary.to_numpy(zero_copy_only=False))
    ) is not None:
        return whole
    if dictionary.type == pa.float32():  # as Python's floats they would gain digits
        return list(dictionary.to_numpy(zero_copy_only=False))
    return list(dictionary.to_pylist())


def _intervals(ends: Any, field: Any) -> list[Any]:
    """As pandas prints them."""
    opening, closing = list(_BRACKETS[json.loads(_extension(field)[1])["closed"]])
    pairs = zip(*(end.to_pylist() for end in ends.flatten()), strict=True)
    return [None if low is None else f"{opening}{low}, {high}{closing}" for low, high in pairs]


def _coded_intervals(column: Any, field: Any) -> Coded:
    whole = column.combine_chunks()
    ends = getattr(whole, "storage", whole)
    left, right = (end.dictionary_encode(null_encoding="encode") for end in ends.flatten())
    pairs = left.indices.to_numpy().astype(np.int64) << 32 | right.indices.to_numpy()
    _, firsts, codes = np.unique(pairs, return_index=True, return_inverse=True)
    return Coded(codes, _intervals(ends.take(firsts), field))


def coded_arrow(column: Any, field: Any, declared: bool = False) -> Coded:
    if 0 in (len(column), len(column) - column.null_count):
        return Coded(np.full(len(column), -1), [])
    if _extension(field)[0]:
        return _coded_intervals(column, field)
    if not pa.types.is_dictionary(column.type):
        column, declared = _widened(column).dictionary_encode(), False
    runs: list[tuple[Any, list[np.ndarray]]] = []
    for chunk in column.chunks:
        if not runs or not chunk.dictionary.equals(runs[-1][0]):
            runs.append((chunk.dictionary, []))
        codes = chunk.indices
        if codes.null_count or pa.types.is_unsigned_integer(codes.type):
            codes = codes.cast(pa.int32()).fill_null(-1)
        runs[-1][1].append(codes.to_numpy())
    declared = declared or column.type.ordered
    return Coded.joined(
        [
            Coded.of_dictionary(
                np.concatenate(own) if own[1:] else own[0],
                len(values),
                functools.partial(_values, values),
                declared,
            )
            for values, own in runs
        ]
    )


def pandas_notes(schema: Any) -> tuple[list[str], dict[str, str]]:
    """The columns that were pandas' index, and pandas' type of each column, in pandas' order."""
    notes = schema.pandas_metadata or {}
    index = [name for name in notes.get("index_columns", ()) if isinstance(name, str)]
    types = {
        own.get("field_name", own["name"]): own["pandas_type"] for own in notes.get("columns", ())
    }
    return index, types


class ArrowFrame(Frame):
    """If `untyped`, the table was parsed from text, and its dictionaries only save memory."""

    def __init__(self, table: Any, untyped: bool = False) -> None:
        self._table = pa.Table.from_batches([table]) if isinstance(table, pa.RecordBatch) else table
        self._untyped, (index, self._types) = untyped, pandas_notes(table.schema)
        super().__init__(Names(table.schema.names, index, index), table.num_rows)

    def _column(self, place: int) -> tuple[Any, Any]:
        return self._table.column(place), self._table.field(place)

    def _was_categorical(self, place: int) -> bool:
        """Parquet keeps no dictionary type for numbers, but pandas leaves a note."""
        return self._types.get(self.names.all[place]) == "categorical"

    def _kinds(self, place: int) -> Kinds:
        kinds = kinds_of_arrow(*self._column(place))
        if self._untyped and kinds == {Kind.CATEGORY}:
            return {Kind.TEXT}
        usable = kinds and all(isinstance(kind, Kind) for kind in kinds)
        return {Kind.CATEGORY} if usable and self._was_categorical(place) else kinds

    def _numbers(self, place: int) -> Numbers | None:
        return numbers_of_arrow(*self._column(place))

    def _coded(self, place: int) -> Coded:
        return coded_arrow(*self._column(place), self._was_categorical(place))
