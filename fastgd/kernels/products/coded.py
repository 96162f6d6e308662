"""The two products with a `Table`'s one-hot columns, on a block: a gather, and a scatter."""

from typing import Any

from numba import uintp

from fastgd.kernels.storage import CODES_START, FIRST_LEVEL, LEVELS, VIEW
from fastgd.losses.workspace import BLOCK, own_field
from fastgd.runtime.jit import helper

#: Adding to a sum waits for the last addition to it. So a factor with fewer levels than this gets
#: four sums for each, which rows take in turn.
_FEW_LEVELS = BLOCK // 4


@helper
def _gather_few(codes: Any, count: int, coef: Any, scores: Any) -> None:
    effects = own_field()
    effects[0] = 0.0
    for level in range(coef.size):
        effects[1 + level] = coef[level]
    for row in range(count):
        scores[row] += effects[codes[row]]


@helper
def _gather(codes: Any, count: int, coef: Any, scores: Any) -> None:
    for row in range(count):
        code = uintp(codes[row])
        scores[row] += coef[code - uintp(code > 0)] * (code > 0)  # a branch would be unpredictable


@helper
def add_level_effects(X: Any, block: Any, coef: Any, scores: Any) -> None:
    """scores += the coefficient of each level that a row has."""
    count = block[1] - block[0]
    for factor in X.factors:
        start = factor[CODES_START] + X.first + block[0]
        own = coef[X.dense.columns + factor[FIRST_LEVEL] :][: factor[LEVELS]]
        if factor[VIEW] == 0:
            _gather_few(X.codes[0][start:], count, own, scores)
        elif factor[VIEW] == 1:
            _gather(X.codes[1][start:], count, own, scores)
        else:
            _gather(X.codes[2][start:], count, own, scores)


@helper
def _scatter_few(codes: Any, count: int, values: Any, sums: Any) -> None:
    partial, whole = own_field(), count - count % 4
    for at in range(4 * (1 + sums.size)):
        partial[at] = 0.0
    for group in range(whole // 4):
        for turn in range(4):
            partial[4 * codes[4 * group + turn] + turn] += values[4 * group + turn]
    for row in range(whole, count):
        partial[4 * codes[row]] += values[row]
    for level in range(sums.size):
        at = 4 * (1 + level)
        sums[level] += (partial[at] + partial[at + 1]) + (partial[at + 2] + partial[at + 3])


@helper
def _scatter_bytes(codes: Any, count: int, values: Any, sums: Any) -> None:
    partial = own_field()
    for at in range(1 + sums.size):
        partial[at] = 0.0
    for row in range(count):
        partial[codes[row]] += values[row]
    for level in range(sums.size):
        sums[level] += partial[1 + level]


@helper
def _scatter(codes: Any, count: int, values: Any, sums: Any) -> None:
    for row in range(count):
        code = uintp(codes[row])
        sums[code - uintp(code > 0)] += values[row] * (code > 0)


@helper
def add_level_totals(X: Any, block: Any, values: Any, sums: Any) -> None:
    """Each level's sum += the `values` of its rows."""
    count = block[1] - block[0]
    for factor in X.factors:
        start = factor[CODES_START] + X.first + block[0]
        own = sums[X.dense.columns + factor[FIRST_LEVEL] :][: factor[LEVELS]]
        if factor[LEVELS] < _FEW_LEVELS:
            _scatter_few(X.codes[0][start:], count, values, own)
        elif factor[VIEW] == 0:
            _scatter_bytes(X.codes[0][start:], count, values, own)
        elif factor[VIEW] == 1:
            _scatter(X.codes[1][start:], count, values, own)
        else:
            _scatter(X.codes[2][start:], count, values, own)
