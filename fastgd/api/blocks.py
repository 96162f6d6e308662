"""The building blocks: scores, the cost and its derivatives at a theta of the user's choosing."""

import contextlib
import functools
import math
import weakref
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api import theta as thetas
from fastgd.api.prediction import Predictor, squeezed
from fastgd.api.problems import Definition, check_flag, pose
from fastgd.api.types import Data, LossLike, PerRow, Strength, TableOptions
from fastgd.data.opening.entrance import open_data
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.roles import Purpose
from fastgd.errors import interruptible
from fastgd.objective.problem import Problem

#: A Hessian of this many parameters takes 3.2 GB.
MOST_IN_HESSIAN = 20_000
#: Each output in a pass has scratch space, so more hypotheses than this take several passes.
_HYPOTHESES_AT_ONCE = 2048


def _unchanged(scores: np.ndarray) -> np.ndarray:
    return scores


@interruptible
def predict(
    X: Data,
    theta: ArrayLike,
    intercept: bool = True,
    offset: PerRow = None,
    **table: Unpack[TableOptions],
) -> np.ndarray:
    """The scores intercept + X @ coef + offset, in float64.

    Args:
        X: (rows, features) or (rows,), of any kind that `fit` takes.
        theta: (parameters,) gives (rows,). (parameters, k) gives (rows, k), in one read of X.
    """
    check_flag(intercept, "intercept")
    thetas.refuse_non_finite_theta(theta)
    with contextlib.ExitStack() as stack:
        source = open_data(Chunk(X, offset=offset), table, stack, purpose=Purpose(intercept)).source
        head = source.piece if source.in_memory else source.first()  # type: ignore[attr-defined]
        held = thetas.held(theta, head.X.shape[1], intercept)
        predictor = Predictor(held, None, _unchanged if np.ndim(theta) == 2 else squeezed)
        return source.map_rows(predictor, predictor.empty())


def _measure(problem: Problem, held: np.ndarray, sloped: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each output's cost, and the gradient if `sloped`. They may overflow, but not through NaN."""
    costs, gradient = problem.finish(held, problem.sums(held, sloped))
    if not math.isfinite(sum(costs.tolist())):
        thetas.refuse_non_finite_theta(thetas.public(held, problem.intercept))
        problem.source.refuse_non_finite()
    return costs, gradient


@interruptible
def _evaluate(data: Chunk, theta: Any, definition: Definition, table: Any, sloped: bool) -> Any:
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        problem = pose(data, definition, table, stack).problem
        outputs = problem.outputs if problem.outputs > 1 else None
        held = thetas.held(theta, problem.size - 1, problem.intercept, outputs)
        if sloped and not problem.penalty.smooth:
            raise ValueError("l1 has no gradient at zero, so cost_and_gradient refuses it: use fit")
        step = len(held) if outputs else _HYPOTHESES_AT_ONCE
        parts = [
            _measure(problem, held[at : at + step], sloped) for at in range(0, len(held), step)
        ]
    costs, gradient = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    cost = costs.copy() if len(held) > problem.outputs else float(costs.sum())
    return (
        (cost, thetas.public(gradient, problem.intercept).reshape(np.shape(theta)))
        if sloped
        else cost
    )


def cost(
    X: Data,
    y: PerRow,
    theta: ArrayLike,
    loss: LossLike = "squared",
    l1: Strength = 0.0,
    l2: Strength = 0.0,
    intercept: bool = True,
    weights: PerRow = None,
    offset: PerRow = None,
    classes: ArrayLike | None = None,
    **table: Unpack[TableOptions],
) -> float | np.ndarray:
    """J at theta, in one read of X. The options are those of `fit`.

    theta is (parameters,), or (parameters, outputs) for several classes or targets.
    Against one target, (parameters, k) is k hypotheses, and gives (k,) costs.
    """
    definition = Definition(loss, l1, l2, intercept, classes)
    return _evaluate(Chunk(X, y, weights, offset), theta, definition, table, sloped=False)


def cost_and_gradient(
    X: Data,
    y: PerRow,
    theta: ArrayLike,
    loss: LossLike = "squared",
    l1: Strength = 0.0,
    l2: Strength = 0.0,
    intercept: bool = True,
    weights: PerRow = None,
    offset: PerRow = None,
    classes: ArrayLike | None = None,
    **table: Unpack[TableOptions],
) -> tuple[float | np.ndarray, np.ndarray]:
    """As `cost`, together with the gradient, which has theta's shape. Refuses l1."""
    definition = Definition(loss, l1, l2, intercept, classes)
    return _evaluate(Chunk(X, y, weights, offset), theta, definition, table, sloped=True)


class Objective:
    """J as a function of theta, for optimisers. The options are those of `fit`, without l1.

    The data is checked once and is not copied. It can be pickled, and called from many threads.
    theta is (parameters,), or for k outputs (parameters, k), or that flattened.

    Attributes:
        size: The length of a flat theta.
        classes: The sorted labels of a classifier, or None.
    """

    def __init__(
        self,
        X: Data,
        y: PerRow = None,
        loss: LossLike = "squared",
        l1: Strength = 0.0,
        l2: Strength = 0.0,
        intercept: bool = True,
        weights: PerRow = None,
        offset: PerRow = None,
        classes: ArrayLike | None = None,
        **table: Unpack[TableOptions],
    ) -> None:
        if Definition(l1=l1).is_penalised:
            raise ValueError("Objective refuses l1, which is not smooth: use fit")
        self._arguments = (X, y, loss, l1, l2, intercept, weights, offset, classes), table
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        definition = Definition(loss, l1, l2, intercept, classes)
        problem, self.classes, intercept, *_ = pose(
            Chunk(X, y, weights, offset), definition, table, stack
        )
        self._problem, self.size = problem, problem.outputs * (problem.size - 1 + intercept)
        _measure(problem, np.zeros(problem.shape), sloped=False)
        self._direct = problem.direct()

    def __reduce__(self) -> Any:
        return functools.partial(Objective, **self._arguments[1]), self._arguments[0]

    def _held(self, theta: Any, name: str = "theta") -> np.ndarray:
        problem = self._problem
        return thetas.held(theta, problem.size - 1, problem.intercept, problem.outputs, name)

    @interruptible
    def __call__(self, theta: ArrayLike) -> tuple[float, np.ndarray]:
        """J, and its gradient in theta's shape."""
        if self._direct and type(theta) is np.ndarray and theta.shape == (self.size,):
            cost, gradient = self._direct(theta.astype(float))
            if math.isfinite(cost):
                return cost, gradient
        with np.errstate(all="ignore"):
            costs, gradient = _measure(self._problem, self._held(theta), sloped=True)
        return float(costs.sum()), thetas.public(gradient, self._problem.intercept).reshape(
            np.shape(theta)
        )

    @interruptible
    def hessian(self, theta: ArrayLike) -> np.ndarray:
        """The (size, size) matrix of second derivatives, in the order of a flat theta."""
        if self.size > MOST_IN_HESSIAN:
            raise ValueError(
                f"a Hessian of {self.size:,} parameters is over the limit of {MOST_IN_HESSIAN:,}: "
                "use hessian_product"
            )
        problem = self._problem
        thetas.refuse_non_finite_theta(theta)
        whole = problem.hessian(self._held(theta), 0.0)
        if len(whole) < problem.outputs:
            whole = np.eye(problem.outputs)[:, None, :, None] * whole
        np.einsum("ajaj->aj", whole)[...] += problem.penalty.l2
        first = 1 - problem.intercept
        return whole[:, first:, :, first:].transpose(1, 0, 3, 2).reshape(self.size, self.size)

    @interruptible
    def hessian_product(self, theta: ArrayLike, v: ArrayLike) -> np.ndarray:
        """The Hessian at theta times v, in one pass. v and the result have theta's shape."""
        problem, direction = self._problem, self._held(v, "v")
        thetas.refuse_non_finite_theta(theta)
        product = problem.hessian_product(self._held(theta), 0.0, direction[None])[0][0]
        return thetas.public(product + problem.penalty.l2 * direction, problem.intercept).reshape(
            np.shape(v)
        )
