"""Telling the kinds of data apart, without importing the packages that they come from."""

import os
from typing import Any


def _made_by(value: Any, *packages: str) -> bool:
    return any(kind.__module__.partition(".")[0] in packages for kind in type(value).__mro__)


def is_frame(value: Any) -> bool:
    return _made_by(value, "pandas", "polars", "pyarrow") and hasattr(type(value), "columns")


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and hasattr(type(value), "to_delayed")


def is_path(value: Any) -> bool:
    if isinstance(value, list | tuple) and value:
        return all(isinstance(item, os.PathLike) for item in value)
    return isinstance(value, str | os.PathLike)
