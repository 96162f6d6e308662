"""The levels' part of several scores at once. A level's effects lie side by side, four at a time.

With many levels each look-up misses the cache, and one miss then serves four scores.
"""

from typing import Any

import numpy as np
from numba import intp, uintp

from fastgd.kernels.simd.memory import line, load, store
from fastgd.kernels.simd.registers import quad
from fastgd.kernels.simd.scalars import lesser
from fastgd.kernels.storage import CODES_START, FIRST_LEVEL, VIEW
from fastgd.losses.workspace import BLOCK
from fastgd.runtime.jit import helper, kernel


@helper
def _gather(codes: Any, count: int, first: int, effects: Any, totals: Any) -> None:
    for row in range(count):
        place = (first + intp(codes[row])) * (codes[row] > 0)
        total = load(quad(), line(totals), 4 * row, 4) + load(quad(), line(effects), 4 * place, 4)
        store(line(totals), total, 4 * row, 4)


@kernel
def add_four_effects(X: Any, effects: Any, out: Any) -> None:
    """Add to `out`, of up to (4, rows). `effects` is (1 + levels, 4), and starts with zeros."""
    totals = np.empty(4 * BLOCK)
    for start in range(0, X.rows, BLOCK):
        count = lesser(BLOCK, X.rows - start)
        for at in range(4 * count):
            totals[at] = 0.0
        for factor in X.factors:
            begin, first = factor[CODES_START] + X.first + start, factor[FIRST_LEVEL]
            if factor[VIEW] == 0:
                _gather(X.codes[0][begin:], count, first, effects, totals)
            elif factor[VIEW] == 1:
                _gather(X.codes[1][begin:], count, first, effects, totals)
            else:
                _gather(X.codes[2][begin:], count, first, effects, totals)
        for lane in range(len(out)):
            own = out[lane][start:]
            for row in range(count):
                own[row] += totals[uintp(4 * row + lane)]
