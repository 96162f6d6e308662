"""The loss of each row, from scores that are already known."""

from typing import Any

import numpy as np

from fastgd.kernels.passes.fused import load_targets, new_workspace
from fastgd.kernels.products.block import copy, fill
from fastgd.kernels.simd.scalars import lesser
from fastgd.losses.workspace import BLOCK, CURVATURE, SCORE, SLOPE, VALUE, apply_loss, fields_of
from fastgd.runtime.jit import helper, kernel


@helper
def _apply(
    loss: Any, workspace: Any, y: Any, weights: Any, scores: Any, start: int, count: int
) -> None:
    load_targets(workspace, len(scores), y, weights, (start, start + count), None)
    for output in range(len(scores)):
        fill(workspace[fields_of(output) + SCORE :], count, 0.0, scores[output], start)
    apply_loss(loss[0], loss[1], workspace, count, len(scores))


@helper
def _damp(workspace: Any, output: int, shared: bool, count: int, damping: float, out: Any) -> None:
    """Each curvature, or `damping` times that of a parabola if that is more.

    The parabola has the loss's value and slope, and touches zero. If `shared`, the outputs have one
    value between them, and the parabola's curvature is added: it too couples them.
    """
    fields, values = workspace[fields_of(output) :], workspace[fields_of(0 if shared else output) :]
    for i in range(count):
        value, slope, curvature = values[VALUE + i], fields[SLOPE + i], fields[CURVATURE + i]
        least = 0.5 * damping * slope * (slope / abs(value)) if value else 0.0
        damped = least + curvature if shared else least
        out[i] = damped if damping and damped > curvature else curvature


@kernel
def row_terms(y: Any, weights: Any, scores: Any, loss: Any, damping: float, shared: bool) -> Any:
    """Each row's weighted slope, curvature, damped curvature, what is left of its score, and loss.

    `scores` is (outputs, rows), and the result (5, outputs, rows).
    """
    outputs, rows = scores.shape
    workspace, terms = new_workspace(outputs), np.empty((5, outputs, rows))
    for start in range(0, rows, BLOCK):
        count = lesser(BLOCK, rows - start)
        _apply(loss, workspace, y, weights, scores, start, count)
        for output in range(outputs):
            for term, field in ((0, SLOPE), (1, CURVATURE), (3, SCORE), (4, VALUE)):
                copy(workspace[fields_of(output) + field :], count, terms[term, output][start:])
            _damp(workspace, output, shared, count, damping, terms[2, output][start:])
    return terms
