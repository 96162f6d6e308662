"""The Hessian of several factors' levels, from their rows grouped by the largest factor.

A `Grouped` has a group for each code of that factor, 0 included. The other factors' levels are
numbered together from 1, and 0 is again no level. Vectors come four at a time, a row for each
level.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import intp, uintp

from fastgd.kernels.simd.memory import line, load, store
from fastgd.kernels.simd.registers import quad
from fastgd.runtime.jit import helper, kernel


class Grouped(NamedTuple):
    #: Where each group's rows start, and at last where they end.
    starts: np.ndarray
    #: (other factors, rows): each row's levels.
    others: np.ndarray
    #: Each row's curvature; or nothing, for ones.
    weights: np.ndarray
    #: One over each group's own curvature, penalty included; 0 for group 0 and for empty ones.
    inverses: np.ndarray


@kernel
def count_rows(codes: Any, counts: Any) -> None:
    for code in codes:
        counts[code] += 1


@kernel
def next_places(codes: Any, cursors: Any) -> Any:
    """Each row's place in its group, taken from the groups' `cursors`."""
    places = np.empty(codes.size, np.uint32)
    for row in range(codes.size):
        places[row] = cursors[codes[row]]
        cursors[codes[row]] += 1
    return places


@kernel
def scatter(places: Any, values: Any, shift: Any, out: Any) -> None:
    """out[places] = values, with `shift` added to all that are not 0."""
    for row in range(places.size):
        out[places[row]] = values[row] + shift * (values[row] != 0)


@helper
def _row_total(graph: Any, factors: int, row: Any, vectors: Any) -> Any:
    total = load(quad(), vectors, 4 * intp(graph.others[0, row]), 4)
    for factor in range(1, factors):
        total += load(quad(), vectors, 4 * intp(graph.others[factor, row]), 4)
    return total


@helper
def _weighted(values: Any, weights: Any, row: Any) -> Any:
    return values if weights is None else values * weights[row]


@helper
def _sweep(graph: Any, factors: int, weights: Any, groups: Any, given: Any, out: Any) -> None:
    vectors, right, solved = given
    for group in range(groups[0], groups[1]):
        first, last = uintp(graph.starts[group]), uintp(graph.starts[group + 1])
        rest = load(quad(), line(right), 4 * group, 4) if right.size else quad()
        for row in range(first, last if vectors.size else first):
            rest = rest - _weighted(_row_total(graph, factors, row, line(vectors)), weights, row)
        own = rest * graph.inverses[group]
        if solved.size:
            store(line(solved), own, 4 * group, 4)
            continue
        for row in range(first, last):
            pull = own + _row_total(graph, factors, row, line(vectors)) if vectors.size else own
            pull = _weighted(pull, weights, row)
            for factor in range(factors):
                at = 4 * intp(graph.others[factor, row])
                store(line(out), load(quad(), line(out), at, 4) + pull, at, 4)


@helper
def _sweep_with(graph: Any, weights: Any, groups: Any, given: Any, out: Any) -> None:
    """The usual numbers of factors are compiled without their loop."""
    if len(graph.others) == 1:
        _sweep(graph, intp(1), weights, groups, given, out)
    elif len(graph.others) == 2:
        _sweep(graph, intp(2), weights, groups, given, out)
    else:
        _sweep(graph, len(graph.others), weights, groups, given, out)


@kernel
def sweep(graph: Any, groups: Any, vectors: Any, right: Any, solved: Any, size: int) -> Any:
    """Solve the equations of a range of `groups`, given the other levels' `vectors`.

    If `solved` has room, it gets their solutions. Otherwise the result is the Hessian times all of
    those, for the `size` other levels. An empty `vectors` or right-hand side stands for zeros.
    """
    out = np.zeros(0 if solved.size else 4 * size)
    if graph.weights.size:
        _sweep_with(graph, graph.weights, groups, (vectors, right, solved), out)
    else:
        _sweep_with(graph, None, groups, (vectors, right, solved), out)
    return out


@helper
def merge_levels(graph: Any, group: int, factors: Any, totals: Any, found: Any) -> int:
    """List in `found` the levels that a group's rows have, and add up their weights in `totals`.

    `factors` is a range of the other factors. Returns how many levels there are.
    """
    count = 0
    for factor in range(factors[0], factors[1]):
        for row in range(uintp(graph.starts[group]), uintp(graph.starts[group + 1])):
            level, weight = (
                graph.others[factor, row],
                graph.weights[row] if graph.weights.size else 1.0,
            )
            found[uintp(count)] = level
            count += (totals[level] == 0.0) & (weight > 0.0)
            totals[level] += weight if weight > 0.0 else 0.0
    return count


@kernel
def explained(graph: Any, groups: Any, size: int, whole: bool) -> Any:
    """What eliminating a range of groups takes from the other levels' Hessian.

    That is its diagonal, (1, size); or if `whole` a matrix that gives all of it when added to its
    transpose, and which also has the negated products between those levels' own factors.
    """
    out = np.zeros((size if whole else 1, size))
    totals, found = np.zeros(size), np.empty(size + 1, np.uint32)
    for group in range(groups[0], groups[1]):
        count = merge_levels(graph, group, (intp(0), len(graph.others)), totals, found)
        for at in range(count):
            level = found[at]
            share = totals[level] * graph.inverses[group]
            if whole:
                own = out[level]
                own[level] += 0.5 * share * totals[level]
                for later in range(uintp(at + 1), uintp(count)):
                    own[found[later]] += share * totals[found[later]]
            else:
                out[0, level] += share * totals[level]
            totals[level] = 0.0
    for factor in range(len(graph.others) if whole else 0):
        for earlier in range(factor):
            for row in range(graph.starts[groups[0]], graph.starts[groups[1]]):
                weight = graph.weights[row] if graph.weights.size else 1.0
                out[graph.others[factor, row], graph.others[earlier, row]] -= weight
    return out
