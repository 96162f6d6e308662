"""A piecewise polynomial of a column, such as one of a spline's basis functions."""

from typing import Any

import numpy as np

from fastgd.runtime.jit import kernel

_BLOCK = 512


@kernel
def piecewise(x: Any, breaks: Any, table: Any) -> Any:
    """Piece k holds from `breaks[k - 1]` on. Its row of `table` is its origin, its scale, and then
    its coefficients from the highest power down.
    """
    out, pieces = np.empty(x.size), np.empty(_BLOCK, np.uint32)
    for start in range(0, x.size, _BLOCK):
        own, results = x[start : start + _BLOCK], out[start:]
        for row in range(own.size):
            pieces[row] = 0
        for point in breaks:  # counting is vectorised, where a search would branch
            for row in range(own.size):
                pieces[row] += own[row] >= point
        for row in range(own.size):
            piece = pieces[row]
            t, total = (own[row] - table[piece, 0]) * table[piece, 1], table[piece, 2]
            for power in range(np.uintp(3), np.uintp(table.shape[1])):
                total = total * t + table[piece, power]
            results[row] = total
    return out
