"""From a CSV column's text to numbers or to a dictionary, with PyArrow's functions."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastgd.data.files.options import CsvOptions
from fastgd.data.tables.levels import is_number, level_name


def lowest_byte(cells: Any) -> int:
    """Most columns have no space and no line end, and this shows it at the speed of memory."""
    letters = cells.buffers()[2]
    return int(np.frombuffer(letters, np.uint8).min(initial=255)) if letters else 255


def _without(cells: Any, mask: Any) -> Any:
    return compute.if_else(mask, pa.scalar(None, cells.type), cells)


class Cells:
    def __init__(self, options: CsvOptions) -> None:
        #: The texts that stand for a missing cell.
        self.marks = ["", *options.na_values]
        self._options, self.is_localised = (
            options,
            options.decimal != "." or options.thousands != "",
        )
        plain = (mark.replace(options.decimal, ".") for mark in options.na_values)
        self._marked_numbers = [float(mark) for mark in plain if is_number(mark)]
        mark = f"[{re.escape(options.decimal)}]"
        # Groups have three digits, or as in India two before the last.
        group = re.escape(options.thousands) if options.thousands.isascii() else options.thousands
        digits = rf"(\d*|\d{{1,3}}({group}\d{{2,3}})*{group}\d{{3}})" if group else r"\d*"
        self._number = rf"(?i)^[-+]?({digits}({mark}\d*)?(e[-+]?\d+)?|nan|inf|infinity)$"
        spellings = (
            re.escape(name).replace(r"\.", mark) + ("0*" if "." in name else f"({mark}0*)?")
            for name in (str(level_name(number)) for number in self._marked_numbers)
        )
        self._marked = f"^({'|'.join(spellings)})$"

    def trimmed(self, cells: Any) -> Any:
        cells = compute.ascii_trim_whitespace(cells)
        return _without(cells, compute.is_in(cells, pa.array(self.marks)))

    def delocalised(self, cells: Any) -> Any:
        """With a point for the decimal mark and no groups; or None if not all are numbers."""
        if not self.is_localised:
            return cells
        if compute.all(compute.match_substring_regex(cells, self._number)).as_py() is False:
            return None
        if self._options.thousands:
            cells = compute.replace_substring(cells, self._options.thousands, "")
        return compute.replace_substring(cells, self._options.decimal, ".")

    def as_numbers(self, cells: Any) -> Any:
        """float64, or None if any cell is not a number."""
        if (plain := self.delocalised(cells)) is None:
            return None
        try:
            numbers = plain.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        if not self._marked_numbers:
            return numbers
        return _without(numbers, compute.is_in(numbers, pa.array(self._marked_numbers)))

    def as_text(self, cells: Any) -> Any:
        if self._marked_numbers:
            cells = _without(cells, compute.match_substring_regex(cells, self._marked))
        return cells.dictionary_encode()
