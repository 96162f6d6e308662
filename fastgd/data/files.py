"""Parquet and CSV files, streamed by DuckDB. A CSV is parsed once, into a temporary Parquet file."""

import contextlib
import functools
import glob
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fastgd.data.source import Chunk, Source
from fastgd.data.stream import Stream
from fastgd.data.tables.schema import Names, refuse_duplicates
from fastgd.errors import import_extra
from fastgd.runtime.threads import thread_count

#: Our options for CSV, and DuckDB's names for them.
CSV_OPTIONS = {
    "separator": "delim",
    "decimal": "decimal_separator",
    "thousands": "thousands",
    "encoding": "encoding",
    "header": "header",
    "skip_rows": "skip",
    "na_values": "nullstr",
}
_BATCH_CELLS = 4 << 20
#: A table of up to this many cells is kept in memory after its first pass.
_KEPT_CELLS = 16 << 20


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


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
        remedy = "It must be a delimited table: state its separator=, encoding= or skip_rows=."
    return ValueError(f"cannot read {path}: {' '.join(lines[:4])} {remedy}".strip())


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
        self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fastgd-"))
        settings = {
            "threads": thread_count(),
            "temp_directory": self._folder,
            "autoinstall_known_extensions": False,
            "enable_external_file_cache": False,  # it would grow with the file
        }
        self._database = stack.enter_context(self._duckdb.connect(config=settings))
        self._database.execute("SET enable_progress_bar = false")
        #: Whether whole numbers were read as floats.
        self.untyped = not all(map(_is_parquet, paths))
        stated = {CSV_OPTIONS[name]: options[name] for name in CSV_OPTIONS if name in options}
        if stated and not self.untyped:
            raise TypeError(
                f"{next(n for n in CSV_OPTIONS if n in options)}= is for CSV files only"
            )
        if "nullstr" in stated:
            markers = stated["nullstr"]
            stated["nullstr"] = [
                "",
                *([markers] if isinstance(markers, str) else map(str, markers)),
            ]
        self._parquet = [
            self._checked(path) if _is_parquet(path) else self._parsed(path, stated, as_text, index)
            for index, path in enumerate(paths)
        ]
        with self._reading():
            #: No rows, but every column with its type.
            self.prototype = self._table().limit(0).to_arrow_table()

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
        return glob.escape(path)

    def _parsed(self, path: str, stated: dict[str, Any], as_text: Sequence[str], index: int) -> str:
        # Without an integer type, a decimal after any number of whole numbers is read as it is.
        options = {"auto_type_candidates": ["DOUBLE", "VARCHAR"], "comment": "", **stated}
        options["hive_partitioning"] = False

        def query(sql: str, **more: Any) -> Any:
            arguments = {**options, **more}
            call = "$path, " + ", ".join(f"{name} = ${name}" for name in arguments)
            return self._database.execute(
                sql.replace("<file>", call, 1), {"path": glob.escape(path), **arguments}
            )

        with self._reading(repr(path)):
            sniffed = "SELECT Columns, HasHeader, SkipRows, Delimiter FROM sniff_csv(<file>)"
            columns, has_header, skip, separator = query(sniffed).fetchone()
            names = [column["name"] for column in columns]
            if len(names) == 1 and "delim" not in stated and columns[0]["type"] != "DOUBLE":
                raise ValueError(
                    f"{path!r} is not a delimited table: no comma, semicolon, tab or bar divides its "
                    "lines into equal columns. State its separator=, or save it as CSV or Parquet."
                )
            if skip and not has_header and "skip" not in stated:
                raise ValueError(
                    f"the first {skip} lines of {path!r} do not have the columns of the rest. "
                    f"If they are not data, use skip_rows={skip}."
                )
            if has_header:  # DuckDB would rename duplicates
                first = "SELECT * FROM read_csv(<file>) LIMIT 1"
                raw = query(first, header=False, all_varchar=True, skip=skip, delim=separator)
                refuse_duplicates(name.strip() for name in raw.fetchone() if name)
            types = {column["name"]: column["type"] for column in columns}
            types |= dict.fromkeys((Names(names).find(n, "feature") for n in as_text), "VARCHAR")
            cells = [
                f"trim({_name(name)}) AS {_name(name)}" if kind == "VARCHAR" else _name(name)
                for name, kind in types.items()
            ]
            empty = " AND ".join(f"{_name(name)} IS NULL" for name in names)
            target = os.path.join(self._folder, f"{index}.parquet")
            literal = "'" + target.replace("'", "''") + "'"
            query(
                f"COPY (FROM read_csv(<file>) SELECT {', '.join(cells)} "
                f"WHERE NOT ({empty if len(names) > 1 else 'false'})) TO {literal} "
                f"(FORMAT parquet, COMPRESSION uncompressed, ROW_GROUP_SIZE {_batch_rows(len(names))})",
                types=types,
            )
        return glob.escape(target)

    def _table(self) -> Any:
        cursor = self._database.cursor()  # of its own, so that passes do not disturb each other
        cursor.execute("SET enable_progress_bar = false")
        return cursor.read_parquet(self._parquet, union_by_name=True, hive_partitioning=False)

    def _batches(self, columns: list[str], kept: list[Chunk]) -> Iterator[Chunk]:
        if kept:
            yield from kept
            return
        seen, cells = [], 0
        with self._reading():
            result = self._table().project(", ".join(map(_name, columns)))
            for batch in result.to_arrow_reader(_batch_rows(len(columns))):
                cells += batch.num_rows * len(columns)
                seen = [*seen, Chunk(batch)] if cells <= _KEPT_CELLS else []
                yield Chunk(batch)
        kept.extend(seen)

    def read(self, columns: list[str]) -> Source:
        """The rows of some columns."""
        names = Names(self.prototype.column_names)
        found = names.find_all(columns, "feature") or names.all[:1]
        return Stream(functools.partial(self._batches, found, []))


def _batch_rows(columns: int) -> int:
    return max(2048, min(_BATCH_CELLS // columns, 1 << 19))
