"""The l1 penalty and non-negativity, one coordinate at a time."""

from typing import Any

from fastgd.kernels.cholesky import subtract_multiple
from fastgd.runtime.jit import inlined, kernel


@inlined
def shrink(value: float, threshold: float, lower: float) -> float:
    """Move `value` towards zero by `threshold`, stopping there, and keep it at least `lower`."""
    return max(lower, value - min(max(value, -threshold), threshold))


@kernel
def coordinate_sweeps(H: Any, slope: Any, theta: Any, l1: Any, lower: Any, sweeps: int) -> None:
    """Descend on a quadratic plus l1, in place, until a sweep changes no sign.

    `slope` is the quadratic's gradient at `theta`, and is kept so.
    """
    for _ in range(sweeps):
        settled = True
        for j in range(theta.size):
            if H[j, j] > 0.0:
                new = shrink(theta[j] - slope[j] / H[j, j], l1[j] / H[j, j], lower[j])
                if new != theta[j]:
                    settled &= (new > 0.0) == (theta[j] > 0.0) and (new < 0.0) == (theta[j] < 0.0)
                    subtract_multiple(slope, theta[j] - new, H[j])
                    theta[j] = new
        if settled:
            break
