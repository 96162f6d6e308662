"""A user's own stream of rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastgd.data.arrays import is_sparse
from fastgd.data.frames.frame import Frame
from fastgd.data.recognise import as_frame, is_table
from fastgd.data.sources.source import Chunk, framed, size_of
from fastgd.data.sources.stream import Stream
from fastgd.data.tables.levels import level_name

_SHAPE = "(X, y), (X, y, weights) or (X, y, weights, offset)"


class Chunks:
    """Rows that come in pieces, for data that is larger than memory.

    Args:
        make_iterator: A function that starts the stream afresh each time it is called, or a
            collection that can be looped over again. Each piece is (X, y[, weights[, offset]]),
            with X of (rows, features) and the others of (rows,). To predict, X alone is enough.
            Every pass must give the same rows, in any order.
    """

    def __init__(self, make_iterator: Callable[[], Iterable[Any]] | Iterable[Any]) -> None:
        if isinstance(make_iterator, Iterator):
            raise TypeError(
                "Chunks needs a function that makes a new iterator for each pass, since a "
                "generator is exhausted after one: pass make_iterator, not make_iterator()"
            )
        if not callable(make_iterator) and not isinstance(make_iterator, Iterable):
            raise TypeError(f"Chunks needs a function that yields {_SHAPE}, not {make_iterator!r}")
        self.make_iterator = make_iterator

    def __iter__(self) -> Iterator[Chunk]:
        pieces = self.make_iterator() if callable(self.make_iterator) else self.make_iterator
        for piece in pieces:
            if isinstance(piece, np.ndarray) or is_sparse(piece) or is_table(piece):
                yield framed(Chunk(piece))
            elif isinstance(piece, tuple | list) and 1 <= len(piece) <= len(Chunk._fields):
                yield framed(Chunk(*piece))
            else:
                raise TypeError(f"each chunk must be {_SHAPE}, not {type(piece).__name__}")


def _column_checksum(frame: Frame, name: str) -> int:
    if (numbers := frame.numbers(name)) is not None:
        floats = numbers[:].astype(float, copy=False)
        return _checksum(floats if (present := floats == floats).all() else floats[present])
    if any(isinstance(kind, str) for kind in frame.kinds(name)):  # no fit can use it
        return 0
    coded = frame.coded(name)
    pairs = zip(coded.values, coded.counts().tolist(), strict=True)
    return sum(count * hash(own) for value, count in pairs if count and (own := level_name(value)))


def _checksum(values: Any) -> int:
    """A sum of the cells' bits, so that it does not depend on their order or their grouping."""
    if values is None:
        return 0
    if is_table(values):
        frame = as_frame(values)
        return sum(_column_checksum(frame, name) for name in frame.names.ordinary)
    array = values.tocoo().data if is_sparse(values) else np.asarray(values)
    if array.dtype.kind in "biufmM" and array.itemsize <= 8:
        return int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64))
    return sum(hash(str(cell)) for cell in array.ravel().tolist())


class _Watched:
    """Reads chunks, and refuses a pass whose rows are not those of the first."""

    def __init__(self, chunks: Chunks) -> None:
        self.chunks = chunks
        self.first: tuple[int, int] | None = None

    def __call__(self) -> Iterator[Chunk]:
        rows = checksum = 0
        for chunk in self.chunks:
            yield chunk  # first, so that a faulty chunk gets its own error
            if own := size_of(chunk).rows:
                rows, checksum = rows + own, (checksum + sum(map(_checksum, chunk))) % 2**64
        self.first = self.first or (rows, checksum)
        if self.first[0] and not rows:
            raise ValueError(
                "the chunks were exhausted after one pass: make_iterator must start a new "
                "iterator each time it is called"
            )
        if self.first != (rows, checksum):
            how = (
                f"{self.first[0]:,} rows, then {rows:,}" if self.first[0] != rows else "new values"
            )
            raise ValueError(
                f"the chunks changed between passes ({how}); each must give the same rows"
            )


def chunk_stream(chunks: Chunks) -> Stream:
    return Stream(_Watched(chunks))
