"""Bytes that do not fit in memory, kept for as long as a call lasts."""

import contextlib
import functools
import mmap
import tempfile
from collections.abc import Callable, Iterable
from typing import IO, Any

import pyarrow as pa


class Spool:
    """A temporary file without a name, so that it is gone however the process ends."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return self._stack.enter_context(tempfile.TemporaryFile(buffering=0, prefix="fastgd-"))

    def _write(self, block: Any) -> None:
        rest = memoryview(block)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write a temporary file in {tempfile.gettempdir()!r}: {error.strerror}. "
                "Make room there, or set TMPDIR to another folder",
            ) from None

    def keep(self, blocks: Iterable[Any]) -> Callable[[], Any]:
        """A function that gives the bytes back. They take memory only while its result lives."""
        self._write(bytes(-self._file.tell() % mmap.ALLOCATIONGRANULARITY))
        start = self._file.tell()
        for block in blocks:
            self._write(block)
        return functools.partial(self._mapped, start, self._file.tell() - start)

    def _mapped(self, start: int, length: int) -> Any:
        if not length:
            return pa.py_buffer(b"")
        return pa.py_buffer(
            mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=start)
        )
