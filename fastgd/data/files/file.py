"""One file's bytes, from a disk or a pipe, and what a reader of any format offers."""

import abc
import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastgd.data.files.spool import Spool

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_BLOCK_BYTES = 1 << 20


class File:
    def __init__(self, path: str, spool: Spool) -> None:
        self.path, self._spool = path, spool
        self._compression = _COMPRESSIONS.get(Path(path).suffix.lower())
        self._copy: Callable[[], Any] | None = None
        if not os.path.isfile(path):  # a pipe can be read only once
            with open(path, "rb") as pipe:
                self._keep(pipe)
        self._first_state = self._state()

    def _keep(self, stream: Any) -> None:
        self._copy = self._spool.keep(iter(functools.partial(stream.read, _BLOCK_BYTES), b""))

    def _state(self) -> tuple[int, ...]:
        if self._copy or not os.path.exists(self.path):
            return ()
        state = os.stat(self.path)
        return state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns

    def refuse_change(self) -> None:
        if not self._copy and self._state() != self._first_state:
            raise ValueError(f"{self.path!r} changed while it was being read")

    def stored(self) -> Any:
        """The bytes as they are, for a reader that jumps about."""
        return pa.BufferReader(self._copy()) if self._copy else pa.OSFile(self.path)

    def unpacked(self) -> Any:
        return pa.input_stream(self.stored(), self._compression)

    def recode(self, encoding: str) -> None:
        """From now on, give the text as UTF-8."""
        with self.unpacked() as stream:
            self._keep(pa.transcoding_input_stream(stream, encoding, "utf-8"))
        self._compression = None

    @contextlib.contextmanager
    def reading(self, form: str) -> Iterator[None]:
        """Names the file in a library's error, and notices if it changes."""
        self.refuse_change()
        try:
            yield
        except MemoryError:
            raise MemoryError(f"there is not enough memory to read {self.path!r}") from None
        except UnicodeError as error:
            raise ValueError(f"cannot read {self.path!r}: {error}. State its encoding=.") from None
        except (pa.ArrowException, OSError) as error:
            self.refuse_change()
            if getattr(error, "errno", None):  # the system's own, which names its cause
                raise
            raise ValueError(f"cannot read {self.path!r} as {form}: {error}") from None
        self.refuse_change()


class Reader(abc.ABC):
    """A file's table. Columns go by the file's own names."""

    file: File
    names: list[str]
    #: The columns that hold row labels, and those of them that pandas would not show as columns.
    labels: list[str]
    index: list[str]
    #: Whether it has no types but those that its text suggests.
    untyped = False

    @abc.abstractmethod
    def prototype(self, columns: list[str]) -> Any:
        """A table without rows."""

    @abc.abstractmethod
    def size(self, columns: list[str]) -> int:
        """About how many bytes these take in memory."""

    @abc.abstractmethod
    def tables(self, columns: list[str], whole: bool) -> Iterator[Any]:
        """All rows: in pieces of a bounded size, unless the caller will keep the `whole`."""
