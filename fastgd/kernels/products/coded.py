"""The two products with a `Table`'s one-hot columns, on a block: a gather, and a scatter."""

from typing import Any

from numba import intp, uint8, uintp

from fastgd.kernels.storage import CODES_START, FIRST_LEVEL, LEVELS, VIEW
from fastgd.losses.workspace import BLOCK, own_bytes, own_field
from fastgd.runtime.jit import helper

#: Adding to a sum waits for the last addition to it. So fewer levels than this get four sums each,
#: which rows take in turn. Neighbouring factors share one joint code while it has fewer too.
_FEW_LEVELS = BLOCK // 4


@helper
def _joint_codes(X: Any, first: int, block: Any, out: Any) -> Any:
    """Write one code for the factors from `first` on. Returns where they end, and the codes' count.

    The first factor's code is the lowest digit.
    """
    last, size, count = first, 1, block[1] - block[0]
    while last == first or (
        last < len(X.factors) and size * (1 + X.factors[last, LEVELS]) <= _FEW_LEVELS
    ):
        codes, unit = X.codes[0][X.factors[last, CODES_START] + X.first + block[0] :], uint8(size)
        for row in range(count):
            out[row] = (out[row] if last > first else uint8(0)) + unit * codes[row]
        last, size = last + 1, size * (1 + X.factors[last, LEVELS])
    return last, size


@helper
def _gather_bytes(X: Any, first: int, block: Any, coef: Any, scores: Any) -> int:
    codes, effects, size = own_bytes(), own_field(), 1
    last, _ = _joint_codes(X, first, block, codes)
    effects[0] = 0.0
    for factor in range(first, last):
        own = coef[X.dense.columns + X.factors[factor, FIRST_LEVEL] :]
        if size == 1:
            for level in range(X.factors[factor, LEVELS]):
                effects[1 + level] = own[level]
        for level in range(X.factors[factor, LEVELS] if size > 1 else 0):
            for lower in range(size):
                effects[(1 + level) * size + lower] = effects[lower] + own[level]
        size *= 1 + X.factors[factor, LEVELS]
    for row in range(block[1] - block[0]):
        scores[row] += effects[codes[row]]
    return last


@helper
def _gather(codes: Any, count: int, coef: Any, scores: Any) -> None:
    for row in range(count):
        code = uintp(codes[row])
        scores[row] += coef[code - uintp(code > 0)] * (code > 0)  # a branch would be unpredictable


@helper
def add_level_effects(X: Any, block: Any, coef: Any, scores: Any) -> None:
    """scores += the coefficient of each level that a row has."""
    count, at = block[1] - block[0], intp(0)
    while at < len(X.factors):
        factor = X.factors[at]
        if factor[VIEW] == 0:
            at = _gather_bytes(X, at, block, coef, scores)
            continue
        start = factor[CODES_START] + X.first + block[0]
        own = coef[X.dense.columns + factor[FIRST_LEVEL] :][: factor[LEVELS]]
        if factor[VIEW] == 1:
            _gather(X.codes[1][start:], count, own, scores)
        else:
            _gather(X.codes[2][start:], count, own, scores)
        at += 1


@helper
def _sum_by_code(codes: Any, size: int, count: int, values: Any, totals: Any) -> None:
    if size > _FEW_LEVELS:
        for at in range(size):
            totals[at] = 0.0
        for row in range(count):
            totals[codes[row]] += values[row]
        return
    partial, whole = own_field(), count - count % 4
    for at in range(4 * size):
        partial[at] = 0.0
    for group in range(whole // 4):
        for turn in range(4):
            partial[4 * codes[4 * group + turn] + turn] += values[4 * group + turn]
    for row in range(whole, count):
        partial[4 * codes[row]] += values[row]
    for code in range(size):
        at = 4 * code
        totals[code] = (partial[at] + partial[at + 1]) + (partial[at + 2] + partial[at + 3])


@helper
def _scatter_bytes(X: Any, first: int, block: Any, values: Any, sums: Any) -> int:
    codes, totals = own_bytes(), own_field()
    last, size = _joint_codes(X, first, block, codes)
    _sum_by_code(codes, size, block[1] - block[0], values, totals)
    for factor in range(last - 1, first, -1):  # each digit in turn is summed over, from the highest
        own = sums[X.dense.columns + X.factors[factor, FIRST_LEVEL] :]
        size //= 1 + X.factors[factor, LEVELS]
        for level in range(X.factors[factor, LEVELS]):
            total = 0.0
            for lower in range(size):
                part = totals[(1 + level) * size + lower]
                total, totals[lower] = total + part, totals[lower] + part
            own[level] += total
    own = sums[X.dense.columns + X.factors[first, FIRST_LEVEL] :]
    for level in range(size - 1):
        own[level] += totals[1 + level]
    return last


@helper
def _scatter(codes: Any, count: int, values: Any, sums: Any) -> None:
    for row in range(count):
        code = uintp(codes[row])
        sums[code - uintp(code > 0)] += values[row] * (code > 0)


@helper
def add_level_totals(X: Any, block: Any, values: Any, sums: Any) -> None:
    """Each level's sum += the `values` of its rows."""
    count, at = block[1] - block[0], intp(0)
    while at < len(X.factors):
        factor = X.factors[at]
        if factor[VIEW] == 0:
            at = _scatter_bytes(X, at, block, values, sums)
            continue
        start = factor[CODES_START] + X.first + block[0]
        own = sums[X.dense.columns + factor[FIRST_LEVEL] :][: factor[LEVELS]]
        if factor[VIEW] == 1:
            _scatter(X.codes[1][start:], count, values, own)
        else:
            _scatter(X.codes[2][start:], count, values, own)
        at += 1
