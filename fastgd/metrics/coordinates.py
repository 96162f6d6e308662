"""Proximal Newton steps for l1 on sparse data in memory, from its columns and with no Hessian."""

import numpy as np

from fastgd.data.batch import Span
from fastgd.kernels.solvers import coordinates
from fastgd.metrics.diagonal import DiagonalMetric
from fastgd.metrics.metric import Proposal
from fastgd.objective.curvature import Curvature
from fastgd.objective.design import Design
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner
from fastgd.runtime.threads import for_each

#: A coefficient at zero may move if its slope is within this share of its l1.
_NEARLY_ENTERING = 0.9

Columns = tuple[np.ndarray, np.ndarray, np.ndarray]


def compressed_columns(design: Design) -> Columns:
    """A copy of [1 | X - shift]: its values, their rows, and where each column starts."""
    columns = design.head.X.take(slice(None)).tocsc()
    count, shift = columns.shape[0], design.shift
    values = np.concatenate([np.ones(count), columns.data])
    if shift is not None:
        values[count:] -= np.repeat(shift, np.diff(columns.indptr))
    rows = np.concatenate([np.arange(count, dtype=columns.indices.dtype), columns.indices])
    starts = np.append(0, columns.indptr.astype(np.intp) + count)
    return values, rows.view(f"u{rows.itemsize}"), starts


class CoordinateMetric(DiagonalMetric):
    """A step that gains under the relative gap `aim` is solved closely enough to prove it."""

    def __init__(
        self, problem: Problem, theta: np.ndarray, damping: float, columns: Columns, aim: float
    ) -> None:
        self._columns, self._aim = columns, aim
        self.exact = (np.arange(problem.size) == 0) & (not problem.loss.is_softmax)
        span: Span = problem.design.head.span(0, problem.source.size.rows)
        # For softmax only the damping's diagonal is kept, which the proof does not expect. Squared,
        # it vanishes once steps are whole.
        kept = damping**2 if problem.loss.is_softmax else damping
        curvature = Curvature.at(problem.scoring, theta, kept, span)
        total = problem.source.size.weight
        self._weights, self._couplings = curvature.diagonal / total, np.empty((0, 0))
        if curvature.chances is not None:
            self._couplings = curvature.chances * np.sqrt(curvature.weights / total)
        super().__init__(problem, theta, damping)

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """From the columns, which is quicker than a pass over the rows."""
        means, squares = np.empty((2, *self.theta.shape))
        for weights, own_means, own_squares in zip(self._weights, means, squares, strict=True):
            coordinates.moments(*self._columns, weights, own_means, own_squares)
        self.problem.refuse_non_finite(squares)
        return means, squares

    def _minimise(
        self,
        point: Point,
        outputs: slice,
        weights: np.ndarray,
        means: np.ndarray,
        scales: np.ndarray,
    ) -> tuple[np.ndarray, float]:
        """The step and gain of the entries with `scales`, for columns centred on `means`."""
        penalty, start = self.problem.penalty, point.theta[outputs]
        gradient = point.gradient[outputs] - means * point.gradient[outputs, :1]
        (l1, lower), l2 = penalty.bounds(len(start)), np.tile(penalty.l2, len(start))
        pull = -gradient if penalty.positive else np.abs(gradient)
        wanted = (start != 0) | (pull > _NEARLY_ENTERING * penalty.l1) | ~penalty.kinked
        model = coordinates.Model(
            *self._columns, weights, self._couplings, means.ravel(), 1 / scales.ravel(),
            gradient.ravel(), l1, l2, lower, start.ravel(),
        )  # fmt: skip
        theta = np.where((scales > 0) | ~penalty.kinked, start, 0.0)
        gain = inner(np.abs(start - theta), l1.reshape(start.shape))
        limits = abs(point.cost), self._aim * abs(point.cost), self._aim / 10
        members = np.flatnonzero(wanted & (scales > 0))
        gain += coordinates.minimise(model, members, float(weights.sum()), limits, theta.ravel())
        return theta - start, float(gain)

    def _coupled_step(self, point: Point) -> Proposal:
        scales = np.where(self.scales > 0, 1 / self.diagonal, 0.0)
        weights, means = self._weights + self._couplings**2, np.zeros(scales.shape)
        return Proposal(*self._minimise(point, slice(None), weights, means, scales))

    def step(self, point: Point) -> Proposal:
        if self._couplings.size:
            return self._coupled_step(point)
        step, gains = np.zeros(point.theta.shape), np.zeros(len(point.theta))

        def solve(output: int) -> None:
            own, level = slice(output, output + 1), point.gradient[output, 0]
            means, scales = self.centres[own], self.scales[own] * ~self.exact
            step[own], gains[output] = self._minimise(point, own, self._weights[own], means, scales)
            gains[output] += 0.5 * level**2 * self.scales[output, 0]
            step[output, 0] = -level * self.scales[output, 0] - inner(means, step[own])

        for_each(solve, range(len(step)))
        return Proposal(step, float(gains.sum()))
