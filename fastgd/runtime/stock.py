"""Compiling through Numba's public interface alone, for versions that fastgd is not tested with.

The names are those of `internals.py`. Kernels run as fast, but take longer to compile, and the code
that the package carries is not used.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numba

LINKS_CALLBACKS = False


def helper_options(allocates: bool) -> dict[str, Any]:
    return {}


def entry_point(
    function: Callable[..., Any], options: dict[str, Any], cached: bool, plain: bool
) -> Any:
    with contextlib.suppress(RuntimeError):  # if there is nowhere to write
        return numba.njit(**options, cache=cached)(function)
    return numba.njit(**options)(function)


def callback(
    function: Callable[..., Any], signature: Any, options: dict[str, Any], cached: bool
) -> tuple[Any, int]:
    compiled = numba.cfunc(signature, **options)(function)
    return compiled, compiled.address


def linked_address(compiled: Any) -> Any:
    address = compiled.address
    return numba.njit(lambda: address)


def by_symbol(kernel: Any) -> Any:
    return kernel
