"""The general matrix product and the transpose, on a range of a result."""

from typing import Any

from fastgd.kernels.products.dense import matrix_lines
from fastgd.kernels.simd.memory import line, lines, load, prefetch, store
from fastgd.kernels.simd.registers import LANES, square, square_of, transposed, vector
from fastgd.kernels.simd.scalars import lesser
from fastgd.kernels.simd.tile import aligned_zeros, pack, round_up, strip_width, tile, upcoming
from fastgd.kernels.storage import Rows, is_a
from fastgd.runtime.jit import by_type, kernel

# A's rows for one tile stay in the first-level cache, and B's panel in the second.
_DEPTH, _PANEL_BYTES = 384, 400 * 1024


@by_type
def _left_operand(A: Any, row: Any, height: Any, levels: Any, scratch: Any) -> Any:
    """A tile's A for `height` rows, over the range `levels` of the shared dimension."""

    def of_rows(A: Any, row: Any, height: Any, levels: Any, scratch: Any) -> Any:
        return lines(square(), A.values, row * A.stride + levels[0], A.stride, height), 1

    def of_columns(A: Any, row: Any, height: Any, levels: Any, scratch: Any) -> Any:
        for level in range(levels[0], levels[1]):  # gathered, as columns far apart evict each other
            source = matrix_lines(vector(), A, level, 1)
            prefetch(vector(), source, row + 4 * LANES, 0, 1)
            values = load(vector(), source, row, height)
            store(line(scratch), values, (level - levels[0]) * LANES, LANES)
        return lines(square(), scratch, 0, 1, LANES), LANES

    return of_rows if is_a(A, Rows) else of_columns


@kernel
def product(A: Any, B: Any, out: Any, rows: Any, columns: Any, levels: Any) -> None:
    """out[rows, columns] = A[rows, levels] @ B[levels, columns]; each range is a pair of bounds.

    `out` is flat, with B's width. All three have one dtype, in which the arithmetic is done.
    """
    strip, depth = strip_width(out, columns[1] - columns[0]), lesser(_DEPTH, levels[1] - levels[0])
    span = _PANEL_BYTES // (_DEPTH * out.itemsize) // strip * strip
    span = lesser(span, round_up(columns[1] - columns[0], strip))
    panel, scratch = aligned_zeros(depth * span, out), aligned_zeros(depth * LANES, out)
    for left in range(columns[0], columns[1], span):
        right = lesser(left + span, columns[1])
        for level in range(levels[0], levels[1], depth):
            part = level, lesser(level + depth, levels[1])
            pack((B, None, None), part, (left, right), panel, (depth, strip))
            for row in range(rows[0], rows[1], LANES):
                height = lesser(LANES, rows[1] - row)
                operand = _left_operand(A, row, height, part, scratch)
                ahead = upcoming(A, row + LANES * (1 + 32 // depth))
                for column in range(left, right, strip):
                    C = lines(square(), out, row * B.columns + column, B.columns, height)
                    own = panel, (column - left) * depth, strip
                    count = lesser(strip, right - column)
                    tile(operand, own, part[1] - level, C, count, level > levels[0], ahead)


@kernel
def transpose(A: Any, out: Any, rows: Any, columns: Any) -> None:
    """Write the ranges `rows` and `columns` of a `Rows` to its flat transpose `out`.

    Values only move, so any dtype of the same size may be viewed as A's.
    """
    template = square_of(out)
    band = 8 * LANES  # whole cache lines of both sides are used while they are in cache
    for top in range(rows[0], rows[1], band):
        for column in range(columns[0], columns[1], LANES):
            count = lesser(LANES, columns[1] - column)
            target = lines(template, out, column * A.rows, A.rows, count)
            for row in range(top, lesser(top + band, rows[1]), LANES):
                height = lesser(LANES, rows[1] - row)
                source = matrix_lines(template, A, row, height)
                store(target, transposed(load(template, source, column, count)), row, height)
