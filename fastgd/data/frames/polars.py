"""Polars' data frames."""

import functools
from typing import Any

import numpy as np
import polars as pl

from fastgd.data.frames.coded import Coded, Values, whole_numbers
from fastgd.data.frames.frame import (
    Frame,
    Kind,
    Kinds,
    Numbers,
    in_pieces,
    kinds_of_objects,
)
from fastgd.data.frames.names import Names
from fastgd.data.frames.records import coded_objects

#: Those that NumPy has too. Others, such as decimals, are converted.
_PLAIN_TYPES = {pl.Float64, pl.Float32, pl.Boolean} | {
    getattr(pl, f"{sign}Int{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}


def _is_numeric(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype == pl.Boolean)


def _physical(column: Any) -> np.ndarray:
    codes = column.to_physical()
    if not codes.null_count():
        own = codes.to_numpy()
        if (signed := own.view(f"i{own.itemsize}")).min(initial=0) >= 0:
            return np.asarray(signed)
    narrow = pl.Int16 if codes.dtype == pl.UInt8 else pl.Int32
    return np.asarray(codes.cast(narrow).fill_null(-1).to_numpy())


def _listed(values: Any, places: np.ndarray | None = None) -> Values:
    values = values if places is None else values.gather(places)
    if values.dtype in _PLAIN_TYPES and (whole := whole_numbers(values.to_numpy())) is not None:
        return whole
    return list(values.to_numpy() if values.dtype == pl.Float32 else values.to_list())


class PolarsFrame(Frame):
    def __init__(self, native: Any) -> None:
        if isinstance(native, pl.LazyFrame):
            raise TypeError("X is a lazy frame: collect() it, or pass the path of its file")
        self._columns = native.get_columns()
        super().__init__(Names(native.columns), native.height)

    def _kinds(self, place: int) -> Kinds:
        dtype = (column := self._columns[place]).dtype
        if dtype == pl.Null or 0 < len(column) == column.null_count():
            return set()
        if dtype == pl.Object:
            return kinds_of_objects(column.to_list())
        if _is_numeric(dtype):
            return {Kind.NUMBER}
        if dtype in (pl.Categorical, pl.Enum):
            return {Kind.CATEGORY}
        return {
            Kind.TEXT if dtype == pl.String else Kind.TIME if dtype.is_temporal() else str(dtype)
        }

    def _numbers(self, place: int) -> Numbers | None:
        if not _is_numeric((column := self._columns[place]).dtype):
            return None
        if column.dtype not in _PLAIN_TYPES or (
            column.null_count() and not column.dtype.is_float()
        ):
            column = column.cast(pl.Float64)
        chunks = column.get_chunks() if column.n_chunks() > 1 else [column]
        return in_pieces(chunk.to_numpy() for chunk in chunks)

    def _coded(self, place: int) -> Coded:
        column = self._columns[place]
        if column.dtype == pl.Enum:
            read = functools.partial(_listed, categories := column.dtype.categories)
            return Coded.of_dictionary(_physical(column), len(categories), read, True)
        if column.dtype in (pl.Object, pl.Decimal) or column.null_count() == len(column):
            return coded_objects(column.to_list())
        if column.dtype == pl.String:  # in categories of its own, so each cell is hashed once
            column = column.cast(pl.Categorical(own := pl.Categories.random()))
            return Coded(_physical(column), own.to_series().to_list())
        distinct = column.drop_nulls().unique()
        values = _listed(distinct)
        if column.dtype == pl.Categorical:  # its codes are shared with all other such columns
            codes, out = _physical(distinct), np.empty(len(column), np.uint32)
            places = np.zeros(int(codes.max()) + 1, np.int32)
            places[codes] = 1 + np.arange(len(codes))
            Coded(_physical(column), places).recode(places, 0, out)
            return Coded(out.view(np.int32), values, lowest=1)
        new = pl.int_range(len(distinct), dtype=pl.Int32, eager=True)
        old = distinct.to_physical()
        codes = column.to_physical().replace_strict(old, new, default=-1, return_dtype=pl.Int32)
        return Coded(codes.to_numpy(), values)
