"""Passes that keep each group's sums apart. A row's group comes from `Batch.keys`."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Batch, Effort, Span, floats, stack
from fastgd.data.matrices.products import gram_layout
from fastgd.data.matrices.spans import split_rows
from fastgd.data.sources.source import add_sums
from fastgd.kernels.passes import groups as kernels
from fastgd.kernels.simd.registers import LANES
from fastgd.kernels.storage import LEVELS, NOTHING, Columns, Rows, read_only
from fastgd.losses.loss import Loss
from fastgd.objective.curvature import Curvature, Scoring
from fastgd.objective.problem import Problem
from fastgd.runtime.threads import fold, for_each, thread_count

#: Rows are gathered in pieces of about this many bytes, which are used from cache.
_PIECE_BYTES = 2 << 20
#: Up to this many features, a record takes a row faster than a Gram kernel does a sorted one.
_FEW_FEATURES = 6
#: Whole groups are fetched from a stream in rounds of about this many bytes.
_FETCHED_BYTES = 256 << 20

#: Some groups in rising order, and arrays with an entry for each.
Sums = tuple[np.ndarray, tuple[np.ndarray, ...]]


class Moments(NamedTuple):
    """Of each group's features, its y and its offset."""

    weights: np.ndarray
    rows: np.ndarray
    means: np.ndarray
    products: np.ndarray


def joint_codes(keys: Any) -> np.ndarray:
    """One number for each row's levels of all keys. A row without any has 0."""
    if len(codes := keys.codes) == 1:
        return codes[0]  # type: ignore[no-any-return]
    return np.asarray(np.ravel_multi_index(codes, 1 + keys.factors[:, LEVELS]))


def _distinct(batch: Batch) -> np.ndarray:
    return np.unique(joint_codes(batch.keys))


def _pooled(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> Moments:
    (a, a_rows, a_means, a_products), (b, b_rows, b_means, b_products) = first, second
    share = np.divide(b, a + b, out=np.zeros(len(a)), where=b > 0)
    apart = b_means - a_means
    between = (a * share)[:, None, None] * apart[:, :, None] * apart[:, None]
    means = np.where(a[:, None] > 0, a_means + share[:, None] * apart, b_means)
    return Moments(a + b, a_rows + b_rows, means, a_products + b_products + between)


def _added(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> tuple[np.ndarray]:
    total = first[0] + second[0]
    total[:, 2] = np.maximum(first[0][:, 2], second[0][:, 2])
    return (total,)


def _merged(count: int, combine: Callable[..., Any], total: Sums, other: Sums) -> Sums:
    """After the first, a merge costs only the other's groups."""
    if len(total[0]) < count:
        whole = tuple(np.zeros((count, *own.shape[1:])) for own in total[1])
        for target, own in zip(whole, total[1], strict=True):
            target[total[0]] = own
        total = np.arange(count), whole
    combined = combine([own[other[0]] for own in total[1]], other[1])
    for target, own in zip(total[1], combined, strict=True):
        target[other[0]] = own
    return total


def _keeps_offset_apart(loss: Loss, batch: Batch) -> bool:
    """Whether the offset gets a column of its own, since it cannot be taken off y."""
    return batch.offset is not None and not loss.link_function.in_units_of_y


def _moments(loss: Loss, batch: Batch, rows: Any, starts: np.ndarray, _: np.ndarray) -> Moments:
    count, features = len(starts) - 1, batch.X.shape[1]
    apart = _keeps_offset_apart(loss, batch)
    cells = np.empty((starts[-1], width := features + 1 + apart))
    cells[:, :features] = batch.X.dense(rows) if batch.X.is_sparse else batch.X.take(rows)
    cells[:, features] = batch.y[rows].reshape(len(cells), -1)[:, 0]  # type: ignore[index]
    if batch.offset is not None:
        cells[:, -1] = batch.offset[rows] if apart else cells[:, -1] - batch.offset[rows]
    weights = NOTHING if batch.weights is None else floats(batch.weights[rows], 0, len(cells))
    counted = np.add.reduceat(weights > 0, starts[:-1]) if weights.size else np.diff(starts)
    out = np.empty((count, width)), np.empty((count, width, width))
    totals = kernels.group_moments(
        read_only(cells.ravel()), width, weights, starts, gram_layout(1 + width), *out
    )
    return Moments(totals, counted.astype(float), *out)


def _moments_in_place(loss: Loss, batch: Batch, codes: np.ndarray, count: int) -> Moments:
    """With no sorting. Each thread owns some groups, so its sums do not depend on the others."""
    apart = _keeps_offset_apart(loss, batch)
    width, ranges = batch.X.shape[1] + 1 + apart, batch.ranges(Effort(scratch=16))
    padded = width + -width % LANES
    out = Moments(
        np.empty(count), np.empty(count), np.empty((count, width)), np.empty((count, width, width))
    )

    def of_groups(own: tuple[int, int]) -> None:
        records = np.zeros((own[1] - own[0], (kernels.PRODUCTS + padded) * padded))
        for bounds in ranges:
            part = codes[slice(*bounds)]
            if part.min() <= own[1] and part.max() > own[0]:
                X, y, weights, offset = batch.span(*bounds)
                y = y[:1].astype(float, copy=False)
                y = np.vstack([y, offset]) if apart else y - offset if offset.size else y
                kernels.add_to_records(X, read_only(y), weights, part, 1 + own[0], records)
        kernels.moments_of_records(records, *(field[slice(*own)] for field in out))

    edges = np.linspace(0, count, 1 + min(count, thread_count())).astype(int).tolist()
    for_each(of_groups, list(itertools.pairwise(edges)))
    return out


def _derivatives(
    loss: Loss, points: Any, batch: Batch, rows: Any, starts: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray]:
    cells, (shifts, thetas) = (
        read_only(batch.X.dense(rows).ravel()),
        (own[groups] for own in points),
    )
    y, weights, offset = (
        floats(None if own is None else own[rows], 0, starts[-1])
        for own in (batch.y, batch.weights, batch.offset)
    )
    scores = offset.copy() if offset.size else np.zeros(starts[-1])
    kernels.group_scores(cells, starts, read_only(shifts), thetas, scores)
    found = Curvature(Scoring(loss, None), scores[None], 0.0, Span(None, y[None], weights, offset))  # type: ignore[arg-type]
    terms = tuple(read_only(own[0]) for own in (found.values, found.slopes, found.own))
    precision = gram_layout(thetas.shape[1])
    return (kernels.group_derivatives(cells, starts, read_only(shifts), terms, precision),)


class Grouped:
    """A problem's rows by group. `joint` holds each group's `joint_codes`, in rising order."""

    def __init__(self, problem: Problem, counts: list[int]) -> None:
        self.problem, self._several, self._remembers = (
            problem,
            len(counts) > 1,
            problem.source.in_memory,
        )
        self.joint = np.arange(1, 1 + counts[0])
        if self._several:
            self.joint = problem.source.reduce(_distinct, np.union1d)
        self._sorted: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if name != "problem"}

    def _codes(self, batch: Batch) -> np.ndarray:
        """Each row's group, counted from 1."""
        codes = joint_codes(batch.keys)
        codes = np.searchsorted(self.joint, codes) + 1 if self._several else codes
        return read_only(codes.astype(np.uint32, copy=False))

    def _order(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Where each group starts, and the order of rows, which is empty if they are sorted."""
        if self._sorted:
            return self._sorted  # type: ignore[no-any-return]
        starts, order = kernels.order_by_group(self._codes(batch), 1 + len(self.joint))
        self._sorted = (starts[1:], order) if self._remembers else None
        return starts[1:], order

    def _on_batch(self, task: Any, combine: Any, wanted: np.ndarray | None, batch: Batch) -> Sums:
        starts, order = self._order(batch)
        sizes = np.diff(starts) * (True if wanted is None else wanted)
        if not len(groups := np.flatnonzero(sizes)):
            return groups, ()
        own_starts = np.append(0, np.cumsum(sizes[groups]))
        first, skips = starts[groups[0]], starts[groups] - starts[groups[0]] - own_starts[:-1]

        def on_range(bounds: tuple[int, int]) -> list[Sums]:
            low, high = np.searchsorted(own_starts, [bounds[0] + 1, bounds[1]])
            local = own_starts[low - 1 : high + 1].clip(*bounds) - bounds[0]
            rows: Any = slice(first + bounds[0], first + bounds[1])
            if skips[-1]:
                rows = np.arange(rows.start, rows.stop) + np.repeat(
                    skips[low - 1 : high], np.diff(local)
                )
            own = groups[low - 1 : high]
            return [(own, task(batch, order[rows] if order.size else rows, local, own))]

        row_bytes = 16 * (2 + batch.X.shape[1])
        parts = fold(
            on_range, split_rows(int(own_starts[-1]), row_bytes, 0, 2 * _PIECE_BYTES), add_sums
        )
        for (before, earlier), (after, later) in itertools.pairwise(parts):
            if before[-1] == after[0]:  # a group lies across both, and the later takes all of it
                pooled = combine([own[-1:] for own in earlier], [own[:1] for own in later])
                for target, own in zip(later, pooled, strict=True):
                    target[:1] = own
        ends = [len(a[0]) - (a[0][-1] == b[0][0]) for a, b in itertools.pairwise(parts)] + [None]
        kept = ([own[:end] for own in part[1]] for part, end in zip(parts, ends, strict=True))
        return groups, tuple(map(np.concatenate, zip(*kept, strict=True)))

    def _reduce(self, task: Any, combine: Any, wanted: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Arrays for all groups, or for the `wanted` ones."""
        groups, sums = self.problem.source.reduce(
            functools.partial(self._on_batch, task, combine, wanted),
            functools.partial(_merged_if_any, len(self.joint), combine),
        )
        if len(groups) == (len(self.joint) if wanted is None else np.count_nonzero(wanted)):
            return sums
        nothing = groups[:0], tuple(own[:0] for own in sums)
        sums = _merged(len(self.joint), combine, (groups, sums), nothing)[1]
        return sums if wanted is None else tuple(own[wanted] for own in sums)

    def moments(self) -> Moments:
        """One pass. Dense rows in memory are summed in place, unless they are wide and sorted."""
        batch = self.problem.source.first() if self._remembers else None
        if batch and isinstance(batch.X.part(0, 1), Rows | Columns):
            codes = self._codes(batch)
            if batch.X.shape[1] <= _FEW_FEATURES or (codes[1:] < codes[:-1]).any():
                return _moments_in_place(self.problem.loss, batch, codes, len(self.joint))
        return Moments(*self._reduce(functools.partial(_moments, self.problem.loss), _pooled, None))

    def derivatives(self, shifts: np.ndarray, thetas: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """One pass over the rows of the `wanted` groups, as `group_derivatives`."""
        task = functools.partial(_derivatives, self.problem.loss, (shifts, thetas))
        return self._reduce(task, _added, wanted)[0]

    def _sizes(self, batch: Batch) -> np.ndarray:
        return np.diff(self._order(batch)[0])

    def _rows_of(self, groups: np.ndarray, batch: Batch) -> list[tuple[int, Batch]]:
        starts, order = self._order(batch)
        ranges = ((int(own), slice(*starts[own : own + 2])) for own in groups)
        return [
            (own, batch.take(order[rows] if order.size else np.arange(rows.start, rows.stop)))
            for own, rows in ranges
            if rows.stop > rows.start
        ]

    def batches(self, groups: np.ndarray) -> Iterator[tuple[int, Batch]]:
        """Each of these groups with its rows. Those of many groups share a pass."""
        if not len(groups):
            return
        source = self.problem.source
        sizes = source.reduce(self._sizes, add_sums)[groups] * (16 + self.problem.design.row_bytes)
        rounds = np.cumsum(sizes) // _FETCHED_BYTES
        for own in np.split(groups, 1 + np.flatnonzero(np.diff(rounds))):
            parts = source.reduce(functools.partial(self._rows_of, own), add_sums)
            parts.sort(key=lambda part: part[0])
            for group, pieces in itertools.groupby(parts, lambda part: part[0]):
                yield group, stack([piece for _, piece in pieces])


def _merged_if_any(count: int, combine: Any, total: Sums, other: Sums) -> Sums:
    if len(total[0]) and len(other[0]):
        return _merged(count, combine, total, other)
    return total if len(total[0]) else other
