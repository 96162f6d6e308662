"""The levels of several factors, which the rows link to each other.

The largest factor is eliminated exactly. What that leaves of the others is factored if it is small.
Otherwise conjugate gradients solve it, each of whose products is one sweep over the grouped rows.
The diagonal preconditions a well-connected graph, and a sparse factor a poorly connected one.
"""

import functools
import itertools
from typing import Any

import numpy as np

from fastgd.data.matrices.spans import split_rows
from fastgd.data.sources.source import add_sums
from fastgd.kernels.algebra import laplacian, level_graph
from fastgd.kernels.storage import NOTHING, read_only
from fastgd.metrics.factor import TRUSTED, Factor
from fastgd.metrics.metric import EPSILON
from fastgd.objective.borders import Links
from fastgd.objective.vectors import transposed_product
from fastgd.runtime.threads import fold, for_each

#: Up to this many levels beside the largest factor's, factoring takes no longer than iterating.
MOST_FACTORED = 1280
#: A sweep takes about as long as reading this many bytes for each row and factor.
_SWEEP_BYTES = 32
#: The most sweeps; and after how many the preconditioner may be out of date, and is made anew.
_MOST_SWEEPS, _STALE_SWEEPS = 2000, 40
#: Shares of an error's energy at which iteration stops. The first is of the energy that it began
#: with, and the second that for a step which more steps will follow anyway. The third is of J, and
#: the last of the right-hand side's own energy, below which there is only rounding.
_SOLVED, _ROUGH, _OF_COST, _ROUNDING = 1e-14, 1e-6, 1e-19, 1e-26
#: The graph is poorly connected if a sweep after the first few leaves this share of the error.
_SLOW, _FIRST_SWEEPS = 0.1, 2
#: A factor with fewer levels can slow the iteration by at most that many sweeps.
_FEW_LEVELS = 32
#: A direction has no curvature if it has less than this share of its diagonal's.
_NULL = 1e-14
_NO_VECTORS = np.empty(0)


class Grouping:
    """The rows' order by the `largest` of the factors, which have `counts` levels.

    It outlives a Hessian, since rows in memory stay where they are.
    """

    def __init__(self, counts: list[int], links: list[Links]) -> None:
        self.counts, self.largest = counts, counts.index(max(counts))
        self.poorly_connected = False
        #: Sparse factors that precondition. Those of an earlier Hessian still serve.
        self.roots: list[tuple[slice, np.ndarray]] | None = None
        sizes = np.zeros(2 + counts[self.largest], np.intp)
        for own in links:
            level_graph.count_rows(read_only(own.codes[self.largest]), sizes[1:])
        self.starts = read_only(np.cumsum(sizes))
        if self.starts[-1] >= 2**32:
            raise ValueError("several factors of many levels are limited to 4,294,967,295 rows")
        cursors = self.starts.astype(np.uint32)
        self._places = [
            level_graph.next_places(read_only(own.codes[self.largest]), cursors) for own in links
        ]
        factors = [at for at in range(len(counts)) if at != self.largest]
        #: Each other factor's range of levels.
        self.ranges = list(
            itertools.pairwise(np.cumsum([1, *(counts[at] for at in factors)]).tolist())
        )
        others = np.empty((len(factors), self.starts[-1]), np.uint32)
        jobs = [
            (places, read_only(own.codes[factor]), first - 1, out)
            for places, own in zip(self._places, links, strict=True)
            for factor, (first, _), out in zip(factors, self.ranges, others, strict=True)
        ]
        for_each(lambda job: level_graph.scatter(*job), jobs)
        self.others = read_only(others)
        spans = split_rows(others.shape[1], _SWEEP_BYTES * len(factors), 256 * self.ranges[-1][1])
        cuts = np.searchsorted(self.starts[:-1], [start for start, _ in spans]).tolist()
        #: Ranges of groups, for the threads.
        self.shares = list(itertools.pairwise([*cuts, len(self.starts) - 1]))

    def weights(self, links: list[Links]) -> np.ndarray:
        if not any(own.weights.size for own in links):
            return NOTHING
        out = np.empty(self.others.shape[1])

        def write(pair: tuple[np.ndarray, Links]) -> None:
            places, (_, weights) = pair
            level_graph.scatter(
                places, read_only(weights if weights.size else np.ones(len(places))), 0, out
            )

        for_each(write, list(zip(self._places, links, strict=True)))
        return read_only(out)


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->j", left, right))


def _inverse(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.asarray(np.divide(1.0, values, out=np.zeros(values.shape), where=where))


class Linked:
    """A `LevelBlock`. `diagonal` has the `l2` in it, and both are means over the total `weight`.

    `is_quadratic` says that one exact step is all that a fit needs.
    """

    def __init__(
        self,
        grouping: Grouping,
        links: list[Links],
        parts: tuple[np.ndarray, np.ndarray],
        weight: float,
        is_quadratic: bool,
    ) -> None:
        self._grouping, self._weight, self._is_quadratic = grouping, weight, is_quadratic
        first = sum(grouping.counts[: grouping.largest])
        self._largest = slice(first, first + grouping.counts[grouping.largest])
        (own, self._diagonal), self._l2 = (self._split(weight * part) for part in parts)
        inverses = read_only(_inverse(own, own > 1e-300))
        self._graph = level_graph.Grouped(
            grouping.starts, grouping.others, grouping.weights(links), inverses
        )
        self.exact = len(self._diagonal) <= 1 + MOST_FACTORED

    def _split(self, values: np.ndarray, width: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The largest factor's rows and the others', each after one of zeros, `width` wide."""
        own, shape = self._largest, (width,) * bool(width)
        count, lanes = own.stop - own.start, (slice(values.shape[-1]),) * bool(width)
        largest, others = np.zeros((1 + count, *shape)), np.zeros((1 + len(values) - count, *shape))
        largest[1:, *lanes] = values[own]
        others[1 : 1 + own.start, *lanes] = values[: own.start]
        others[1 + own.start :, *lanes] = values[own.stop :]
        return largest, others

    def _sweep(
        self, vectors: np.ndarray, right: np.ndarray, solved: np.ndarray = _NO_VECTORS
    ) -> Any:
        flat = vectors.ravel(), right.ravel(), solved.ravel()

        def task(groups: tuple[int, int]) -> Any:
            return level_graph.sweep(self._graph, groups, *flat, len(self._diagonal))

        product = fold(task, self._grouping.shares, add_sums).reshape(-1, 4)
        product[:1] = 0.0
        return product

    def _explained(self, whole: bool) -> np.ndarray:
        size, shares = len(self._diagonal), self._grouping.shares
        if whole and size**2 > self._grouping.starts[-1] / len(shares):  # each share has a matrix
            shares = [
                (0, shares[len(shares) // 2][0]),
                (shares[len(shares) // 2][0], shares[-1][1]),
            ]
        task = functools.partial(level_graph.explained, self._graph, size=size, whole=whole)
        return np.asarray(fold(task, shares, add_sums))

    @functools.cached_property
    def _factor(self) -> Factor:
        half = self._explained(True)
        complement = np.negative(half + half.T, out=half)
        np.einsum("ii->i", complement)[...] += self._diagonal
        complement[0] = complement[:, 0] = 0.0
        return Factor(complement, diagonal=self._diagonal)

    @functools.cached_property
    def _scales(self) -> np.ndarray:
        left = self._diagonal - self._explained(False)[0]
        return _inverse(left, (left > TRUSTED * self._diagonal) & (self._diagonal > 1e-300))[
            :, None
        ]

    @property
    def _roots(self) -> list[tuple[slice, np.ndarray]]:
        self._grouping.roots = self._grouping.roots or [
            (slice(*levels), laplacian.factor_laplacian(self._graph, factor, levels, self._l2))
            for factor, levels in enumerate(self._grouping.ranges)
            if levels[1] - levels[0] > _FEW_LEVELS
        ]
        return self._grouping.roots

    def _preconditioned(self, residual: np.ndarray) -> np.ndarray:
        scaled = residual * self._scales
        for levels, root in self._roots if self._grouping.poorly_connected else ():
            scaled[levels] = residual[levels]
            laplacian.solve_laplacian(root, scaled.reshape(-1, copy=False))
        return np.asarray(scaled)

    def _iterate(
        self, residual: np.ndarray, share: np.ndarray, floors: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        """Conjugate gradients on four vectors side by side. `residual` is kept up to date.

        An energy under `noise` may be only rounding, which no solution removes. If it is slow to
        fall, that says nothing of the graph.
        """
        last: Any = np.inf
        found, direction = np.zeros((2, *residual.shape))
        moving, goals = np.ones(4, bool), None
        for sweeps in range(_MOST_SWEEPS):
            sizes = _dots(scaled := self._preconditioned(residual), residual)
            goals = np.maximum(share * sizes, floors) if goals is None else goals
            moving &= (sizes > goals) & ((sizes < last) | (sizes > noise))
            if not moving.any():
                break
            if sweeps == _STALE_SWEEPS:
                self._grouping.roots, last = None, np.inf
                continue
            slow = (
                sweeps >= _FIRST_SWEEPS and (sizes > np.maximum(_SLOW * last, noise))[moving].any()
            )
            if slow and not self._grouping.poorly_connected:
                self._grouping.poorly_connected, last = True, np.inf
                continue
            direction, last = scaled + np.where(moving, sizes / last, 0.0) * direction, sizes
            product = self._sweep(direction, _NO_VECTORS) + self._l2[1][:, None] * direction
            bends = _dots(product, direction)
            moving &= bends > _NULL * _dots(direction * self._diagonal[:, None], direction)
            lengths = np.where(moving, sizes / bends, 0.0)
            found += lengths * direction
            residual -= lengths * product
        return found

    def _solve_four(
        self, right: np.ndarray, costs: np.ndarray, out: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Into `out`. Returns the other levels' part of it, and of what is left of `right`."""
        own, residual = self._split(right, 4)
        energies = np.einsum(
            "ij,ij,i->j", residual, residual, _inverse(self._diagonal, self._diagonal > 1e-300)
        )
        residual -= (passed := self._sweep(_NO_VECTORS, own))
        if self.exact:
            found, residual = np.ascontiguousarray(self._factor.solve(residual.T).T), 0 * passed
        else:
            costs = np.append(costs, np.zeros(4 - len(costs)))
            shares = np.where(costs > 0, 0.0 if self._is_quadratic else _ROUGH, _SOLVED)
            floors = np.maximum(_ROUNDING * energies, _OF_COST * costs / self._weight)
            noise = (EPSILON * self._grouping.starts[-1]) ** 2 * energies  # the worst of a long sum
            found = self._iterate(residual, shares, floors, noise)
        self._sweep(found, own, own)
        lanes, largest = slice(right.shape[1]), self._largest
        np.multiply(own[1:, lanes], self._weight, out=out[largest])
        found, residual = self._weight * found[1:, lanes], residual[1:, lanes]
        out[: largest.start], out[largest.stop :] = found[: largest.start], found[largest.start :]
        return found, residual

    def _solved(self, right: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The solution, and its products with what is left. `costs` is 0 but for gradients."""
        out, empty = np.empty(right.shape), np.empty((len(self._diagonal) - 1, 0))
        fours = (slice(at, at + 4) for at in range(0, right.shape[1], 4))
        parts = [self._solve_four(right[:, own], costs[own], out[:, own]) for own in fours]
        found, left = map(np.hstack, zip((empty, empty), *parts, strict=True))
        return out, np.einsum("ij,ik->jk", found, left)

    def solve(self, right: np.ndarray, cost: float | None = None) -> np.ndarray:
        return self._solved(right, np.full(right.shape[1], abs(cost or 0.0)))[0]

    def project(
        self, cross: np.ndarray, right: np.ndarray, cost: float | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All share the sweeps. With what is left, an error in P changes crossᵀP by its square.

        Where more steps will follow, P is no more exact than the step.
        """
        count, cost = cross.shape[1], abs(cost or 0.0)
        costs = np.repeat(
            [0.0 if self._is_quadratic else cost * _ROUNDING, cost], [count, right.shape[1]]
        )
        solved, correction = self._solved(np.hstack([cross, right]), costs)
        projection = np.ascontiguousarray(solved[:, :count])
        explained = correction[:count, :count] + transposed_product(projection, cross)
        return projection, (explained + explained.T) / 2, solved[:, count:]
