"""Writing predictions as CSV or Parquet."""

import contextlib
import io
import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastgd.api.atomic import replacing
from fastgd.errors import import_extra

#: A batch of rows, as a list of columns.
type Columns = list[np.ndarray]


def _cell(value: Any) -> str:
    """A CSV cell. An apostrophe keeps text that a spreadsheet would run as a formula inert."""
    if not isinstance(value, str):
        return '""' if value is None or value != value else str(value)
    if value.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[-+]?\d+(\.\d+)?", value
    ):
        value = "'" + value
    return '"' + value.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', value) else value


def _cells(column: np.ndarray) -> list[str]:
    values = column.tolist()
    if column.dtype.kind == "f" and not np.isnan(column).any():
        return list(map(repr, values))
    spelt = {value: _cell(value) for value in set(values) if value == value}
    return [spelt.get(value, '""') for value in values]


def write_csv(path: str | None, heads: list[str], batches: Iterable[Columns]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # as in a file, so that no label loses a letter
    with replacing(path) if path else contextlib.nullcontext(sys.stdout) as stream:
        header = ",".join(map(_cell, heads)) + "\n"
        for columns in batches:  # the header waits, so that an early error leaves no output
            lines = map(",".join, zip(*map(_cells, columns), strict=True))
            stream.write(header + "\n".join([*lines, ""]))
            header = ""
        stream.write(header)
        stream.flush()


def write_parquet(path: str, heads: list[str], batches: Iterable[Columns]) -> None:
    arrow, parquet = import_extra("pyarrow", "files"), import_extra("pyarrow.parquet", "files")
    with replacing(path) as stream, contextlib.ExitStack() as stack:
        writer = None
        for columns in batches:
            table = arrow.table([arrow.array(own, from_pandas=True) for own in columns], heads)
            if writer is None:  # a column without any value so far is taken for text
                fields = [
                    own.with_type(arrow.string()) if own.type == arrow.null() else own
                    for own in table.schema
                ]
                writer = stack.enter_context(
                    parquet.ParquetWriter(stream.buffer, arrow.schema(fields))
                )
            writer.write_table(table.cast(writer.schema))
        if writer is None:
            parquet.write_table(arrow.table([[]] * len(heads), heads), stream.buffer)
