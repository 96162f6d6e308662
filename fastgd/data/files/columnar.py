"""Parquet and Feather files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import ipc, parquet

from fastgd.data.files.file import File, Reader
from fastgd.data.frames.arrow import pandas_notes
from fastgd.runtime.threads import thread_count

#: A smaller file is not worth waking threads for.
_SMALL_BYTES = 1 << 20
_BATCH_CELLS = 1 << 22
#: Read through a buffer, a streamed file's memory does not depend on the size of its row groups.
#: Each column has one, of its share of the first size, between the other two.
_BUFFERS_BYTES, _LEAST_BUFFER, _MOST_BUFFER = 32 << 20, 1 << 16, 1 << 20


def _batch_rows(columns: int) -> int:
    """Each column of a batch costs some microseconds, so a wide table's batches are larger."""
    rows = min(max(_BATCH_CELLS // columns, 1 << 15), 4 * _BATCH_CELLS // columns)
    return max(2048, min(rows, 1 << 19))


class _Columnar(Reader):
    def __init__(self, schema: Any, rows: int, stored_bytes: int) -> None:
        self._schema, self._rows, self._bytes = schema, rows, stored_bytes
        self.names = schema.names
        self.labels = self.index = pandas_notes(schema)[0]

    def prototype(self, columns: list[str]) -> Any:
        return pa.Table.from_batches([], self._schema).select(columns)

    def size(self, columns: list[str]) -> int:
        return len(columns) * max(8 * self._rows, self._bytes // max(1, len(self.names)))


class Parquet(_Columnar):
    def __init__(self, file: File, alone: bool) -> None:
        """A footer takes as long to parse as a small file's rows, so it is kept if `alone`."""
        self.file, self._footer = file, None
        with self._opened(0) as opened:
            footer = opened.metadata
            groups = map(footer.row_group, range(footer.num_row_groups))
            stored = sum(group.total_byte_size for group in groups)
            super().__init__(opened.schema_arrow, footer.num_rows, stored)
        self._footer = footer if alone else None

    @contextlib.contextmanager
    def _opened(self, buffer: int) -> Iterator[Any]:
        with self.file.reading("Parquet"), self.file.stored() as source:
            footer = None if buffer else self._footer
            yield parquet.ParquetFile(source, metadata=footer, buffer_size=buffer, pre_buffer=False)

    def tables(self, columns: list[str], whole: bool) -> Iterator[Any]:
        threads = thread_count() > 1 and self._bytes > _SMALL_BYTES
        if not self._rows:
            return
        buffer = min(max(_BUFFERS_BYTES // len(columns), _LEAST_BUFFER), _MOST_BUFFER)
        with self._opened(0 if whole else buffer) as opened:
            if whole:
                yield opened.read(columns, use_threads=threads)
                return
            rows = _batch_rows(len(columns))
            for batch in opened.iter_batches(rows, columns=columns, use_threads=threads):
                self.file.refuse_change()
                yield pa.Table.from_batches([batch])


class Feather(_Columnar):
    def __init__(self, file: File) -> None:
        self.file = file
        with file.reading("Feather"), file.stored() as source:
            schema = ipc.open_file(source).schema
            first = ipc.open_file(source, options=ipc.IpcReadOptions(included_fields=[0]))
            rows = sum(len(first.get_batch(at)) for at in range(first.num_record_batches))
            super().__init__(schema, rows, source.size())

    def tables(self, columns: list[str], whole: bool) -> Iterator[Any]:
        wanted = ipc.IpcReadOptions(included_fields=list(map(self.names.index, columns)))
        with self.file.reading("Feather"), self.file.stored() as source:
            opened = ipc.open_file(source, options=wanted)
            for at in range(opened.num_record_batches):
                yield pa.Table.from_batches([opened.get_batch(at)])


def columnar_reader(file: File, alone: bool) -> Reader | None:
    """Tools name these files in many ways, so the first bytes decide. None for a text file."""
    with file.stored() as source:
        magic = source.read(6)
    suffix = Path(file.path).suffix.lower()
    if magic.startswith(b"PAR1\x15") or suffix in (".parquet", ".pq", ".parq"):
        return Parquet(file, alone)
    return Feather(file) if magic == b"ARROW1" or suffix == ".feather" else None
