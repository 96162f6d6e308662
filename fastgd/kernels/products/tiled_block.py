"""The two products on a dense block for many outputs at once, on the register tile.

`panels` is scratch space for the block in both orientations. `fields` is (workspace, where the
first output's field starts, the distance to the next output's).
"""

from typing import Any

import numpy as np

from fastgd.kernels.simd.memory import line, lines
from fastgd.kernels.simd.registers import LANES, TILE_VECTORS, square
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.simd.tile import aligned_zeros, pack, pack_transposed, round_up, tile, upcoming
from fastgd.losses.workspace import BLOCK
from fastgd.runtime.jit import allocating, helper

_STRIP = TILE_VECTORS * LANES
_PANEL_CELLS = 4096  # both panels stay in or near the first-level cache


@helper
def tiled_rows(X: Any) -> int:
    """How many rows to work on at once."""
    return greater(2, lesser(BLOCK // 2, _PANEL_CELLS // greater(1, X.columns)) // _STRIP) * _STRIP


@allocating
def new_panels(X: Any) -> Any:
    cells, precision = tiled_rows(X) * round_up(X.columns, _STRIP), np.empty(0)
    return aligned_zeros(cells, precision), aligned_zeros(cells, precision)


@helper
def pack_panels(view: Any, block: Any, panels: Any, sloped: bool) -> None:
    columns = np.intp(0), view[0].columns
    pack_transposed(view, block[:2], columns, panels[0], (columns[1], np.intp(_STRIP)))
    if sloped:
        pack(view, block[:2], columns, panels[1], (block[1] - block[0], np.intp(_STRIP)))


@helper
def add_tiled_scores(X: Any, block: Any, panels: Any, theta: Any, fields: Any) -> None:
    """Each output's field += the block @ its coefficients."""
    (workspace, first, distance), count = fields, block[1] - block[0]
    for output in range(0, len(theta), LANES):
        height = len(theta) - output
        A = lines(square(), theta, output * theta.shape[1] + 1, theta.shape[1], height), np.intp(1)
        for row in range(0, count, _STRIP):
            B = panels[0], row * X.columns, np.intp(_STRIP)
            C = lines(square(), workspace, first + output * distance + row, distance, height)
            ahead = upcoming(X, block[2] + row + output % _STRIP)
            tile(A, B, X.columns, C, lesser(_STRIP, count - row), True, ahead)


@helper
def add_tiled_column_sums(X: Any, block: Any, panels: Any, fields: Any, sums: Any, at: int) -> None:
    """Each output's row of `sums`, from position `at` on, += its field @ the block."""
    (workspace, first, distance), count = fields, block[1] - block[0]
    for output in range(0, len(sums), LANES):
        height = len(sums) - output
        A = lines(square(), workspace, first + output * distance, distance, height), np.intp(1)
        for column in range(0, X.columns, _STRIP):
            B = panels[1], column * count, np.intp(_STRIP)
            C = lines(square(), sums, output * sums.shape[1] + at + column, sums.shape[1], height)
            still = line(X.values), np.intp(0)
            tile(A, B, count, C, lesser(_STRIP, X.columns - column), True, still)
