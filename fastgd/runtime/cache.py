"""Where machine code is kept: in the package as it was built, and in a cache on disk.

Numba's own cache watches only the file that defines a function, shares one index between processes,
and is tied to the CPU's model. Here each entry is one checksummed file, named after all that went
into its code.
"""

import contextlib
import functools
import hashlib
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import llvmlite
import numba

from fastgd.runtime.cpu import Level, runnable_levels

_PACKAGE = Path(__file__).parent.parent
SHIPPED = _PACKAGE / "machine_code"
_COMPILED_FOLDERS = ("runtime", "kernels", "losses")
_CHECKSUM_BYTES = hashlib.sha256().digest_size

#: Processes that share out a build set this. It holds an entry while one of them makes it.
claim: Callable[[str], None] | None = None


@functools.cache
def _build() -> str:
    """A name that changes with any kernel source, and with the tools that compile it."""
    tools = sys.platform, sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    settings = [getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT")]
    digest = hashlib.sha256(repr((tools, getattr(sys, "abiflags", ""), settings)).encode())
    for folder in _COMPILED_FOLDERS:
        for source in sorted((_PACKAGE / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return "fastgd-" + digest.hexdigest()[:16]


def folder_name(level: Level) -> str:
    return f"{_build()}-{level.name}"


def _level() -> Level:
    """The best that the package has code for, or else the best that this CPU runs."""
    levels = runnable_levels()
    return next((own for own in levels if (SHIPPED / folder_name(own)).is_dir()), levels[0])


LEVEL = _level()


def folders() -> list[Path]:
    """Where entries are written: to the first that allows it."""
    chosen = os.environ.get("FASTGD_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        return [Path(chosen) / folder_name(LEVEL)]
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    roots = [_PACKAGE / "__pycache__", home / "fastgd"]
    return [root / folder_name(LEVEL) for root in roots if root.is_absolute()]


def _places() -> list[Path]:
    return [SHIPPED / folder_name(LEVEL), *folders()]


def has(name: str) -> bool:
    return any(os.path.exists(folder / name) for folder in _places())


def refuse_unwritable() -> None:
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return
    raise OSError("compiled kernels cannot be kept: set FASTGD_CACHE_DIR to a writable folder")


def read(name: str) -> Iterator[bytes]:
    """Each copy of an entry that is whole."""
    if claim:
        claim(name)
    for folder in _places():
        try:
            content = (folder / name).read_bytes()
        except OSError:
            continue
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() == checksum:
            yield payload


def write(name: str, payload: bytes) -> None:
    for folder in folders():
        draft = folder / f"{name}.{uuid.uuid4().hex}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(folder / name)
            return
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
