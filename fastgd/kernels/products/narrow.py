"""The two products for rows of two to four values, which would leave most of a vector empty.

LANES such rows are loaded at once and dealt out into one vector for each column. All widths are
in one compiled kernel, so a new width never waits for the compiler.
"""

from typing import Any

from fastgd.kernels.simd.memory import line, lines, load, load_dealt, prefetch, spread, store
from fastgd.kernels.simd.registers import (
    LANES,
    add_rows,
    long_vector,
    multiply_add,
    padded_square,
    row_sums,
    vectors,
)
from fastgd.runtime.jit import helper


@helper
def _per_column(template: Any, values: Any) -> Any:
    if values is None:
        return template
    return spread(template, lines(template, values, 0, 1, LANES), 0)


@helper
def _scores(template: Any, view: Any, block: Any, stop: int, coef: Any, scores: Any) -> None:
    X, start, source = view[0], block[0], line(view[0].values)
    shifts, factors = _per_column(template, view[1]), _per_column(template, coef)
    for row in range(start, stop, LANES):
        prefetch(long_vector(), source, (row + block[2] - start) * X.stride, 0, 1)
        columns = load_dealt(template, source, row * X.stride) - shifts
        total = load(template, line(scores), row - start, LANES)
        store(line(scores), add_rows(total, columns, factors), row - start, LANES)


@helper
def _sums(
    template: Any, view: Any, squared: Any, block: Any, stop: int, factors: Any, sums: Any
) -> None:
    X, start, source = view[0], block[0], line(view[0].values)
    shifts, totals = _per_column(template, view[1]), template
    for row in range(start, stop, LANES):
        prefetch(long_vector(), source, (row + block[2] - start) * X.stride, 0, 1)
        columns = load_dealt(template, source, row * X.stride) - shifts
        if squared is not None:
            columns = columns * columns
        totals = multiply_add(columns, load(template, line(factors), row - start, LANES), totals)
    total = load(template, line(sums), 0, LANES) + row_sums(padded_square(totals))
    store(line(sums), total, 0, LANES)


@helper
def is_narrow(X: Any) -> bool:
    return 2 <= X.columns <= 4 and X.stride == X.columns


@helper
def narrow_stop(X: Any, block: Any) -> int:
    """The end of the rows of a block that these kernels take: its start, if X is not narrow."""
    return block[1] - (block[1] - block[0]) % LANES if is_narrow(X) else block[0]


@helper
def add_narrow_scores(view: Any, block: Any, stop: int, coef: Any, scores: Any) -> None:
    if view[0].columns == 2:
        _scores(vectors(2), view, block, stop, coef, scores)
    elif view[0].columns == 3:
        _scores(vectors(3), view, block, stop, coef, scores)
    else:
        _scores(vectors(4), view, block, stop, coef, scores)


@helper
def add_narrow_sums(view: Any, block: Any, stop: int, factors: Any, sums: Any) -> None:
    if view[0].columns == 2:
        _sums(vectors(2), view, view[2], block, stop, factors, sums)
    elif view[0].columns == 3:
        _sums(vectors(3), view, view[2], block, stop, factors, sums)
    else:
        _sums(vectors(4), view, view[2], block, stop, factors, sums)
