"""Parsing CSV files once, into tables that passes can read quickly.

PyArrow divides the lines, and leaves every cell as text. A column holds numbers only if all its
cells in all files are numbers, so no guess from the first rows can decide a result.
"""

import dataclasses
import functools
import itertools
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, ipc

from fastgd.data.files.cells import Cells, lowest_byte
from fastgd.data.files.file import File, Reader
from fastgd.data.files.layout import Layout, refuse_faulty_line
from fastgd.data.files.spool import Spool
from fastgd.data.tables.levels import values_of_texts
from fastgd.runtime.threads import fold

#: Text is parsed in blocks that stay in cache, or that have enough rows to outweigh Python.
_BLOCK_BYTES, _LEAST_BLOCK_ROWS, _MOST_BLOCK_BYTES = 2 << 20, 2048, 1 << 26
#: This much text becomes one piece of a pass.
_PIECE_BYTES = 64 << 20


@dataclasses.dataclass
class Parsing:
    """What the files of one table share. Columns go by the table's names."""

    cells: Cells
    spool: Spool
    #: How many more bytes may stay in memory.
    room: int
    #: What becomes of a line with only separators: "skip", "keep", or "refuse" unless it is last.
    blank_rows: str
    #: The columns that are text, which grows, and those in which some block had only numbers.
    text: set[str]
    numeric: set[str] = dataclasses.field(default_factory=set)
    #: For a text column whose values were all written as numbers, the value of each spelling.
    values: dict[str, tuple[Any, Any]] = dataclasses.field(default_factory=dict)


def _skip_if_empty(row: Any) -> str:
    return "error" if row.text.strip(" \t,;|") else "skip"


def _unspooled(kept: Callable[[], Any]) -> Any:
    return ipc.open_stream(kept()).read_all()


class Csv(Reader):
    untyped = True

    def __init__(self, file: File, layout: Layout) -> None:
        self.file, self._layout = file, layout
        self.names = [name for name in layout.names if name is not None]
        self.labels, self.index = layout.labels, []
        self._pieces: list[Callable[[], Any]] = []
        self._common: dict[str, str] = {}
        self._bytes = 0
        self._quotes_in_doubt = False

    def _blocks(self, stream: Any, size: int) -> Any:
        layout, places = self._layout, list(map(str, range(len(self._layout.names))))
        return csv.open_csv(
            stream,
            csv.ReadOptions(
                use_threads=False, block_size=size, skip_rows=layout.skipped, column_names=places
            ),
            csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=len(places) > 1,
                invalid_row_handler=_skip_if_empty,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(places, pa.string()),
                null_values=self._parsing.cells.marks,
                strings_can_be_null=True,
            ),
        )

    def _may_hold_rows(self, cells: Any) -> bool:
        """Whether a stray quote may have made one cell of several lines."""
        broken = cells.filter(compute.match_substring_regex(cells, "[\r\n]"))
        most = compute.max(compute.count_substring(broken, self._layout.separator)).as_py()
        return most is not None and most >= len(self._layout.names) - 1

    def _typed(self, name: str, cells: Any) -> Any:
        parsing = self._parsing
        if name not in parsing.text and (numbers := parsing.cells.as_numbers(cells)) is not None:
            parsing.numeric.add(name)
            return numbers
        parsing.text.add(name)
        text = parsing.cells.as_text(cells)
        try:
            text.dictionary.validate(full=True)
        except pa.ArrowInvalid:
            raise UnicodeError(f"column {name!r} has text that is not UTF-8") from None
        return text

    def _converted(self, block: Any) -> tuple[dict[str, Any], np.ndarray]:
        """The used columns of a block, and which of its rows are blank."""
        columns = block.columns
        for place, cells in enumerate(columns):
            if (lowest := lowest_byte(cells)) <= ord(" "):
                self._quotes_in_doubt |= lowest <= ord("\r") and self._may_hold_rows(cells)
                columns[place] = self._parsing.cells.trimmed(cells)
        if self._layout.names[-1] is None and columns[-1].null_count < len(block):
            raise pa.ArrowInvalid("a line has more cells than the header")
        blank = np.ones(len(block), bool)
        for cells in columns:
            blank &= cells.null_count > 0 and cells.is_null().to_numpy(zero_copy_only=False)
            if not blank.any():
                break
        pairs = zip(self.names, columns, strict=False)
        used = {own: cells for own, cells in pairs if own in self._common}
        return {own: self._typed(self._common[own], used[own]) for own in used}, blank

    def _parsed(self, stream: Any) -> Iterator[list[tuple[dict[str, Any], np.ndarray]]]:
        """The blocks of each piece. One thread divides a block while others convert theirs."""
        size = min(
            max(_BLOCK_BYTES, _LEAST_BLOCK_ROWS * self._layout.longest_line), _MOST_BLOCK_BYTES
        )
        blocks, lock = enumerate(self._blocks(stream, size)), threading.RLock()

        def task(_: int) -> list[Any]:
            try:  # `with` would leave the lock held if Ctrl-C came just as it was taken
                lock.acquire()
                place, block = next(blocks, (None, None))
            finally:
                try:  # noqa: SIM105 (Ctrl-C can also land in `suppress`)
                    lock.release()
                except RuntimeError:  # it came while waiting
                    pass
            return [] if block is None else [(place, self._converted(block))]

        while found := fold(task, range(max(2, _PIECE_BYTES // size)), operator.add):
            yield [own for _, own in sorted(found, key=operator.itemgetter(0))]

    def _keep(self, table: Any) -> None:
        parsing = self._parsing
        parsing.room, self._bytes = parsing.room - table.nbytes, self._bytes + table.nbytes
        if parsing.room >= 0:
            self._pieces.append(lambda: table)
            return
        with ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        self._pieces.append(functools.partial(_unspooled, parsing.spool.keep([sink.getvalue()])))

    def _keep_all(self, stream: Any) -> None:
        parsing, blank_seen = self._parsing, False
        for blocks in self._parsed(stream):
            blank = np.concatenate([own for _, own in blocks])
            in_between = (np.append(blank_seen, blank[:-1]) & ~blank).any()
            if in_between and parsing.blank_rows == "refuse":
                refuse_faulty_line(self.file, self._layout, False, blank=True)
            blank_seen = blank[-1] if len(blank) else blank_seen
            if parsing.text & parsing.numeric:  # all will be parsed again
                continue
            table = pa.concat_tables(pa.table(columns) for columns, _ in blocks).combine_chunks()
            self._keep(
                table.filter(~blank) if blank.any() and parsing.blank_rows != "keep" else table
            )

    def parse(self, common: dict[str, str], parsing: Parsing) -> None:
        """Read the columns in `common`, which gives the table's name for each."""
        self._common, self._parsing, self._pieces, self._bytes = common, parsing, [], 0
        with self.file.reading("CSV"):
            try:
                with self.file.unpacked() as stream:
                    if self._layout.has_rows:
                        self._keep_all(stream)
            except pa.ArrowInvalid:
                refuse_faulty_line(self.file, self._layout, self._quotes_in_doubt)
                raise
            if self._quotes_in_doubt:
                refuse_faulty_line(self.file, self._layout, True)

    def spellings(self, name: str) -> Iterator[Any]:
        """Arrays that hold every text of a text column."""
        for own, piece in itertools.product(self._common, self._pieces):
            if self._common[own] == name:
                yield from (chunk.dictionary for chunk in piece()[own].chunks)

    def _finished(self, table: Any) -> Any:
        for place, own in enumerate(table.column_names):
            if found := self._parsing.values.get(self._common[own]):
                whole, (spellings, values) = table[own].combine_chunks(), found
                column = values.take(compute.index_in(whole.dictionary, spellings))
                table = table.set_column(place, own, column.take(whole.indices))
        return table

    def prototype(self, columns: list[str]) -> Any:
        text, kinds = self._parsing.text, (pa.float64(), pa.string())
        return pa.table({own: pa.array([], kinds[self._common[own] in text]) for own in columns})

    def size(self, columns: list[str]) -> int:
        return self._bytes

    def tables(self, columns: list[str], whole: bool) -> Iterator[Any]:
        return (self._finished(piece().select(columns)) for piece in self._pieces)


def parse_all(
    readers: list[tuple[Csv, dict[str, str]]], parsing: Parsing, coded: list[str], labels: list[str]
) -> None:
    """Parse each file's columns. Those in `coded` and `labels` never pass through floats."""
    room = parsing.room
    parsing.text |= {*coded, *labels}
    for _ in range(2):
        for reader, common in readers:
            reader.parse(common, parsing)
        if not parsing.text & parsing.numeric:
            break
        parsing.numeric, parsing.room = set(), room
    for name in [*labels, *(coded if parsing.cells.is_localised else ())]:
        found = [own for reader, _ in readers for own in reader.spellings(name)]
        spellings = pa.chunked_array(found, pa.string()).unique()
        if (plain := parsing.cells.delocalised(spellings)) is None:
            continue
        if (values := values_of_texts(plain.to_pylist()) if name in labels else plain) is not None:
            parsing.values[name] = spellings, pa.array(values)
