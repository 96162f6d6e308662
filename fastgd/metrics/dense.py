"""The whole Hessian as a matrix, of all columns or of a working set."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastgd.kernels.solvers.lasso import lasso_step
from fastgd.kernels.solvers.lasso_root import lasso_root_step
from fastgd.metrics.factor import Factor
from fastgd.metrics.factored import FactoredMetric
from fastgd.metrics.metric import Proposal
from fastgd.metrics.working_set import violations
from fastgd.objective.design import Design
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point, Problem
from fastgd.runtime.threads import for_each

#: A Hessian in float32 has three good digits down to this pivot.
_FLOAT32_WEAKEST = 1e-4
#: From this side on, an output's lasso step is worth a hand-off to another thread.
_THREADED_SIDE = 64
#: This share of l1 is far above a slope's rounding, and moves the optimal J only by its square.
_HAIR = 1e-8


def _untied(penalty: Penalty, design: Design) -> Penalty:
    """With each level's l1 a hair off the others'.

    All levels of a factor add up to the intercept. With an even number of them, J is flat along
    that direction between two kinks, and only rounding would say which end to take.
    """
    if design.factors is None:
        return penalty
    places = np.arange(len(penalty.l1), dtype=float)
    return penalty.times(1 + _HAIR * np.sin(places**2) * (places > design.dense_columns), 1.0)


def bounded_steps(
    H: np.ndarray,
    thetas: np.ndarray,
    gradients: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    as_least_squares: Callable[[], tuple[np.ndarray, ...]],
) -> tuple[np.ndarray, float]:
    """For each row of `thetas`, the step to the quadratic model's minimum; and their total fall.

    If H has too few digits, `as_least_squares` gives its root's columns, their rounding errors, and
    each row's residual.
    """
    steps, falls = np.zeros(thetas.shape), np.empty(len(thetas))

    def solve(cases: Iterable[int]) -> None:
        for at in cases:
            falls[at] = lasso_step(H, thetas[at], gradients[at], *bounds, steps[at])

    cases = range(len(thetas))
    for_each(solve, [[at] for at in cases] if len(H) > _THREADED_SIDE else [cases])
    if len(doubtful := np.flatnonzero(np.isnan(falls))):
        *root, residuals = as_least_squares()
        for at in doubtful:
            falls[at] = lasso_root_step(*root, residuals[at], thetas[at], *bounds, steps[at])
    return steps, float(falls.sum())


class DenseMetric(FactoredMetric):
    """It takes over `hessian`, as `Problem.hessian` gives it: in float32 if `rough`."""

    def __init__(
        self,
        problem: Problem,
        theta: np.ndarray,
        hessian: np.ndarray,
        damping: float = 0.0,
        columns: np.ndarray | None = None,
        rough: bool = False,
    ) -> None:
        super().__init__(problem, theta, damping, columns)
        self.reference, self.rough, diagonal = None, rough, np.einsum("kjkj->kj", hessian)
        if problem.loss.is_softmax:  # the class with the most curvature is grounded in all columns
            self.reference = int(diagonal[:, 0 if problem.intercept else -1].argmax())
            self.grounded = np.zeros(self.block, bool)
            self.grounded[self.reference] = True
            if rough and not problem.penalty.smooth:  # rounding has given their sum a curvature
                hessian[self.reference] -= hessian.sum(axis=0)
                hessian[:, :, self.reference] -= hessian.sum(axis=2)
        self._set_diagonal(diagonal.copy())
        if problem.penalty.has_l2:
            diagonal += self.l2
        if self.reference is not None:
            hessian[self.reference, 0] = hessian[:, :, self.reference, 0] = 0.0
        self._hessian = hessian

    @classmethod
    def measured(
        cls,
        problem: Problem,
        theta: np.ndarray,
        damping: float,
        columns: np.ndarray | None = None,
        rough: bool = False,
    ) -> DenseMetric:
        """One pass; or two, if float32 was tried for a `rough` one and had too few digits."""
        dtype: Any = np.float32 if rough else np.float64
        hessian = problem.hessian(theta, damping, columns, dtype)
        if not rough:
            problem.refuse_non_finite(hessian)
            return cls(problem, theta, hessian, damping, columns)
        metric = cls(problem, theta, hessian, damping, columns, True)
        sound = np.isfinite(hessian).all() and metric.has_digits
        return metric if sound else cls.measured(problem, theta, damping, columns)

    @property
    def has_digits(self) -> bool:
        """Whether float32 was enough."""
        return not self.factor.doubtful and self.factor.weakest > _FLOAT32_WEAKEST

    @functools.cached_property
    def factor(self) -> Factor:
        """Steps with l1 or bounds seldom need it."""
        hessian = self._hessian
        if self.reference is not None:
            hessian = hessian if self.problem.penalty.smooth else hessian.copy()
            np.einsum("ajbj->abj", hessian)[...] -= self.l2 / len(hessian)
            hessian[self.reference] = hessian[:, :, self.reference] = 0.0
        return Factor(
            hessian.reshape(self.side, -1), self._sizes, None if self.rough else self._probe
        )

    def overlooks(self, point: Point) -> bool:
        if self.columns is None:
            # A bounded step asks for the factor itself if it meets a direction without curvature.
            bounded = not self.problem.penalty.smooth and self.reference is None
            if bounded and "factor" not in vars(self):
                slopes = self.problem.penalty.steepest(point.theta, point.gradient)
                return bool(self._flat(slopes)[:, self.diagonal.ravel() <= 0].any())
            return super().overlooks(point)
        return bool((violations(self.problem, point)[:, ~self.exact] > 0).any())

    def inverse(self) -> np.ndarray:
        solved = self.factor.solve(np.eye(self.side)).reshape(self.side, *self.block)
        return np.ascontiguousarray(self._centred(solved).reshape(self.side, -1).T)

    def step(self, point: Point) -> Proposal:
        return super().step(point) if self.problem.penalty.smooth else self._bounded_step(point)

    def _as_least_squares(self, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        root, errors = self.factor.root, 2 * self.factor.rounding
        residuals = self.factor.residuals(self._reduced_gradient(point))
        if self.reference is not None:  # l1 tells the classes apart, so the reference moves too
            outputs, size = self.block
            parts, errors = root.reshape(-1, outputs, size).copy(), errors.reshape(self.block)
            parts[:, self.reference, 1:] = -parts[:, :, 1:].sum(axis=1)
            errors[self.reference] = errors.sum(axis=0)
            shared = np.tile(np.diag(np.sqrt(self.l2 / outputs))[self.l2 > 0], outputs)
            root = np.vstack([parts.reshape(root.shape), shared])
            residuals = np.hstack([residuals, self._flat(point.theta) @ shared.T])
        return np.array(root.T, order="C"), errors.ravel(), np.array(residuals, order="C")

    def _bounded_step(self, point: Point) -> Proposal:
        penalty, H = self.problem.penalty, np.ascontiguousarray(self._hessian)
        penalty = _untied(penalty, self.problem.design)
        H, bounds = H.reshape(self.side, -1), penalty.bounds(self.block[0], self.entries)
        thetas, gradients = (
            np.array(self._flat(v), order="C") for v in (point.theta, point.gradient)
        )
        if self.reference is not None:  # the data's slopes sum to zero, but for rounding
            data = gradients.reshape(self.block) - self.l2 * thetas.reshape(self.block)
            gradients.reshape(self.block)[self.reference] -= data.sum(axis=0)
        steps, fall = bounded_steps(
            H, thetas, gradients, bounds, lambda: self._as_least_squares(point)
        )
        step = self._whole(steps)
        if self.reference is not None and penalty.positive:  # all classes could drift up together
            reached = (point.theta + step)[:, 1:]
            lifted = reached.min(axis=0) > 0
            step[:, 1:][:, lifted] = (reached - reached.min(axis=0) - point.theta[:, 1:])[:, lifted]
        return Proposal(step, fall)
