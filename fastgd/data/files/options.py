"""The options that say how a CSV file is written."""

import codecs
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class CsvOptions:
    """None leaves it to the file."""

    separator: str | None = None
    decimal: str = "."
    thousands: str = ""
    encoding: str = "utf-8"
    header: bool | None = None
    skip_rows: int | None = None
    na_values: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> CsvOptions:
        given = {name: options[name] for name in CSV_OPTIONS if options.get(name) is not None}
        marks = given.get("na_values", ())
        marks = marks if isinstance(marks, Iterable) and not isinstance(marks, str) else [marks]
        given["na_values"] = tuple(str(mark).strip() for mark in marks)
        if given.get("separator") == "\\t":  # as a shell passes it
            given["separator"] = "\t"
        return cls(**given)

    def __post_init__(self) -> None:
        for name in ("separator", "decimal", "thousands"):
            mark = getattr(self, name)
            if mark is not None and (not isinstance(mark, str) or len(mark) > 1 or mark.isdigit()):
                raise ValueError(f"{name} must be one character, and no digit, not {mark!r}")
        if self.separator is not None and (
            self.separator in '"\r\n' or not self.separator.isascii()
        ):
            raise ValueError(f"separator cannot be {self.separator!r}")
        if self.decimal in ("", self.thousands):
            raise ValueError('decimal and thousands must differ: for 1.234,5 use decimal=","')
        if self.header not in (None, True, False):
            raise ValueError(f"header must be True or False, not {self.header!r}")
        if self.skip_rows is not None and not (
            hasattr(self.skip_rows, "__index__") and self.skip_rows >= 0
        ):
            raise ValueError(f"skip_rows must be a count of lines, not {self.skip_rows!r}")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError, TypeError:
            raise ValueError(f"encoding {self.encoding!r} is not one of Python's codecs") from None

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")


CSV_OPTIONS = tuple(field.name for field in dataclasses.fields(CsvOptions))
