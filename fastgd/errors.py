"""The errors and warnings that fastgd raises, and the wording that they share."""

import difflib
import functools
import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ConvergenceWarning(UserWarning):
    """A fit stopped short of the optimum, or the optimum does not exist."""


class DivergenceError(ArithmeticError):
    """Descent moved away from the minimum. `history` holds the cost at each step until then."""

    def __init__(self, message: str, history: np.ndarray) -> None:
        super().__init__(message)
        self.history = history

    def __reduce__(self) -> Any:
        return type(self), (str(self), self.history)


class BadRow(ValueError):
    """A fault in one row. The message holds "{row}", so that a stream can give the true place."""

    def __init__(self, template: str, row: int, within: str = "") -> None:
        super().__init__(template, row, within)

    def __str__(self) -> str:
        template, row, within = self.args
        return str(template.replace("{row}", f"row {row}{within}", 1))

    def moved(self, rows: int, within: str = "") -> BadRow:
        return BadRow(self.args[0], self.args[1] + rows, within)


def interruptible[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Lets Ctrl-C arrive as itself. Numba wraps it in a SystemError if it meets one on a return."""

    @functools.wraps(function)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **options)
        except SystemError as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if cause is None or isinstance(cause, Exception):
                raise
            raise cause from None

    return wrapped


def listing(names: Iterable[Any], most: int = 8) -> str:
    """A short, quoted list for a message."""
    names = names if isinstance(names, Sequence) else list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def suggestion(name: str, choices: Iterable[str]) -> str:
    """ " Did you mean ...?" if one of `choices` is close to `name`, and otherwise nothing."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


def import_extra(module: str, extra: str) -> Any:
    """Import a package that one of fastgd's extras provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.split('.')[0]}, which comes with fastgd's {extra!r} extra: "
            f'install it with pip install ".[{extra}]" in the fastgd folder'
        ) from error
