"""J and its gap to the optimum, in plain NumPy and SciPy, for data of any size.

The gap is the whole Newton decrement gᵀH⁻¹g, over the coefficients that are free to move. Near the
optimum that is twice the true gap, so it bounds it. It shares no code with fastgd.
"""

import itertools

import numpy as np
from scipy import linalg, sparse

from bench.reference import terms

#: Up to this many parameters the Hessian is factored, and beyond it conjugate gradients solve it.
_MOST_FACTORED, _MOST_PRODUCTS = 3000, 20_000


class _Rows:
    """The data in blocks. Dense columns are centred, which changes neither J nor the decrement."""

    def __init__(self, data, theta):
        self.data, self.spec, dense = data, data.spec, not sparse.issparse(data.X)
        self.softmax = self.spec.loss == "logistic" and self.spec.outputs > 2
        weights = np.ones(self.spec.rows) if data.weights is None else data.weights
        self.weights = weights / weights.sum()
        self.step = max(1, 1_000_000 // self.spec.features) if dense else self.spec.rows
        self.centres = data.X[:1000].mean(axis=0, dtype=float) * self.spec.intercept if dense else 0
        self.theta = theta.copy()
        self.theta[0] += np.sum(self.centres * theta[1:].T, axis=1)

    def __iter__(self):
        """Each block's [1 | X], weights, losses, slopes, and curvatures or probabilities."""
        for start in range(0, self.spec.rows, self.step):
            rows = slice(start, start + self.step)
            X, y, w = self.data.X[rows], self.data.y[rows], self.weights[rows, None]
            ones = np.full((len(y), 1), float(self.spec.intercept))
            if sparse.issparse(X):
                A = sparse.hstack([ones, X], format="csr")
            else:
                A = np.hstack([ones, X - self.centres])
            z = A @ self.theta + (0 if self.data.offset is None else self.data.offset[rows, None])
            if self.softmax:
                hit = y[:, None] == np.arange(z.shape[1])
                total = np.logaddexp.reduce(z, axis=1, keepdims=True)
                yield A, w, total - z[hit][:, None], (chance := np.exp(z - total)) - hit, chance
            else:
                yield A, w, *terms(self.spec.loss, y.reshape(len(z), -1).astype(float), z)


def _factored_decrement(rows, slope, l2, free):
    entries = [np.flatnonzero(own) for own in free.T]
    starts = np.cumsum([0, *map(len, entries)])
    H = np.diag(np.concatenate([l2[own] for own in entries]))
    for A, w, _, _, bends in rows:
        parts = [A if len(own) == len(free) else A[:, own] for own in entries]
        for a, b in itertools.combinations_with_replacement(range(len(parts)), 2):
            if a == b or rows.softmax:
                others = (
                    np.delete(bends, a, 1).sum(axis=1, keepdims=True) if a == b else -bends[:, [b]]
                )
                between = bends[:, [a]] * (others if rows.softmax else 1.0)
                block = (parts[a] * (w * between)).T @ parts[b]
                H[starts[a] : starts[a + 1], starts[b] : starts[b + 1]] += block
    unit = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1.0))
    H, scaled = H / unit / unit[:, None], slope.T[free.T] / unit
    H[np.diag_indices(len(H))] += 1e-13  # so a slope along a null direction counts in full
    return scaled @ linalg.cho_solve(linalg.cho_factor(H), scaled)


def _iterated_decrement(rows, slope, l2, free, small):
    """What is left unsolved is priced by the least curvature that any direction can have."""
    blocks = [(A, w, bends) for A, w, _, _, bends in rows]

    def times(v):
        total = l2[:, None] * v
        for A, w, bends in blocks:
            change = A @ v
            change -= rows.softmax * (bends * change).sum(axis=1, keepdims=True)
            total += A.T @ (w * bends * change)
        return total * free

    diagonal = l2[:, None] + sum((A * A).T @ (w * bends) for A, w, bends in blocks) + 1e-300
    least = np.maximum(np.minimum(l2[1:].min(), diagonal), 1e-13 * diagonal)
    # With more columns than rows, scaling the columns would only spread l2's one eigenvalue.
    scale = 1 / diagonal if rows.spec.rows > len(l2) or not l2.any() else 1.0
    residual, direction, decrement, last = slope * free, 0.0, 0.0, 1.0
    for _ in range(_MOST_PRODUCTS):
        if (residual**2 / least).sum() <= max(decrement, small):
            break
        size = (residual**2 * scale).sum()
        direction, last = residual * scale + size / last * direction, size
        product = times(direction)
        length = size / (direction * product).sum()
        residual, decrement = residual - length * product, decrement + length * size
    return decrement + (residual**2 / least).sum()


def cost_and_gap(data, theta, gap=True):
    """J at theta, which has an intercept, and a bound on J less the optimum's if `gap`."""
    spec, theta = data.spec, np.asarray(theta, float).reshape(1 + data.spec.features, -1)
    rows, coefficient = _Rows(data, theta), np.arange(len(theta)) > 0
    l1, l2 = spec.l1 * coefficient[:, None], float(spec.l2) * coefficient
    cost, slope = (l1 * np.abs(theta)).sum() + (l2 @ theta**2).sum() / 2, l2[:, None] * theta
    for A, w, values, slopes, _ in rows:
        cost += (w * values).sum()
        slope += A.T @ (w * slopes) if gap else 0.0
    if not gap:
        return float(cost), None
    held = (theta == 0) & (l1 > 0)
    slope = np.where(held, slope - np.clip(slope, -l1, l1), slope + l1 * np.sign(theta))
    free = ~held | (slope != 0)
    if free.sum() <= _MOST_FACTORED:
        return float(cost), float(_factored_decrement(rows, slope, l2, free))
    return float(cost), float(_iterated_decrement(rows, slope, l2, free, 1e-12 * cost))
