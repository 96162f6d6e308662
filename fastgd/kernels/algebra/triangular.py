"""Cholesky factors without pivoting, on the register tile, and solving with them.

A factor R is upper triangular and row-major, and R.T @ R is the matrix.
"""

from typing import Any

import numpy as np
from numba import intp

from fastgd.kernels.algebra.cholesky import subtract_multiple
from fastgd.kernels.products.block import dot
from fastgd.kernels.simd.memory import line, lines
from fastgd.kernels.simd.registers import LANES, TILE_VECTORS, square
from fastgd.kernels.simd.scalars import greater, lesser
from fastgd.kernels.simd.tile import aligned_empty, pack, panel_index, round_up, tile
from fastgd.kernels.storage import Rows
from fastgd.runtime.jit import helper, kernel

_STRIP = TILE_VECTORS * LANES


@helper
def _forward_row(R: Any, t: int, x: Any) -> None:
    x[t] /= R[t, t]
    subtract_multiple(x[t + 1 :], x[t], R[t][t + 1 :])


@helper
def _backward_row(R: Any, t: int, x: Any) -> None:
    x[t] = (x[t] - dot(x[t + 1 :], R[t][t + 1 :])) / R[t, t]


@helper
def forward(R: Any, x: Any) -> None:
    """x = R.T⁻¹ x, for as much of R as x is long."""
    for t in range(x.size):
        _forward_row(R, t, x)


@helper
def backward(R: Any, x: Any) -> None:
    """x = R⁻¹ x"""
    for t in range(x.size - 1, -1, -1):
        _backward_row(R, t, x)


@kernel
def solve_in_place(R: Any, rights: Any) -> None:
    """Replace each row b of `rights` by (R.T @ R)⁻¹ b. A few at a time share each read of R."""
    for first in range(0, len(rights), LANES):
        cases = range(first, lesser(first + LANES, len(rights)))
        for t in range(len(R)):
            for case in cases:
                _forward_row(R, t, rights[case])
        for t in range(len(R) - 1, -1, -1):
            for case in cases:
                _backward_row(R, t, rights[case])


@helper
def _eliminate(A: Any, R: Any, flat: Any, panel: Any, above: Any) -> bool:
    """LANES rows at a time: the tile sums what all rows above explain, from their packed copy."""
    size = len(A)
    shape, padded = (size, np.intp(_STRIP)), above.size // LANES
    for top in range(0, size, LANES):
        left = lines(square(), panel, panel_index(shape, 0, top), 1, LANES), shape[1]
        for begin in range(top - top % _STRIP, size, _STRIP):
            column, end = greater(begin, top), lesser(begin + _STRIP, size)
            right = panel, panel_index(shape, 0, column), shape[1]
            target = lines(square(), above, column, padded, LANES)
            tile(left, right, top, target, end - column, False, (line(panel), np.intp(0)))
        last = lesser(top + LANES, size)
        for index in range(top, last):
            row, given, explained = (
                R[index][index:],
                A[index][index:],
                above[(index - top) * padded + index :],
            )
            for j in range(row.size):
                row[j] = given[j] - explained[j]
            for t in range(top, index):
                subtract_multiple(row, R[t, index], R[t][index:])
            if not row[0] > 0.0:
                return False
            scale = 1.0 / np.sqrt(row[0])
            for j in range(row.size):
                row[j] *= scale
        first = top - top % _STRIP
        view = Rows(flat, size, size, size, intp(0)), None, None
        pack(view, (top, last), (first, size), panel[panel_index(shape, top, first) :], shape)
    return True


@kernel
def plain_root(A: Any, R: Any) -> bool:
    """Write A's factor over the zeros in R. Returns whether A is positive definite."""
    precision, padded = np.empty(0), round_up(len(A), _STRIP)
    panel, above = (
        aligned_empty(padded * len(A), precision),
        aligned_empty(padded * LANES, precision),
    )
    return _eliminate(A, R, R.reshape(R.size), panel, above)
