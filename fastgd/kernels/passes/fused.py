"""The fused loop: scores, loss and gradient of a block of rows, in one read of X.

`theta` is (outputs, 1 + features) with the intercept first, and y is (targets, rows).
Absent weights and offsets are empty arrays; an absent shift is None.

`room` says how a block is multiplied. None: in the workspace. Two panels: on the register tile.
(fields, rows): for column-major data, that many rows at once, which may be several blocks.
"""

from typing import Any

import numpy as np
from numba import intp, types

from fastgd.kernels.products.block import block_rows, copy, stretch_rows, total
from fastgd.kernels.products.dense import ALL_LINES, EVEN_LINES, ODD_LINES, add_dots_and_blend
from fastgd.kernels.products.tiled_block import (
    add_tiled_column_sums,
    add_tiled_scores,
    new_panels,
    pack_panels,
    tiled_rows,
)
from fastgd.kernels.products.vector_products import (
    add_all_scores,
    add_all_sums,
    new_fields,
    start_scores,
)
from fastgd.kernels.simd.registers import LONG, PREFETCH_SUFFICES
from fastgd.kernels.simd.scalars import lesser
from fastgd.kernels.simd.streams import fill_rows, in_streams, stream_rows_of
from fastgd.kernels.simd.tile import aligned_empty
from fastgd.kernels.storage import Columns, is_a
from fastgd.losses.workspace import (
    BLOCK,
    CURVATURE,
    SCORE,
    SLOPE,
    TARGET,
    VALUE,
    apply_loss,
    every_output,
    fields_of,
)
from fastgd.runtime.jit import allocating, allocating_by_type, by_type, helper, kernel

#: The columns of the sums of one output: its cost, then its gradient, then room for a vector.
COST, GRADIENT, EXTRA_COLUMNS = 0, 1, 2 + LONG
#: Stretches that overlap are this long in each column. Two stay in cache up to this many columns.
_OVERLAPPED_BYTES, _MOST_OVERLAPPED = 8192, 768


@allocating
def new_workspace(outputs: int) -> Any:
    """A workspace whose weights are ones until others are loaded."""
    workspace = aligned_empty(fields_of(outputs), np.empty(0))
    for row in range(BLOCK):
        workspace[row] = 1.0
    return workspace


@helper
def load_targets(
    workspace: Any, outputs: int, y: Any, weights: Any, block: Any, stream_rows: Any
) -> None:
    start, count = block[0], block[1] - block[0]
    if weights.size:
        fill_rows(workspace, count, 0.0, weights, start, stream_rows)
    for output in range(outputs):
        target = y[lesser(output, y.shape[0] - 1)]
        fill_rows(workspace[fields_of(output) + TARGET :], count, 0.0, target, start, stream_rows)


def _is_tiled(room: Any) -> bool:
    return isinstance(room, types.UniTuple)


@by_type
def _stretch(X: Any, block: Any, room: Any, own: Any) -> Any:
    """The rows that are multiplied along with `block`, and their fields: `own` if no more are."""

    def of_blocks(X: Any, block: Any, room: Any, own: Any) -> Any:
        fields, rows = room
        if rows <= BLOCK:
            return block, own
        start = block[0] - block[0] % rows
        return (start, lesser(start + rows, X.rows), start + rows), fields

    return (lambda X, block, room, own: (block, own)) if room == types.none else of_blocks


@by_type
def _overlaps(X: Any, start: Any, room: Any, outputs: Any) -> Any:
    """Whether the stretch from `start` is scored along with the gradient of the one before."""

    def of_blocks(X: Any, start: Any, room: Any, outputs: Any) -> Any:
        return outputs == 1 and room[1] > BLOCK and start > 0 and start + room[1] <= X.rows

    return (lambda X, start, room, outputs: False) if room == types.none else of_blocks


@helper
def _copy_fields(source: Any, skipped: int, target: Any, at: int, count: int, outputs: int) -> None:
    for output in range(outputs):
        values = source[0][source[1] + output * source[2] + skipped :]
        copy(values, count, target[0][target[1] + output * target[2] + at :])


@by_type
def _set_scores(view: Any, block: Any, room: Any, model: Any, own: Any, sloped: Any) -> Any:
    """Write each output's scores to its `own` field. `model` is (theta, offset)."""

    def singly(view: Any, block: Any, room: Any, model: Any, own: Any, sloped: Any) -> None:
        (stretch, fields), theta = _stretch(view[0], block, room, own), model[0]
        if block[0] == stretch[0] and not (
            sloped and _overlaps(view[0], block[0], room, len(theta))
        ):
            start_scores(view[0], stretch, theta, model[1], fields)
            add_all_scores(view, stretch, theta, fields, intp(EVEN_LINES if sloped else ALL_LINES))
        if room is not None and fields[1] != own[1]:
            _copy_fields(
                fields, block[0] - stretch[0], own, intp(0), block[1] - block[0], len(theta)
            )

    def tiled(view: Any, block: Any, room: Any, model: Any, own: Any, sloped: Any) -> None:
        start_scores(view[0], block, model[0], model[1], own)
        add_tiled_scores(view[0], block, room, model[0], own)

    return tiled if _is_tiled(room) else singly


@by_type
def _add_gradient(view: Any, block: Any, room: Any, model: Any, slopes: Any, sums: Any) -> Any:
    def of_block(view: Any, block: Any, room: Any, model: Any, slopes: Any, sums: Any) -> None:
        add_all_sums(view, block, slopes, sums, intp(GRADIENT + 1), intp(ODD_LINES))

    def of_stretch(view: Any, block: Any, room: Any, model: Any, slopes: Any, sums: Any) -> None:
        X, (theta, offset) = view[0], model
        stretch, fields = _stretch(X, block, room, slopes)
        if fields[1] != slopes[1]:
            _copy_fields(
                slopes, intp(0), fields, block[0] - stretch[0], block[1] - block[0], len(sums)
            )
        if block[1] == stretch[1] and _overlaps(X, block[1], room, len(sums)):
            own, spare = fields[0], fields[0][fields[2] :]
            start_scores(
                X, (block[1], block[1] + room[1]), theta, offset, (own, fields[2], intp(0))
            )
            dots, blend = (own, sums[0][GRADIENT + 1 :]), (theta[0][1:], spare)
            add_dots_and_blend(view, X.columns, stretch[:2], dots, blend)
            copy(spare, room[1], own)
        elif block[1] == stretch[1]:
            add_all_sums(view, stretch, fields, sums, intp(GRADIENT + 1), intp(ODD_LINES))

    def tiled(view: Any, block: Any, room: Any, model: Any, slopes: Any, sums: Any) -> None:
        add_tiled_column_sums(view[0], block, room, slopes, sums, intp(GRADIENT + 1))

    singly = of_block if room == types.none else of_stretch
    return tiled if _is_tiled(room) else singly


@helper
def add_block(
    rows: Any, shift: Any, theta: Any, loss: Any, block: Any, scratch: Any, sums: Any, sloped: bool
) -> None:
    """Add the cost of one block of `rows` to `sums`, and its gradient if `sloped`.

    `scratch` is the workspace, with the block's targets loaded, and the room.
    """
    (X, _, _, offset), (workspace, room) = rows, scratch
    view, count, outputs = (X, shift, None), block[1] - block[0], len(theta)
    _set_scores(view, block, room, (theta, offset), every_output(workspace, SCORE), sloped)
    apply_loss(loss[0], loss[1], workspace, count, outputs)
    for output in range(outputs):
        sums[output, COST] += total(workspace[fields_of(output) + VALUE :], count)
        if sloped:
            sums[output, GRADIENT] += total(workspace[fields_of(output) + SLOPE :], count)
    if sloped:
        _add_gradient(view, block, room, (theta, offset), every_output(workspace, SLOPE), sums)


@allocating_by_type
def _plan(X: Any, outputs: Any, group: Any) -> Any:
    """The rows in a block, the outputs that reach the loss together, and the room."""

    def of_columns(X: Any, outputs: Any, group: Any) -> Any:
        rows = stretch_rows(X, outputs)
        if outputs == 1 and X.columns <= _MOST_OVERLAPPED:
            rows = lesser(rows, _OVERLAPPED_BYTES // X.values.itemsize)
        fields = new_fields(1 + outputs if rows > BLOCK else 0, lesser(rows, X.rows))
        return block_rows(X), outputs, (fields, rows)

    if group != types.none:
        return lambda X, outputs, group: (tiled_rows(X), group, new_panels(X))
    if is_a(X, Columns) and not PREFETCH_SUFFICES:
        return of_columns
    return lambda X, outputs, group: (block_rows(X), outputs, None)


@allocating_by_type
def _in_best_order(X: Any, step: Any) -> Any:
    return (lambda X, step: X) if PREFETCH_SUFFICES else lambda X, step: in_streams(X, step)


@by_type
def _prepare(view: Any, block: Any, room: Any, sloped: Any) -> Any:
    if _is_tiled(room):
        return lambda view, block, room, sloped: pack_panels(view, block, room, sloped)
    return lambda view, block, room, sloped: None


@helper
def _add_blocks(
    rows: Any, shift: Any, theta: Any, loss: Any, plan: Any, room: Any, results: Any, sloped: bool
) -> None:
    (X, y, weights, _), (step, group, workspace), (sums, terms) = rows, plan, results
    for start in range(0, X.rows, step):
        block = start, lesser(start + step, X.rows), start + step
        count, scratch = block[1] - start, (workspace, room)
        _prepare((X, shift, None), block, room, sloped)
        for first in range(0, len(theta), group):
            last = lesser(first + group, len(theta))
            if first < len(y):  # hypotheses share their target, which then stays loaded
                load_targets(workspace, last - first, y[first:], weights, block, stream_rows_of(X))
            add_block(
                rows, shift, theta[first:last], loss, block, scratch, sums[first:last], sloped
            )
            for output in range(first, last if terms.size else 0):
                own = workspace[fields_of(output - first) :]
                copy(own[CURVATURE:], count, terms[0, output][start:])
                copy(own[SCORE:], count, terms[1, output][start:])


@kernel
def cost_sums(
    X: Any,
    y: Any,
    weights: Any,
    offset: Any,
    shift: Any,
    theta: Any,
    loss_address: int,
    loss_parameter: float,
    sloped: bool,
    group: Any,
    terms: Any,
) -> Any:
    """The weighted sums of the loss and, if `sloped`, its gradient: a row for each output.

    With a `group`, a dense X meets that many outputs at a time on the register tile. Unless it is
    empty, the (2, outputs, rows) `terms` gets each row's curvature and what is left of its score.
    """
    step, together, room = _plan(X, len(theta), group)
    sums = np.zeros((len(theta), X.columns + EXTRA_COLUMNS if sloped else 1))
    streamed = _in_best_order(X, step if group is None and not terms.size else 0)
    rows, loss = (streamed, y, weights, offset), (loss_address, loss_parameter)
    plan = step, together, new_workspace(together)
    _add_blocks(rows, shift, theta, loss, plan, room, (sums, terms), sloped)
    return sums


@kernel
def finish(sums: Any, theta: Any, weight: float, strengths: Any, intercept: bool) -> None:
    """Turn sums into J: divide by the weight, and add the penalty. `strengths` is (l1, l2)."""
    sloped = sums.shape[1] > 1
    for output in range(theta.shape[0]):
        penalty = 0.0
        for j in range(theta.shape[1]):
            pull = strengths[1, j] * theta[output, j]
            penalty += strengths[0, j] * abs(theta[output, j]) + 0.5 * pull * theta[output, j]
            if sloped:
                sums[output, GRADIENT + j] = sums[output, GRADIENT + j] / weight + pull
        sums[output, COST] = sums[output, COST] / weight + penalty
        if sloped and not intercept:
            sums[output, GRADIENT] = 0.0


@kernel
def objective(
    X: Any,
    y: Any,
    weights: Any,
    offset: Any,
    loss_address: int,
    loss_parameter: float,
    weight: float,
    strengths: Any,
    intercept: bool,
    given: Any,
) -> Any:
    """J and its gradient, for one output and a flat theta that has an intercept only if asked."""
    theta, first = np.zeros((1, 1 + X.columns)), 0 if intercept else 1
    for j in range(given.size):
        theta[0, first + j] = given[j]
    sums = cost_sums(
        X,
        y,
        weights,
        offset,
        None,
        theta,
        loss_address,
        loss_parameter,
        given.size > 0,
        None,
        np.empty((0, 0, 0)),
    )
    finish(sums, theta, weight, strengths, intercept)
    return sums[0, COST], sums[0][GRADIENT + first : GRADIENT + theta.shape[1]]
