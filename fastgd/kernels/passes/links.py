"""Class probabilities from scores."""

from typing import Any

import numpy as np

from fastgd.losses.elementary import exp
from fastgd.losses.workspace import BLOCK
from fastgd.runtime.jit import helper, kernel


@helper
def _two_classes(scores: Any, out: Any) -> None:
    for row in range(scores.size):
        odds = exp(-abs(scores[row]))
        likely = 1.0 / (1.0 + odds)
        out[2 * row] = odds * likely if scores[row] > 0.0 else likely
        out[2 * row + 1] = likely if scores[row] > 0.0 else odds * likely


@helper
def _softmax(scores: Any, start: int, top: Any, total: Any, out: Any) -> None:
    classes = len(scores)
    for row in range(top.size):
        top[row], total[row] = -np.inf, 0.0
    for output in range(classes):
        own = scores[output][start:]
        for row in range(top.size):
            top[row] = own[row] if own[row] > top[row] else top[row]
    for output in range(classes):
        own = scores[output][start:]
        for row in range(top.size):
            own[row] = exp(own[row] - top[row])
            total[row] += own[row]
    for output in range(classes):
        own = scores[output][start:]
        for row in range(top.size):
            out[row, output] = own[row] / total[row]


@kernel
def chances(scores: Any, out: Any) -> None:
    """Fill the (rows, classes) `out` from (outputs, rows) scores, which may be overwritten."""
    if len(scores) == 1:
        _two_classes(scores[0], out.reshape(out.size))
        return
    top, total = np.empty(BLOCK), np.empty(BLOCK)
    for start in range(0, len(out), BLOCK):
        _softmax(scores, start, top[: len(out) - start], total, out[start:])
