"""The one place that says how kernels are compiled."""

import importlib
import os
from collections.abc import Callable
from typing import Any

import numba
from numba import extending

from fastgd.runtime.notice import announce_compiling

#: The first and the last version of Numba whose private parts have been tested.
_TESTED = (0, 68), (0, 68)
IS_STOCK = bool(os.environ.get("FASTGD_STOCK_NUMBA")) or not (
    _TESTED[0] <= tuple(map(int, numba.__version__.split(".")[:2])) <= _TESTED[1]
)
_compiler: Any = importlib.import_module(f"fastgd.runtime.{'stock' if IS_STOCK else 'internals'}")
by_symbol, linked_address = _compiler.by_symbol, _compiler.linked_address
LINKS_CALLBACKS: bool = _compiler.LINKS_CALLBACKS
announce_compiling()

# Every function states its flags, since Numba lets a callee inherit its first caller's.
# Nothing may be reassociated: kernels spell out their own order of summation in vectors.
_STRICT: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": False}
_LINKED, _INNER = (
    _STRICT | {"forceinline": True} | _compiler.helper_options(allocates)
    for allocates in (True, False)
)


def kernel(function: Callable[..., Any], *, cache: bool = True) -> Any:
    """Compile an entry point: Python calls it, it releases the GIL, and it is cached on disk."""
    return _compiler.entry_point(function, _STRICT, cache, False)


def steering(function: Callable[..., Any]) -> Any:
    """As `kernel`, for one that leaves the heavy loops to others: it is quicker to compile."""
    return _compiler.entry_point(function, _STRICT, True, True)


def callback(function: Callable[..., Any], signature: Any, cache: bool) -> tuple[Any, int]:
    """Compile a function that kernels call by its address. Returns the code, and that address."""
    return _compiler.callback(function, signature, _STRICT, cache)  # type: ignore[no-any-return]


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It melts into them: passing arrays is slow."""
    return numba.njit(**_INNER)(function)


def allocating(function: Callable[..., Any]) -> Any:
    """As `helper`, for a function that makes or returns arrays."""
    return numba.njit(**_LINKED)(function)


def formula(function: Callable[..., Any]) -> Any:
    """Compile scalar mathematics so that a loop which calls it can be vectorised."""
    return numba.njit(**{**_STRICT, "fastmath": {"contract"}}, forceinline=True)(function)


def _overloaded(choose: Callable[..., Any], options: dict[str, Any]) -> Any:
    def name(*_: Any) -> None:
        raise TypeError(f"{choose.__name__} can only be called from compiled code")

    name.__name__ = name.__qualname__ = choose.__name__
    extending.overload(name, jit_options=options, strict=False)(choose)
    return name


def by_type(choose: Callable[..., Any]) -> Any:
    """Make a helper whose body `choose` picks from the types of the arguments."""
    return _overloaded(choose, _INNER)


def allocating_by_type(choose: Callable[..., Any]) -> Any:
    """As `by_type`, for a body that makes or returns arrays."""
    return _overloaded(choose, _LINKED)


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Make a primitive that emits LLVM instructions itself."""
    return extending.intrinsic(prefer_literal=True)(definition)
