"""The least pinball loss of rows in memory, by Mehrotra's primal-dual interior-point method.

It minimises Σ qᵢ·uᵢ + (1 − qᵢ)·vᵢ + ½·l2·(start + step)², where residuals − rows @ step = u − v and
u, v ≥ 0. The dual has a slope d for each row, from qᵢ − 1 to qᵢ, and bounds the cost from below.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.metrics.factor import Factor, PlainFactor

_MOST_STEPS = 150
#: The relative gap to go down to, and the share of the way to the boundary that a step may take.
_AIM, _BOLDNESS = 1e-13, 0.9995
#: Whitened columns add up to about 1, so slopes whose pull is under this are balanced.
_BALANCED = 1e-11


class Minimum(NamedTuple):
    step: np.ndarray
    #: A lower bound on the cost.
    bound: float


def _gram(rows: Any, weights: np.ndarray) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        scaled = rows * np.sqrt(weights)[:, None]
        return np.asarray(scaled.T @ scaled)
    return np.asarray((rows.T @ rows.multiply(weights[:, None])).toarray())


def _whitening(rows: Any, l2: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A basis in which the rows are well conditioned, without the directions that they lack."""
    lengths = np.sqrt((rows * rows) @ (1 / sizes**2))
    weights = np.divide(1.0, lengths**2, out=np.zeros(len(lengths)), where=lengths > 0)
    curved = (l2 > 0) * sizes**2

    def probe(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moves = rows @ directions.T
        pulls = weights[:, None] * moves
        return (
            rows.T @ pulls
        ).T + curved * directions, moves.T @ pulls + curved * directions @ directions.T

    factor = Factor(_gram(rows, weights) + np.diag(curved), None, probe)
    basis = np.zeros((len(l2), len(factor.order)))
    basis[factor.order] = np.linalg.inv(factor.root[:, factor.order])
    return basis


def _solver(H: np.ndarray) -> PlainFactor:
    """Near the optimum H has lost its digits. A little more diagonal then stands in for them."""
    ridge = 1e-16
    while not (factor := PlainFactor(H)).weakest > 0 and ridge < 1:
        np.einsum("jj->j", H)[...] += (ridge := 100 * ridge) * (H.diagonal() + 1e-300)
    return factor


def _longest(*pairs: tuple[np.ndarray, np.ndarray]) -> float:
    """The step, up to 1, for which each value stays above zero."""
    return _BOLDNESS / max(_BOLDNESS, *(-float((change / value).min()) for value, change in pairs))


def minimise(
    rows: Any, residuals: np.ndarray, quantiles: np.ndarray, l2: np.ndarray, start: np.ndarray
) -> Minimum:
    sizes = np.sqrt(np.asarray((rows * rows).sum(axis=0)))
    basis = _whitening(rows, l2, np.where(sizes > 0, sizes, 1.0))
    Q, pull, base = basis.T * l2 @ basis, basis.T @ (l2 * start), l2 @ start**2 / 2
    # Dense rows are whitened once, which also saves the digits of nearly collinear columns.
    A, T = (
        (np.asfortranarray(rows @ basis), np.eye(len(Q)))
        if isinstance(rows, np.ndarray)
        else (rows, basis)
    )
    typical = float(np.abs(residuals).mean())
    u, v = np.maximum(residuals, 0) + typical, np.maximum(-residuals, 0) + typical
    middle = np.where((quantiles > 0) & (quantiles < 1), 0.0, quantiles - 0.5)
    below, above, x = middle + 1 - quantiles, quantiles - middle, np.zeros(len(Q))
    best, least, bound = x, np.inf, 0.0
    for _ in range(_MOST_STEPS if typical and len(Q) else 0):
        left, d = residuals - A @ (T @ x), quantiles - above
        ridge, imbalance = base + x @ (pull + Q @ x / 2), T.T @ (A.T @ d) - pull - Q @ x
        cost = ridge + np.maximum(quantiles * left, (quantiles - 1) * left).sum()
        best, least = (x, cost) if cost < least else (best, least)
        # Slopes bound the cost only once they balance. What is left is charged over a long way.
        if (unbalanced := np.abs(imbalance).sum()) <= _BALANCED:
            far = max(np.abs(left).sum(), np.abs(x).max())
            bound = max(bound, ridge + left @ d - unbalanced * far)
        slack = u @ above + v @ below
        if least - bound <= _AIM * least or not slack > 1e-18 * typical * len(u):
            break
        up, down = u / above, v / below
        weights = 1 / (up + down)
        factor = _solver(T.T @ _gram(A, weights) @ T + Q)
        aim_u = aim_v = 0.0
        for correcting in False, True:
            wanted = left - aim_u + aim_v
            dx = factor.solve((T.T @ (A.T @ (weights * wanted)) + imbalance)[None])[0]
            dd = weights * (wanted - A @ (T @ dx))
            du, dv = aim_u - u + up * dd, aim_v - v - down * dd
            primal, dual = _longest((u, du), (v, dv)), _longest((above, -dd), (below, dd))
            primal, dual = [min(primal, dual)] * 2 if l2.any() else (primal, dual)
            if not correcting:
                reached = (u + primal * du) @ (above - dual * dd) + (v + primal * dv) @ (
                    below + dual * dd
                )
                centre = (reached / slack) ** 3 * slack / (2 * len(u))
                aim_u, aim_v = (centre + du * dd) / above, (centre - dv * dd) / below
        x, u, v = x + primal * dx, u + primal * du, v + primal * dv
        above, below = above - dual * dd, below + dual * dd
    if not (typical and len(Q)):
        bound = np.maximum(quantiles * residuals, (quantiles - 1) * residuals).sum()
    return Minimum(basis @ best, float(bound))
