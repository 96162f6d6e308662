"""First looks at the data: typical values of columns and targets, and the labels."""

from typing import Any

import numpy as np

from fastgd.kernels.simd.scalars import greater
from fastgd.runtime.jit import kernel

#: Squares of numbers outside this range, and their sums, leave the range of float64.
SMALLEST, LARGEST = 1e-140, 1e140


@kernel
def column_medians(cells: Any, centred: bool, out: Any) -> int:
    """Write each column's median to `out`, or zero if not `centred`. A few rows get reordered.

    Returns the first column whose spread around that is out of range, or -1.
    """
    rows, middle = len(cells), len(cells) // 2
    for last in range(rows - 1, middle - 1, -1):  # a bubble sort, on all columns side by side
        for row in range(last):
            low, high = cells[row], cells[row + 1]
            for j in range(low.size):
                a, b = low[j], high[j]
                low[j], high[j] = a if a < b else b, b if a < b else a
    for j in range(out.size):
        out[j] = cells[middle, j] if centred and abs(cells[middle, j]) < np.inf else 0.0
        spread = 0.0
        for row in range(rows):
            spread = greater(spread, abs(cells[row, j] - out[j]))
        if 0.0 < spread < SMALLEST or LARGEST < spread < np.inf:
            return j
    return -1


@kernel
def fit_intercepts(y: Any, weights: Any, offset: Any, odds: bool, theta: Any) -> None:
    """Set theta's intercepts to the log, or log `odds`, of each target's mean, less the offset's.

    One target for several outputs holds classes. A mean that has no such score gives zero.
    """
    outputs, classes, rows = len(theta), len(theta) > len(y), y.shape[1]
    total = moved = 0.0
    for row in range(0, rows, 1 + rows // 4096 * 2):
        weight = weights[row] if weights.size else 1.0
        total += weight
        moved += weight * offset[row] if offset.size else 0.0
        if classes:
            theta[np.intp(y[0, row]), 0] += weight
        else:
            for output in range(outputs):
                theta[output, 0] += weight * y[output, row]
    level = 0.0
    for output in range(outputs):
        mean = theta[output, 0] / total + (0.5 / rows if classes else 0.0)
        score = np.log(mean / (1.0 - mean) if odds and not classes else mean) - moved / total
        theta[output, 0] = score if abs(score) < np.inf else 0.0
        level += theta[output, 0] / outputs
    for output in range(outputs if classes else 0):
        theta[output, 0] -= level


@kernel
def small_labels(y: Any) -> Any:
    """A bit for each whole number from 0 to 61 that is in y, and bit 62 for any other value."""
    found = np.int64(0)
    for row in range(y.size):
        label = np.int64(y[row] if 0.0 <= y[row] < 62.0 else 62.0)
        found |= 1 << (label if label == y[row] else 62)
    return found
