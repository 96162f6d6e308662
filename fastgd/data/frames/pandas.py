"""pandas' data frames."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from fastgd.data.frames.coded import Coded, Values, whole_numbers
from fastgd.data.frames.frame import Frame, Kind, Kinds, Numbers, kinds_of_objects
from fastgd.data.frames.names import Names

#: What `infer_dtype` calls Python objects that are all numbers.
_NUMERIC_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")


def _listed(values: Any, places: np.ndarray | None = None) -> Values:
    """float32 stays so, since as Python's float it would gain digits."""
    values = values if places is None else values.take(places)
    if values.dtype.kind in "iuf" and (whole := whole_numbers(np.asarray(values))) is not None:
        return whole
    narrow = getattr(values.dtype, "numpy_dtype", values.dtype) == np.float32
    return list(np.asarray(values, np.float32) if narrow else values.tolist())


class PandasFrame(Frame):
    def __init__(self, native: Any) -> None:
        self._native, columns = native, native.columns.tolist()
        self._index = [own for own in native.index.names if own is not None and own not in columns]
        labels = list(map(str, self._index))
        super().__init__(Names(columns + labels, labels, labels), len(native))

    @functools.cached_property
    def _columns(self) -> list[Any]:
        """Each as NumPy's array or one of pandas' own."""
        native = self._native
        tiny = native.size < 1024 and native.shape[1] < 64  # then its dtypes take longer to list
        if tiny or all(own.kind in "biuf" for own in native.dtypes.values):
            # Two arrays of the same rows are in the same place only if neither had to be copied.
            cells = (head := native if tiny else native.iloc[:1]).to_numpy()
            if cells.dtype.kind in "biuf" and np.may_share_memory(cells, head.to_numpy()):
                return list(native.to_numpy().T)  # one dtype needs no Series for each column
        return [own.array if own.dtype.kind == "M" else own.values for _, own in native.items()]

    def _column(self, place: int) -> Any:
        if (beyond := place - len(self._columns)) >= 0:
            return self._native.index.get_level_values(self._index[beyond]).values
        column = self._columns[place]
        return column.to_dense() if type(column) is pd.arrays.SparseArray else column

    def _through_arrow(self, reader: str, column: Any) -> Any:
        from fastgd.data.frames import arrow

        chunks = column.__arrow_array__()
        return getattr(arrow, reader)(chunks, arrow.pa.field("", chunks.type))

    def _kinds(self, place: int) -> Kinds:
        dtype = (column := self._column(place)).dtype
        if type(column) is np.ndarray and dtype.kind in "biuf":
            return {Kind.NUMBER}
        if isinstance(column, pd.arrays.ArrowExtensionArray):
            return self._through_arrow("kinds_of_arrow", column)  # type: ignore[no-any-return]
        if self.numbers(self.names.all[place]) is not None:
            return {Kind.NUMBER}
        if isinstance(dtype, pd.CategoricalDtype | pd.IntervalDtype):
            return {Kind.CATEGORY}
        if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
            return {Kind.TIME}
        if dtype.kind != "O":
            return {str(dtype)}
        try:
            return kinds_of_objects(self._once("_coded", self.names.all[place]).values)
        except TypeError:  # they cannot be hashed
            return kinds_of_objects(column)

    def _numbers(self, place: int) -> Numbers | None:
        column = self._column(place)
        if type(column) is np.ndarray and column.dtype.kind in "biuf":
            return column
        if isinstance(column, pd.arrays.ArrowExtensionArray):
            return self._through_arrow("numbers_of_arrow", column)  # type: ignore[no-any-return]
        if column.dtype == object and pd.api.types.infer_dtype(column) in _NUMERIC_OBJECTS:
            return np.where(pd.isna(column), np.nan, column).astype(float)
        if column.dtype.kind not in "biuf":
            return None
        if pd.isna(column).any():
            return np.asarray(column.to_numpy(float, na_value=np.nan))
        return np.asarray(column.to_numpy(getattr(column.dtype, "numpy_dtype", float)))

    def _coded(self, place: int) -> Coded:
        column = self._column(place)
        if isinstance(column, pd.Categorical):
            read = functools.partial(_listed, column.categories)
            return Coded.of_dictionary(column.codes, len(column.categories), read, True)
        if isinstance(column, pd.arrays.ArrowExtensionArray):
            return self._through_arrow("coded_arrow", column)  # type: ignore[no-any-return]
        codes, values = pd.factorize(pd.array(column) if column.dtype.kind in "mM" else column)
        return Coded(codes, _listed(values))
