"""A column as places in a short list of values: what every library has for categories."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.matrices.spans import split_rows
from fastgd.kernels.passes.recoding import count_codes, recode
from fastgd.kernels.storage import read_only
from fastgd.runtime.threads import fold

#: Whole numbers stay in an int64 array, since ids can be too many to handle one by one.
Values = list[Any] | np.ndarray
#: Whole numbers are their own codes if their range is under this, or under half of the rows.
_SHORT_RANGE = 1024
#: Counting or translating a code takes about as long as reading this many bytes.
_CODE_BYTES = 16
_ALL_ROWS = read_only(np.empty(0, bool))


def whole_numbers(values: np.ndarray) -> np.ndarray | None:
    """`values` as int64, if they are all whole, and far from where floats have gaps."""
    if values.dtype.kind not in "iuf":
        return None
    limit = 2 ** np.finfo(values.dtype).nmant if values.dtype.kind == "f" else 2**63 - 1
    if not -limit <= values.min(initial=0).item() <= values.max(initial=0).item() <= limit:
        return None
    whole = values.astype(np.int64, copy=False)
    return whole if values.dtype.kind != "f" or (whole == values).all() else None


def as_list(values: Values) -> list[Any]:
    return values if isinstance(values, list) else list(values.tolist())


class Declared(NamedTuple):
    """The order that the user gave a column's categories. It is read only if it is needed."""

    length: int = 0
    read: Callable[[], Values] = list

    def or_longer(self, other: Declared) -> Declared:
        return other if other.length > self.length else self


class Coded(NamedTuple):
    """The values may repeat, or be in no row. A code below `lowest` is a missing cell."""

    #: Signed integers.
    codes: np.ndarray
    values: Values
    declared: Declared = Declared()
    #: The code of the first value.
    lowest: int = 0

    @classmethod
    def of_integers(cls, column: np.ndarray) -> Coded | None:
        """Without a copy or a search, if they lie close together."""
        low, high = int(column.min()), int(column.max())
        if high - low > max(_SHORT_RANGE, len(column) // 2) or high >= 2**62:
            return None
        signed = column if column.dtype.kind == "i" else column.astype(np.min_scalar_type(~high))
        return cls(signed, np.arange(low, high + 1), lowest=low)

    @classmethod
    def of_dictionary(
        cls, codes: np.ndarray, length: int, read: Callable[[Any], Values], declared: bool
    ) -> Coded:
        """`read(places)` gives some of the values, or all for None. A few rows read only theirs."""
        order = Declared(length, functools.partial(read, None)) if declared else Declared()
        if length <= len(codes):
            return cls(codes, read(None), order)
        used, codes = np.unique(codes, return_inverse=True)
        return cls(codes, read(used[used >= 0]), order, int((used < 0).sum()))

    @classmethod
    def joined(cls, parts: Sequence[Coded]) -> Coded:
        if len(parts) == 1:
            return parts[0]
        codes, first, declared = [np.empty(0, np.int32)], 0, Declared()
        for part in parts:
            codes.append(part.mapped(first + np.arange(len(part.values)), -1, np.int32))
            first, declared = first + len(part.values), declared.or_longer(part.declared)
        lists = [part.values for part in parts if len(part.values)]
        if lists and all(isinstance(own, np.ndarray) for own in lists):
            return cls(np.concatenate(codes), np.concatenate(lists), declared)
        return cls(np.concatenate(codes), [v for own in lists for v in as_list(own)], declared)

    def value_at(self, row: int) -> Any:
        return as_list(self.values[int(self.codes[row]) - self.lowest :][:1])[0]

    def mapped(self, results: Any, missing: Any, dtype: Any) -> np.ndarray:
        """For each row, the result of its value."""
        table = np.empty(len(self.values) + 1, dtype)
        table[:-1], table[-1] = results, missing
        if not self.lowest:
            return table[self.codes]
        return table[np.maximum(np.subtract(self.codes, self.lowest, dtype=np.intp), -1)]

    def _over_spans(self, task: Callable[[slice, Any], Any], merge: Any, result: int = 0) -> Any:
        """`task` gets a span's rows, and their codes as the kernels take them."""

        def on_span(bounds: tuple[int, int]) -> Any:
            own = np.ascontiguousarray(
                self.codes[slice(*bounds)], self.codes.dtype.newbyteorder("=")
            )
            return task(slice(*bounds), (read_only(own.view(np.uint8)), own.itemsize, self.lowest))

        return fold(on_span, split_rows(len(self.codes), _CODE_BYTES, 8 * result), merge)

    def counts(self, counted: np.ndarray | None = None) -> np.ndarray:
        """How often each value occurs, in all rows or in those of a mask."""

        def count(rows: slice, codes: Any) -> Any:
            mask = _ALL_ROWS if counted is None else read_only(counted[rows])
            return count_codes(*codes, mask, len(self.values))

        return np.asarray(self._over_spans(count, np.add, 8 * len(self.values))[1:])

    def recode(self, results: np.ndarray, missing: int, out: np.ndarray) -> int:
        """As `mapped`, into the unsigned `out`, where a negative result becomes 0.

        Returns the least result of any row, or 0.
        """
        table = read_only(np.concatenate([[missing], results], dtype=np.int32))

        def write(rows: slice, codes: Any) -> Any:
            return recode(*codes, table, out[rows].view(np.uint8), out.itemsize)

        return int(self._over_spans(write, min, 4 * len(table)))
