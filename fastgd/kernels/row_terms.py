"""The loss of each row, from scores that are already known."""

from typing import Any

import numpy as np

from fastgd.kernels.block import copy, fill
from fastgd.kernels.fused import load_targets, new_workspace
from fastgd.kernels.scalars import lesser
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


@kernel
def least_ratios(y: Any, weights: Any, scores: Any, loss: Any, damping: float, shared: bool) -> Any:
    """The least share of a damped curvature that is left, from each case of scores to the next.

    `scores` is (cases, outputs, rows). The result is (cases - 1, BLOCK): the least is in each row.
    """
    cases, outputs, rows = scores.shape
    workspace, found = new_workspace(outputs), np.empty((2 * outputs + cases - 1, BLOCK))
    least = found[2 * outputs :]
    for case in range(cases - 1):
        for i in range(BLOCK):
            least[case, i] = 1.0
    for start in range(0, rows, BLOCK):
        count = lesser(BLOCK, rows - start)
        for case in range(cases):
            _apply(loss, workspace, y, weights, scores[case], start, count)
            for output in range(outputs):
                now, before = found[2 * output + case % 2], found[2 * output + 1 - case % 2]
                _damp(workspace, output, shared, count, damping, now)
                own = least[case - 1]
                for i in range(count if case else 0):
                    ratio = now[i] / before[i]  # NaN or infinite if there was no curvature
                    own[i] = ratio if ratio < own[i] else own[i]
    return least
