"""An independent judge of fits, in extended precision. It shares no arithmetic with fastgd.

It tries to improve on an answer with Newton steps from a Gram-Schmidt factor of the weighted rows,
and asks a linear program whether an optimum exists.
"""

import numpy as np
from scipy import optimize, sparse

from bench.problems import HUBER_DELTA, TWEEDIE_POWER

Long = np.longdouble
EPSILON = np.finfo(float).eps


def terms(loss, y, z):
    """The value, slope and curvature of a loss, straight from its definition."""
    if loss == "squared":
        return (z - y) ** 2 / 2, z - y, np.ones_like(z)
    if loss == "huber":
        inside, size = np.abs(z - y) <= HUBER_DELTA, np.abs(z - y)
        value = np.where(inside, size**2 / 2, HUBER_DELTA * (size - HUBER_DELTA / 2))
        return (
            value,
            np.clip(z - y, -HUBER_DELTA, HUBER_DELTA),
            np.where(inside, 1, 1e-9 / (1 + size)),
        )
    if loss in ("logistic", "binomial"):
        down, up = np.logaddexp(0, -z), np.logaddexp(0, z)
        return (
            y * down + (1 - y) * up,
            (1 - y) * np.exp(-down) - y * np.exp(-up),
            np.exp(-down - up),
        )
    mean = np.exp(z)
    if loss == "poisson":
        return mean - y + y * (np.log(np.where(y > 0, y, 1)) - z), mean - y, mean
    if loss == "gamma":
        return y / mean - 1 - np.log(y) + z, 1 - y / mean, y / mean
    one, two = 1 - TWEEDIE_POWER, 2 - TWEEDIE_POWER
    rising, falling = np.exp(two * z), np.where(y > 0, y * np.exp(one * z), 0)
    value = y**two / (one * two) - falling / one + rising / two
    return value, rising - falling, two * rising - one * falling


class Reference:
    """J of `data`, with theta as (1 + features, outputs) for columns less `shift`."""

    def __init__(self, data, shift=None):
        spec = self.spec = data.spec
        X = (data.X.toarray() if sparse.issparse(data.X) else data.X).astype(Long)
        weights = np.ones(len(X)) if data.weights is None else data.weights
        kept = weights > 0
        self.w = weights[kept].astype(Long) / weights.astype(Long).sum()
        self.raw = np.column_stack([np.full(len(X), spec.intercept), X])[kept]
        self.A = self.raw if shift is None else self.raw - np.append(0, shift)
        self.y = data.y[kept].astype(Long).reshape(len(self.w), -1)
        self.offset = 0 if data.offset is None else data.offset[kept, None]
        self.softmax = spec.loss == "logistic" and spec.outputs > 2
        self.coefficient = (np.arange(self.A.shape[1]) > 0)[:, None]

    def _rows(self, theta):
        z = self.A @ theta + self.offset
        if not self.softmax:
            return terms(self.spec.loss, self.y, z)
        hit = self.y == np.arange(z.shape[1])
        z = z - (z * hit).sum(axis=1, keepdims=True)
        value = np.logaddexp.reduce(z, axis=1, keepdims=True)
        chance = np.exp(z - value)
        return value, np.where(hit, np.expm1(-value), chance), chance

    def cost(self, theta):
        coef = theta[1:]
        penalty = self.spec.l1 * np.abs(coef).sum() + self.spec.l2 / 2 * (coef**2).sum()
        return (self.w @ self._rows(theta)[0]).sum() + penalty

    def _root(self, A, curvature, outputs):
        """B with B.T @ B the data's Hessian, for a flat theta."""
        eye = np.eye(outputs)
        mix = eye - curvature[:, None, :] if self.softmax else eye[None]
        mix = mix * np.sqrt(self.w[:, None] * curvature)[:, :, None]
        return (A[:, None, :, None] * mix[:, :, None, :]).reshape(len(A) * outputs, -1)

    def rounding(self, theta):
        """The gap that float64 cannot avoid: that of rounding theta and the scores."""
        B = self._root(self.A, self._rows(theta)[2], theta.shape[1])
        return (8 * EPSILON) ** 2 * (((B * theta.ravel()) ** 2).sum() + 1)

    def _newton(self, theta, slope, curvature, free):
        ridge = np.sqrt(Long(self.spec.l2)) * np.diag(
            (self.coefficient & np.isfinite(theta)).ravel()
        )
        B = np.vstack([self._root(self.A, curvature, theta.shape[1]), ridge]).T.copy()
        sizes = np.sqrt((self._root(self.raw, curvature, theta.shape[1]) ** 2).sum(axis=0))
        basis, step = [], np.zeros(theta.size, Long)
        for j in np.flatnonzero(free):
            image, direction = B[j], (np.arange(theta.size) == j).astype(Long)
            for other_image, other in basis * 2:
                overlap = image @ other_image
                image, direction = image - overlap * other_image, direction - overlap * other
            length = np.sqrt(image @ image)
            if length > 64 * EPSILON * (np.abs(direction) @ sizes):  # more than the data's rounding
                basis.append((image / length, direction / length))
                step -= basis[-1][1] * (basis[-1][1] @ slope.ravel())
        return step.reshape(theta.shape)

    def _improve(self, theta, cost):
        spec, (_, slopes, curvature) = self.spec, self._rows(theta)
        gradient = self.A.T @ (self.w[:, None] * slopes) + spec.l2 * theta * self.coefficient
        kinked = self.coefficient & np.full(theta.shape, bool(spec.l1 or spec.positive))
        entering = (-gradient if spec.positive else np.abs(gradient)) > spec.l1
        side = np.sign(np.where(theta == 0, -gradient, theta)) * kinked
        held = kinked & (theta == 0)
        for newcomer in [None, *np.flatnonzero(held & entering)]:
            free = ~held.ravel() | (np.arange(theta.size) == newcomer)
            step = self._newton(theta, gradient + spec.l1 * side, curvature, free)
            closing = side * step < 0
            first_zero = (-theta[closing] / step[closing]).min(initial=1)
            for length in (16, 4, 1, first_zero, *(0.25**n for n in range(1, 20))):
                moved = theta + length * step
                moved[side * moved < 0] = 0
                if (reached := self.cost(moved)) < cost * (1 - 1e-17):
                    return moved, reached
        return None

    def optimum(self, theta):
        """The best theta that can be found from `theta`."""
        cost, idle = self.cost(theta), 0
        for _ in range(60):
            if idle >= 4 or not (better := self._improve(theta, cost)):
                break
            idle = idle + 1 if cost - better[1] < 1e-16 * cost else 0
            theta, cost = better
        return theta

    def separable(self):
        """Whether some direction raises no row's loss and lowers at least one for ever."""
        spec = self.spec
        if spec.loss in ("squared", "huber", "gamma") or (
            (spec.l1 or spec.l2) and not spec.intercept
        ):
            return False
        A = (self.A[:, :1] if spec.l1 or spec.l2 else self.A).astype(float)
        typical = [np.median(np.abs(c[c != 0])) if c.any() else 1 for c in A.T]
        A = A / typical
        if self.softmax:
            eye = np.eye(spec.outputs)
            apart = eye[self.y[:, 0].astype(int)][:, None] - eye
            rows = (A[:, None, :, None] * apart[:, :, None, :]).reshape(len(A) * len(eye), -1)
            loose = np.ones(len(rows), bool)
        else:
            y = self.y[:, 0]
            loose = (y == 0) | ((y == 1) & (spec.loss in ("logistic", "binomial")))
            rows = A * np.where(y == 0, -1, 1)[:, None]
        rows /= np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300) ** 0.5
        bounded = np.repeat(np.arange(A.shape[1]) > 0, rows.shape[1] // A.shape[1]) & spec.positive
        found = optimize.linprog(
            -rows[loose].sum(axis=0),
            A_ub=-rows[loose] if loose.any() else None,
            b_ub=np.zeros(loose.sum()) if loose.any() else None,
            A_eq=rows[~loose] if not loose.all() else None,
            b_eq=np.zeros((~loose).sum()) if not loose.all() else None,
            bounds=[(0 if own else -1e4, 1e4) for own in bounded],
        )
        return found.status != 0 or -found.fun > 1e-6


def fault(data, model):
    """What is wrong with a model's claim about `data`, or None."""
    reference = Reference(data, model.shift)
    coef = model.coef.reshape(len(model.coef), -1)
    theta = np.vstack([model.centred_intercept, coef]).astype(Long)
    with np.errstate(all="ignore"):
        best = reference.optimum(theta)
        cost, least, floor = reference.cost(theta), reference.cost(best), reference.rounding(best)
        noise = np.sqrt(2 * abs(cost) * max(floor, reference.rounding(theta)))
    if data.spec.loss in ("poisson", "gamma", "tweedie"):  # as `terms` writes them, these cancel
        floor += 10 * np.finfo(Long).eps * (reference.w @ (1 + reference.y)).sum()
    if not abs(model.cost - cost) <= 1e-9 * cost + noise + floor:
        return f"reports the cost {model.cost:.12g}, which is {float(cost):.12g}"
    if model.status == "separation":
        return None if reference.separable() else "reports separation, but has an optimum"
    if not model.converged:
        return f"ends with {model.status}, {float(cost / least - 1):.1e} above the optimum"
    if not cost - least <= 1e-9 * cost + floor:
        return f"reports convergence {float(cost / least - 1):.1e} above the optimum"
    return None
