"""Telling a person who is waiting that kernels are being compiled."""

import sys
from typing import Any

from numba.core import event


def is_watched() -> bool:
    """Whether a person is likely to be looking: a terminal or a notebook."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class _Notice(event.Listener):
    shown = False

    def on_start(self, happening: Any) -> None:
        module = str(happening.data["dispatcher"].py_func.__module__)
        if not self.shown and module.startswith("fastgd.") and is_watched():
            self.shown = True
            print("fastgd: compiling code for this kind of work ...", file=sys.stderr, flush=True)

    def on_end(self, happening: Any) -> None:
        pass


def announce_compiling() -> None:
    event.register("numba:compile", _Notice())
