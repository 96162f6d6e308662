"""Dense matrix-vector products on a block, for either order.

A *line* is a contiguous row of `Rows` or column of `Columns`. There are two products: the dot of
each line with a vector, and a weighted sum of lines. Scores use one and gradients the other, and
the order decides which.

A `view` is (X, shift, squared): its cells are X - shift, or their squares. `shift` and `squared`
are None when they do not apply, so that they cost nothing then.
"""

from typing import Any

from numba import intp, types

from fastgd.kernels.simd.memory import line, lines, lines_at, load, prefetch, spread, store
from fastgd.kernels.simd.registers import (
    LANES,
    add_rows,
    first_lane,
    long_vector,
    multiply_add,
    row_sums,
    square,
    width,
)
from fastgd.kernels.storage import Rows, is_a
from fastgd.runtime.jit import by_type, helper

#: Which lines a visit to a block prefetches.
NO_LINES, EVEN_LINES, ODD_LINES, ALL_LINES = range(4)


@by_type
def matrix_lines(template: Any, X: Any, index: Any, available: Any) -> Any:
    """X's lines from `index` on, one for each row of `template`, as `lines` gives them."""

    def of_rows(template: Any, X: Any, index: Any, available: Any) -> Any:
        dealt = index < LANES * X.stream_rows  # then it starts a group, with a row of each stream
        first, step = (index // LANES, X.stream_rows) if dealt else (index, intp(1))
        return lines(template, X.values, first * X.stride, step * X.stride, available)

    def of_columns(template: Any, X: Any, index: Any, available: Any) -> Any:
        if X.addresses.size:
            return lines_at(template, X.values, X.addresses, index, X.first, X.rows)
        return lines(template, X.values, X.first + index * X.stride, X.stride, available)

    return of_rows if is_a(X, Rows) else of_columns


@by_type
def line_shifts(template: Any, view: Any, index: Any, available: Any) -> Any:
    """The shift of each of the lines from `index` on: zero unless they are shifted columns."""

    def of_columns(template: Any, view: Any, index: Any, available: Any) -> Any:
        return spread(template, lines(template, view[1], index, 1, available), 0)

    if is_a(view[0], Rows) or view[1] == types.none:
        return lambda template, view, index, available: template
    return of_columns


@by_type
def cells(view: Any, source: Any, shifts: Any, at: Any, count: Any) -> Any:
    """Load `count` cells of the view from each line of `source`, widened to float64."""

    def plain(view: Any, source: Any, shifts: Any, at: Any, count: Any) -> Any:
        return load(shifts, source, at, count) - shifts  # LLVM drops a subtraction of zeros

    def of_rows(view: Any, source: Any, shifts: Any, at: Any, count: Any) -> Any:
        return load(shifts, source, at, count) - load(shifts, line(view[1]), at, count)

    def squares(view: Any, source: Any, shifts: Any, at: Any, count: Any) -> Any:
        values = cells((view[0], view[1], None), source, shifts, at, count)
        return values * values

    if view[2] != types.none:
        return squares
    return of_rows if is_a(view[0], Rows) and view[1] != types.none else plain


@helper
def _fetch_ahead(template: Any, source: Any, at: int, fetch: Any) -> None:
    """Ask for the cells that lie `distance` further on, while these are worked on.

    The fused loop visits a block twice. If each visit fetches for half of the lines, memory is
    never idle.
    """
    distance, which = fetch
    if which & EVEN_LINES:
        prefetch(template, source, at + distance, 0, 2)
    if which & ODD_LINES:
        prefetch(template, source, at + distance, 1, 2)


@helper
def _dots(template: Any, view: Any, index: int, span: Any, factors: Any, fetch: Any) -> Any:
    source, shifts = (
        matrix_lines(template, view[0], index, LANES),
        line_shifts(template, view, index, LANES),
    )
    begin, end = span
    whole = end - (end - begin) % width(template)
    total = template
    for at in range(begin, whole, width(template)):
        _fetch_ahead(template, source, at, fetch)
        factor = load(template, line(factors), at - begin, width(template))
        total = multiply_add(cells(view, source, shifts, at, width(template)), factor, total)
    if whole < end:
        _fetch_ahead(template, source, whole, fetch)
        factor = load(template, line(factors), whole - begin, end - whole)
        total = multiply_add(cells(view, source, shifts, whole, end - whole), factor, total)
    return row_sums(total)


@helper
def add_dots(view: Any, which: Any, span: Any, factors: Any, out: Any, fetch: Any) -> None:
    """For the i-th of the lines in range `which`: out[i] += line[span] · factors."""
    first, last = which
    grouped = last - (last - first) % LANES
    for index in range(first, grouped, LANES):
        sums = _dots(square(), view, index, span, factors, fetch)
        store(line(out), load(sums, line(out), index - first, LANES) + sums, index - first, LANES)
    for index in range(grouped, last):
        out[index - first] += first_lane(_dots(long_vector(), view, index, span, factors, fetch))


@helper
def _blend(template: Any, view: Any, index: int, span: Any, by: Any, out: Any, fetch: Any) -> None:
    source, shifts = (
        matrix_lines(template, view[0], index, LANES),
        line_shifts(template, view, index, LANES),
    )
    begin, end = span
    factors = spread(template, by, 0)
    for at in range(begin, end, width(template)):
        _fetch_ahead(template, source, at, fetch)
        values = cells(view, source, shifts, at, end - at)
        total = load(template, line(out), at - begin, width(template))
        store(line(out), add_rows(total, values, factors), at - begin, width(template))


@helper
def add_blend(view: Any, which: Any, span: Any, factors: Any, out: Any, fetch: Any) -> None:
    """For the i-th of the lines in range `which`: out += factors[i] * line[span].

    `out` needs room for whole vectors: a masked store would stall the load that follows it.
    """
    first, last = which
    grouped = last - (last - first) % LANES
    for index in range(first, grouped, LANES):
        group = lines(square(), factors, index - first, 1, LANES)
        _blend(square(), view, index, span, group, out, fetch)
    for index in range(grouped, last):
        single = lines(long_vector(), factors, index - first, 1, 1)
        _blend(long_vector(), view, index, span, single, out, fetch)


@helper
def add_dots_and_blend(view: Any, count: int, span: Any, dots: Any, blend: Any) -> None:
    """For the first `count` lines: `add_dots` on `span`, and `add_blend` on the next span as long.

    Each is given as (factors, out). The first span is in cache, so that work is done while the next
    arrives from memory. The spans have whole vectors.
    """
    (begin, end), grouped = span, count - count % LANES
    for index in range(0, grouped, LANES):
        source = matrix_lines(square(), view[0], index, LANES)
        shifts, total = line_shifts(square(), view, index, LANES), square()
        by = spread(square(), lines(square(), blend[0], index, 1, LANES), 0)
        for at in range(0, end - begin, LANES):
            ahead = cells(view, source, shifts, end + at, LANES)
            blended = add_rows(load(square(), line(blend[1]), at, LANES), ahead, by)
            store(line(blend[1]), blended, at, LANES)
            factor = load(square(), line(dots[0]), at, LANES)
            total = multiply_add(cells(view, source, shifts, begin + at, LANES), factor, total)
        sums = row_sums(total)
        store(line(dots[1]), load(sums, line(dots[1]), index, LANES) + sums, index, LANES)
    rest, fetch = (grouped, count), (intp(0), intp(NO_LINES))
    add_dots(view, rest, span, dots[0], dots[1][grouped:], fetch)
    add_blend(view, rest, (end, 2 * end - begin), blend[0][grouped:], blend[1], fetch)
