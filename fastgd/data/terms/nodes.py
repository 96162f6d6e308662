"""A computed column as plain data: a tuple of an operation and its operands. No node holds code."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastgd.kernels.passes.piecewise import piecewise
from fastgd.kernels.storage import read_only

type Node = tuple[Any, ...]

FUNCTIONS = {"log": np.log, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt}
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
DATE_PARTS = ("year", "month", "weekday", "hour")
#: What each operation takes: nodes, text, numbers, arrays, a flag or None, or a list of pairs.
#: "input" is a column or a date's part, filled if need be, and "is" tests a factor for a level.
#: "cells" gives a level for each combination of factors, where a flag leaves out that factor's
#: base.
_OPERANDS = {
    "number": "f",
    "input": "t",
    "missing": "t",
    "is": "tf",
    "piecewise": "naa",
    "C": "n",
    "cells": "p",
    **dict.fromkeys(FUNCTIONS, "n"),
    **dict.fromkeys(OPERATORS, "nn"),
    **dict.fromkeys(DATE_PARTS, "to"),
}


def walk(node: Node) -> Iterator[Node]:
    yield node
    for kind, operand in zip(_OPERANDS[node[0]], node[1:], strict=True):
        if kind == "n":
            yield from walk(operand)


def inputs_of(node: Node) -> Iterator[str]:
    """The columns, date parts and factors that it is computed from."""
    for own in walk(node):
        if own[0] == "cells":
            yield from (name for name, _ in own[1])
        elif _OPERANDS[own[0]][0] == "t":
            yield own[1]


def _array(values: Any) -> np.ndarray:
    return read_only(np.array(values, float))


def from_json(saved: Any) -> Node:
    """Raises unless it is a node."""
    readers: dict[str, Callable[[Any], Any]] = {
        "n": from_json,
        "t": str,
        "f": float,
        "a": _array,
        "o": lambda flag: None if flag is None else bool(flag),
        "p": lambda pairs: tuple((str(name), bool(flag)) for name, flag in pairs),
    }
    operation, *operands = saved
    node = (
        operation,
        *(readers[kind](own) for kind, own in zip(_OPERANDS[operation], operands, strict=True)),
    )
    if operation == "piecewise":
        breaks, table = node[2:]
        if (
            breaks.ndim != 1
            or table.ndim != 2
            or len(table) != len(breaks) + 1
            or table.shape[1] < 3
        ):
            raise ValueError("a spline's pieces do not fit its knots")
    return node


def evaluate(node: Node, read: Callable[[Node], np.ndarray]) -> Any:
    """`read` gives the values of "input", "missing" and "is". NaN comes only from missing cells."""
    if (operation := node[0]) == "number":
        return node[1]
    if operation == "piecewise":
        return piecewise(read_only(np.ascontiguousarray(evaluate(node[1], read), float)), *node[2:])
    if not (function := FUNCTIONS.get(operation) or OPERATORS.get(operation)):
        return read(node)
    operands = [evaluate(own, read) for own in node[1:]]
    result = function(*operands)
    if operation in ("+", "-", "*", "exp") or not np.isnan(result).any():
        return result
    # Outside its domain a function gives infinity, so that the row is refused and not dropped.
    return np.where(np.isnan(result) & ~np.isnan(sum(operands)), -np.inf, result)
