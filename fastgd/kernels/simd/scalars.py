"""`min` and `max` of two numbers. Numba's own take a twentieth of a second each to compile."""

from typing import Any

from numba import types

from fastgd.runtime.jit import intrinsic


def _choice(comparison: str) -> Any:
    def choose(_: Any, first: Any, second: Any) -> Any:
        real = isinstance(first, types.Float) or isinstance(second, types.Float)
        kind = types.float64 if real else types.intp

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            compare = builder.fcmp_ordered if real else builder.icmp_signed
            return builder.select(compare(comparison, *arguments[::-1]), *arguments[::-1])

        return kind(kind, kind), emit

    return intrinsic(choose)


lesser, greater = _choice("<"), _choice(">")
