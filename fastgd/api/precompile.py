"""Compiling ahead of time, on all cores.

Numba compiles under one lock, so the work goes to processes. They take jobs and kernels in turn by
making a folder for each on a shared board.
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fastgd.api import rehearsals
from fastgd.losses.loss import as_loss
from fastgd.runtime import cache
from fastgd.runtime.threads import thread_count

#: Each process takes about half a gigabyte, and more of them would mostly wait for each other.
_MOST_PROCESSES = 8
#: No kernel takes this many seconds, unless the process that took it has gone.
_PATIENCE = 120
_WORKER = "import sys; sys.path[:] = {!r}; from fastgd.api.precompile import work; work({!r}, {!r})"


def _jobs(selection: dict[str, Any]) -> list[rehearsals.Job]:
    kinds = selection.get("dtypes", []), selection.get("layouts", [])
    return rehearsals.everyday() * selection["everyday"] + rehearsals.every(*kinds)


def _take(board: Path, name: str) -> bool:
    try:
        (board / name).mkdir()
    except FileExistsError:
        return False
    return True


def work(board: str, selection: str) -> None:
    """What each process runs."""
    own = set[str]()

    def claim(name: str) -> None:
        if name in own or _take(Path(board), name):
            return own.add(name)
        deadline = time.monotonic() + _PATIENCE
        while not cache.has(name) and time.monotonic() < deadline:
            time.sleep(0.05)

    cache.claim = claim
    warnings.simplefilter("ignore")
    for index, job in enumerate(_jobs(json.loads(selection))):
        if _take(Path(board), str(index)):
            job()


def compile_on_all_cores(everyday: bool, **kinds: Iterable[str]) -> None:
    """The everyday kernels, and all those for some `dtypes` and `layouts`."""
    selection = {"everyday": everyday} | {name: list(own) for name, own in kinds.items()}
    _jobs(selection)  # refuses unknown kinds
    cache.refuse_unwritable()
    with tempfile.TemporaryDirectory() as board:
        command = [sys.executable, "-c", _WORKER.format(sys.path, board, json.dumps(selection))]
        # One more than there are cores, since at times one waits for another's kernel.
        count = min(thread_count() + 1, _MOST_PROCESSES)
        workers = [subprocess.Popen(command) for _ in range(count)]
        try:
            if any([worker.wait() for worker in workers]):
                raise RuntimeError("a process that compiled kernels failed; see its error above")
        finally:
            for worker in workers:
                worker.kill()


def precompile(
    losses: Iterable[Any] | None = None,
    dtypes: Iterable[Any] = rehearsals.DTYPES,
    layouts: Iterable[str] = rehearsals.LAYOUTS,
) -> None:
    """Fill the disk cache, as when building an image, so that later processes do not compile.

    Args:
        losses: As in `fit`. The built-in ones are always compiled.
        dtypes: Those of X. Any but float32 is read as float64.
        layouts: "rows" (C order), "columns" (Fortran order, numeric frames and files), "sparse",
            "table" (with categories).
    """
    for loss in losses or ():
        as_loss(loss).compiled()
    names, layouts = {np.dtype(dtype).name for dtype in dtypes}, list(layouts)
    everything = names >= {*rehearsals.DTYPES} and {*layouts} >= {*rehearsals.LAYOUTS}
    floats = sorted({name if name == "float32" else "float64" for name in names})
    compile_on_all_cores(everything, dtypes=floats, layouts=layouts)
