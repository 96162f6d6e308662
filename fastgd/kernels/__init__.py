"""Serial kernels. Those named here are public: call them from your own `@njit` and `prange` code.

The other modules of this package are the loops under fastgd itself, and may change.
"""

from typing import Any

__all__ = ["cost_and_gradient", "exp", "for_loss", "least_squares", "log", "matmul", "matvec"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fastgd.kernels import public  # late, since making it compiles the squared loss

    return getattr(public, name)
