"""Counting a column's codes, and translating them to a model's own.

Codes come as their bytes and their width, so that one compiled loop serves every integer type. The
value of a code is its place after `lowest`, counted from 1; anything lower is a missing cell, 0.
"""

from typing import Any

import numpy as np
from numba import uint32, uintp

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
        whole = 0 if own.size or turns == 1 else places.size - places.size % 4
        for group in range(whole // 4):
            for turn in range(4):
                counts[turn, places[4 * group + turn]] += 1
        for at in range(uintp(whole), uintp(places.size)):
            counts[0, places[at]] += own[at] if own.size else True
    for turn in range(1, turns):
        for place in range(1 + values):
            counts[0, place] += counts[turn, place]
    return counts[0]


@helper
def _translate(places: Any, table: Any, step: int, out: Any) -> None:
    if step < 0:
        for at in range(places.size):
            out[at] = table[places[at]]
    else:  # a loop without look-ups is vectorised
        for at in range(places.size):
            out[at] = greater(places[at] - step, 0)


@helper
def _least(places: Any, table: Any, only_missing: bool) -> int:
    least = 0
    if only_missing:
        lowest = uint32(1)
        for at in range(places.size):
            lowest = lesser(lowest, places[at])
        return 0 if lowest else lesser(least, table[0])
    for at in range(places.size):
        least = lesser(least, table[places[at]])
    return least


@kernel
def recode(raw: Any, width: int, lowest: int, table: Any, out: Any, out_width: int) -> int:
    """Write each place's entry in `table` to the bytes `out`, or 0 for a negative entry.

    Returns the least entry that was met, or 0.
    """
    # Usually only a missing cell has a negative entry, and the levels keep their order.
    step = 1 - table[1] if table.size > 1 and table[0] <= 0 and table[1] <= 1 else -1
    clipped, only_missing = np.empty(table.size, np.uint32), True
    for place in range(table.size):
        clipped[place] = greater(table[place], 0)
        only_missing &= place == 0 or table[place] >= 0
        step = step if place == 0 or table[place] == place - step else -1
    least, scratch = 0, np.empty(_BLOCK, np.uint32)
    for start in range(0, raw.size // width, _BLOCK):
        places, own = _places(raw, width, lowest, start, scratch), out[start * out_width :]
        least = lesser(least, _least(places, table, only_missing))
        if out_width == 1:
            _translate(places, clipped, step, own)
        elif out_width == 2:
            _translate(places, clipped, step, own.view(np.uint16))
        else:
            _translate(places, clipped, step, own.view(np.uint32))
    return least
