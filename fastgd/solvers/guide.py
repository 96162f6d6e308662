"""Where Newton's method gets its curvature, and how it knows that it has arrived.

The Hessian comes from a sample of the rows for as long as that works. A sample can only slow a
fit: each row's loss is convex, so the sample's share of the Hessian is a lower bound on the whole,
and the gap that is computed from it and the gradient of all rows is an upper bound.
"""

import numpy as np

from fastgd.kernels.centres import SMALLEST
from fastgd.kernels.newton import KEPT
from fastgd.objective.centring import range_error
from fastgd.objective.metrics import MOST_DENSE, DenseMetric, DiagonalMetric, coupled_size
from fastgd.objective.problem import Point, Problem
from fastgd.solvers import estimates

LEAST_DAMPING = 1e-7
#: Sparse passes are so cheap that a large Hessian pays for them later than for dense ones.
_MOST_IN_SPARSE_SET = 2048
#: From this size on, float32 halves the time of a Hessian; and the least pivot it serves.
_FLOAT32_SIZE, FLOAT32_WEAKEST = 24, 1e-4
#: A quicker Hessian of all rows stays in float64, which saves a step.
_FLOAT32_NANOSECONDS = 500_000


class Outgrown(Exception):
    """Too many coefficients are in play for a dense Hessian."""


def next_damping(damping: float, length: float) -> float:
    """Damp more after a step that had to be cut short, and less after a whole one."""
    if length < 0.1:
        return min(1.0, damping / max(length, 1e-3))
    return max(LEAST_DAMPING, damping / 10) if length > 0.7 else damping


def _suits_float32(rows: Problem, sampled: bool) -> bool:
    dear = estimates.hessian(rows) > _FLOAT32_NANOSECONDS and not rows.loss.is_squared
    return rows.size >= _FLOAT32_SIZE and not rows.is_sparse and (sampled or dear)


def needs_working_set(problem: Problem) -> bool:
    """Whether to restrict the Hessian to the columns that l1 or bounds leave in play."""
    if problem.penalty.smooth or problem.size <= 32:
        return False
    # That takes more passes, which only a sample, a stream or a single Gram pass is worth saving.
    saving = (
        problem.sample
        or not problem.source.in_memory
        or (
            problem.loss.is_squared
            and problem.source.size.rows > 2 * problem.size
            and not problem.is_sparse
        )
    )
    return coupled_size(problem) > (600 if saving else 128)


class Guide:
    def __init__(
        self, problem: Problem, point: Point, rough: bool = False, damping: float = LEAST_DAMPING
    ) -> None:
        """A `rough` guide is for a sample's own fit, which needs no proof."""
        self.problem = self.rows = problem
        #: The share of the total weight that `rows` has.
        self.share = 1.0
        self.damping = self.wanted_damping = damping
        self.strikes, self.age = 0.0, 0
        self.narrowed = needs_working_set(problem)
        self.columns: np.ndarray | None = None
        self._scales: np.ndarray | None = None
        if problem.sample and not self.narrowed:
            self.rows = problem.on(problem.sample)
            self.share = min(1.0, problem.sample.weight / problem.source.size.weight)
        self._float32 = _suits_float32(self.rows, rough or self.share < 1)
        self.refresh(point)

    @property
    def sampled(self) -> bool:
        return self.share < 1 - 1e-12

    @property
    def rank(self) -> int:
        """How many directions have curvature; with l1 or bounds, this is not worked out."""
        return len(self.metric.factor.order) if self.problem.penalty.smooth else 0

    @property
    def dear(self) -> bool:
        """Whether a Hessian costs many passes."""
        return self.sampled or coupled_size(self.problem) > 128

    def _violations(self, point: Point) -> np.ndarray:
        """For each column, the most by which a slope is not yet balanced."""
        steepest = np.abs(self.problem.penalty.steepest(point.theta, point.gradient))
        return np.asarray(
            (steepest * (steepest > 1e-12 * self.problem.penalty.l1))[:, 1:].max(axis=0)
        )

    def _working_set(self, point: Point) -> np.ndarray:
        urgency, problem = self._violations(point), self.problem
        urgency[(point.theta != 0).any(axis=0)[1:]] = np.inf
        wanted, used = np.flatnonzero(urgency), int(np.isinf(urgency).sum())
        most = (_MOST_IN_SPARSE_SET if problem.is_sparse else MOST_DENSE) // coupled_size(
            problem, 1
        )
        count = min(max(2 * used, min(128, 32 + problem.source.size.rows // 4)), len(wanted))
        filled = self.columns is not None and used > 0.8 * len(self.columns)
        if filled and 2 * len(wanted) < problem.source.size.rows and len(urgency) <= most:
            # The optimum looks dense. Growing the set by halves would only cost more Hessians.
            return wanted if len(wanted) < 0.7 * len(urgency) else np.arange(len(urgency))
        if count > most and used > 0.8 * most:
            raise Outgrown
        if min(count, most) == len(wanted):
            return wanted
        if self._scales is None:  # they say how much J would fall if each column alone were let in
            self._scales = (
                DiagonalMetric(problem, point.theta, 1.0).scales.mean(axis=0)[1:] + 1e-300
            )
        falls = urgency[wanted] ** 2 * self._scales[wanted]
        return np.sort(wanted[np.argsort(-falls, kind="stable")[: min(count, most)]])

    def _metric(self, theta: np.ndarray) -> DenseMetric:
        if self._float32:
            hessian = self.rows.hessian(theta, self.damping, self.columns, np.float32)
            if np.isfinite(hessian).all():
                metric = DenseMetric(self.rows, theta, hessian, self.damping, self.columns, False)
                if not metric.factor.doubtful and metric.factor.weakest > FLOAT32_WEAKEST:
                    return metric
            self._float32 = False
        hessian = self.rows.hessian(theta, self.damping, self.columns)
        self.problem.refuse_non_finite(hessian)
        return DenseMetric(self.rows, theta, hessian, self.damping, self.columns)

    def refresh(self, point: Point) -> None:
        """Measure the curvature at `point`, on all rows if the sample has proved a poor guide."""
        if self.sampled and self.strikes >= 2:
            self.rows, self.share = self.problem, 1.0
            self._float32 = _suits_float32(self.rows, False)
        if self.narrowed:
            self.columns = self._working_set(point)
        self.damping, self.age = self.wanted_damping, 0
        self.metric = self._metric(point.theta)
        if not (self.sampled or self.narrowed or self.problem.loss.is_softmax):
            # A column that slopes but does not curve is one whose squares have underflowed.
            flat = self.metric.curvature <= 0
            slopes = np.abs(point.gradient.reshape(-1, self.metric.side))[:, flat]
            if ((slopes > 0) & (slopes < SMALLEST)).any() and point.cost > 1e-100:
                squares = self.problem.plain_squares()  # or else its rows have only run far out
                if (squares[flat.reshape(-1, len(squares)).any(axis=0)] < SMALLEST**2).any():
                    raise range_error("a column of X")

    def distrust(self, point: Point) -> bool:
        """Get a better metric than the present one, if there is any."""
        if not (self.age or self.sampled):
            return False
        self.strikes += 0 if self.age else 2
        self.refresh(point)
        return True

    def incomplete(self, point: Point) -> bool:
        """Whether J can fall along a direction that the metric does not have."""
        if self.columns is not None:
            return bool(np.delete(self._violations(point), self.columns).any())
        return self.sampled and self.metric.overlooks(point)

    def retention(self, point: Point, step: np.ndarray, needed: float) -> tuple[float, float, bool]:
        """The least share of its curvature that a row has left since the metric, and would keep.

        The second is over the longest step that the true Hessian could take in place of `step`.
        A generous guess at that step usually saves a pass. It stands if `needed` is not left.
        Last comes whether that step is known to raise no row's curvature by much.
        """
        thetas = [self.metric.theta, point.theta, point.theta + step / (0.1 * self.share)]
        left, kept, *back = self.rows.retention(*thetas, *[point.theta] * (not self.sampled))
        if max(needed, 1e-3) <= left and (left < 0.1 or kept < KEPT):
            (kept,) = self.rows.retention(point.theta, point.theta + step / (left * self.share))
        return (left, kept, min(back, default=0) > 0.1) if left >= 1e-3 else (0.0, 0.0, False)

    def chases_outlier(self, step: np.ndarray, gain: float) -> bool:
        """Whether `step` moves along a column whose curvature is far beyond its usual values'."""
        metric, cells = self.metric, np.abs(self.problem.typical_cells())
        usual, ones = np.median(cells, axis=0), np.ones(self.problem.shape)
        curvature, usual = metric.extents(ones), np.where(usual > 0, usual, 1.0)
        level = curvature[:, :1] if self.problem.intercept else (curvature[:, 1:] / usual**2).min()
        if self.problem.loss.is_softmax:
            # The reference class has no intercept, and what all classes share moves nothing.
            level = np.where(level > 0, level, level.max())
            step = step - np.take_along_axis(step, curvature.argmax(axis=0)[None], 0)
        moved = metric.extents(step)[:, 1:] > 0.01 * gain
        return bool((moved & (curvature[:, 1:] > 100 * level * usual**2)).any())

    def is_opposed(self, point: Point, step: np.ndarray) -> bool:
        """Whether `step` raises a row's curvature. However small that is, it will push back."""
        return bool(self.problem.retention(point.theta + step, point.theta)[0] < KEPT)

    def stepped(self, length: float) -> None:
        self.age, self.strikes = self.age + 1, self.strikes + (length < 0.1)
        self.wanted_damping = next_damping(self.damping, length)
