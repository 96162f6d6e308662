"""The passes of k-means. Centres are for the shifted columns."""

import functools
from typing import Any

import numpy as np

from fastgd.data.batch import Batch, Effort, Span
from fastgd.kernels.passes.lloyd import lloyd_sums
from fastgd.kernels.simd.registers import LANES
from fastgd.kernels.storage import Sparse
from fastgd.objective.curvature import column_sums, scores
from fastgd.objective.design import Design
from fastgd.runtime.threads import for_each

_NO_LABELS = np.empty(0, np.int32)


class Centres:
    def __init__(self, values: np.ndarray, shift: np.ndarray | None) -> None:
        self.values, self._shift, squares = values, shift, np.einsum("kj,kj->k", values, values)
        self._padded = np.pad(values, [(0, 0), (0, -values.shape[1] % LANES)])
        self._padded_shift = np.zeros(self._padded.shape[1])
        self._padded_shift[: values.shape[1]] = 0.0 if shift is None else shift
        self._planes = np.column_stack([values, -squares / 2])
        with np.errstate(over="ignore"):
            self._narrow = self._planes.astype(np.float32)
        self.effort = Effort(1 + len(values) / 8, 0, 8 * values.size)

    def _sparse_sums(self, span: Span, out: np.ndarray) -> Any:
        from scipy import sparse

        X: Any = span.X
        closeness = scores(X, self._shift, np.roll(self._planes, 1, axis=1))
        labels, weights = (
            closeness.argmax(axis=0),
            span.weights if span.weights.size else np.ones(X.rows),
        )
        out[:] = labels[: len(out)]
        stored = slice(X.starts[0], X.starts[-1])
        cells = sparse.csr_array(
            (X.values[stored].astype(float), X.indices[stored], X.starts - X.starts[0]),
            (X.rows, X.columns),
        )
        cells.data -= 0.0 if self._shift is None else self._shift[cells.indices]
        members = sparse.csr_array(
            (weights, (labels, np.arange(X.rows))), (len(self.values), X.rows)
        )
        totals, squares = (
            members.sum(axis=1),
            column_sums(X, self._shift, weights[None], True)[0, 1:].sum(),
        )
        sums = (members @ cells).toarray() - totals[:, None] * self.values
        return sums, totals, max(0.0, squares - 2 * (weights * closeness.max(axis=0)).sum())

    def sums(self, span: Span, out: np.ndarray = _NO_LABELS) -> Any:
        """As `lloyd_sums`."""
        if isinstance(X := span.X, Sparse):
            return self._sparse_sums(span, out)
        sums, totals, cost = lloyd_sums(
            X, self._padded_shift, span.weights, self._padded, self._narrow, out
        )
        return sums[:, : X.columns], totals, cost

    def labels(self, batch: Batch) -> np.ndarray:
        out = np.empty(batch.rows, np.int32)

        def write(bounds: tuple[int, int]) -> None:
            if not np.isfinite(self.sums(batch.span(*bounds), out[slice(*bounds)])[2]):
                batch.refuse_non_finite()

        for_each(write, batch.ranges(self.effort) if batch.rows else [])
        return out


def _farthest_in(
    centres: Centres, shifts: np.ndarray, count: int, batch: Batch
) -> list[tuple[float, int, float, np.ndarray]]:
    labels, found = centres.labels(batch), list[tuple[float, int, float, np.ndarray]]()
    for start, stop in batch.ranges(Effort(scratch=24 * len(shifts))):
        cells = batch.X.dense(slice(start, stop)) - shifts
        weights = np.ones(len(cells)) if batch.weights is None else batch.weights[start:stop]
        distances = ((cells - centres.values[labels[start:stop]]) ** 2).sum(axis=1) * (weights > 0)
        rows = np.argsort(-distances, kind="stable")[:count]
        found = _farthest_of(
            count,
            found,
            [(distances[at], labels[start + at], weights[at], cells[at].copy()) for at in rows],
        )
    return found


def _farthest_of(count: int, first: list[Any], second: list[Any]) -> list[Any]:
    return sorted(first + second, key=lambda row: -row[0])[:count]


def farthest_rows(
    design: Design, centres: Centres, count: int
) -> list[tuple[float, int, float, np.ndarray]]:
    """One pass for the rows farthest from their centres: distance², label, weight, cells."""
    task = functools.partial(_farthest_in, centres, design.shifts, count)
    return design.source.reduce(task, functools.partial(_farthest_of, count))
