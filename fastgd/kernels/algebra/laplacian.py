"""A sparse Cholesky factor of a graph's Laplacian, which is approximate where fill would grow.

With the largest factor eliminated, another factor's Hessian is a Laplacian: its levels are the
nodes, and a group links those that it has rows in. Node 0 is the ground, whose value is zero.
Eliminating a node links all of its neighbours. If they are many, a random tree with the same
expected value takes the place of that clique (Kyng and Sachdeva, 2016; Gao, Kyng and Spielman,
2023). A core of nodes that would still fill too much is well connected, so its diagonal serves.
"""

from typing import Any

import numpy as np
from numba import intp, uintp

from fastgd.kernels.algebra.level_graph import merge_levels
from fastgd.kernels.simd.memory import line, load, store
from fastgd.kernels.simd.registers import quad
from fastgd.kernels.simd.scalars import greater
from fastgd.runtime.jit import allocating, helper, kernel

#: The most neighbours whose clique is kept whole: for groups, which are many and whose trees
#: average out, and for nodes.
_EXACT_FOR_GROUPS, _EXACT_FOR_NODES = 4, 16
#: The factor may have an entry for each row, so that it costs about a sweep to apply; or this many.
_SMALL_FILL = 1 << 20
#: A node's edges lie side by side in one pool, as rows of (neighbour, weight). Its list says where
#: they start, how many they are, and how many fit there. The ground's says where the pool ends.
_NODE, _WEIGHT = range(2)
_START, _COUNT, _ROOM = range(3)
_FIRST_ROOM = 16
#: New edges wait as rows of (node, node, weight). Those of groups enter the pool this many at once.
_WAITING = 4096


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
def _neighbours(graph: Any, node: int, weights: Any, nodes: Any) -> int:
    """List a node's neighbours in `nodes`, and their edges' sums in `weights`; and count them."""
    edges, lists, gone = graph
    count, start = 0, lists[node, _START]
    for at in range(uintp(start), uintp(start + lists[node, _COUNT])):
        other = uintp(intp(edges[at, _NODE]))
        weight = 0.0 if gone[other] else edges[at, _WEIGHT]
        nodes[uintp(count)] = other
        count += (weights[other] == 0.0) & (weight > 0.0)
        weights[other] += weight
    return count


@helper
def _put_back(graph: Any, node: int, nodes: Any, count: int, weights: Any) -> None:
    """Make these a node's edges, which leaves it no parallel ones, and clear their `weights`."""
    edges, lists, _ = graph
    own, lists[node, _COUNT] = edges[lists[node, _START] :], count
    for a in range(count):
        own[a, _NODE], own[a, _WEIGHT], weights[nodes[a]] = nodes[a], weights[nodes[a]], 0.0


@helper
def _compact(graph: Any, node: int, work: Any) -> None:
    """Merge a full list's parallel edges. If that frees too little, it moves to the pool's end."""
    lists, (weights, nodes) = graph[1], work
    count = _neighbours(graph, node, weights, nodes)
    if 3 * count > 2 * lists[node, _ROOM]:
        lists[node, _START], lists[node, _ROOM] = lists[0, _START], 2 * count
        lists[0, _START] += 2 * count
    _put_back(graph, node, nodes, count, weights)


@helper
def _enter(graph: Any, waiting: Any, first: int, work: Any) -> int:
    """Enter each end of each edge, from the `first` end on. Stops where the pool has no room."""
    edges, lists, _ = graph
    for end in range(first, 2 * len(waiting)):
        edge, side = waiting[uintp(end >> 1)], uintp(end & 1)
        node = intp(edge[side])
        if node:
            own = lists[uintp(node)]
            if own[_COUNT] == own[_ROOM]:
                if lists[0, _START] + 2 * own[_ROOM] > len(edges):
                    return end
                _compact(graph, node, work)
            at = uintp(own[_START] + own[_COUNT])
            edges[at, _NODE], edges[at, _WEIGHT] = edge[uintp(1) - side], edge[2]
            own[_COUNT] += 1
    return 2 * len(waiting)


@allocating
def _with_edges(edges: Any, lists: Any, gone: Any, waiting: Any, work: Any) -> Any:
    done = _enter((edges, lists, gone), waiting, intp(0), work)
    while done < 2 * len(waiting):
        edges = _with_room(edges, len(edges) + 1)
        done = _enter((edges, lists, gone), waiting, done, work)
    return edges


@helper
def _link(waiting: Any, used: int, first: int, second: int, weight: float) -> int:
    waiting[used, 0], waiting[used, 1], waiting[used, 2] = first, second, weight
    return used + 1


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
def _add_clique(waiting: Any, used: int, star: Any, exact: int, sums: Any, seed: int) -> int:
    """`star` is the neighbours, how many they are, each node's weight, and the total of those.

    Returns how many edges are then waiting.
    """
    nodes, count, weights, total = star
    if count <= exact:
        for a in range(count):
            for b in range(a):
                weight = weights[nodes[a]] / total * weights[nodes[b]]
                used = _link(waiting, used, intp(nodes[a]), intp(nodes[b]), weight)
        return used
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
        used = _link(waiting, used, intp(nodes[a]), intp(nodes[low]), weight)
    return used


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
    edges, lists = np.empty((2 * _FIRST_ROOM * size, 2)), np.zeros((size, 3), np.intp)
    for node in range(size):
        lists[node, _START], lists[node, _ROOM] = (
            _FIRST_ROOM * (node if node else size),
            _FIRST_ROOM,
        )
    weights, sums, nodes = np.zeros(size), np.empty(size + 2), np.empty(size + 1, np.uint32)
    gone, work = np.zeros(size, np.bool_), (np.zeros(size), np.empty(size + 1, np.uint32))
    waiting, added = np.empty((_WAITING + 2 * size + _EXACT_FOR_NODES**2, 3)), intp(0)
    for node in range(levels[0], size):
        added = _link(waiting, added, node, intp(0), penalties[1][node])
    for group in range(graph.inverses.size):
        count = merge_levels(graph, group, (factor, factor + 1), weights, nodes)
        if penalties[0][group] > 0.0:
            nodes[count] = 0
            count += weights[0] == 0.0
            weights[0] += penalties[0][group]
        if group:
            star = nodes, count, weights, _total(nodes, count, weights)
            added = _add_clique(waiting, added, star, _EXACT_FOR_GROUPS, sums, group)
        for a in range(count):
            if not group:  # rows without a level of the largest factor
                added = _link(waiting, added, intp(nodes[a]), intp(0), weights[nodes[a]])
            weights[nodes[a]] = 0.0
        if added > _WAITING or group == graph.inverses.size - 1:
            edges, added = _with_edges(edges, lists, gone, waiting[:added], work), intp(0)

    out, used, left, most = np.empty((1024, 2)), 0, size - levels[0], 2
    allowed = greater(graph.starts[-1], _SMALL_FILL)
    while left and used + left * most // 2 <= allowed:  # those with few neighbours go first
        for node in range(levels[0], size):
            if gone[node] or used > allowed:
                continue
            count = _neighbours((edges, lists, gone), node, weights, nodes)
            if count > most:
                _put_back((edges, lists, gone), node, nodes, count, weights)
                continue
            out, total = _with_room(out, used + count + 1), _total(nodes, count, weights)
            for a in range(count):
                out[used + a, 0], out[used + a, 1] = nodes[a], weights[nodes[a]] / total
            out[used + count, 0], out[used + count, 1] = -node, 1.0 / total if count else 0.0
            gone[node], used, left = True, used + count + 1, left - 1
            star = nodes, count, weights, total
            added = _add_clique(waiting, intp(0), star, _EXACT_FOR_NODES, sums, -node)
            edges = _with_edges(edges, lists, gone, waiting[:added], work)
            for a in range(count):
                weights[nodes[a]] = 0.0
        most += (most + 1) // 2
    out = _with_room(out, used + left)
    for node in range(levels[0], size):
        if not gone[node]:
            count = _neighbours((edges, lists, gone), node, weights, nodes)
            out[used, 0], out[used, 1] = (
                -node,
                1.0 / _total(nodes, count, weights) if count else 0.0,
            )
            used += 1
            _put_back((edges, lists, gone), node, nodes, count, weights)
    return out[:used]


@kernel
def solve_laplacian(root: Any, vectors: Any) -> None:
    """In place, for the nodes in `factor_laplacian`'s result. `vectors` is (levels, 4), flat."""
    rows, first, own = line(vectors), 0, quad()
    for last in range(len(root)):
        if root[last, 0] < 0:
            node = -4 * intp(root[last, 0])
            own = load(own, rows, node, 4)
            for at in range(uintp(first), uintp(last)):
                other = 4 * intp(root[at, 0])
                store(rows, load(own, rows, other, 4) + own * root[at, 1], other, 4)
            store(rows, own * root[last, 1], node, 4)
            first = last + 1
    node, own = 0, quad()
    for at in range(len(root) - 1, -1, -1):
        other = 4 * intp(root[uintp(at), 0])
        if other < 0:  # the first store grounds node 0
            store(rows, own, node, 4)
            node, own = -other, load(own, rows, -other, 4)
        else:
            own = own + load(own, rows, other, 4) * root[uintp(at), 1]
    store(rows, own, node, 4)
