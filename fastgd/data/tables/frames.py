"""Reading the columns of a pandas, Polars or PyArrow table, through Narwhals."""

import dataclasses
import functools
import itertools
from collections import Counter
from typing import Any

import narwhals as nw
import numpy as np

from fastgd.data.arrays import as_array
from fastgd.data.batch import Batch, make_batch
from fastgd.data.matrix import DenseMatrix, Matrix
from fastgd.data.source import Chunk
from fastgd.data.tables import text
from fastgd.data.tables.matrix import Codes, Pieces, TableMatrix, missing_cell, named_cell
from fastgd.data.tables.schema import Names, Schema
from fastgd.errors import BadRow, listing

_MISSING, _UNKNOWN = -2, -3


def is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype == nw.Boolean)


class Frame:
    """A native table, with its columns looked up by name."""

    def __init__(self, native: Any) -> None:
        if not hasattr(type(native), "shape"):
            raise TypeError("X is a lazy frame: collect() it, or pass the path of its file")
        arrow = nw.dependencies.get_pyarrow()
        if arrow and isinstance(native, arrow.RecordBatch):
            native = arrow.Table.from_batches([native])
        names = native.column_names if arrow and isinstance(native, arrow.Table) else native.columns
        self.names = Names(names.tolist() if hasattr(names, "tolist") else names)
        self._native, self.rows = native, native.shape[0]

    @functools.cached_property
    def _frame(self) -> Any:
        return nw.from_native(self._native, eager_only=True)

    @functools.cached_property
    def _plain(self) -> dict[str, Any]:
        """The columns that are plain NumPy numbers, found without a wrapper for each."""
        native = self._native
        columns: Any = []
        if nw.dependencies.is_pandas_dataframe(native):
            # Two arrays of the same rows are in the same place only if neither had to be copied.
            head = native if native.size < 1024 and native.shape[1] < 64 else native.iloc[:1]
            whole = np.may_share_memory(head.to_numpy(), head.to_numpy())
            columns = native.to_numpy().T if whole else [own.values for _, own in native.items()]
        elif hasattr(native, "num_columns"):
            columns = list(map(_arrow_numbers, native.columns))
        elif nw.dependencies.is_polars_dataframe(native):
            columns = list(map(_polars_floats, native.get_columns()))
        pairs = zip(self.names.all, columns, strict=False)
        return {
            name: own
            for name, own in pairs
            if type(own) in (np.ndarray, Pieces) and own.dtype.kind in "biuf"
        }

    def other_dtypes(self, names: list[str]) -> dict[str, Any]:
        """The type of each of these columns that does not hold numbers."""
        if not (names := [name for name in names if name not in self._plain]):
            return {}
        stated = self._frame.schema
        found = {name: stated[self.names.native[name]] for name in names}
        found |= {name: self.column(name).dtype for name, own in found.items() if own == nw.Object}
        return {name: own for name, own in found.items() if not is_number(own)}

    def column(self, name: str, role: str = "feature") -> Any:
        series = self._frame.get_column(self.names.native[self.names.find(name, role)])
        if series.dtype == nw.Object and series.implementation.is_pandas_like():
            return nw.from_native(series.to_native().convert_dtypes(), series_only=True)
        return series

    def numbers(self, name: str, role: str = "feature") -> np.ndarray | Pieces:
        """A numeric column, with NaN for what is missing. It is not copied where it need not be."""
        if (plain := self._plain.get(name)) is not None:
            return plain
        series = self.column(name, role)
        if not is_number(series.dtype):
            return _text_as_numbers(name, series, role)
        native = series.to_native()
        chunks = (
            native.get_chunks() if hasattr(native, "n_chunks") else getattr(native, "chunks", ())
        )
        if len(chunks) < 2:
            return _numeric_array(series)
        if hasattr(native, "num_chunks"):
            chunks = [nw.dependencies.get_pyarrow().chunked_array([chunk]) for chunk in chunks]
        return Pieces([_numeric_array(nw.from_native(chunk, series_only=True)) for chunk in chunks])

    def target(self, name: str) -> np.ndarray:
        if (plain := self._plain.get(name)) is not None:
            return np.asarray(plain[:])
        series = self.column(name, "target")
        if is_number(series.dtype):
            return _numeric_array(series)
        if series.dtype.is_temporal():
            raise TypeError(f"the target {name!r} holds dates or times: turn it into numbers")
        labels = np.array(series.to_numpy(), object)
        labels[
            series.is_null().to_numpy() | (_as_text(series) == "").fill_null(False).to_numpy()
        ] = None
        return labels


def _arrow_numbers(column: Any) -> np.ndarray | Pieces | None:
    """A column of numbers without nulls, which needs no copy."""
    if column.null_count or str(column.type) not in ("double", "float", "int64", "int32"):
        return None
    pieces = [chunk.to_numpy() for chunk in column.chunks if len(chunk)]
    return Pieces(pieces) if len(pieces) > 1 else pieces[0] if pieces else np.empty(0)


def _polars_floats(column: Any) -> np.ndarray | None:
    plain = column.dtype.is_float() and column.n_chunks() == 1 and not column.null_count()
    return column.to_numpy() if plain else None


def _numeric_array(series: Any) -> np.ndarray:
    array = series.to_numpy()
    return np.asarray(array if array.dtype.kind in "biuf" else series.cast(nw.Float64).to_numpy())


def _as_text(series: Any) -> Any:
    return series if series.dtype == nw.String else series.cast(nw.String)


def _looked_up(series: Any, table: dict[Any, Any], absent: Any, dtype: Any) -> np.ndarray:
    if not table:
        return np.full(len(series), absent)
    found = series.replace_strict(table, default=absent, return_dtype=dtype)
    return np.asarray(found.fill_null(absent).to_numpy())


def _text_as_numbers(name: str, series: Any, role: str) -> np.ndarray:
    """Text may stand for numbers only if it is true, false or empty."""
    series = _as_text(series)
    found = [value for value in series.drop_nulls().unique().to_list() if value]
    if not text.is_truth(found):
        hint = '; for labels, use loss="logistic".' * (role == "target")
        raise ValueError(f"{text.number_as_text(name, sorted(found))}{hint}")
    truth = {value: text.TRUTH[value.casefold()] for value in found}
    return _looked_up(series, truth, np.nan, nw.Float64)


def _level_values(series: Any) -> Any:
    return (
        series.cast(nw.Float64)
        if series.dtype == nw.Boolean
        else series
        if is_number(series.dtype)
        else _as_text(series)
    )


def _is_present(value: Any) -> bool:
    return value not in (None, "") and value == value


def _codes(series: Any, levels: tuple[str, ...]) -> np.ndarray:
    series, place = _level_values(series), {level: code for code, level in enumerate(levels)}
    found = filter(_is_present, series.drop_nulls().unique().to_list())
    codes = {value: place.get(text.level_name(value), _UNKNOWN) for value in found}
    return _looked_up(series, codes, _MISSING, nw.Int32)


def _gaps(values: np.ndarray) -> np.ndarray:
    """Which rows of a column or columns have a missing value."""
    if values.dtype.kind == "O":
        gaps = np.frompyfunc(lambda v: v is None or (v == v) is not True, 1, 1)(values).astype(bool)
    else:
        gaps = values != values
    return np.asarray(gaps.any(axis=1) if gaps.ndim > 1 else gaps)


def _roles(schema: Schema, frame: Frame, chunk: Chunk, labels: bool = True) -> list[Any]:
    """y, weights and offset, from the columns that the schema names or else from the chunk."""
    y, weights, offset = chunk[1:]
    if schema.target:
        targets = [
            frame.target(name) if labels else frame.numbers(name, "target")[:]
            for name in schema.target
        ]
        y = targets[0] if len(targets) == 1 else np.column_stack(targets)
    if schema.weights:
        weights = frame.numbers(schema.weights, "weights column")[:]
    if schema.offset:
        offset = frame.numbers(schema.offset, "offset column")[:]
    roles = {"y": y, "weights": weights, "offset": offset}
    arrays = {role: None if v is None else as_array(v, role) for role, v in roles.items()}
    for role, array in arrays.items():
        if array is not None and array.ndim and len(array) != frame.rows:
            raise ValueError(f"{role} has shape {array.shape}, but X has {frame.rows} rows")
    return list(arrays.values())


def _incomplete(rows: int, columns: list[Any]) -> np.ndarray:
    gaps = np.zeros(rows, bool)
    for column in columns:
        if column is not None and column.dtype.kind in "fO" and getattr(column, "ndim", True):
            gaps |= _gaps(column[:])
    return gaps


def count_levels(schema: Schema, chunk: Chunk) -> dict[str, Counter[str]]:
    """How often each value occurs in the columns of `schema.levels`, in the rows that are kept."""
    frame = Frame(chunk.X)
    columns = {name: _level_values(frame.column(name)) for name in schema.levels}
    if schema.missing == "drop":
        numeric = [frame.numbers(name) for name in schema.numeric]
        gaps = _incomplete(frame.rows, numeric + _roles(schema, frame, chunk))
        for series in columns.values():
            gaps |= _codes(series, ()) == _MISSING
        columns = {name: series[np.flatnonzero(~gaps)] for name, series in columns.items()}
    counts = {}
    for name, series in columns.items():
        tally = series.drop_nulls().alias("value").value_counts().rows()
        counts[name] = Counter({text.level_name(v): n for v, n in tally if _is_present(v)})
    return counts


def _as_one_array(columns: list[Any]) -> Matrix | None:
    """The array that the columns are views of, as in a frame of one dtype."""
    if len(columns) < 2 or not all(type(column) is np.ndarray for column in columns):
        return None
    first, owner = columns[0], columns[0].base
    if owner is None or any(
        c.base is not owner or (c.dtype, c.strides) != (first.dtype, first.strides) for c in columns
    ):
        return None
    addresses = [column.__array_interface__["data"][0] for column in columns]
    if len(steps := {b - a for a, b in itertools.pairwise(addresses)}) > 1:
        return None
    shape, strides = (len(first), len(columns)), (first.strides[0], steps.pop())
    return DenseMatrix(np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False))


def table_batch(schema: Schema, labels: bool, chunk: Chunk, frame: Frame | None = None) -> Batch:
    """A table's rows as a batch. Its target has to be numeric unless it holds `labels`."""
    frame = frame or Frame(chunk.X)
    numeric = [frame.numbers(name) for name in schema.numeric]
    roles, codes = _roles(schema, frame, chunk, labels), []
    dropping = schema.missing == "drop"
    gaps = _incomplete(frame.rows, numeric + roles if dropping else [])
    coded = {name: _codes(frame.column(name), levels) for name, levels in schema.levels.items()}
    for name, values in coded.items():
        gaps |= values == _MISSING
        if not dropping and gaps.any():
            raise missing_cell(name, np.nan, int(gaps.argmax()))
    for name, values in coded.items():
        levels = schema.levels[name]
        if schema.unknown == "error" and (new := (values == _UNKNOWN) & ~gaps).any():
            row = int(new.argmax())
            level = frame.column(name).to_list()[row]
            raise BadRow(
                f"at {{row}}, column {name!r} has the new level {level!r}"
                f'; the model knows {listing(levels)}. With unknown="zero" it contributes nothing.',
                row,
            )
        codes.append(Codes(values - schema.drop_first, len(levels) - schema.drop_first))
    named = schema.target[0] if len(schema.target) == 1 else None, schema.weights, schema.offset
    for column, values in zip(named, roles, strict=True):
        if column and not dropping and values.dtype.kind in "fO" and (empty := _gaps(values)).any():
            raise missing_cell(column, np.nan, int(empty.argmax()))
    kept = np.flatnonzero(~gaps) if gaps.any() else None
    if kept is None and not codes and (joined := _as_one_array(numeric)) and joined.in_place:
        joined.bad_cell = functools.partial(named_cell, schema.numeric)  # type: ignore[method-assign]
        return make_batch(joined, *roles)
    matrix = TableMatrix(schema.numeric, numeric, codes, frame.rows, kept)
    if kept is None:
        return make_batch(matrix, *roles)
    batch = make_batch(matrix, *(v[kept] if v is not None and v.ndim else v for v in roles))
    return dataclasses.replace(batch, kept=kept, dropped=frame.rows - len(kept))
