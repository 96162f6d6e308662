"""Ridge regression with one unknown for each row, for data in memory."""

import numpy as np

from fastgd.data.matrices.products import column_sums, row_products
from fastgd.objective.problem import Problem


class WeightedRows:
    """The rows, centred and scaled so that J is ½‖targets − scores‖² + ½‖coefficients‖².

    Attributes:
        products: (rows, rows): their inner products.
        targets: (outputs, rows)
        means, y_means: What was taken off the shifted columns, and off y less the offset.
    """

    def __init__(self, problem: Problem) -> None:
        self._design, self._scale = problem.design, 1 / problem.penalty.l2[1:]
        batch, shift = problem.design.head, problem.design.shift
        y, weights, offset = batch.targets_of(0, batch.rows)
        y = y - offset if offset.size else y
        shares = (weights if weights.size else np.ones(batch.rows)) / batch.weight
        self._roots, self._centring = np.sqrt(shares), shares * problem.intercept
        products = row_products(batch.X, shift, self._scale)
        problem.refuse_non_finite(products.diagonal(), y)
        products -= self._centring @ products
        products -= (products @ self._centring)[:, None]
        self.products = products * self._roots * self._roots[:, None]
        self.means = column_sums(batch.X, self._centring[None], shift)[0]
        self.y_means = y @ self._centring
        self.targets = (y - self.y_means[:, None]) * self._roots

    def coefficients(self, amounts: np.ndarray) -> np.ndarray:
        """(cases, outputs, features), from that much of each row: (cases, outputs, rows)."""
        amounts = amounts * self._roots
        amounts -= amounts.sum(axis=2, keepdims=True) * self._centring
        flat = amounts.reshape(-1, amounts.shape[2])
        sums = column_sums(self._design.head.X, flat, self._design.shift)
        return np.asarray(sums * self._scale).reshape(*amounts.shape[:2], -1)
