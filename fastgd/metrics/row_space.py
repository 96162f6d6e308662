"""J with one unknown for each row, for data that has about as many features as rows, or more.

With an l2 penalty the optimal coefficients are a combination of the rows, and so are the smallest
ones without it. J then depends on X only through the rows' inner products K: the amounts a give the
scores K @ a + intercept, and the penalty ½ a·K·a.

A state is (outputs, 2·rows + 1): the amounts, the scores, the intercept. Scores are carried along,
so a point on a line costs no product. Costs here are sums over the rows, not means.
"""

from typing import Any

import numpy as np

from fastgd.data.batch import Batch, Span, make_batch
from fastgd.data.matrices.products import column_sums, row_products, write_scores
from fastgd.metrics.factor import PlainFactor
from fastgd.metrics.metric import EPSILON, Metric, Proposal
from fastgd.objective.curvature import Curvature
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner

#: A factor that is weaker than this gives steps with fewer than about three good digits.
_WEAKEST = 1e-13
#: Without a penalty, steps are damped as if by one that is this much weaker than the data.
_UNPENALISED = 1e7
_LEAST_CURVATURE = 1e-200


class Singular(Exception):
    """The rows' inner products have lost too many digits."""


class RowSpace(Metric):
    exact = True

    def __init__(self, problem: Problem) -> None:
        self.problem, self.batch, penalty = problem, problem.design.head, problem.penalty
        self.rows, self.penalised = self.batch.rows, float(penalty.has_l2)
        self._span = Span(None, *self.batch.targets_of(0, self.rows))  # type: ignore[arg-type]
        self._scale = 1 / (self.batch.weight * (penalty.l2[1:] if penalty.has_l2 else 1.0))
        self.products = row_products(self.batch.X, problem.design.shift, self._scale)
        problem.source.meter.passes += 1
        problem.refuse_non_finite(self.products.diagonal())
        if not penalty.has_l2:
            typical = self.products.trace() * self.batch.weight / self.rows**2
            self._scale *= (boost := _UNPENALISED / (typical or 1.0))
            self.products *= boost
        self._matrix = make_batch(self.products)
        self._factors: list[Any] = []
        #: Each row's curvature, as `measure` last took it.
        self._curvatures = np.full((1, self.rows), np.inf)

    def start(self, intercepts: np.ndarray) -> np.ndarray:
        state = np.zeros((len(intercepts), 2 * self.rows + 1))
        state[:, self.rows :] = intercepts[:, None]
        return state

    def _terms(self, state: np.ndarray, damping: float) -> Curvature:
        scores, offset = state[:, self.rows : -1], self._span.offset
        scores = scores + offset if offset.size else np.ascontiguousarray(scores)
        return Curvature(self.problem.scoring, scores, damping, self._span)

    def evaluate(self, state: np.ndarray) -> Point:
        """The gradient is by the scores and the intercept, and zero by the amounts."""
        terms, pull = self._terms(state, 0.0), self.penalised * state[:, : self.rows]
        gradient = np.zeros(state.shape)
        np.add(terms.slopes, pull, out=gradient[:, self.rows : -1])
        gradient[:, -1] = -pull.sum(axis=1)
        penalty = 0.5 * inner(pull, state[:, self.rows : -1] - state[:, -1:])
        return Point(state, float(terms.values.sum()) + penalty, gradient)

    def _curvature(self, state: np.ndarray, damping: float) -> np.ndarray:
        """For each output, or one for all. Softmax's lacks the part that couples the classes."""
        terms = self._terms(state, damping)
        own = terms.diagonal if terms.chances is None else terms.weights * terms.chances
        return np.maximum(own[: 1 if self.problem.loss.is_squared else None], _LEAST_CURVATURE)

    def _factor(self, matrix: np.ndarray) -> PlainFactor:
        if not (factor := PlainFactor(matrix)).weakest > _WEAKEST:
            raise Singular
        return factor

    def measure(self, state: np.ndarray, damping: float) -> None:
        curvature, self.damping = self._curvature(state, damping), damping
        if np.array_equal(curvature, self._curvatures):
            return
        diagonal = np.einsum("ii->i", self.products)
        own, self._factors = diagonal.copy(), []
        for line in curvature:
            diagonal += 1 / line
            factor = self._factor(self.products)
            self._factors.append(factor.inverse() if self.problem.loss.is_softmax else factor)
            diagonal[:] = own
        if self.problem.loss.is_softmax:
            self._coupling = self._factor(sum(self._factors[1:], self._factors[0]))
        self._curvatures, shape = curvature, (self.problem.outputs, self.rows)
        # How the amounts answer a unit change of each intercept.
        if self.problem.loss.is_softmax:
            units = np.eye(shape[0])[:, :, None] * np.ones(self.rows)
            self._answers = np.array([self._solve(unit) for unit in units])
        else:
            self._answers = self._solve(np.ones(curvature.shape))

    def _solve(self, right: np.ndarray) -> np.ndarray:
        if not self.problem.loss.is_softmax:
            parts = np.split(right, len(self._factors))
            return np.vstack([f.solve(part) for f, part in zip(self._factors, parts, strict=True)])
        # A row's scores may all move together at no cost, and do so until its amounts sum to zero.
        own_steps = np.array(
            [inverse @ own for inverse, own in zip(self._factors, right, strict=True)]
        )
        together = self._coupling.solve(own_steps.sum(axis=0, keepdims=True))[0]
        return own_steps - np.array([inverse @ together for inverse in self._factors])

    def _balance(self, amounts: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """Take `excess` out of each output's sum of `amounts`. Returns the intercepts' step."""
        if not self.problem.loss.is_softmax:
            intercepts = excess[:, None] / self._answers.sum(axis=1, keepdims=True)
            amounts -= intercepts * self._answers
            return np.asarray(intercepts)
        system = self._answers.sum(axis=2)
        intercepts = np.linalg.solve(system + system.trace() / system.size, excess)
        amounts -= np.einsum("c,cki->ki", intercepts, self._answers)
        return intercepts[:, None]

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        raise TypeError("a step in the row space depends on the state, and not only its gradient")

    def step(self, point: Point) -> Proposal:
        """The Newton step, and the fall that it promises."""
        amounts = self._solve(-point.gradient[:, self.rows : -1] / self._curvatures)
        intercepts = np.zeros((len(amounts), 1))
        if self.problem.intercept:  # at its optimum the amounts sum to zero
            intercepts = self._balance(amounts, (amounts + point.theta[:, : self.rows]).sum(axis=1))
        scores = _scores(self._matrix, None, np.hstack([intercepts, amounts]))
        step = np.hstack([amounts, scores, intercepts])
        return Proposal(step, -0.5 * inner(step, point.gradient))

    def rounding(self, state: np.ndarray) -> float:
        """The gap that rounding the scores may leave."""
        curvature = (
            self._terms(state, 0.0).own if self.problem.loss.is_softmax else self._curvatures
        )
        return (4 * EPSILON) ** 2 * float((curvature * state[:, self.rows : -1] ** 2).sum())

    def theta_of(self, state: np.ndarray) -> np.ndarray:
        """What a state or a step stands for."""
        self.problem.source.meter.passes += 1
        sums = column_sums(self.batch.X, state[:, : self.rows], self.problem.design.shift)
        return np.column_stack([state[:, -1], sums * self._scale])

    def with_true_scores(self, state: np.ndarray, theta: np.ndarray) -> np.ndarray:
        self.problem.source.meter.passes += 1
        scores = _scores(
            Batch(self.batch.X, None, None, None, 0.0), self.problem.design.shift, theta
        )
        return np.hstack([state[:, : self.rows], scores, state[:, -1:]])


def _scores(batch: Batch, shift: np.ndarray | None, theta: np.ndarray) -> np.ndarray:
    out = np.empty((batch.rows, len(theta)))
    write_scores(batch, shift, np.ascontiguousarray(theta), out)
    return out.T
