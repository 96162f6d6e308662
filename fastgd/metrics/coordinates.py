"""Proximal Newton steps for l1 on sparse data in memory, from its columns and with no Hessian."""

import numpy as np

from fastgd.data.batch import Span
from fastgd.kernels.solvers import coordinates
from fastgd.metrics.diagonal import DiagonalMetric
from fastgd.metrics.metric import Proposal
from fastgd.objective.curvature import Curvature
from fastgd.objective.design import Design
from fastgd.objective.problem import Point, Problem
from fastgd.runtime.threads import for_each

#: A coefficient at zero may move if its slope is within this share of its l1.
_NEARLY_ENTERING = 0.9


def compressed_columns(design: Design) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A shifted copy of X: its values, their rows, and where each column starts."""
    columns = design.head.X.take(slice(None)).tocsc()
    values = columns.data.astype(float, copy=False)
    if design.shift is not None:
        values = values - np.repeat(design.shift, np.diff(columns.indptr))
    rows = columns.indices
    return values, rows.view(f"u{rows.itemsize}"), columns.indptr.astype(np.intp)


class CoordinateMetric(DiagonalMetric):
    """A step that gains under the relative gap `aim` is solved closely enough to prove it."""

    def __init__(
        self,
        problem: Problem,
        theta: np.ndarray,
        damping: float,
        columns: tuple[np.ndarray, np.ndarray, np.ndarray],
        aim: float,
    ) -> None:
        self._columns, self._aim, self.exact = columns, aim, np.arange(problem.size) == 0
        span: Span = problem.design.head.span(0, problem.source.size.rows)
        curvature = Curvature.at(problem.scoring, theta, damping, span)
        self._weights = curvature.diagonal / problem.source.size.weight
        super().__init__(problem, theta, damping)

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """From the columns, which is quicker than a pass over the rows."""
        means, squares = np.empty((2, *self.theta.shape))
        for weights, own_means, own_squares in zip(self._weights, means, squares, strict=True):
            own_means[0] = own_squares[0] = weights.sum()
            coordinates.moments(*self._columns, weights, own_means[1:], own_squares[1:])
        self.problem.refuse_non_finite(squares)
        return means, squares

    def step(self, point: Point) -> Proposal:
        penalty, step, gains = (
            self.problem.penalty,
            np.zeros(point.theta.shape),
            np.zeros(len(point.theta)),
        )
        limits = abs(point.cost), self._aim * abs(point.cost), self._aim / 10

        def solve(output: int) -> None:
            means, scales, start = (
                self.centres[output, 1:],
                self.scales[output],
                point.theta[output, 1:],
            )
            level, total = point.gradient[output, 0], float(self._weights[output].sum())
            gradient = point.gradient[output, 1:] - means * level
            pull = -gradient if penalty.positive else np.abs(gradient)
            wanted = (start != 0) | (pull > _NEARLY_ENTERING * penalty.l1[1:])
            model = coordinates.Model(
                *self._columns, self._weights[output], means, 1 / scales[1:], gradient,
                penalty.l1[1:], penalty.l2[1:], penalty.lower[1:], start,
            )  # fmt: skip
            theta = np.where(scales[1:] > 0, start, 0.0)
            members = np.flatnonzero(wanted & (scales[1:] > 0))
            gains[output] = coordinates.minimise(model, members, total, limits, theta)
            gains[output] += 0.5 * level**2 * scales[0] + penalty.l1[1:] @ np.abs(
                start * (scales[1:] == 0)
            )
            step[output, 1:] = theta - start
            step[output, 0] = -level * scales[0] - np.einsum("j,j->", means, step[output, 1:])

        for_each(solve, range(len(step)))
        return Proposal(step, float(gains.sum()))
