"""Turning a gradient into a step, without the temporaries that NumPy would make of each vector.

`pairs` is a ring of L-BFGS's (step, change of the gradient), flat, with the latest at `newest`.
`free` is None, or 1 for each entry that may move and 0 for the others.
"""

from typing import Any

from fastgd.kernels.products.block import dot
from fastgd.runtime.jit import helper, kernel


@helper
def _add_multiple(target: Any, factor: float, source: Any, free: Any) -> None:
    for i in range(target.size):
        target[i] += factor * (source[i] if free is None else source[i] * free[i])


@kernel
def unwind(pairs: Any, newest: int, curvatures: Any, free: Any, rest: Any, shares: Any) -> None:
    """Take out of `rest` what the pairs explain, newest first. Each one's share is kept."""
    for age in range(len(pairs)):
        at = (newest - age) % len(pairs)
        step, change = pairs[at, 0], pairs[at, 1]
        if free is not None:
            curvatures[at] = 0.0
            for i in range(rest.size):
                curvatures[at] += step[i] * change[i] * free[i]
        if curvatures[at] > 0.0:
            shares[at] = dot(step, rest) / curvatures[at]
            _add_multiple(rest, -shares[at], change, free)


@kernel
def rewind(pairs: Any, newest: int, curvatures: Any, free: Any, found: Any, shares: Any) -> None:
    """Add the pairs' steps to `found`, the metric's own step for what `unwind` left."""
    for age in range(len(pairs) - 1, -1, -1):
        at = (newest - age) % len(pairs)
        if curvatures[at] > 0.0:
            amount = shares[at] - dot(pairs[at, 1], found) / curvatures[at]
            _add_multiple(found, amount, pairs[at, 0], free)


@kernel
def centred_step(gradient: Any, centres: Any, scales: Any, free: Any, out: Any) -> None:
    """The step in a diagonal metric of centred columns. Outputs may share one row of that."""
    for output in range(len(out)):
        own, slopes, step = output % len(scales), gradient[output], out[output]
        centre, scale, level = centres[own], scales[own], slopes[0]
        for j in range(step.size):
            step[j] = (slopes[j] - centre[j] * level) * scale[j]
            if free is not None:
                step[j] *= free[output, j]
        step[0] -= dot(step, centre)
