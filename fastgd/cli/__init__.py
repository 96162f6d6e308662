"""The `fastgd` command: a translation of arguments onto the API."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from fastgd.cli import commands
from fastgd.cli.arguments import for_the_shell, parser

_INTERRUPTED = 130


def _interrupt(*_: Any) -> NoReturn:
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal has every letter
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parser().parse_args(argv)
    # So that an unfinished output is removed. A signal that is ignored, as under nohup, stays so.
    endings = (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))
    usual = {
        own: signal.signal(own, _interrupt)
        for own in endings
        if signal.getsignal(own) != signal.SIG_IGN
    }
    try:
        commands.run(arguments)
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("fastgd: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, TypeError, OSError, ImportError, ArithmeticError, MemoryError) as error:
        print(
            f"fastgd: error: {for_the_shell(str(error) or type(error).__name__)}", file=sys.stderr
        )
        return 1
    finally:
        for ending, handler in usual.items():
            signal.signal(ending, handler)
    return 0
