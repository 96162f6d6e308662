"""Files as one table, whose columns are matched by name."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastgd.data.files.cells import Cells
from fastgd.data.files.columnar import columnar_reader
from fastgd.data.files.csv import Csv, Parsing, parse_all
from fastgd.data.files.file import File, Reader
from fastgd.data.files.layout import find_layout
from fastgd.data.files.options import CSV_OPTIONS, CsvOptions
from fastgd.data.files.paths import Found, matching_files
from fastgd.data.files.spool import Spool
from fastgd.data.frames.arrow import ArrowFrame, pandas_notes
from fastgd.data.frames.frame import Frame, Stacked
from fastgd.data.frames.names import Names, common_spellings, loose, refuse_duplicates
from fastgd.data.sources.source import Chunk, Memory, Source
from fastgd.data.sources.stream import Stream
from fastgd.data.tables.levels import values_of_texts
from fastgd.errors import listing

#: Columns that take up to this much are read once, and kept in memory.
_KEPT_BYTES = 256 << 20


class _Shard(NamedTuple):
    reader: Reader
    #: The file's own spelling of each of the table's columns that it has.
    spellings: dict[str, str]
    #: The values in its folders' names.
    partitions: dict[str, str | None]


def _reader(file: File, options: CsvOptions, wanted: set[str], alone: bool) -> Reader | None:
    """None for an empty file."""
    if reader := columnar_reader(file, alone):
        return reader
    with file.reading("CSV"):
        if not options.is_utf8:
            file.recode(options.encoding)
        layout = find_layout(file, options, wanted)
    return layout and Csv(file, layout)


def _partition_labels(found: list[Found]) -> set[str]:
    """Folders that the user named, and that all files share, only say where the table is kept."""
    values = [own.partitions() for own in found]
    shared = {k for k, v in values[0].items() if all(own.get(k, k) == v for own in values)}
    return shared - {key for own in found for key in own.partitions(own.named)}


class Files:
    """The files that match a pattern. `wanted` are names that their table is expected to have.

    Opening reads only the names. `load` then says which columns will be used.
    """

    def __init__(
        self,
        pattern: Any,
        options: Mapping[str, Any],
        wanted: Iterable[Any],
        stack: contextlib.ExitStack,
        remembered: Mapping[str, Any],
    ) -> None:
        #: The options for CSV that were given, which count before the `remembered` ones.
        self.stated = {n: options[n] for n in CSV_OPTIONS if options.get(n) is not None}
        found, self._spool = matching_files(pattern), Spool(stack)
        self._options, expected = (
            CsvOptions.of({**remembered, **self.stated}),
            {loose(str(name)) for name in wanted},
        )
        if "na_values" in self.stated:
            self.stated["na_values"] = list(self._options.na_values)
        self._shards: list[_Shard] = []
        seen: dict[str, str] = {}
        for own in found:
            file = File(own.path, self._spool)
            if reader := _reader(file, self._options, expected, len(found) == 1):
                refuse_duplicates(reader.names)
                spellings = dict(
                    zip(common_spellings(reader.names, seen), reader.names, strict=True)
                )
                partitions = {k: v for k, v in own.partitions().items() if k not in spellings}
                self._shards.append(_Shard(reader, spellings, partitions))
        if not self._shards:
            raise ValueError(f"{found[0].path!r} is empty")
        #: Whether some of the files are text.
        self.untyped = any(shard.reader.untyped for shard in self._shards)
        if not self.untyped and (stated := [name for name in CSV_OPTIONS if name in options]):
            raise TypeError(f"{stated[0]}= is for CSV files only")
        self.names = self._names(_partition_labels(found))
        self._partition_values: dict[str, dict[str | None, Any]] = {}
        self._kept: Frame | None = None

    def _names(self, partition_labels: set[str]) -> Names:
        stored = dict.fromkeys(name for shard in self._shards for name in shard.spellings)
        keys = (key for shard in self._shards for key in shard.partitions if key not in stored)
        names, partitions = list(stored), list(dict.fromkeys(keys))
        order = list(self._pandas_types)
        for key in sorted(partitions, key=lambda key: order.index(key) if key in order else np.inf):
            names.insert(order.index(key) if key in order else len(names), key)
        readers = [shard.reader for shard in self._shards]
        labels = {name for reader in readers for name in reader.labels}
        index = {name for reader in readers for name in reader.index}
        return Names(names, labels | (partition_labels - {*stored}), index | {*partitions})

    @property
    def _pandas_types(self) -> dict[str, str]:
        """pandas notes the place and the type of a column that it has turned into folders."""
        reader = self._shards[0].reader
        return {} if reader.untyped else pandas_notes(reader.prototype([]).schema)[1]

    def _type_partitions(self, columns: list[str], coded: list[str]) -> None:
        for name in columns:
            texts = list({own for shard in self._shards if (own := shard.partitions.get(name))})
            as_text = name in coded or not texts or self._pandas_types.get(name) == "unicode"
            values = None if as_text else values_of_texts(texts)
            typed = texts if values is None else values.tolist()
            self._partition_values[name] = dict(zip(texts, typed, strict=True))

    def load(
        self, columns: list[str], coded: list[str], labels: list[str], blank_rows: str
    ) -> Frame:
        """Parse these columns, and return a frame with their types. See `parse_all`."""
        self._columns = columns = columns or self.names.all[:1]
        self._type_partitions(columns, coded)
        for shard in self._shards:
            if not any(name in shard.spellings or name in shard.partitions for name in columns):
                raise ValueError(
                    f"{shard.reader.file.path!r} has none of the columns {listing(columns)}, but "
                    f"{listing(shard.reader.names)}"
                )
        parsing = Parsing(Cells(self._options), self._spool, _KEPT_BYTES, blank_rows, set())
        texts = [
            (shard.reader, self._stored(shard, columns))
            for shard in self._shards
            if isinstance(shard.reader, Csv)
        ]
        if texts:
            parse_all(texts, parsing, coded, labels)
        if sum(s.reader.size(list(self._stored(s, columns))) for s in self._shards) > _KEPT_BYTES:
            return self._joined(self._prototypes())
        self._kept = self._joined(list(self._tables(columns, True)) or self._prototypes())
        return self._kept

    @staticmethod
    def _stored(shard: _Shard, columns: list[str]) -> dict[str, str]:
        """The table's name for each column to read from a file. One at least counts the rows."""
        present = [name for name in columns if name in shard.spellings] or [*shard.spellings][:1]
        return {shard.spellings[name]: name for name in present}

    def _completed(self, shard: _Shard, columns: list[str], table: Any) -> tuple[Any, bool]:
        """A file's rows with all `columns`, of which those that it lacks have missing cells."""
        if table.column_names != columns:
            fields, cells = [], []
            for name in columns:
                if own := shard.spellings.get(name):
                    fields.append(table.field(own).with_name(name))
                    cells.append(table.column(own))
                    continue
                value = self._partition_values[name].get(shard.partitions.get(name))
                cells.append(pa.repeat(value, len(table)))
                fields.append(pa.field(name, cells[-1].type))
            table = pa.Table.from_arrays(cells, schema=pa.schema(fields, table.schema.metadata))
        return table, shard.reader.untyped

    def _prototypes(self) -> list[tuple[Any, bool]]:
        columns = self._columns
        return [
            self._completed(own, columns, own.reader.prototype(list(self._stored(own, columns))))
            for own in self._shards
        ]

    def _tables(self, columns: list[str], whole: bool) -> Iterator[tuple[Any, bool]]:
        for shard in self._shards:
            stored = self._stored(shard, self._columns if shard.reader.untyped else columns)
            for table in shard.reader.tables(list(stored), whole):
                yield self._completed(shard, columns, table)

    @staticmethod
    def _joined(tables: list[tuple[Any, bool]]) -> Frame:
        alike = itertools.groupby(tables, lambda pair: (pair[0].schema, pair[1]))
        frames: list[Frame] = [
            ArrowFrame(pa.concat_tables(table for table, _ in group), untyped)
            for (_, untyped), group in alike
        ]
        return frames[0] if len(frames) == 1 else Stacked(frames)

    def _chunks(self, columns: list[str]) -> Iterator[Chunk]:
        return (Chunk(ArrowFrame(*pair)) for pair in self._tables(columns, False))

    def read(self, columns: list[str]) -> Source:
        """The rows of some of the loaded columns: in memory if they are few, or else a stream."""
        if self._kept:
            return Memory(Chunk(self._kept))
        found = list(dict.fromkeys(self.names.find_all(columns, "feature"))) or self._columns[:1]
        return Stream(functools.partial(self._chunks, found))
