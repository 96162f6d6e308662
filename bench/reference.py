"""An independent judge of fits, in extended precision. It shares no arithmetic with fastgd.

It tries to improve on an answer with Newton steps from a Gram-Schmidt factor of the weighted rows,
and looks for a direction along which the cost falls for ever.
"""

import numpy as np
from scipy import optimize, sparse

from bench.problems import HUBER_DELTA, TWEEDIE_POWER

Long = np.longdouble
EPSILON = np.finfo(float).eps
#: Between columns that agree to nine digits, a gradient in float64 cannot show a smaller gap.
_GRADIENT_ROUNDING = 2e-11
#: At the reference's optimum, any row that can be separated has a loss below this.
_SPENT = 1e-7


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


def _orthogonalised(B, sizes, free):
    """Directions whose images under B's rows are orthonormal, and those that have only rounding."""
    basis, null = [], []
    for j in np.flatnonzero(free):
        image, direction = B[j], (np.arange(len(B)) == j).astype(Long)
        for other_image, other in basis * 2:
            overlap = image @ other_image
            image, direction = image - overlap * other_image, direction - overlap * other
        length = np.sqrt(image @ image)
        if length > 64 * EPSILON * (np.abs(direction) @ sizes):  # more than the data's rounding
            basis.append((image / length, direction / length))
        else:
            null.append(direction)
    return [direction for _, direction in basis], null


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
        step = np.zeros(theta.size, Long)
        for direction in _orthogonalised(B, sizes, free)[0]:
            step -= direction * (direction @ slope.ravel())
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

    def _margins(self, A):
        """A row for each score, signed so that its product with a direction is the gain."""
        eye = np.eye(self.spec.outputs)
        if self.softmax:
            apart = eye[self.y[:, 0].astype(int)][:, None] - eye
        else:
            apart = np.where(self.y == 0, -1, 1)[:, :, None] * eye
        return (A[:, None, :, None] * apart[:, :, None, :]).reshape(apart[..., 0].size, -1)

    def spent(self, theta):
        """Which scores have all but reached a limit that lies at infinity."""
        values, _, chances = self._rows(theta)
        if self.softmax:
            return ((chances < _SPENT) & (self.y != np.arange(theta.shape[1]))).ravel()
        ones = (self.y == 1) & (self.spec.loss in ("logistic", "binomial"))
        endless = ((self.y == 0) | ones) & (self.spec.loss not in ("squared", "huber", "gamma"))
        return (endless & (values < _SPENT)).ravel()

    def separable(self, theta):
        """Whether a direction worsens no row and improves one for ever; None if that is in doubt.

        Near the optimum `theta`, such a direction can move only the scores that are spent.
        """
        if not (spent := self.spent(theta)).any():
            return False
        rows, raw = self._margins(self.A), self._margins(self.raw)
        free = ~(self.coefficient & bool(self.spec.l1 or self.spec.l2)) & np.isfinite(theta)
        free[:, 0] &= not self.softmax  # moving every class alike changes no margin
        sizes = np.sqrt((raw[~spent] ** 2).sum(axis=0))
        null = np.reshape(
            _orthogonalised(rows[~spent].T.copy(), sizes, free.ravel())[1], (-1, theta.size)
        )
        moves, terms = rows[spent] @ null.T, np.abs(raw[spent]) @ np.abs(null.T)
        # What rounding leaves in a direction's entries is measured by the rows that stay.
        spreads = np.sqrt((rows[~spent] ** 2).sum(axis=0))
        noise = np.outer(
            np.abs(rows[spent]) @ np.divide(1, spreads, where=spreads > 0, out=0 * spreads),
            np.abs(null) @ sizes,
        )
        moves[np.abs(moves) <= 1e3 * EPSILON * terms + EPSILON * noise] = 0
        if not (moves := moves[moves.any(axis=1)]).size:
            return False
        bounded = self.spec.positive and not self.softmax
        bounds = np.where(
            np.abs(null) * sizes > 1e-9 * (np.abs(null) @ sizes)[:, None] * (sizes > 0),
            null,
            null * (sizes == 0),
        )
        limits = np.vstack([moves, bounds.T[theta.shape[1] :]]) if bounded else moves
        limits = limits / [np.median(np.abs(own[own != 0])) if own.any() else 1 for own in moves.T]
        limits /= np.maximum(np.abs(limits).max(axis=1, keepdims=True), 1e-300)
        total = limits[: len(moves)].sum(axis=0).astype(float)
        found = optimize.linprog(
            -total, -limits.astype(float), np.zeros(len(limits)), bounds=(-1, 1)
        )
        if found.status:  # a failed program proves nothing
            return None
        if -found.fun < 1e-9:
            return False
        margins = limits @ found.x
        sound = (margins >= -1e-9 * (np.abs(limits) @ np.abs(found.x))).all()
        return True if sound and -found.fun > 1e-6 else None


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
        floor += (
            10
            * np.finfo(Long).eps
            * (reference.w @ (1 + reference.y * (1 + np.log1p(reference.y)))).sum()
        )
    if not abs(model.cost - cost) <= 1e-9 * cost + noise + floor:
        return f"reports the cost {model.cost:.12g}, which is {float(cost):.12g}"
    if model.status not in ("converged", "separation"):
        return f"ends with {model.status}, {float(cost / least - 1):.1e} above the optimum"
    with np.errstate(all="ignore"):
        separable = reference.separable(best)
    if separable is model.converged:
        return f"reports {model.status}, but " + ("is separable" if separable else "has an optimum")
    floor += 0 if model.converged else 1e-14
    if not cost - least <= 1e-9 * cost + floor:
        return f"reports {model.status} {float(cost / least - 1):.1e} above the optimum"
    if not model.converged:
        off = reference.A @ (theta - best)
        if reference.softmax:
            off -= np.take_along_axis(off, reference.y.astype(int), 1)
        error = np.abs(off).ravel()[~reference.spent(best)].max(initial=0)
        return (
            f"has a score off by {float(error):.1e} beside separated ones" if error > 1e-2 else None
        )
    if model.gap is None or not model.gap <= 1e-9:
        return f"has the gap {model.gap}"
    if not cost - least <= (1.01 * model.gap + _GRADIENT_ROUNDING) * cost + floor:
        return f"proves a gap of {model.gap:.1e}, but has {float(cost / least - 1):.1e}"
    return None
