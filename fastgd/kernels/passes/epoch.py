"""Mini-batch steps, on the fused loop."""

from typing import Any, NamedTuple

import numpy as np

from fastgd.kernels.passes.fused import (
    EXTRA_COLUMNS,
    GRADIENT,
    add_block,
    load_targets,
    new_workspace,
)
from fastgd.kernels.products.block import dot
from fastgd.kernels.simd.scalars import lesser
from fastgd.kernels.solvers.lasso import shrink
from fastgd.runtime.jit import helper, kernel


class Rule(NamedTuple):
    """How a batch's gradient becomes a step. Arrays are shaped as theta, or as one of its rows.

    The step is -rate * inverse @ gradient. If `inverse` is empty, it is a proximal step in which
    each coefficient, centred on its `centres`, moves at `rate` times its `scales`.
    """

    rate: float
    inverse: np.ndarray
    scales: np.ndarray
    centres: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    lower: np.ndarray
    #: If not empty, a batch only measures how the gradient has changed since this theta...
    anchor: np.ndarray
    #: ...where its value on all rows, less the penalty's, was this.
    anchor_gradient: np.ndarray
    mean_weight: float


@helper
def _step(
    rule: Any, pace: float, theta: Any, flat_theta: Any, gradient: Any, flat_gradient: Any
) -> None:
    size = rule.inverse.shape[0]
    if size:
        for at in range(theta.size):
            first = at - at % size
            flat_theta[at] -= pace * dot(rule.inverse[at - first], flat_gradient[first:])
        return
    for output in range(theta.shape[0]):
        level = gradient[output, 0]
        theta[output, 0] -= pace * rule.scales[output, 0] * level
        for j in range(1, theta.shape[1]):
            rate, centre, old = (
                pace * rule.scales[output, j],
                rule.centres[output, j],
                theta[output, j],
            )
            moved = old - rate * (gradient[output, j] - centre * level)
            theta[output, j] = shrink(moved, rate * rule.l1[j], rule.lower[j])
            theta[output, 0] -= centre * (theta[output, j] - old)


@kernel
def run_batches(
    rows: Any, shift: Any, theta: Any, loss: Any, rule: Any, runs: Any, run: int, batch_size: int
) -> None:
    """Update `theta` with batches made of the runs of `run` rows that are numbered in `runs`."""
    (outputs, size), total_rows = theta.shape, rows[0].rows
    workspace, gradient = new_workspace(outputs), np.empty(theta.shape)
    sums = np.zeros((2, outputs, size - 1 + EXTRA_COLUMNS))
    count = 0
    for index in range(runs.size):
        start = runs[index] * run
        block = start, lesser(start + run, total_rows), runs[lesser(index + 1, runs.size - 1)] * run
        load_targets(workspace, outputs, rows[1], rows[2], block, None)
        for side in range(2 if rule.anchor.size else 1):
            add_block(
                rows,
                shift,
                rule.anchor if side else theta,
                loss,
                block,
                (workspace, None),
                sums[side],
                True,
            )
        count += block[1] - start
        if count + run <= batch_size and index + 1 < runs.size:
            continue
        # A short last batch gets a shorter step, so that its rows count as much as the others.
        share = lesser(1.0, count / lesser(batch_size, total_rows))
        per_row = 1.0 / (count * rule.mean_weight)
        for output in range(outputs):
            for j in range(size):
                measured = sums[0, output, GRADIENT + j] - sums[1, output, GRADIENT + j]
                known = rule.anchor_gradient[output, j] + rule.l2[j] * theta[output, j]
                gradient[output, j] = per_row * measured + known
                sums[0, output, GRADIENT + j] = sums[1, output, GRADIENT + j] = 0.0
        _step(
            rule,
            share * rule.rate,
            theta,
            theta.reshape(theta.size),
            gradient,
            gradient.reshape(theta.size),
        )
        count = 0
