"""Parquet files as one table, streamed by PyArrow. A CSV file is first turned into one."""

import contextlib
import functools
import glob
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fastgd.data.csv import CSV_OPTIONS, batch_rows, csv_to_parquet
from fastgd.data.source import Chunk, Memory, Source
from fastgd.data.stream import Stream
from fastgd.data.tables.schema import Names, common_spellings, refuse_duplicates
from fastgd.errors import import_extra
from fastgd.runtime.threads import thread_count

#: Columns that take up to this much, at eight bytes a cell and as stored, are read into memory.
_KEPT_BYTES = 256 << 20
#: Smaller files are not worth waking threads for, or reading in pieces.
_SMALL_BYTES = 1 << 20
#: How pandas saves row labels that have no name. They are no part of the table.
_ROW_LABELS = re.compile(r"__index_level_\d+__")


def matching_paths(pattern: Any) -> list[str]:
    if isinstance(pattern, list | tuple):
        return [path for each in pattern for path in matching_paths(each)]
    pattern = os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        raise ValueError(
            f"{pattern!r} is a folder: name its files, as in {pattern + '/*.parquet'!r}"
        )
    found = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not found:
        raise FileNotFoundError(f"no file matches {pattern!r}")
    return [os.path.abspath(path) for path in found]


def _is_parquet(path: str) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq", ".parq")


class Files:
    """The files that match a pattern, as one table. Temporary files live as long as `stack`."""

    def __init__(
        self,
        pattern: Any,
        options: dict[str, Any],
        as_text: Sequence[str],
        stack: contextlib.ExitStack,
    ) -> None:
        self._arrow, paths = import_extra("pyarrow", "files"), matching_paths(pattern)
        self._parquet = import_extra("pyarrow.parquet", "files")
        #: Whether whole numbers were read as floats.
        self.untyped = not all(map(_is_parquet, paths))
        stated = {name: options[name] for name in CSV_OPTIONS if name in options}
        if stated and not self.untyped:
            raise TypeError(f"{next(iter(stated))}= is for CSV files only")
        #: A single file's footer, which takes as long to parse as a small file's rows.
        self._footer = None
        #: Each Parquet file, with its own spelling of each column's name.
        self._files: list[tuple[str, dict[str, str]]] = []
        spellings: dict[str, str] = {}
        schemas, self._rows, self._bytes = [], 0, 0
        for path in paths:
            if not _is_parquet(path):
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fastgd-"))
                path = csv_to_parquet(path, os.path.join(folder, "rows.parquet"), stated, as_text)
            with self._opened(path) as file:
                schemas.append(file.schema_arrow)
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                self._bytes += sum(group.total_byte_size for group in groups)
                self._rows += file.metadata.num_rows
                self._footer = file.metadata if len(paths) == 1 else None
            refuse_duplicates(own := schemas[-1].names)
            common = common_spellings(own, spellings) if len(paths) > 1 else own
            if common != own:
                schemas[-1] = self._arrow.schema(
                    map(self._arrow.Field.with_name, schemas[-1], common)
                )
            self._files.append((path, dict(zip(common, own, strict=True))))
        self._schema = self._common(schemas)
        #: No rows, but every column with its type.
        self.prototype = self._arrow.Table.from_batches([], self._schema)

    def _common(self, schemas: list[Any]) -> Any:
        try:
            schema = (
                schemas[0]
                if len(schemas) == 1
                else self._arrow.unify_schemas(schemas, promote_options="permissive")
            )
        except self._arrow.ArrowException as error:
            raise ValueError(f"the files do not agree on a column's type: {error}") from None
        for name in filter(_ROW_LABELS.fullmatch, schema.names):
            schema = schema.remove(schema.get_field_index(name))
        return schema

    @contextlib.contextmanager
    def _opened(self, path: str, footer: Any = None) -> Iterator[Any]:
        """With a buffer, memory does not depend on the size of the file's row groups."""
        try:
            buffer = 1 << 16 if os.path.getsize(path) > _KEPT_BYTES else 0
            with self._parquet.ParquetFile(
                path, metadata=footer, buffer_size=buffer, pre_buffer=False
            ) as file:
                yield file
        except (self._arrow.ArrowException, OSError) as error:
            raise ValueError(f"cannot read {path!r} as Parquet: {error}") from None

    def _tables(self, columns: list[str], rows: int | None) -> Iterator[Any]:
        """`rows` at a time, or whole files. A column that a file lacks has missing cells."""
        arrow, threads = self._arrow, thread_count() > 1 and self._bytes > _SMALL_BYTES
        for path, spelling in self._files:
            own = {spelling[name]: name for name in columns if name in spelling}
            with self._opened(path, None if rows else self._footer) as file:
                tables: Iterator[Any]
                if not file.num_row_groups:  # which older versions of PyArrow refuse to read
                    yield self.prototype.select(columns)
                    continue
                if rows:
                    batches = file.iter_batches(rows, columns=list(own), use_threads=threads)
                    tables = (arrow.Table.from_batches([batch]) for batch in batches)
                else:
                    tables = iter([file.read(list(own), use_threads=threads)])
                for table in tables:
                    if len(self._files) > 1:
                        both = self.prototype.select(columns), table.rename_columns(own)
                        table = arrow.concat_tables(both, promote_options="permissive")
                    yield table

    def _chunks(self, columns: list[str]) -> Iterator[Chunk]:
        return map(Chunk, self._tables(columns, batch_rows(len(columns))))

    def read(self, columns: list[str]) -> Source:
        """The rows of some columns: in memory if they are few, and otherwise as a stream."""
        names = Names(self._schema.names)
        found = names.find_all(columns, "feature") or names.all[:1]
        stored = self._bytes * len(found) / len(names.all)
        if max(8 * self._rows * len(found), stored) > _KEPT_BYTES:
            return Stream(functools.partial(self._chunks, found))
        return Memory(Chunk(self._arrow.concat_tables(self._tables(found, None))))
