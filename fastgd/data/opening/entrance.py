"""The one entrance for data: it recognises what the user passed, and checks the options for it."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastgd.data.files.options import CSV_OPTIONS
from fastgd.data.opening.rows import Opened, open_arrays, refuse_names
from fastgd.data.opening.table import TABLE_OPTIONS, open_files, open_table
from fastgd.data.recognise import is_dask, is_path, is_series, is_table
from fastgd.data.sources.chunks import Chunks, chunk_stream
from fastgd.data.sources.source import Chunk, framed
from fastgd.data.tables.roles import Purpose
from fastgd.data.tables.schema import Schema
from fastgd.errors import suggestion

_OTHER_OPTIONS = ("weights", "offset", "intercept", "loss", "solver", "max_steps", "classes")


def _refuse_options(options: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
    for name in options:
        if name in allowed:
            continue
        if name in CSV_OPTIONS:
            raise TypeError(f"{name}= is for CSV files only")
        if name in TABLE_OPTIONS:
            raise TypeError(f"{name}= is only for fitting data frames and files, which have names")
        raise TypeError(
            f"there is no option {name!r}.{suggestion(name, [*allowed, *_OTHER_OPTIONS])}"
        )


def _is_one_row(X: Any, known: Schema | None) -> bool:
    """Whether X is a Series that is labelled by the model's columns, and not by rows."""
    return bool(known and is_series(X) and any(name in X.index for name in known.columns))


def open_data(
    data: Chunk,
    options: Mapping[str, Any],
    stack: contextlib.ExitStack,
    known: Schema | None = None,
    purpose: Purpose = Purpose(),  # noqa: B008
) -> Opened:
    """Open X with its y, weights and offset, for as long as `stack` lasts.

    A table's features are those of `known`, or else are worked out from the table and `options`.
    """
    X = data.X
    if type(X) is np.ndarray and not (options or purpose.keys):
        return open_arrays(data, None)
    if options.get("absorb") is not None and not purpose.fitting:
        raise TypeError("absorb= is only for fitting")
    allowed = TABLE_OPTIONS if known is None else ("exposure", "missing", "unknown")
    if is_path(X):
        _refuse_options(options, (*allowed, *CSV_OPTIONS))
        files = open_files(data, options, known, stack)
        return open_table(data, files, None, options, known, purpose)
    stream = chunk_stream(X) if isinstance(X, Chunks) else None
    data = framed(data._replace(X=X.to_dict()) if _is_one_row(X, known) else data)
    prototype = stream.first().X if stream else framed(Chunk(X._meta)).X if is_dask(X) else data.X
    _refuse_options(options, allowed if is_table(prototype) else ("exposure",))
    if not is_table(prototype):
        refuse_names(purpose.keys)
        return open_arrays(data, stream, options.get("exposure"))
    return open_table(data, prototype, stream, options, known, purpose)
