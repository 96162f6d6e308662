"""A matrix times a few vectors, from the right and from the left, in one read of the matrix."""

from typing import Any

import numpy as np
from numba import intp

from fastgd.kernels.block import BLOCK_BYTES, add_column_sums, add_scores, block_rows, copy, fill
from fastgd.kernels.dense import ALL_LINES, NO_LINES
from fastgd.kernels.registers import LONG
from fastgd.kernels.scalars import lesser
from fastgd.kernels.storage import Rows, is_a
from fastgd.kernels.tile import aligned_empty
from fastgd.losses.workspace import BLOCK
from fastgd.runtime.jit import by_type, kernel

# Dots of long lines write nothing as they go, and run fastest when left to the hardware's own
# prefetcher, in long blocks. Everything else is prefetched as in the fused loop.
_LONG_BLOCK, _LONG_ROW_BYTES = 2048, 384


@by_type
def _plan(X: Any, summing: Any) -> Any:
    """The rows in a block, and the lines to prefetch."""

    def of_rows(X: Any, summing: Any) -> Any:
        left_alone = not summing and X.columns * X.values.itemsize >= _LONG_ROW_BYTES
        return (intp(BLOCK), intp(NO_LINES)) if left_alone else (block_rows(X), intp(ALL_LINES))

    def of_others(X: Any, summing: Any) -> Any:
        if block_rows(X) * X.columns * X.values.itemsize <= BLOCK_BYTES:
            return block_rows(X), intp(ALL_LINES)
        return intp(_LONG_BLOCK), intp(
            NO_LINES if summing and X.values.itemsize == 8 else ALL_LINES
        )

    return of_rows if is_a(X, Rows) else of_others


@kernel
def scores(X: Any, shift: Any, theta: Any, offset: Any, out: Any, by_row: bool) -> None:
    """theta[:, 0] + (X - shift) @ theta[:, 1:].T + offset, into the flat array `out`.

    `out` is laid out as (rows, outputs) if `by_row`, and otherwise as (outputs, rows).
    """
    outputs, (step, visit) = len(theta), _plan(X, False)
    block_scores = aligned_empty(step + LONG, np.empty(0))
    for start in range(0, X.rows, step):
        stop = lesser(start + step, X.rows)
        for output in range(outputs):
            fill(block_scores, stop - start, theta[output, 0], offset, start)
            coef = theta[output][1:]
            add_scores((X, shift, None), (start, stop, stop), coef, block_scores, visit)
            if by_row and outputs > 1:
                for row in range(start, stop):
                    out[row * outputs + output] = block_scores[row - start]
            else:
                copy(block_scores, stop - start, out[output * X.rows + start :])


@kernel
def column_sums(X: Any, shift: Any, squared: Any, factors: Any) -> Any:
    """factors @ (X - shift), with the cells squared unless `squared` is None.

    `factors` is (outputs, rows). The result is (outputs, columns), in float64.
    """
    outputs, (step, visit) = len(factors), _plan(X, True)
    sums = np.zeros((outputs, X.columns + LONG))
    for start in range(0, X.rows, step):
        block = start, lesser(start + step, X.rows), start + step
        for output in range(outputs):
            own = factors[output][start:]
            add_column_sums((X, shift, squared), block, own, sums[output], visit)
    return sums[:, : X.columns]
