"""Turning a loss's formula into machine code that the fused loop can call on a block."""

import inspect
from collections.abc import Callable
from typing import Any

from numba.core.errors import NumbaError

from fastgd.losses import formulas
from fastgd.losses.workspace import BLOCK_LOSS, CURVATURE, SCORE, SLOPE, TARGET, VALUE, fields_of
from fastgd.runtime import jit

_compiled: dict[str, tuple[Any, int]] = {}


def _over_block(function: Callable[..., Any]) -> Callable[..., None]:
    formula = terms = jit.formula(function)
    if len(inspect.signature(function).parameters) == 2:
        terms = jit.formula(lambda y, z, _: formula(y, z))

    def block(parameter: float, work: Any, rows: int, outputs: int) -> None:
        for output in range(outputs):
            at = fields_of(output)
            for i in range(rows):
                weight, z = work[i], work[at + SCORE + i]
                value, slope, curvature = terms(work[at + TARGET + i], z, parameter)
                counts = weight > 0.0  # a row without weight may overflow harmlessly
                # 0·z carries a NaN or infinity in X to the cost, where callers look for it.
                work[at + VALUE + i] = (weight * value if counts else 0.0) + 0.0 * z
                work[at + SLOPE + i] = weight * slope if counts else 0.0
                work[at + CURVATURE + i] = weight * curvature if counts else 0.0

    return block


def _compile(function: Callable[..., Any], key: str) -> tuple[Any, int]:
    block = function
    if function is not formulas.softmax_block:
        block = _over_block(function)
        block.__qualname__ = f"block_{key}"  # names both its symbol and its cache entry
    # A user's formula may call code that the cache knows nothing about.
    cache = function.__module__ == formulas.__name__
    try:
        return jit.callback(block, BLOCK_LOSS, cache)
    except NumbaError as error:
        raise TypeError(
            f"the loss formula {function.__name__} could not be compiled: it must be code that "
            "Numba accepts, and return three numbers: the value, the slope and the curvature"
        ) from error


def block_loss(function: Callable[..., Any], key: str) -> tuple[Any, int]:
    """The compiled block loss and its address. `key` names the formula in every process."""
    if key not in _compiled:
        _compiled.setdefault(key, _compile(function, key))
    return _compiled[key]
