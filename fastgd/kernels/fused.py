"""The fused loop: scores, loss and gradient of a block of rows, in one read of X.

`theta` is (outputs, 1 + features) with the intercept first, and y is (targets, rows).
Absent weights and offsets are empty arrays; an absent shift is None.
"""

from typing import Any

import numpy as np
from numba import intp, types

from fastgd.kernels.block import (
    add_column_sums,
    add_scores,
    block_rows,
    copy,
    fill,
    total,
)
from fastgd.kernels.dense import ALL_LINES, EVEN_LINES, NO_LINES, ODD_LINES
from fastgd.kernels.registers import LONG
from fastgd.kernels.scalars import lesser
from fastgd.kernels.tile import aligned_empty
from fastgd.kernels.tiled_block import (
    add_tiled_column_sums,
    add_tiled_scores,
    new_panels,
    pack_panels,
    tiled_rows,
)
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


@allocating
def new_workspace(outputs: int) -> Any:
    """A workspace whose weights are ones until others are loaded."""
    workspace = aligned_empty(fields_of(outputs), np.empty(0))
    for row in range(BLOCK):
        workspace[row] = 1.0
    return workspace


@helper
def load_targets(
    workspace: Any, outputs: int, y: Any, weights: Any, start: int, count: int
) -> None:
    if weights.size:
        fill(workspace, count, 0.0, weights, start)
    for output in range(outputs):
        target = y[lesser(output, y.shape[0] - 1)]
        fill(workspace[fields_of(output) + TARGET :], count, 0.0, target, start)


@by_type
def _add_scores(view: Any, block: Any, panels: Any, theta: Any, workspace: Any, sloped: Any) -> Any:
    """Add X @ coef to each output's scores: one by one, or with `panels` on the register tile."""

    def singly(view: Any, block: Any, panels: Any, theta: Any, workspace: Any, sloped: Any) -> None:
        visit = intp(EVEN_LINES if sloped else ALL_LINES)
        for output in range(len(theta)):
            scores = workspace[fields_of(output) + SCORE :]
            add_scores(view, block, theta[output][1:], scores, visit)
            visit = intp(NO_LINES)

    def tiled(view: Any, block: Any, panels: Any, theta: Any, workspace: Any, sloped: Any) -> None:
        add_tiled_scores(view[0], block, panels, theta, every_output(workspace, SCORE))

    return singly if panels == types.none else tiled


@by_type
def _add_gradient(view: Any, block: Any, panels: Any, workspace: Any, sums: Any) -> Any:
    def singly(view: Any, block: Any, panels: Any, workspace: Any, sums: Any) -> None:
        visit = intp(ODD_LINES)
        for output in range(len(sums)):
            slopes = workspace[fields_of(output) + SLOPE :]
            add_column_sums(view, block, slopes, sums[output][GRADIENT + 1 :], visit)
            visit = intp(NO_LINES)

    def tiled(view: Any, block: Any, panels: Any, workspace: Any, sums: Any) -> None:
        slopes = every_output(workspace, SLOPE)
        add_tiled_column_sums(view[0], block, panels, slopes, sums, intp(GRADIENT + 1))

    return singly if panels == types.none else tiled


@helper
def add_block(
    rows: Any, shift: Any, theta: Any, loss: Any, block: Any, scratch: Any, sums: Any, sloped: bool
) -> None:
    """Add the cost of one block of `rows` to `sums`, and its gradient if `sloped`.

    `scratch` is the workspace, with the block's targets loaded, and its packed panels or None.
    """
    (X, _, _, offset), (workspace, panels) = rows, scratch
    view, start, count, outputs = (X, shift, None), block[0], block[1] - block[0], len(theta)
    for output in range(outputs):
        fill(workspace[fields_of(output) + SCORE :], count, theta[output, 0], offset, start)
    _add_scores(view, block, panels, theta, workspace, sloped)
    apply_loss(loss[0], loss[1], workspace, count, outputs)
    for output in range(outputs):
        sums[output, COST] += total(workspace[fields_of(output) + VALUE :], count)
        if sloped:
            sums[output, GRADIENT] += total(workspace[fields_of(output) + SLOPE :], count)
    if sloped:
        _add_gradient(view, block, panels, workspace, sums)


@allocating_by_type
def _plan(X: Any, outputs: Any, group: Any) -> Any:
    """The rows in a block, the outputs that reach the loss together, and the tile's panels."""
    if group == types.none:
        return lambda X, outputs, group: (block_rows(X), outputs, None)
    return lambda X, outputs, group: (tiled_rows(X), group, new_panels(X))


@helper
def _add_blocks(
    rows: Any, shift: Any, theta: Any, loss: Any, plan: Any, panels: Any, results: Any, sloped: bool
) -> None:
    (X, y, weights, _), (step, group, workspace), (sums, terms) = rows, plan, results
    for start in range(0, X.rows, step):
        block = start, lesser(start + step, X.rows), start + step
        count, scratch = block[1] - start, (workspace, panels)
        if panels is not None:
            pack_panels((X, shift, None), block, panels, sloped)
        for first in range(0, len(theta), group):
            last = lesser(first + group, len(theta))
            if first < len(y):  # hypotheses share their target, which then stays loaded
                load_targets(workspace, last - first, y[first:], weights, start, count)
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
    step, together, panels = _plan(X, len(theta), group)
    sums = np.zeros((len(theta), X.columns + EXTRA_COLUMNS if sloped else 1))
    rows, loss = (X, y, weights, offset), (loss_address, loss_parameter)
    plan = step, together, new_workspace(together)
    _add_blocks(rows, shift, theta, loss, plan, panels, (sums, terms), sloped)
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
