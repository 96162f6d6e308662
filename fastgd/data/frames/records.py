"""Tables of plain Python: a dict of columns, one record, or a list of records."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastgd.data.arrays import as_array
from fastgd.data.frames.coded import Coded, whole_numbers
from fastgd.data.frames.frame import Frame, Kinds, Numbers, kinds_of_objects
from fastgd.data.frames.names import Names

#: Up to this many rows, Python finds a column's values sooner than NumPy sorts them.
_FEW_ROWS = 256


def coded_objects(cells: Iterable[Any]) -> Coded:
    places: dict[Any, int] = {}
    codes = [places.setdefault(cell, len(places)) for cell in cells]
    return Coded(np.array(codes, np.int32), list(places))


def _is_column(values: Any) -> bool:
    return isinstance(values, list | tuple | range) or (
        hasattr(values, "__array__") and np.ndim(values) > 0
    )


def _as_column(values: Any, name: str) -> np.ndarray:
    if isinstance(values, list | tuple):  # NumPy would round long integers beside a float
        return np.fromiter(values, object, len(values))
    array = as_array(values, name)
    if array.ndim != 1:
        raise ValueError(f"column {name!r} must have one value a row, but has shape {array.shape}")
    return array.astype("M8[us]") if array.dtype.kind == "M" else array


class Records(Frame):
    def __init__(self, native: Any) -> None:
        if not isinstance(native, Mapping):
            names = dict.fromkeys(name for record in native for name in record)
            native = {name: [record.get(name) for record in native] for name in names}
        given = {n: _as_column(own, str(n)) for n, own in native.items() if _is_column(own)}
        if len(lengths := {len(own) for own in given.values()} or {1}) > 1:
            counts = ", ".join(f"{name!r} has {len(own)}" for name, own in given.items())
            raise ValueError(f"the columns differ in their number of rows: {counts}")
        (rows,) = lengths
        self._columns = [
            given[name] if name in given else _as_column([own] * rows, "")
            for name, own in native.items()
        ]
        super().__init__(Names(native), rows)

    def _kinds(self, place: int) -> Kinds:
        column = self._columns[place]
        return kinds_of_objects(column if column.dtype.kind in "OmM" else np.zeros(1, column.dtype))

    def _numbers(self, place: int) -> Numbers | None:
        column = self._columns[place]
        if column.dtype == object and set(map(type, column)) <= {int, float}:
            column = np.array(column.tolist())
        return column if column.dtype.kind in "biuf" else None

    def _coded(self, place: int) -> Coded:
        column = self._columns[place]
        if column.dtype.kind in "iuU" and len(column) > _FEW_ROWS:
            values, codes = np.unique(column, return_inverse=True)
            whole = whole_numbers(values)
            return Coded(codes, values.tolist() if whole is None else whole)
        return coded_objects(column if column.dtype == np.float32 else column.tolist())
