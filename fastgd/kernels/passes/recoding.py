"""Counting a column's codes, and translating them to a model's own.

Codes come as their bytes and their width, so that one compiled loop serves every integer type. The
value of a code is its place after `lowest`, counted from 1; anything lower is a missing cell, 0.
"""

from typing import Any

import numpy as np
from numba import uintp

from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.runtime.jit import allocating, helper, kernel

_BLOCK = 1024


@helper
def _widen(codes: Any, lowest: int, out: Any) -> None:
    for at in range(codes.size):
        out[at] = greater(codes[at] - lowest + 1, 0)


@allocating
def _places(raw: Any, width: int, lowest: int, start: int, out: Any) -> Any:
    """The places of a block of signed codes, from `start` on."""
    part = raw[start * width : (start + _BLOCK) * width]
    if width == 1:
        _widen(part.view(np.int8), lowest, out)
    elif width == 2:
        _widen(part.view(np.int16), lowest, out)
    elif width == 4:
        _widen(part.view(np.int32), lowest, out)
    else:
        _widen(part.view(np.int64), lowest, out)
    return out[: part.size // width]


@kernel
def count_codes(raw: Any, width: int, lowest: int, counted: Any, values: int) -> Any:
    """How often each place occurs, in the rows of the mask `counted` or, if that is empty, all."""
    # With few values, rows take four counters in turn, so that none waits for the one before.
    turns = 4 if values < _BLOCK else 1
    counts, scratch = np.zeros((turns, 1 + values), np.int64), np.empty(_BLOCK, np.uint32)
    for start in range(0, raw.size // width, _BLOCK):
        places, own = _places(raw, width, lowest, start, scratch), counted[start:]
        for at in range(places.size):
            counts[uintp(at & (turns - 1)), places[at]] += own[at] if own.size else True
    for turn in range(1, turns):
        for place in range(1 + values):
            counts[0, place] += counts[turn, place]
    return counts[0]


@helper
def _translate(places: Any, table: Any, out: Any) -> int:
    least = 0
    for at in range(places.size):
        code = table[places[at]]
        out[at], least = greater(code, 0), lesser(least, code)
    return least


@kernel
def recode(raw: Any, width: int, lowest: int, table: Any, out: Any, out_width: int) -> int:
    """Write each place's entry in `table` to the bytes `out`, or 0 for a negative entry.

    Returns the least entry that was met, or 0.
    """
    least, scratch = 0, np.empty(_BLOCK, np.uint32)
    for start in range(0, raw.size // width, _BLOCK):
        places, own = _places(raw, width, lowest, start, scratch), out[start * out_width :]
        if out_width == 1:
            least = lesser(least, _translate(places, table, own))
        elif out_width == 2:
            least = lesser(least, _translate(places, table, own.view(np.uint16)))
        else:
            least = lesser(least, _translate(places, table, own.view(np.uint32)))
    return least
