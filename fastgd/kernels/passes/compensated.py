"""The squared loss in double-double arithmetic: each number is the sum of a high and a low part."""

from typing import Any

import numpy as np

from fastgd.kernels.simd.registers import exact_fma
from fastgd.runtime.jit import helper, kernel


@helper
def _two_sum(a: float, b: float) -> tuple[float, float]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@helper
def _add_product(total: Any, a: Any, b: Any) -> tuple[float, float]:
    """total + a·b. The low part only gathers errors, so it needs no normalising on the way."""
    product = a[0] * b[0]
    high, error = _two_sum(total[0], product)
    return high, total[1] + (
        error + (exact_fma(a[0], b[0], -product) + (a[0] * b[1] + a[1] * b[0]))
    )


@kernel
def squared_sums(X: Any, y: Any, weights: Any, offset: Any, shift: Any, theta: Any) -> Any:
    """As `cost_sums` for the squared loss and a 2-D array X: (2, outputs, 2 + features).

    The first axis holds the high and the low parts.
    """
    outputs, features = theta.shape[0], X.shape[1]
    sums = np.zeros((2, outputs, 2 + features))
    for output in range(outputs):
        high, low = sums[0, output], sums[1, output]
        for row in range(X.shape[0]):
            residual = _two_sum(theta[output, 0], -y[output, row])
            if offset.size:
                residual = _add_product(residual, (offset[row], 0.0), (1.0, 0.0))
            for j in range(features):
                cell = _two_sum(X[row, j], -shift[j])
                residual = _add_product(residual, cell, (theta[output, 1 + j], 0.0))
            residual = _two_sum(*residual)
            weight = weights[row] if weights.size else 1.0
            slope = _add_product((0.0, 0.0), residual, (weight, 0.0))
            high[0] += 0.5 * slope[0] * residual[0]
            high[1], low[1] = _add_product((high[1], low[1]), slope, (1.0, 0.0))
            for j in range(features):
                cell = _two_sum(X[row, j], -shift[j])
                high[2 + j], low[2 + j] = _add_product((high[2 + j], low[2 + j]), slope, cell)
    return sums


@kernel
def add_pairs(total: Any, other: Any) -> Any:
    """Add one result of `squared_sums` to another."""
    for output in range(total.shape[1]):
        for j in range(total.shape[2]):
            total[0, output, j], error = _two_sum(total[0, output, j], other[0, output, j])
            total[1, output, j] += error + other[1, output, j]
    return total


@kernel
def unshifted(theta: Any, correction: Any, shift: Any) -> Any:
    """theta + correction for unshifted columns. Its intercepts are rounded only once."""
    out = np.empty(theta.shape)
    for output in range(theta.shape[0]):
        total = theta[output, 0], correction[output, 0]
        for j in range(shift.size):
            coef = theta[output, 1 + j], correction[output, 1 + j]
            total = _add_product(total, coef, (-shift[j], 0.0))
            out[output, 1 + j] = coef[0] + coef[1]
        out[output, 0] = total[0] + total[1]
    return out
