"""From a table's columns to a batch, as a schema says."""

import functools
import itertools
from collections import Counter
from typing import Any

import numpy as np

from fastgd.data.arrays import as_array
from fastgd.data.batch import Batch, make_batch
from fastgd.data.frames.coded import as_list
from fastgd.data.frames.frame import Frame, Kind
from fastgd.data.matrices.matrix import DenseMatrix, Matrix
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.coded_matrix import CodedMatrix, float64_columns
from fastgd.data.tables.coding import level_places, numbers_of
from fastgd.data.tables.levels import (
    MISSING,
    NO_LEVEL,
    UNKNOWN,
    Levels,
    is_missing,
    level_name,
)
from fastgd.data.tables.matrix import TableMatrix, missing_cell, named_cell
from fastgd.data.tables.schema import Schema
from fastgd.data.terms.derived import derived
from fastgd.errors import BadRow, listing


def _labels_of(frame: Frame, name: str) -> np.ndarray:
    """A column of labels in their own type, with None or NaN for what is missing."""
    if Kind.TIME in frame.kinds(name):
        raise TypeError(f"the target {name!r} holds dates or times: turn it into numbers")
    plain = frame.numbers(name)
    if plain is not None and not _gaps(whole := plain[:]).any():
        return whole
    coded = frame.coded(name)
    labels = [value if level_name(value) else None for value in as_list(coded.values)]
    return coded.mapped(labels, None, object)


def _gaps(values: np.ndarray) -> np.ndarray:
    """Which rows of a column or columns have a missing value."""
    if values.dtype.kind != "O":
        gaps = values != values
    elif set(map(type, values.flat)) <= {str, int, bool, type(None)}:
        gaps = np.equal(values, None)  # type: ignore[call-overload]
    else:
        gaps = np.frompyfunc(is_missing, 1, 1)(values).astype(bool)
    return np.asarray(gaps.any(axis=1) if gaps.ndim > 1 else gaps)


def with_exposure(offset: Any, exposure: Any, weights: Any = None) -> Any:
    """The offset plus the exposure's logarithm. A row without weight may have none."""
    if isinstance(exposure, np.ndarray) and (empty := np.atleast_1d(exposure <= 0)).any():
        if (counted := empty & _has_weight(weights)).any():
            row = int(counted.argmax())
            raise BadRow(
                f"at {{row}} the exposure is {exposure.flat[row]:g}, but must be above 0", row
            )
        exposure = np.where(empty, 1.0, exposure)
    logarithm = np.log(exposure, dtype=float)
    return logarithm if offset is None else logarithm + offset


def _roles(schema: Schema, labels: bool, chunk: Chunk) -> list[Any]:
    """y, weights and offset, from the columns that the schema names or else from the chunk."""
    frame, y, weights, offset = chunk
    if schema.target:
        targets = [
            _labels_of(frame, name) if labels else numbers_of(frame, name, "target")[:]
            for name in schema.target
        ]
        y = targets[0] if len(targets) == 1 else np.column_stack(targets)
    if schema.weights:
        weights = numbers_of(frame, schema.weights, "weights column")[:]
    if schema.offset:
        offset = numbers_of(frame, schema.offset, "offset column")[:]
    roles = {"y": y, "weights": weights, "offset": offset}
    arrays = {role: None if v is None else as_array(v, role) for role, v in roles.items()}
    for role, array in arrays.items():
        if array is not None and array.ndim and len(array) != frame.rows:
            raise ValueError(f"{role} has shape {array.shape}, but X has {frame.rows} rows")
    if schema.exposure:
        exposure = numbers_of(frame, schema.exposure, "exposure column")[:]
        arrays["offset"] = with_exposure(arrays["offset"], exposure, arrays["weights"])
    return list(arrays.values())


def _role_names(schema: Schema) -> list[str]:
    return [
        ", ".join(schema.target) or "y",
        schema.weights or "weights",
        schema.offset or schema.exposure or "offset",
    ]


def _incomplete(schema: Schema, frame: Frame, roles: list[Any]) -> tuple[np.ndarray, Counter[str]]:
    """Which rows have a missing cell, and how many such cells each column has."""
    gaps, blame = np.zeros(frame.rows, bool), Counter[str]()

    def add(name: str, own: np.ndarray) -> None:
        if count := int(np.count_nonzero(own)):
            np.logical_or(gaps, own, out=gaps)
            blame[name] += count

    filled = schema.missing == "fill"  # then only a missing target drops a row
    columns = ((name, numbers_of(frame, name)) for name in schema.numeric if not filled)
    named = list(zip(_role_names(schema), roles, strict=True))
    for name, column in itertools.chain(columns, named[: 1 if filled else None]):
        if column is not None and column.dtype.kind in "fO" and getattr(column, "ndim", True):
            add(name, _gaps(column[:]))
    for name in () if filled else schema.parts | schema.factors:
        coded = frame.coded(name)
        listed = [] if isinstance(coded.values, np.ndarray) else coded.values
        empty = [level_name(value) is None for value in listed]
        add(name, coded.mapped(empty, True, bool) if any(empty) else coded.codes < coded.lowest)
    return gaps, blame


def _has_weight(weights: np.ndarray | None) -> Any:
    """A mask or one boolean. Weights that are not valid count here, and are refused later."""
    return True if weights is None else weights.reshape(-1) != 0 if weights.ndim else weights != 0


def row_weights(schema: Schema, chunk: Chunk) -> np.ndarray:
    """(rows,), or one number for all."""
    only_weights = Schema((), {}, weights=schema.weights)
    weights = _roles(only_weights, False, Chunk(chunk.X, weights=chunk.weights))[1]
    return np.ones(()) if weights is None else weights.reshape(-1) if weights.ndim else weights


def counted_rows(schema: Schema, labels: bool, chunk: Chunk) -> np.ndarray | None:
    """A mask of the rows that will count in a fit, or None if all do."""
    if schema.missing != "error":
        roles = _roles(schema, labels, chunk)
        return ~_incomplete(schema, chunk.X, roles)[0] & _has_weight(roles[1])  # type: ignore[no-any-return]
    return (
        None
        if np.all(mask := _has_weight(row_weights(schema, chunk)))
        else np.ones(chunk.X.rows, bool) & mask
    )


def _write_codes(
    schema: Schema, frame: Frame, name: str, levels: Levels, used: Any, out: np.ndarray
) -> None:
    """Each row's code, as `Table` has them. Only the column's few values are looked up.

    Raises for a missing cell, or for a new level in one of the `used` rows.
    """
    coded = frame.coded(name)
    found, missing = level_places(schema, coded, levels)
    places = np.append(found, missing)
    places = np.where(places >= 0, places + (not levels.has_base), places * (places != NO_LEVEL))
    if coded.recode(places[:-1], places[-1], out) >= 0:
        return
    codes = coded.mapped(found, missing, np.int32)
    if schema.missing != "drop" and (empty := codes == MISSING).any():
        raise missing_cell(name, np.nan, int(empty.argmax()))
    if schema.unknown == "error" and (new := (codes == UNKNOWN) & used).any():
        raise BadRow(
            f"at {{row}}, column {name!r} has the new level {coded.value_at(int(new.argmax()))!r}; "
            f'the model knows {listing(levels.names)}. With unknown="zero" it '
            "contributes nothing.",
            int(new.argmax()),
        )


def _with_codes(
    numbers: TableMatrix, factors: dict[str, Levels], schema: Schema, frame: Frame, used: Any
) -> CodedMatrix:
    matrix, kept = CodedMatrix(numbers, [own.columns for own in factors.values()]), numbers.kept
    for (name, levels), out in zip(factors.items(), matrix.codes, strict=True):
        every = out if kept is None else np.empty(frame.rows, out.dtype)
        _write_codes(schema, frame, name, levels, used, every)
        if kept is not None:
            every.take(kept, out=out, mode="clip")
    return matrix


def key_matrix(
    keys: dict[str, Levels], frame: Frame, kept: np.ndarray | None, used: Any = True
) -> CodedMatrix:
    """As `Batch.keys`. Each of the `used` rows has to be in a group."""
    lenient = Schema((), {}, missing="drop", unknown="zero")
    matrix = _with_codes(float64_columns((), (), frame.rows, kept), keys, lenient, frame, True)
    used = used if kept is None or not np.ndim(used) else used[kept]
    for name, codes in zip(keys, matrix.codes, strict=True):
        if not codes.all() and (empty := (codes == 0) & used).any():
            row = int(empty.argmax() if kept is None else kept[empty.argmax()])
            raise BadRow(f"at {{row}}, {name!r} does not say which group the row is in", row)
    return matrix


def _cells_of(frame: Frame, name: str) -> np.ndarray:
    coded = frame.coded(name)
    return coded.mapped(np.fromiter(as_list(coded.values), object), None, object)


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


def table_batch(schema: Schema, labels: bool, chunk: Chunk) -> Batch:
    """A table's rows as a batch. Its target has to be numeric unless it holds `labels`."""
    frame: Frame = (chunk := derived(schema, chunk)).X
    numeric = [numbers_of(frame, name) for name in schema.numeric]
    roles, kept, blame = _roles(schema, labels, chunk), None, Counter[str]()
    frame.encode(coded := schema.factors | schema.keys | schema.parts)
    used = _has_weight(roles[1]) if coded else True
    if schema.missing != "error":
        gaps, blame = _incomplete(schema, frame, roles)
        kept, used = np.flatnonzero(~gaps) if blame else None, used & ~gaps
    for name in schema.parts.keys() - schema.factors.keys():  # only for their errors
        _write_codes(schema, frame, name, schema.parts[name], used, np.empty(frame.rows, np.uint32))
    matrix: Matrix
    if schema.factors:
        numbers = float64_columns(schema.numeric, numeric, frame.rows, kept)
        matrix = _with_codes(numbers, schema.factors, schema, frame, used)
    elif kept is None and (joined := _as_one_array(numeric)) and joined.in_place:
        joined.bad_cell = functools.partial(named_cell, schema.numeric)  # type: ignore[method-assign]
        matrix = joined
    else:
        matrix = TableMatrix(schema.numeric, numeric, frame.rows, kept)
    named = (
        schema.target[0] if len(schema.target) == 1 else None,
        schema.weights,
        schema.offset or schema.exposure,
    )
    for column, values in zip(named, roles, strict=True):
        checked = column and schema.missing != "drop" and values.dtype.kind in "fO"
        if not checked or (schema.missing == "fill" and values is roles[0]):
            continue
        if values.dtype.kind == "f" and not np.isnan(values.min(initial=0)):  # with no mask
            continue
        if (empty := _gaps(values) & (used if schema.missing == "fill" else True)).any():
            raise missing_cell(str(column), np.nan, int(empty.argmax()))
    if kept is not None:
        roles = [v[kept] if v is not None and v.ndim else v for v in roles]
    batch = make_batch(matrix, *roles)
    batch.carried = {name: _cells_of(chunk.X, name) for name in schema.carried}
    batch.kept, batch.dropped, batch.blame = kept, frame.rows - batch.rows, blame
    batch.keys = key_matrix(schema.keys, frame, kept, used) if schema.keys else None
    return batch
