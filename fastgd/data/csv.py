"""Parsing a CSV file once, with DuckDB, into a Parquet file that passes can read quickly."""

import functools
import glob
import os
import re
from collections.abc import Sequence
from typing import Any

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
_BATCH_CELLS, _MOST_TITLE_LINES = 1 << 22, 20
_SPACED_NUMBERS = re.compile(r"\s*([-+]?[\d.:]+\s+){3}")


def batch_rows(columns: int) -> int:
    """Each column of a batch costs some microseconds, so a wide table's batches are larger."""
    rows = min(max(_BATCH_CELLS // columns, 1 << 15), 4 * _BATCH_CELLS // columns)
    return max(2048, min(rows, 1 << 19))


def _quoted(name: str) -> str:
    """A column's name in SQL."""
    return '"' + name.replace('"', '""') + '"'


class _Csv:
    def __init__(self, database: Any, path: str, stated: dict[str, Any]) -> None:
        if not os.path.getsize(path):
            raise ValueError(f"{path!r} is empty")
        self._database, self._path, self._stated = database, path, stated
        # With no integer type, a decimal after any number of whole numbers is read as it is.
        self._options = {
            "auto_type_candidates": ["DOUBLE", "VARCHAR"],
            "comment": "",
            "hive_partitioning": False,
        }
        self._options |= {CSV_OPTIONS[name]: value for name, value in stated.items()}
        if "na_values" in stated:
            markers = stated["na_values"]
            self._options["nullstr"] = [
                "",
                *map(str, [markers] if isinstance(markers, str) else markers),
            ]

    def _query(self, sql: str, **more: Any) -> Any:
        """Run `sql`, whose first "<file>" stands for the path and the options, as parameters."""
        options = self._options | more
        call = ", ".join(["$path", *(f"{name} = ${name}" for name in options)])
        return self._database.execute(
            sql.replace("<file>", call, 1), {"path": glob.escape(self._path), **options}
        )

    def _types(self) -> dict[str, str]:
        """Each column's type. Raises where the layout that DuckDB finds would misread the file."""
        for _ in range(_MOST_TITLE_LINES):
            sniffed = self._query(
                "SELECT Columns, HasHeader, SkipRows, Delimiter FROM sniff_csv(<file>)"
            )
            columns, has_header, skip, separator = sniffed.fetchone()
            raw = {"header": False, "all_varchar": True, "skip": skip, "delim": separator}
            first = list(self._query("FROM read_csv(<file>) LIMIT 1", **raw).fetchone() or ())
            cells = [cell.strip() for cell in first if cell]
            # Spreadsheets pad a title with empty cells, to the width of the table.
            titled = len(cells) < min(2, len(first) - 1) and (has_header or not cells)
            if not titled or "skip_rows" in self._stated:
                break
            self._options["skip"] = skip + 1
        undivided = len(columns) == 1 and columns[0]["type"] != "DOUBLE"
        if "separator" not in self._stated and (
            undivided or any(map(_SPACED_NUMBERS.match, cells))
        ):
            raise ValueError(
                f"{self._path!r} is not a delimited table: no comma, semicolon, tab or bar divides "
                "all its lines into equal columns. Remove any stray line, state its separator=, or "
                "save it as CSV or Parquet."
            )
        if skip and not has_header and "skip_rows" not in self._stated:
            raise ValueError(
                f"the first {skip} lines of {self._path!r} do not have the columns of the rest. "
                f"If they are not data, use skip_rows={skip}."
            )
        if has_header:  # DuckDB would rename them
            refuse_duplicates(cells)
        if has_header and len(first) > 1 and not first[-1] and columns[-1]["type"] == "VARCHAR":
            last = _quoted(columns[-1]["name"])
            (filled,) = self._query(f"FROM read_csv(<file>) SELECT count({last})").fetchone()
            columns = columns if filled else columns[:-1]  # each line only ends in a separator
        return {column["name"]: column["type"] for column in columns}

    def to_parquet(self, target: str, as_text: Sequence[str]) -> None:
        """Write all rows but the empty ones. The columns `as_text` are never read as numbers."""
        types = self._types()
        types |= dict.fromkeys(Names(types).find_all(as_text, "feature"), "VARCHAR")
        cells = {
            _quoted(name): f"nullif(trim({_quoted(name)}), '')"
            if kind == "VARCHAR"
            else _quoted(name)
            for name, kind in types.items()
        }
        selected = ", ".join(f"{cell} AS {name}" for name, cell in cells.items())
        filled = (
            " OR ".join(f"{cell} IS NOT NULL" for cell in cells.values())
            if len(cells) > 1
            else "true"
        )
        literal = "'" + target.replace("'", "''") + "'"
        rows = batch_rows(4 * len(cells))
        self._query(
            f"COPY (FROM read_csv(<file>) SELECT {selected} WHERE {filled}) TO {literal} "
            f"(FORMAT parquet, COMPRESSION uncompressed, ROW_GROUP_SIZE {rows})",
            types=types,
        )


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
    else:
        remedy = (
            "It must be a delimited table, with one kind of line end and the same columns in each "
            "line. You can state its separator=, encoding= or skip_rows=."
        )
    return ValueError(f"cannot read {path!r}: {' '.join(lines[:4])} {remedy}")


@functools.cache
def _database(process: int, threads: int) -> Any:
    """An empty database, kept since starting one takes longer than a small fit."""
    settings = {
        "threads": threads,
        "temp_directory": "",  # streaming never spills, and nothing may land in the user's folder
        "autoinstall_known_extensions": False,
        "enable_external_file_cache": False,  # it would grow with the file
        "allocator_bulk_deallocation_flush_threshold": "64MB",  # hand freed memory back sooner
    }
    return import_extra("duckdb", "files").connect(config=settings)


def csv_to_parquet(path: str, target: str, stated: dict[str, Any], as_text: Sequence[str]) -> str:
    """Parse `path` with the `stated` options, write it to `target`, and return that."""
    duckdb = import_extra("duckdb", "files")
    # A connection of its own, so that threads do not disturb each other.
    with _database(os.getpid(), thread_count()).cursor() as cursor:
        cursor.execute("SET enable_progress_bar = false")
        try:
            _Csv(cursor, path, stated).to_parquet(target, as_text)
        except (duckdb.Error, OSError) as error:
            raise _explained(error, path) from None
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # how DuckDB reports Ctrl-C
                raise error.__cause__ from None
            raise
    return target
