"""What metrics with a factor of the Hessian share."""

import abc
import functools

import numpy as np

from fastgd.metrics.factor import TRUSTED, Factor
from fastgd.metrics.metric import Metric, NullSpace
from fastgd.objective.problem import Point, Problem

#: The share of l2 that counts as the data's own size, so that the penalty's rounding does too.
_L2_SHARE = 1e-4
#: Smaller coefficients are not worth terms that are this many times larger than theta's own.
_MOST_GROWTH = 1e5


class FactoredMetric(Metric):
    """The Hessian for the intercept and `columns`, by default all.

    Adding the same to every class changes no probability. So for softmax, one class of each column
    is `grounded` at zero, and the penalty and the steps are centred over the classes.
    """

    grounded: np.ndarray | None = None

    def __init__(
        self, problem: Problem, theta: np.ndarray, damping: float, columns: np.ndarray | None
    ) -> None:
        self.problem, self.theta, self.damping, self.columns = problem, theta, damping, columns
        self.entries = slice(None) if columns is None else np.append(0, 1 + columns)
        self.l2, self.exact = problem.penalty.l2[self.entries], np.zeros(problem.size, bool)
        self.exact[self.entries] = True
        self.block = problem.coupled_outputs, len(self.l2)
        self.side = self.block[0] * self.block[1]

    def _set_diagonal(self, squares: np.ndarray) -> None:
        """From that of the data's Hessian."""
        self._squares, self.diagonal = squares, np.zeros((self.block[0], self.problem.size))
        self.diagonal[:, self.entries] = np.maximum(squares + self.l2, 0.0)

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        """Each variable's root mean square before it was shifted."""
        shifts = np.append(0.0, self.problem.design.shifts)[self.entries]
        # With l2 the optimum is unique, so even the data's last digits have a say in it.
        raw = self._squares + self._squares[:, :1] * shifts**2 * (self.l2 == 0)
        return np.asarray(np.sqrt(np.abs(raw) + _L2_SHARE * self.l2).ravel())

    @property
    @abc.abstractmethod
    def factor(self) -> Factor: ...

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values if self.grounded is None else values - values.mean(axis=-2, keepdims=True)

    def _flat(self, values: np.ndarray) -> np.ndarray:
        """One row for each independent problem."""
        return values[:, self.entries].reshape(-1, self.side)

    def _whole(self, flat: np.ndarray) -> np.ndarray:
        """The reverse of `_flat`, which also serves for directions of coupled outputs."""
        parts = flat.reshape(-1, self.block[1])
        if self.columns is None:
            return parts
        whole = np.zeros((len(parts), self.problem.size))
        whole[:, self.entries] = parts
        return whole

    def _probe(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole = self._whole(directions).reshape(len(directions), self.block[0], -1)
        theta = self.theta[: self.block[0]]
        product, measured = self.problem.hessian_product(theta, self.damping, whole)
        pull = (self.l2 * self._centred(whole[:, :, self.entries])).reshape(directions.shape)
        product = product[:, :, self.entries].reshape(pull.shape)
        return product + pull, measured + directions @ pull.T

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        return self._centred(self._whole(self.factor.solve(self._flat(gradient))))

    def _solve_flat(self, right: np.ndarray) -> np.ndarray:
        return self.factor.solve(right)

    def solve_each(self, functionals: np.ndarray) -> np.ndarray:
        """The inverse times each of several (coupled outputs, entries) arrays."""
        flat = self._centred(functionals).reshape(len(functionals), self.side)
        return self._centred(self._solve_flat(flat).reshape(functionals.shape))

    def _reduced_gradient(self, point: Point) -> np.ndarray:
        """Flat, and for softmax by each class's distance from the grounded one."""
        if self.grounded is None:
            return self._flat(point.gradient)
        gradient = point.gradient - self.problem.penalty.l2 * point.theta.mean(axis=0)
        return np.asarray(self._flat(gradient) * ~self.grounded.ravel())

    def overlooks(self, point: Point) -> bool:
        return self.factor.overlooks(self._reduced_gradient(point), point.cost)

    @property
    def _lacks_curvature(self) -> np.ndarray:
        flat = ~self.factor.varies.reshape(self.block)
        flat[:, 0] &= self.problem.intercept
        return flat if self.grounded is None else np.asarray(flat & ~self.grounded)

    @property
    def may_hide_rows(self) -> bool:
        if not self.problem.penalty.smooth:  # its steps have no need of the factor
            return True
        return bool(
            self.factor.doubtful
            or self.factor.weakest < TRUSTED
            or bool(self._lacks_curvature.any())
        )

    def null_space(self, theta: np.ndarray) -> NullSpace:
        own = theta[:, self.entries]
        own = (own if self.grounded is None else own - (own * self.grounded).sum(axis=0)).ravel()
        null, flat = self.factor.clean_null(), self._lacks_curvature.ravel()
        places = np.arange(theta.size).reshape(theta.shape)[:, self.entries].ravel()
        directions = self._whole(null).reshape(len(null), theta.size)
        return NullSpace(directions, own[self.factor.dependent], places[flat], own[flat])

    def undetermined(self) -> np.ndarray:
        loose = self._lacks_curvature | self.factor.clean_null().any(axis=0).reshape(self.block)
        return np.asarray(self._whole(loose.any(axis=0))[0] > 0)

    def smallest(self, theta: np.ndarray) -> np.ndarray:
        if not self.problem.penalty.smooth or not len(self.factor.null):
            return theta
        null = self._centred(self.factor.clean_null().reshape(-1, *self.block))
        places = np.arange(self.problem.size)[self.entries]
        counted = (null * ((places > 0) & (places < self.problem.shown))).reshape(len(null), -1)
        null, overlap = null.reshape(counted.shape), Factor(counted @ counted.T)
        flat, scale = self._flat(theta), np.sqrt(self.factor.diagonal * self.factor.varies)
        for _ in range(2):  # the second round takes out what rounding left of the first
            amounts = overlap.solve(flat @ counted.T)
            terms = (np.abs(amounts) @ np.abs(null)) @ scale
            if (terms > _MOST_GROWTH * (np.abs(flat) @ scale)).any():
                break  # their rounding would move the scores
            flat = flat - amounts @ null
        return self._whole(flat)
