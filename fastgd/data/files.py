"""Parquet and CSV files, streamed by DuckDB."""

import contextlib
import functools
import glob
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fastgd.data.csv import CSV_OPTIONS, Csv, batch_rows, quoted
from fastgd.data.source import Chunk, Memory, Source
from fastgd.data.stream import Stream
from fastgd.data.tables.schema import Names, refuse_duplicates
from fastgd.errors import import_extra
from fastgd.runtime.threads import thread_count

#: A table of up to this size, on disk and in cells, is read into memory.
_KEPT_BYTES, _KEPT_CELLS = 64 << 20, 8 << 20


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


def _explained(error: Exception, path: str) -> ValueError:
    """DuckDB's account of the fault, without its advice, which names options that we lack."""
    account = re.split(
        r"\n\s*(?:Possible (?:fix|[Ss]olution)|The search space|LINE \d)", str(error)
    )[0]
    lines = [line.strip()[:300] for line in account.splitlines() if line.strip()]
    found = re.search(r'converting column "(.*)"\. Could not convert string "(.*)" to', account)
    if found:
        remedy = (
            f"If {found[2]!r} marks a missing cell, use na_values=[{found[2]!r}]; otherwise state "
            f"decimal= or thousands=, or use categorical=[{found[1]!r}]."
        )
        lines = [f"{lines[0]}: column {found[1]!r} has numbers, but also the text {found[2]!r}."]
    elif path.endswith("Parquet"):
        remedy = ""
    else:
        remedy = (
            "It must be a delimited table, with one kind of line end and the same columns in each "
            "line. You can state its separator=, encoding= or skip_rows=."
        )
    return ValueError(f"cannot read {path}: {' '.join(lines[:4])} {remedy}".strip())


@functools.cache
def _database(process: int, threads: int) -> Any:
    """An empty database, kept since starting one takes longer than a small fit."""
    settings = {
        "threads": threads,
        "temp_directory": "",  # streaming never spills, and nothing may land in the user's folder
        "autoinstall_known_extensions": False,
        "enable_external_file_cache": False,  # it would grow with the file
        "allocator_bulk_deallocation_flush_threshold": "64MB",  # hand freed memory back sooner
        "read_ahead_depth": max(1, threads // 2),  # each step ahead holds a whole row group
    }
    return import_extra("duckdb", "files").connect(config=settings)


def _cursor(stack: contextlib.ExitStack) -> Any:
    """A connection of its own, so that passes and threads do not disturb each other."""
    cursor = stack.enter_context(_database(os.getpid(), thread_count()).cursor())
    cursor.execute("SET enable_progress_bar = false")
    return cursor


class Files:
    """The files that match a pattern, as one table. Temporary files live as long as `stack`."""

    def __init__(
        self,
        pattern: Any,
        options: dict[str, Any],
        as_text: Sequence[str],
        stack: contextlib.ExitStack,
    ) -> None:
        self._duckdb, paths = import_extra("duckdb", "files"), matching_paths(pattern)
        import_extra("pyarrow", "files")
        self._stack, self._database = stack, _cursor(stack)
        #: Whether whole numbers were read as floats.
        self.untyped = not all(map(_is_parquet, paths))
        stated = {name: options[name] for name in CSV_OPTIONS if name in options}
        if stated and not self.untyped:
            raise TypeError(f"{next(iter(stated))}= is for CSV files only")
        self._paths = [
            self._checked(path) if _is_parquet(path) else self._parsed(path, stated, as_text)
            for path in paths
        ]
        with self._reading():
            #: No rows, but every column with its type.
            self.prototype = self._table(self._database).limit(0).to_arrow_table()

    @contextlib.contextmanager
    def _reading(self, what: str = "the Parquet") -> Iterator[None]:
        try:
            yield
        except (self._duckdb.Error, OSError) as error:
            raise _explained(error, what) from None
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # how DuckDB reports Ctrl-C
                raise error.__cause__ from None
            raise

    def _checked(self, path: str) -> str:
        with self._reading(f"{path!r} as Parquet"):
            query = "SELECT name, num_children FROM parquet_schema($1)"
            fields = self._database.execute(query, [glob.escape(path)]).fetchall()[1:]
        if not any(children for _, children in fields):
            refuse_duplicates(name for name, _ in fields)
        return path

    def _parsed(self, path: str, stated: dict[str, Any], as_text: Sequence[str]) -> str:
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="fastgd-"))
        target = os.path.join(folder, "rows.parquet")
        with self._reading(repr(path)):
            Csv(self._database, path, stated).to_parquet(target, as_text)
        return target

    def _table(self, cursor: Any) -> Any:
        return cursor.read_parquet(
            list(map(glob.escape, self._paths)), union_by_name=True, hive_partitioning=False
        )

    def _batches(self, columns: str, count: int) -> Iterator[Chunk]:
        with self._reading(), contextlib.ExitStack() as stack:
            result = self._table(_cursor(stack)).project(columns)
            yield from map(Chunk, result.to_arrow_reader(batch_rows(count)))

    def read(self, columns: list[str]) -> Source:
        """The rows of some columns: in memory if they are few, and otherwise as a stream."""
        names = Names(self.prototype.column_names)
        found = names.find_all(columns, "feature") or names.all[:1]
        listed, most = ", ".join(map(quoted, found)), _KEPT_CELLS // len(found)
        if sum(map(os.path.getsize, self._paths)) <= _KEPT_BYTES:
            with self._reading():
                table = self._table(self._database).project(listed).limit(most).to_arrow_table()
            if len(table) < most:
                return Memory(Chunk(table))
        return Stream(functools.partial(self._batches, listed, len(found)))
