"""Turning what users pass into NumPy arrays, with errors that name the argument."""

import sys
from typing import Any

import numpy as np

from fastgd.errors import BadRow


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # if it was never imported, nothing is sparse
    return sparse is not None and bool(sparse.issparse(value))


def bad_cell(name: str, fault: str, index: tuple[int, ...]) -> BadRow:
    column = f", column {index[1]}" if len(index) > 1 else ""
    return BadRow(f"{name} has {fault} at {{row}}{column}", index[0] if index else 0)


def first_true(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))


def as_array(value: Any, name: str) -> np.ndarray:
    """An array of any dtype, without a copy where `value` is one already."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise bad_cell(name, "a masked value", first_true(np.ma.getmaskarray(value)))
    if value is None or is_sparse(value):
        raise TypeError(f"{name} must be a dense array, not {type(value).__name__}")
    if hasattr(getattr(value, "type", None), "index_type"):
        value = value.cast(value.type.value_type)  # NumPy would fill a dictionary's missing cells
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: its rows differ in length") from error


def as_numbers(value: Any, name: str) -> np.ndarray:
    """An array of booleans, integers or floats."""
    array = as_array(value, name)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind != "O" or array.ndim == 0:
        found = {"U": "text", "S": "text", "T": "text", "O": type(value).__name__}
        raise TypeError(
            f"{name} must hold real numbers, not {found.get(array.dtype.kind, array.dtype)}"
        )
    for index, cell in np.ndenumerate(array):
        if isinstance(cell, str | bytes | complex) or not hasattr(cell, "__float__"):
            raise bad_cell(name, f"{cell!r}, which is not a number,", index)
    return array.astype(np.float64)


def as_vector(array: np.ndarray, name: str, length: int, counted: str) -> np.ndarray:
    """`array` as (length,), from that shape or an n × 1 column."""
    if array.shape == (length,):
        return array
    if array.shape == (length, 1):
        return array[:, 0]
    raise ValueError(
        f"{name} has shape {array.shape}, but needs {length} values: one for each {counted}"
    )


def refuse_non_finite(array: np.ndarray, name: str) -> None:
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        index = first_true(~finite)
        raise bad_cell(name, describe(array[index]), index)


def describe(value: float) -> str:
    """A value that is not finite, in words."""
    return "a missing value (NaN)" if np.isnan(value) else f"an infinity ({value})"
