"""The one place that says how kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numba import extending

from fastgd.runtime.cache import KernelCache
from fastgd.runtime.linking import HelperCompiler, KernelCompiler, PlainCompiler

# Every function states its flags, since Numba lets a callee inherit its first caller's.
# Nothing may be reassociated: kernels spell out their own order of summation in vectors.
_STRICT: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": False}
_LINKED: dict[str, Any] = {
    **_STRICT,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "forceinline": True,
    "pipeline_class": HelperCompiler,
}
# Most helpers allocate nothing, so they skip reference counting, which is atomic and slow.
_INNER: dict[str, Any] = {**_LINKED, "_nrt": False}


def kernel(
    function: Callable[..., Any],
    *,
    cache: bool = True,
    by_address: bool = False,
    compiler: type = KernelCompiler,
) -> Any:
    """Compile an entry point: Python calls it, it releases the GIL, and it is cached on disk."""
    dispatcher = numba.njit(**_STRICT, no_cfunc_wrapper=not by_address, pipeline_class=compiler)(
        function
    )
    if cache:
        dispatcher._cache = KernelCache(f"{function.__module__}.{function.__qualname__}")
    return dispatcher


def steering(function: Callable[..., Any]) -> Any:
    """As `kernel`, for one that leaves the heavy loops to others: it is quicker to compile."""
    return kernel(function, compiler=PlainCompiler)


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
