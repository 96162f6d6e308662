"""A disk cache for compiled kernels in which every fault means "compile again".

Numba's own cache watches only the file that defines a function, and shares one index between
processes. Here each entry is one checksummed file, named after all that went into its code.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize

_PACKAGE = Path(__file__).parent.parent
_COMPILED_FOLDERS = ("runtime", "kernels", "losses")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def _build() -> str:
    """A name that changes with any kernel source, and with the tools that compile it."""
    tools = (sys.version, numba.__version__, np.__version__)
    settings = [getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT", "ENABLE_AVX")]
    digest = hashlib.sha256(repr((tools, settings)).encode())
    for folder in _COMPILED_FOLDERS:
        for source in sorted((_PACKAGE / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return "fastgd-" + digest.hexdigest()[:16]


def folders() -> list[Path]:
    """Where entries are looked for, and written to the first that allows it."""
    chosen = os.environ.get("FASTGD_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        return [Path(chosen) / _build()]
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    roots = [_PACKAGE / "__pycache__", home / "fastgd"]
    return [root / _build() for root in roots if root.is_absolute()]


class KernelCache(caching.NullCache):
    """The cache of one kernel, with the interface that a Numba dispatcher expects."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _file_name(self, signature: Any, codegen: Any) -> str:
        arguments, _ = numba.core.sigutils.normalize_signature(signature)
        variant = repr((str(tuple(arguments)), codegen.magic_tuple()))
        return f"{self._name}-{hashlib.sha256(variant.encode()).hexdigest()[:16]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        name = self._file_name(sig, target_context.codegen())
        for folder in folders():
            with contextlib.suppress(OSError):
                content = (folder / name).read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        payload = serialize.dumps(cres._replace(reload_init=cres.library.needs)._reduce())
        name = self._file_name(sig, cres.codegen)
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
