"""A sparse Cholesky factor of a graph's Laplacian, which is approximate where fill would grow.

With the largest factor eliminated, another factor's Hessian is a Laplacian: its levels are the
nodes, and a group links those that it has rows in. Node 0 is the ground, whose value is zero.
Eliminating a node links all of its neighbours. If they are many, a random tree with the same
expected value takes the place of that clique (Kyng and Sachdeva, 2016; Gao, Kyng and Spielman,
2023).
"""

from typing import Any

import numpy as np
from numba import intp

from fastgd.kernels.algebra.level_graph import merge_levels
from fastgd.runtime.jit import allocating, helper, kernel

#: The most neighbours whose clique is kept whole: for groups, which are many and whose trees
#: average out, and for nodes.
_EXACT_FOR_GROUPS, _EXACT_FOR_NODES = 4, 16
#: Edges lie in linked lists, one for each end. This is a row of their array. Row 0 is no edge: it
#: holds the first free row and the number of rows that were ever used.
_NODE, _WEIGHT, _NEXT = range(3)


@allocating
def _with_room(array: Any, rows: int) -> Any:
    if rows <= len(array):
        return array
    grown = np.empty((2 * rows, array.shape[1]))
    source, target = array.reshape(array.size), grown.reshape(grown.size)
    for at in range(source.size):
        target[at] = source[at]
    return grown


@helper
def _link(edges: Any, heads: Any, first: int, second: int, weight: float) -> None:
    for node, other in ((first, second), (second, first)):
        if node:
            at = intp(edges[0, _NEXT])
            if at:
                edges[0, _NEXT] = edges[at, _NEXT]
            else:
                at = intp(edges[0, _NODE])
                edges[0, _NODE] += 1
            edges[at, _NODE], edges[at, _WEIGHT], edges[at, _NEXT] = other, weight, heads[node]
            heads[node] = at


@helper
def _sort_by_weight(nodes: Any, count: int, weights: Any) -> None:
    """Shell's sort: most lists are short."""
    gap = count // 3 + 1
    while gap:
        for at in range(gap, count):
            node, place = nodes[at], at
            while place >= gap and weights[nodes[place - gap]] > weights[node]:
                nodes[place], place = nodes[place - gap], place - gap
            nodes[place] = node
        gap = 1 if gap == 2 else gap * 5 // 11


@helper
def _add_clique(lists: Any, star: Any, exact: int, sums: Any, seed: int) -> None:
    """`star` is the neighbours, how many they are, each node's weight, and the total of those."""
    (edges, heads), (nodes, count, weights, total) = lists, star
    if count <= exact:
        for a in range(count):
            for b in range(a):
                weight = weights[nodes[a]] / total * weights[nodes[b]]
                _link(edges, heads, intp(nodes[a]), intp(nodes[b]), weight)
        return
    _sort_by_weight(nodes, count, weights)
    sums[count] = 0.0
    for a in range(count - 1, -1, -1):
        sums[a] = sums[a + 1] + weights[nodes[a]]
    for a in range(count - 1):
        seed = (seed ^ (seed >> 29)) * 6364136223846793005 + 1442695040888963407
        drawn, low, high = ((seed >> 32) & 0xFFFFFF) / 0x1000000 * sums[a + 1], a + 1, count
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if sums[middle] > drawn else (low, middle)
        weight = weights[nodes[a]] / total * sums[a + 1]
        _link(edges, heads, intp(nodes[a]), intp(nodes[low]), weight)


@helper
def _neighbours(edges: Any, heads: Any, node: int, gone: Any, weights: Any, nodes: Any) -> int:
    """Empty a node's list into `nodes` and `weights`, merging parallel edges."""
    count, at = 0, heads[node]
    while at:
        other, following = intp(edges[at, _NODE]), intp(edges[at, _NEXT])
        if not gone[other] and edges[at, _WEIGHT] > 0.0:
            nodes[count] = other
            count += weights[other] == 0.0
            weights[other] += edges[at, _WEIGHT]
        edges[at, _NEXT], edges[0, _NEXT] = edges[0, _NEXT], at
        at = following
    heads[node] = 0
    return count


@helper
def _put_back(edges: Any, heads: Any, node: int, nodes: Any, count: int, weights: Any) -> None:
    for a in range(count):
        at = intp(edges[0, _NEXT])
        edges[0, _NEXT] = edges[at, _NEXT]
        edges[at, _NODE], edges[at, _WEIGHT] = nodes[a], weights[nodes[a]]
        edges[at, _NEXT], heads[node] = heads[node], at


@helper
def _total(nodes: Any, count: int, weights: Any) -> float:
    total = 0.0
    for a in range(count):
        total += weights[nodes[a]]
    return total


@kernel
def factor_laplacian(graph: Any, factor: int, levels: Any, penalties: Any) -> Any:
    """The factor for the range of `levels` of one of the other factors of a `Grouped`.

    `penalties` holds the groups' and the other levels'. The result is a list of (node, value): for
    each node as it is eliminated, its neighbours with their shares, and then itself, negated, with
    the inverse of its pivot.
    """
    size = levels[1]
    edges, heads = np.zeros((1024, 3)), np.zeros(size, np.intp)
    weights, sums, nodes = np.zeros(size), np.empty(size + 2), np.empty(size + 1, np.uint32)
    edges[0, _NODE] = 1
    for group in range(graph.inverses.size):
        count = merge_levels(graph, group, (factor, factor + 1), weights, nodes)
        if penalties[0][group] > 0.0:
            nodes[count] = 0
            count += weights[0] == 0.0
            weights[0] += penalties[0][group]
        edges = _with_room(edges, intp(edges[0, _NODE]) + _EXACT_FOR_GROUPS * count)
        star = nodes, count, weights, _total(nodes, count, weights)
        if group:
            _add_clique((edges, heads), star, _EXACT_FOR_GROUPS, sums, group)
        for a in range(count):
            if not group:  # rows without a level of the largest factor
                _link(edges, heads, intp(nodes[a]), intp(0), weights[nodes[a]])
            weights[nodes[a]] = 0.0
    edges = _with_room(edges, intp(edges[0, _NODE]) + size)
    for node in range(levels[0], size):
        _link(edges, heads, node, intp(0), penalties[1][node])

    out, gone, used, left, most = (
        np.empty((1024, 2)),
        np.zeros(size, np.bool_),
        0,
        size - levels[0],
        2,
    )
    while left:  # nodes with few neighbours go first, which keeps the fill small
        for node in range(levels[0], size):
            if gone[node]:
                continue
            count = _neighbours(edges, heads, node, gone, weights, nodes)
            if count > most:
                _put_back(edges, heads, node, nodes, count, weights)
            else:
                out, total = _with_room(out, used + count + 1), _total(nodes, count, weights)
                for a in range(count):
                    out[used + a, 0], out[used + a, 1] = nodes[a], weights[nodes[a]] / total
                out[used + count, 0], out[used + count, 1] = -node, 1.0 / total if count else 0.0
                gone[node], used, left = True, used + count + 1, left - 1
                edges = _with_room(edges, intp(edges[0, _NODE]) + _EXACT_FOR_NODES * count)
                star = nodes, count, weights, total
                _add_clique((edges, heads), star, _EXACT_FOR_NODES, sums, -node)
            for a in range(count):
                weights[nodes[a]] = 0.0
        most += (most + 1) // 2
    return out[:used]


@kernel
def solve_laplacian(root: Any, vectors: Any) -> None:
    """In place, for the rows of the (levels, 4) `vectors` that `factor_laplacian`'s result has."""
    first = 0
    for last in range(len(root)):
        if root[last, 0] < 0:
            own = vectors[intp(-root[last, 0])]
            for at in range(first, last):
                for lane in range(4):
                    vectors[intp(root[at, 0]), lane] += root[at, 1] * own[lane]
            for lane in range(4):
                own[lane] *= root[last, 1]
            first = last + 1
    node = 0
    for lane in range(4):
        vectors[0, lane] = 0.0
    for at in range(len(root) - 1, -1, -1):
        if root[at, 0] < 0:
            node = intp(-root[at, 0])
        else:
            for lane in range(4):
                vectors[node, lane] += root[at, 1] * vectors[intp(root[at, 0]), lane]
