"""Where a CSV file's table starts, what divides it, and which line is at fault.

The first lines only propose a layout. Every later line has to fit it, or is an error.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from fastgd.data.files.file import File
from fastgd.data.files.options import CsvOptions
from fastgd.data.frames.names import loose, refuse_duplicates
from fastgd.data.tables.levels import is_number

#: Of two that divide the lines equally well, the earlier is less likely to be part of a cell.
_SEPARATORS = "\t;|,"
_MOST_TITLE_LINES = 20
#: The table's own lines are the majority of these, even below the longest title.
_HEAD_LINES = 3 * _MOST_TITLE_LINES
_SPACED_NUMBERS = re.compile(r"\s*([-+]?[\d.:]+\s+){3}")
_YEARS = range(1800, 2200)
_BLANK = (
    "has no values, so it is not clear whether it should get a prediction. Remove it, or give it "
    'a missing one with missing="drop"'
)


class Record(NamedTuple):
    """The cells of the lines `first` to `last`, counted from 1."""

    first: int
    last: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Layout(NamedTuple):
    separator: str
    #: The lines before the first row, header included.
    skipped: int
    #: For each cell of a line, its column's name. None where lines only end in a separator.
    names: list[str | None]
    #: The leading columns without a name, which is how pandas and R write row labels.
    labels: list[str]
    longest_line: int
    has_rows: bool


def _lines(file: File) -> Iterator[str]:
    with file.unpacked() as stream:
        yield from io.TextIOWrapper(stream, "utf-8-sig", newline="")


def _records(lines: Iterable[str], separator: str, skipped: int, strict: bool) -> Iterator[Record]:
    """One that cannot be parsed comes last, and has no cells."""
    reader = csv.reader(itertools.islice(lines, skipped, None), delimiter=separator, strict=strict)
    first = skipped + 1
    try:
        for cells in reader:
            yield Record(first, skipped + reader.line_num, [own.strip() for own in cells] or [""])
            first = skipped + reader.line_num + 1
    except csv.Error:
        yield Record(first, first, [])


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """How many records have the commonest number of cells, and that number."""
    widths = Counter(len(own.cells) for own in records if own.filled)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _separator(lines: list[str], skipped: int, decimal: str) -> str:
    def fit(separator: str) -> int:
        count, width = _usual_width(list(_records(lines, separator, skipped, False)))
        return count if width > 1 else 0

    candidates = [own for own in _SEPARATORS if own != decimal]
    best = max(candidates, key=fit)
    # Cells with a decimal comma are in quotes if commas also divide them.
    return best if fit(best) else "," if fit(",") and '"' in "".join(lines) else candidates[-1]


def _is_numeric(cell: str, options: CsvOptions) -> bool:
    return is_number(cell.replace(options.thousands, "").replace(options.decimal, "."))


def _count_up(numbers: list[str]) -> bool:
    """Whether they look like the names of numbered columns, or of years."""
    start = int(numbers[0]) if re.fullmatch(r"[0-9]{1,4}", numbers[0]) else -1
    run = [str(start + step) for step in range(len(numbers))]
    return len(numbers) > 1 and (start == 0 or start in _YEARS) and numbers == run


def _has_header(
    file: File, rows: list[Record], options: CsvOptions, wanted: Collection[str]
) -> bool:
    """Whether the first of `rows` holds names. `wanted` are those that the caller has used."""
    first, numbers = rows[0], [cell for cell in rows[0].filled if _is_numeric(cell, options)]
    texts = [(at, own) for at, own in enumerate(first.cells) if own and own not in numbers]
    columns = {at: [c for row in rows[1:] for c in row.cells[at : at + 1] if c] for at, _ in texts}
    if any(loose(cell) in wanted for _, cell in texts):
        return True
    if not numbers and not any(cell in columns[at] for at, cell in texts):
        return True
    for at, cell in texts:  # a word above numbers, which is no mark of a missing one
        below = [_is_numeric(own, options) for own in columns[at]]
        marked = cell in (*options.na_values, *columns[at], "?", "NA", "NaN", "nan")
        if not marked and 2 * sum(below) > len(below):
            return True
    if not numbers or _count_up(numbers):
        raise ValueError(
            f"line {first.first} of {file.path!r} could be the columns' names or the first row: "
            "say which with header=True or header=False"
        )
    return False


def _refuse_lost_rows(file: File, above: list[Record], start: Record, header: bool) -> None:
    """What stands above the table has to be a title: a few lines that are no table themselves."""
    above = [own for own in above if own.filled]
    rows = [own for own in above if len(own.filled) > 1 or is_number(own.filled[0])]
    alike, _ = _usual_width([own for own in rows if not own.filled[0].startswith("#")])
    if above and (not header or alike > 1 or len(above) > _MOST_TITLE_LINES):
        raise ValueError(
            f"line {start.first} of {file.path!r} starts a table of {len(start.cells)} columns, "
            f"but line {above[-1].first} is not a row of it. If those above are not "
            f"data, use skip_rows={start.first - 1}."
        )


def find_layout(file: File, options: CsvOptions, wanted: Collection[str]) -> Layout | None:
    """None if the file is empty."""
    skipped, separator = options.skip_rows or 0, options.separator
    lines, filled = list[str](), itertools.count(1)
    for line in _lines(file):
        lines.append(line if len(lines) >= skipped else "")
        if lines[-1].strip(" \r\n" + _SEPARATORS) and next(filled) == _HEAD_LINES:
            break
    if lines[skipped:] and (hint := re.fullmatch(r'"?sep=([ -~\t])"?[,;\s]*', lines[skipped])):
        skipped, separator = skipped + 1, separator or hint[1]  # as Excel reads and writes it
    separator = separator or _separator(lines, skipped, options.decimal)
    records = list(_records(lines, separator, skipped, False))
    if not (records := [own for own in records if own.filled]):
        return None
    width, start = _usual_width(records)[1], 0
    full = [own for own in records if len(own.cells) == width]
    trailing = width > 1 and not any(own.cells[-1] for own in full)
    if options.skip_rows is None:
        # Spreadsheets pad a title with empty cells, to the width of the table.
        titled = (
            width - trailing == 1 or any(own.cells[1:]) or is_number(own.cells[0])
            for own in records
        )
        fits = (len(own.cells) in (width, width - trailing) for own in records)
        start = next((at for at, both in enumerate(zip(titled, fits, strict=True)) if all(both)), 0)
    first, header = records[start], options.header
    if len(first.cells) != width - trailing:
        width, trailing = len(first.cells), trailing and len(first.cells) == width
    if options.separator is None and any(map(_SPACED_NUMBERS.match, first.cells)):
        raise ValueError(
            f"{file.path!r} is not a delimited table: spaces divide its cells. State "
            'separator=" " if it is always one space, or save it as CSV or Parquet.'
        )
    if header is None:
        header = _has_header(file, records[start:], options, wanted)
    _refuse_lost_rows(file, records[:start], first, header)
    given = (first.cells if header else [""] * width)[: width - trailing]
    names = [name or f"column{at:0{len(str(width - 1))}}" for at, name in enumerate(given)]
    refuse_duplicates(names)
    labels = names[: given.index(first.filled[0])] if header else []
    skipped = first.last if header else first.first - 1
    places: list[str | None] = [*names, *[None] * trailing]
    return Layout(separator, skipped, places, labels, max(map(len, lines)), len(lines) > skipped)


def _fault_in(record: Record, layout: Layout, blank: bool) -> str | None:
    width = len(layout.names)
    if not record.cells:
        return "opens a quote that is not closed where its cell ends"
    if not record.filled:
        return _BLANK if blank and len(record.cells) == width else None
    if len(record.cells) != width:
        return (
            f"has {len(record.cells)} cells, but the table has {width} columns. If the table is "
            "misread, state its separator= or skip_rows="
        )
    if layout.names[-1] is None and record.cells[-1]:
        return "has a value in the last column, which has no name"
    for cell in record.cells if record.last > record.first + 1 else ():
        inner = cell.splitlines()[1:-1]
        if width > 1 and inner and all(own.count(layout.separator) == width - 1 for own in inner):
            return f"opens a quote that takes in all rows up to line {record.last}"
    return None


def refuse_faulty_line(file: File, layout: Layout, quotes: bool, blank: bool = False) -> None:
    """The slow search for a line to name. `quotes` and `blank` make such lines faults too."""
    for record in _records(_lines(file), layout.separator, layout.skipped, quotes):
        if fault := _fault_in(record, layout, blank):
            raise ValueError(f"line {record.first} of {file.path!r} {fault}.")
