"""A matrix times a few vectors, from the right and from the left, in one read of the matrix."""

from typing import Any

import numpy as np
from numba import intp

from fastgd.kernels.block import add_column_sums, add_scores, block_rows, copy, fill
from fastgd.kernels.dense import ALL_LINES
from fastgd.kernels.registers import LONG
from fastgd.kernels.tile import aligned_empty
from fastgd.losses.workspace import BLOCK
from fastgd.runtime.jit import kernel


@kernel
def scores(X: Any, shift: Any, theta: Any, offset: Any, out: Any, by_row: bool) -> None:
    """theta[:, 0] + (X - shift) @ theta[:, 1:].T + offset, into the flat array `out`.

    `out` is laid out as (rows, outputs) if `by_row`, and otherwise as (outputs, rows).
    """
    outputs, step = theta.shape[0], block_rows(X)
    block_scores = aligned_empty(BLOCK, np.empty(0))
    for start in range(0, X.rows, step):
        stop = min(start + step, X.rows)
        for output in range(outputs):
            fill(block_scores, stop - start, theta[output, 0], offset, start)
            coef = theta[output][1:]
            add_scores((X, shift, None), (start, stop, stop), coef, block_scores, intp(ALL_LINES))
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
    outputs, step = factors.shape[0], block_rows(X)
    sums = np.zeros((outputs, X.columns + LONG))
    for start in range(0, X.rows, step):
        block = start, min(start + step, X.rows), start + step
        for output in range(outputs):
            own = factors[output][start:]
            add_column_sums((X, shift, squared), block, own, sums[output], intp(ALL_LINES))
    return sums[:, : X.columns]
