"""Hostile problems with up to 20,000 parameters, and their judge.

Each is a well-conditioned model written down badly: with two timestamps in place of a start and a
duration, with powers of a year, or with columns that all but agree. The judge works on the
well-conditioned form, where plain Newton steps find the optimum.
"""

import dataclasses

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

import fastgd as fg
from bench import problems
from bench.gap import cost_and_gap
from bench.problems import Data, Spec, log_uniform
from bench.reference import Long, terms

_YEAR_SECONDS = 31_536_000


def _timestamps(random, rows):
    """Raw columns, good ones, and T for which [1 | raw] = [1 | good] @ T exactly."""
    start = 1.7e9 + np.round(random.uniform(0, _YEAR_SECONDS, rows) * 64) / 64
    lasts = np.round(random.exponential(5, rows) * 64) / 64
    good = np.column_stack([(start - 1.7e9) / 2**24, lasts / 8])
    return (
        np.column_stack([start, start + lasts]),
        good,
        [[1, 1.7e9, 1.7e9], [0, 2**24, 2**24], [0, 0, 8]],
    )


def _polynomial(random, rows):
    year, c, s = random.integers(2000, 2021, rows).astype(float), 2010, 8
    T = [
        [1, c, c**2, c**3],
        [0, s, 2 * c * s, 3 * c**2 * s],
        [0, 0, s**2, 3 * c * s**2],
        [0, 0, 0, s**3],
    ]
    return year[:, None] ** [1, 2, 3], ((year[:, None] - c) / s) ** [1, 2, 3], T


def _near_duplicates(random, rows):
    good, apart = (
        np.round(random.normal(size=(rows, 2)) * 1024) / 1024,
        2.0 ** -random.integers(8, 24),
    )
    T = np.array([[1, 0, 0], [0, 1, 1], [0, 0, apart]])
    return good @ T[1:, 1:], good, T


def _one_hot(codes, levels):
    return sparse.csr_array(
        (np.ones(len(codes)), (np.arange(len(codes)), codes)), (len(codes), levels)
    )[:, 1:]


class Levels:
    """A few dense columns beside one or two categorical ones."""

    def __init__(self, seed):
        random = np.random.default_rng([seed, 3])
        self.loss = str(
            random.choice(
                ["squared", "logistic", "poisson", "gamma", "tweedie"],
                p=[0.15, 0.3, 0.35, 0.1, 0.1],
            )
        )
        levels, self.form = (
            round(log_uniform(random, 300, 20_000)),
            str(random.choice(["table", "sparse", "chunks"])),
        )
        rows, hazard = (
            levels * int(random.integers(5, 14)),
            random.choice([_timestamps, _polynomial, _near_duplicates]),
        )
        self.raw, good, T = hazard(random, rows)
        self.T, self.codes = np.array(T, Long), {"g": random.permutation(rows) % levels}
        if random.random() < 0.4:
            self.codes["h"] = random.permutation(rows) % int(random.integers(2, 60))
        self.dummies = sparse.hstack(
            [_one_hot(own, own.max() + 1) for own in self.codes.values()], format="csr"
        )
        self.A = sparse.hstack([np.ones((rows, 1)), good, self.dummies], format="csr")
        z = self.A @ random.normal(0, 0.4, self.A.shape[1])
        self.y = problems.targets(Spec(rows, 1, self.loss), z[:, None], random)
        may_separate, g = self.loss in ("logistic", "poisson", "tweedie"), self.codes["g"]
        if may_separate:  # every level gets both kinds of row, and then a few lose one kind
            first, second = np.argsort(g, kind="stable")[
                np.searchsorted(np.sort(g), np.arange(levels)) + np.arange(2)[:, None]
            ]
            self.y[first], self.y[second] = 1.0, 0.0
        lacking = random.integers(levels, size=3) if may_separate and random.random() < 0.4 else []
        self.y[np.isin(g, lacking)] = 0.0
        self.weights = np.exp(random.choice([0, 0, 1, 3]) * random.normal(size=levels))[g]
        self.l2 = np.zeros(self.A.shape[1])
        self.l2[len(T) :] = log_uniform(random, 1e-7, 1e-3) * (random.random() < 0.25)
        self.separated = np.isin(g, lacking) & (not self.l2.any())
        kind = f"{self.loss} {self.form} {hazard.__name__}"
        self.name = f"{kind} {self.A.shape} {list(self.codes)} l2={self.l2[-1]:.0e}"

    def fit(self):
        options = {"loss": Data(Spec(1, 1, self.loss), None, None).loss, "l2": self.l2[1:]}
        if self.form == "table":
            table = {f"x{j}": own for j, own in enumerate(self.raw.T)} | self.codes
            return fg.fit(
                table,
                self.y,
                weights=self.weights,
                categorical=list(self.codes),
                base=dict.fromkeys(self.codes, 0),
                **options,
            )
        X = sparse.hstack([self.raw, self.dummies], format="csr")
        if self.form == "sparse":
            return fg.fit(X, self.y, weights=self.weights, **options)
        parts = np.array_split(np.arange(len(self.y)), 3)
        return fg.fit(
            fg.Chunks([(X[own], self.y[own], self.weights[own]) for own in parts]), **options
        )

    def _terms(self, theta, rows):
        w = (self.weights / self.weights.sum())[rows]
        values, slopes, bends = terms(self.loss, self.y[rows], (self.A @ theta)[rows])
        return w @ values + self.l2 @ theta**2 / 2, w * slopes, w * bends

    def optimum(self):
        """theta and J for the rows that are not separated. The others' limit adds nothing."""
        rows, theta = ~self.separated, np.zeros(self.A.shape[1])
        A = self.A[rows]
        for _ in range(200):
            cost, slopes, bends = self._terms(theta, rows)
            H = (A.T @ (A * bends[:, None])).tocsc()
            H = H + sparse.diags_array(self.l2 + 1e-14 * H.diagonal() + 1e-300, format="csc")
            order = np.argsort(-np.diff(H.indptr), kind="stable")
            factor = splu(H[order[::-1]][:, order[::-1]].tocsc(), "NATURAL", 0.0)
            step = np.zeros(len(theta))
            step[order[::-1]] = -factor.solve((A.T @ slopes + self.l2 * theta)[order[::-1]])
            largest = np.abs(A @ step).max()
            theta += step / max(1.0, largest * (self.loss != "squared"))
            if largest < 1e-7:
                return theta, self._terms(theta, rows)[0]
        return None, cost

    def fault(self, model):
        dense = len(self.T)
        theta = np.append(model.centred_intercept, model.coef).astype(Long)
        theta[0] -= 0 if model.shift is None else model.shift.astype(Long) @ theta[1:]
        theta[:dense] = self.T @ theta[:dense]
        theta, (best, least) = theta.astype(float), self.optimum()
        cost = self._terms(theta, slice(None))[0]
        # Newton's steps never settle if the draw happens to be separable in some other way.
        expected = "separation" if self.separated.any() or best is None else "converged"
        if model.status != expected:
            return f"ends with {model.status}, not {expected}"
        if not cost - least <= 1e-9 * cost:
            return f"is {cost / least - 1:.1e} above the optimum"
        if model.converged and not (
            model.gap is not None and cost - least <= (model.gap + 1e-12) * cost
        ):
            return f"proves a gap of {model.gap}, but has {cost / least - 1:.1e}"
        error = 0.0 if best is None else np.abs(self.A @ (theta - best))[~self.separated].max()
        return f"has a score that is off by {error:.1e}" if error > 1e-3 else None


def tf_idf(texts, words, vocabulary, random):
    """Texts of Zipf-distributed words, as unit rows."""
    chances = 1 / np.arange(1, vocabulary + 1)
    chosen = random.choice(vocabulary, texts * words, p=chances / chances.sum())
    places = np.repeat(np.arange(texts, dtype=np.int32), words), chosen.astype(np.int32)
    X = sparse.coo_array((np.ones(len(chosen)), places), (texts, vocabulary)).tocsr()
    X.data *= (1 + np.log((1 + texts) / (1 + np.bincount(X.indices))))[X.indices]
    X.data /= np.repeat(np.sqrt((X * X).sum(axis=1)), np.diff(X.indptr))
    return X


def text_problem(spec):
    """As `problems.make`, with `spec.stored` words in each text."""
    random = np.random.default_rng(spec.seed)
    X = tf_idf(spec.rows, spec.stored, spec.features, random)
    shape = spec.features, spec.outputs
    coef = random.normal(0, 5, shape) * (random.random(shape) < 0.2)
    return Data(spec, X, problems.targets(spec, X @ coef, random))


class Plain:
    """Text, or dense or sparse columns, conditioned well enough to be judged as they are."""

    def __init__(self, seed):
        random = np.random.default_rng([seed, 4])
        kind = str(
            random.choice(
                ["text", "wide", "tall", "sparse", "classes"], p=[0.35, 0.25, 0.15, 0.15, 0.1]
            )
        )
        spec = problems.draw(seed, (100, 101), (1, 2), 1e9)
        outputs = min(spec.outputs, 3) if kind in ("text", "wide") else 1
        rows, features = {
            "text": (log_uniform(random, 500, 8000), log_uniform(random, 2000, 20_000 / outputs)),
            "wide": (log_uniform(random, 50, 500), log_uniform(random, 800, 6000 / outputs)),
            "tall": (random.uniform(5000, 9000), log_uniform(random, 220, 1700)),
            "sparse": (60_000, log_uniform(random, 300, 12_000)),
            "classes": (6000, random.uniform(30, 80)),
        }[kind]
        changes = {"rows": round(rows), "features": round(features), "outputs": outputs}
        if kind == "classes":
            changes |= {"loss": "logistic", "outputs": int(random.integers(20, 40))}
            changes |= {"l1": 1e-3, "l2": 0.0} if spec.l1 else {"l1": 0.0, "l2": 1e-4}
        elif kind == "text":
            strength = 1 / (rows * log_uniform(random, 1, 100))
            changes |= {"l1": strength, "l2": 0.0} if spec.l1 else {"l2": strength}
        elif kind == "sparse":
            changes |= {"loss": str(random.choice(["squared", "gamma"])), "l1": spec.l1 / 1000}
        layout = (
            "sparse"
            if kind in ("text", "sparse")
            else "C"
            if spec.layout == "sparse"
            else spec.layout
        )
        spec = dataclasses.replace(
            spec, **changes, layout=layout, weighted=spec.weighted and kind != "text"
        )
        if kind == "wide" and not (spec.l1 or spec.l2) and spec.loss != "logistic":
            spec = dataclasses.replace(spec, l2=1e-3)
        self.data = (text_problem if kind == "text" else problems.make)(spec)
        self.name, self.fit = f"{kind} {spec}", self.data.fit

    def fault(self, model):
        spec = self.data.spec
        if not (spec.l1 or spec.l2) and spec.features > spec.rows:  # any labels can be separated
            separated = model.status == "separation" and model.score(self.data.X, self.data.y) == 1
            return None if separated else f"ends with {model.status} on separable data"
        cost, gap = cost_and_gap(self.data, model.theta)
        if not model.converged or gap > 2e-9 * cost:
            return f"ends with {model.status}, up to {gap / cost:.1e} above the optimum"
        if model.gap is None:
            return "has no proof" if spec.l1 or spec.l2 or model.theta.size <= 8192 else None
        too_small = gap > (4 * model.gap + 2e-12) * cost  # the decrement is twice the gap, or more
        return (
            f"proves a gap of {model.gap:.1e}, but may have {gap / cost:.1e}" if too_small else None
        )


def draw(seed):
    return Levels(seed) if seed % 5 < 2 else Plain(seed)
