"""Estimates of J's curvature, in which descent needs no learning rate and no scaling."""

import functools
from collections.abc import Iterable

import numpy as np

from fastgd.kernels.directions import centred_step
from fastgd.kernels.lasso import lasso_step
from fastgd.kernels.lasso_root import lasso_root_step
from fastgd.objective.factor import EPSILON, Factor
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner
from fastgd.runtime.threads import for_each

#: The most parameters whose Hessian is held whole: it takes 128 MB.
MOST_DENSE = 4096
_MOST_FADING = 10


def coupled_size(problem: Problem, size: int | None = None) -> int:
    """The side of the Hessian of `size` entries for each output."""
    return (size or problem.size) * (1 if problem.loss.is_squared else problem.outputs)


class DenseMetric:
    """The whole Hessian of `problem` at theta, for the intercept and `columns` (by default all).

    Adding the same to every class changes no probability. So for softmax the class with the most
    curvature is held at zero, and the penalty and the steps are centred over the classes.
    """

    def __init__(
        self,
        problem: Problem,
        theta: np.ndarray,
        hessian: np.ndarray,
        damping: float = 0.0,
        columns: np.ndarray | None = None,
        probing: bool = True,
    ) -> None:
        self.problem, self.theta, self.damping = problem, theta, damping
        self.entries = slice(None) if columns is None else np.append(0, 1 + columns)
        self.block = outputs, size = hessian.shape[:2]
        self.l2 = problem.penalty.l2[self.entries]
        self.side, self.reference, self._probing = outputs * size, None, probing
        self._shifts = problem.shifts[slice(None) if columns is None else columns]
        diagonal = np.einsum("kjkj->kj", hessian)
        if problem.loss.is_softmax:
            self.reference = int(diagonal[:, 0 if problem.intercept else -1].argmax())
            if not (probing or problem.penalty.smooth):  # float32 has given that sum a curvature
                hessian[self.reference] -= hessian.sum(axis=0)
                hessian[:, :, self.reference] -= hessian.sum(axis=2)
        self._squares = diagonal.copy()
        if problem.penalty.has_l2:
            diagonal += self.l2
        if self.reference is not None:
            hessian[self.reference, 0] = hessian[:, :, self.reference, 0] = 0.0
        self._hessian, self.curvature = hessian, np.maximum(diagonal, 0.0).ravel()

    @functools.cached_property
    def factor(self) -> Factor:
        """Steps with l1 or bounds seldom need it."""
        hessian, squares, sizes = self._hessian, self._squares, None
        if self.problem.shift is not None or self.problem.penalty.has_l2:
            # With l2 the optimum is unique, so even the data's last digits have a say in it.
            squares[:, 1:] += squares[:, :1] * self._shifts**2 * (self.l2[1:] == 0)
            sizes = np.sqrt(np.abs(squares) + 1e-4 * self.l2).ravel()
        if self.reference is not None:
            hessian = hessian if self.problem.penalty.smooth else hessian.copy()
            np.einsum("ajbj->abj", hessian)[...] -= self.l2 / len(hessian)
            hessian[self.reference] = hessian[:, :, self.reference] = 0.0
        return Factor(hessian.reshape(self.side, -1), sizes, self._probe if self._probing else None)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values if self.reference is None else values - values.mean(axis=-2, keepdims=True)

    def _probe(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = directions.reshape(-1, *self.block)
        whole = np.zeros((len(own), self.block[0], self.problem.size))
        whole[:, :, self.entries] = own
        theta = self.theta[: self.block[0]]
        product, measured = self.problem.hessian_product(theta, self.damping, whole)
        pull = (self.l2 * self._centred(own)).reshape(directions.shape)
        return product[:, :, self.entries].reshape(
            pull.shape
        ) + pull, measured + directions @ pull.T

    def _flat(self, values: np.ndarray) -> np.ndarray:
        """One row for each independent problem."""
        return values[:, self.entries].reshape(-1, self.side)

    def _whole(self, flat: np.ndarray) -> np.ndarray:
        if isinstance(self.entries, slice):
            return flat.reshape(self.problem.shape)
        whole = np.zeros(self.problem.shape)
        whole[:, self.entries] = flat.reshape(len(whole), -1)
        return whole

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return self._centred(self._whole(self.factor.solve(self._flat(gradient))))

    def inverse(self) -> np.ndarray:
        solved = self.factor.solve(np.eye(self.side)).reshape(self.side, *self.block)
        return np.ascontiguousarray(self._centred(solved).reshape(self.side, -1).T)

    def step(self, point: Point) -> tuple[np.ndarray, float]:
        """The step to the minimum of J's quadratic model, and by how much that model falls."""
        if not self.problem.penalty.smooth:
            return self._bounded_step(point)
        step = -self.solve(point.gradient)
        return step, -0.5 * inner(step, point.gradient)

    def _reduced_gradient(self, point: Point) -> np.ndarray:
        """Flat, and for softmax by each class's distance from the reference."""
        if self.reference is None:
            return self._flat(point.gradient)
        gradient = point.gradient - self.problem.penalty.l2 * point.theta.mean(axis=0)
        gradient[self.reference] = 0.0
        return self._flat(gradient)

    def _as_least_squares(self, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The model's root as columns, their rounding errors, and each problem's residual."""
        root, blurs = self.factor.root, 2 * self.factor.rounding
        residuals = self.factor.residuals(self._reduced_gradient(point))
        if self.reference is not None:  # l1 tells the classes apart, so the reference moves too
            outputs, size = self.block
            parts, blurs = root.reshape(-1, outputs, size).copy(), blurs.reshape(self.block)
            parts[:, self.reference, 1:] = -parts[:, :, 1:].sum(axis=1)
            blurs[self.reference] = blurs.sum(axis=0)
            shared = np.tile(np.diag(np.sqrt(self.l2 / outputs))[self.l2 > 0], outputs)
            root = np.vstack([parts.reshape(len(root), -1), shared])
            residuals = np.hstack([residuals, self._flat(point.theta) @ shared.T])
        return np.array(root.T, order="C"), blurs.ravel(), np.array(residuals, order="C")

    def _bounded_step(self, point: Point) -> tuple[np.ndarray, float]:
        penalty, H = self.problem.penalty, np.ascontiguousarray(self._hessian)
        H, bounds = H.reshape(self.side, -1), penalty.bounds(self.block[0], self.entries)
        thetas, gradients = (
            np.array(self._flat(v), order="C") for v in (point.theta, point.gradient)
        )
        if self.reference is not None:  # the data's slopes sum to zero, but for rounding
            data = gradients.reshape(self.block) - self.l2 * thetas.reshape(self.block)
            gradients.reshape(self.block)[self.reference] -= data.sum(axis=0)
        steps, falls = np.zeros(thetas.shape), np.empty(len(thetas))

        def solve(cases: Iterable[int]) -> None:
            for at in cases:
                falls[at] = lasso_step(H, thetas[at], gradients[at], *bounds, steps[at])

        cases = range(len(thetas))
        for_each(solve, [[at] for at in cases] if self.side > 64 else [cases])
        if len(doubtful := np.flatnonzero(np.isnan(falls))):
            *root, residuals = self._as_least_squares(point)
            for at in doubtful:
                falls[at] = lasso_root_step(*root, residuals[at], thetas[at], *bounds, steps[at])
        step = self._whole(steps)
        if self.reference is not None and penalty.positive:  # all classes could drift up together
            reached = (point.theta + step)[:, 1:]
            lifted = reached.min(axis=0) > 0
            step[:, 1:][:, lifted] = (reached - reached.min(axis=0) - point.theta[:, 1:])[:, lifted]
        return step, float(falls.sum())

    def overlooks(self, point: Point) -> bool:
        """Whether J slopes along a direction in which these rows see no curvature."""
        return self.factor.overlooks(self._reduced_gradient(point), point.cost)

    def extents(self, theta: np.ndarray) -> np.ndarray:
        """The squares of theta, each in the scale of its own curvature."""
        return self._whole(self._flat(theta) ** 2 * self.curvature)

    def rounding(self, theta: np.ndarray) -> float:
        """The gap in J that rounding theta and the scores may leave."""
        least = 0.0 if self.problem.loss.link == "identity" else self.curvature[0]
        return (2 * EPSILON) ** 2 * float(self.extents(theta).sum() + least)

    def smallest(self, theta: np.ndarray) -> np.ndarray:
        """Of all thetas with the same scores, the one with the smallest coefficients."""
        if not self.problem.penalty.smooth or not len(self.factor.null):
            return theta
        null = self._centred(self.factor.clean_null().reshape(-1, *self.block))
        counted = (null * (np.arange(self.block[1]) > 0)).reshape(len(null), -1)
        null, overlap = null.reshape(counted.shape), Factor(counted @ counted.T)
        flat, scale = self._flat(theta), np.sqrt(self.factor.diagonal * self.factor.varies)
        for _ in range(2):  # the second round takes out what rounding left of the first
            amounts = overlap.solve(flat @ counted.T)
            if ((np.abs(amounts) @ np.abs(null)) @ scale > 1e5 * (np.abs(flat) @ scale)).any():
                break  # the terms would be so large that their rounding moved the scores
            flat = flat - amounts @ null
        return self._whole(flat)


def _level(problem: Problem, step: np.ndarray) -> np.ndarray:
    """`step`, less what it adds to all classes alike: only the weak penalty could undo that."""
    if problem.loss.is_softmax and problem.penalty.smooth:
        step -= step.mean(axis=0)
    return step


class DiagonalMetric:
    """The curvature of each centred column alone: all that very wide data can afford.

    If `even`, the columns' curvatures are in proportion to their l2. Steps are then combinations of
    the rows, as the optimum is. Any other part of a step, only the weak penalty could undo.
    """

    def __init__(
        self, problem: Problem, theta: np.ndarray, damping: float, even: bool = False
    ) -> None:
        means, squares = problem.moments(theta[: 1 if problem.loss.is_squared else None], damping)
        self.problem, self.level = problem, means[:, :1]
        level = self.level
        self.centres = np.divide(
            means, level, out=np.zeros_like(means), where=(level > 0) & problem.intercept
        )
        self.centres[:, 0] = 0.0
        curvature = np.maximum(squares - self.centres * means, 1e-12 * squares) + problem.penalty.l2
        if even:
            l2 = problem.penalty.l2[1:]
            curvature[:, 1:] = (curvature[:, 1:] / l2).mean() * l2
        curvature[:, 0] *= problem.intercept
        self.scales = np.divide(1.0, curvature, out=np.zeros_like(means), where=curvature > 1e-300)

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        """Entries that are not `free` stay zero."""
        centred_step(gradient, self.centres, self.scales, free, step := np.empty(gradient.shape))
        return _level(self.problem, step)

    def restrain(self, earlier: "DiagonalMetric") -> None:
        """Let no column's curvature fade much faster than the mean of all rows' has.

        Such a column would take steps so long that its other rows, now far out, changed sides.
        """
        fading = earlier.level / np.maximum(self.level, 1e-200)
        np.minimum(self.scales, _MOST_FADING * fading * earlier.scales, out=self.scales)

    def most_gap(self, steepest: np.ndarray, l2: np.ndarray) -> float:
        """A bound on the gap in J, from the curvature that l2 gives every coefficient."""
        centred = (steepest - self.centres * steepest[:, :1])[:, 1:]
        return 0.5 * inner(centred, centred / l2[1:]) + float(
            (steepest[:, 0] ** 2 * self.scales[:, 0]).sum()
        )


class BlockMetric:
    """A whole Hessian for each output, without the terms between them. `rows` may be a sample."""

    def __init__(self, problem: Problem, rows: Problem, theta: np.ndarray, damping: float) -> None:
        blocks = rows.hessian_blocks(theta, damping, [(a, a) for a in range(problem.outputs)])
        problem.refuse_non_finite(blocks)
        diagonals = np.einsum("kjj->kj", blocks)
        if rows is not problem:  # a sample may have missed what gives a column its curvature
            squares = problem.moments(theta, damping)[1]
            squares[:, 0] *= problem.intercept
            np.copyto(diagonals, squares, where=diagonals < squares / 2)
        diagonals += problem.penalty.l2 + 1e-9 * diagonals  # so that no direction is left out
        self.problem, self.factors = problem, [Factor(block) for block in blocks]

    def solve(self, gradient: np.ndarray, free: None = None) -> np.ndarray:
        pairs = zip(self.factors, gradient, strict=True)
        steps = [factor.solve(own[None]) for factor, own in pairs]
        return _level(self.problem, np.concatenate(steps))
