"""Telling the kinds of data apart, without importing the packages that they come from."""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from fastgd.data.frames.frame import Frame
from fastgd.data.frames.records import Records

_READERS = {
    "pandas": ("pandas", "PandasFrame"),
    "polars": ("polars", "PolarsFrame"),
    "pyarrow": ("arrow", "ArrowFrame"),
}


def _library(value: Any) -> str | None:
    """`__class__` sees through a proxy, such as formulaic's design matrix."""
    packages = (kind.__module__.partition(".")[0] for kind in value.__class__.__mro__)
    return next((package for package in packages if package in _READERS), None)


def is_data_frame(value: Any) -> bool:
    return _library(value) is not None and hasattr(value.__class__, "columns")


def is_series(value: Any) -> bool:
    return _library(value) == "pandas" and hasattr(value.__class__, "to_frame")


def is_table(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(record, Mapping) for record in value)
    # One of SciPy's sparse formats is a dict too.
    plain = isinstance(value, Mapping) and not hasattr(value, "shape")
    return plain or isinstance(value, Frame) or is_data_frame(value)


def as_frame(table: Any) -> Frame:
    if isinstance(table, Frame):
        return table
    if not (library := _library(table)):
        return Records(table)
    module, name = _READERS[library]
    reader = getattr(importlib.import_module(f"fastgd.data.frames.{module}"), name)
    return reader(getattr(table, "__wrapped__", table))  # type: ignore[no-any-return]


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and hasattr(type(value), "to_delayed")


def is_path(value: Any) -> bool:
    paths = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def refuse_reordered(X: Any, **others: Any) -> None:
    """Rows are paired by position, which is a mistake if pandas labels them in another order."""
    if _library(X) != "pandas" or not hasattr(X, "index"):
        return
    for name, values in others.items():
        if _library(values) != "pandas" or not hasattr(values, "index"):
            continue
        mine, theirs = X.index, values.index
        if len(mine) != len(theirs) or mine.nlevels != theirs.nlevels or mine.equals(theirs):
            continue
        if mine.isin(theirs).all() and theirs.isin(mine).all():
            raise ValueError(
                f"X and {name} have the same labels in their index, but in another order. Sort "
                f"them alike, or pass {name}.to_numpy() to pair the rows by position."
            )
