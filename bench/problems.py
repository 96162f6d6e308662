"""Synthetic problems, each made from a `Spec`, and specs drawn from a seed."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse, special

import fastgd as fg

LOSSES = ("squared", "logistic", "binomial", "poisson", "gamma", "tweedie", "huber")
HAZARDS = (
    "scales",
    "offsets",
    "duplicate",
    "near_duplicate",
    "constant",
    "rare_column",
    "rare_class",
    "heavy_tails",
    "outlier",
    "zero_weights",
    "uneven_weights",
    "sorted",
    "exposure",
)
TWEEDIE_POWER, HUBER_DELTA = 1.5, 1.35
_WITH_PARAMETER = {"tweedie": fg.Tweedie(TWEEDIE_POWER), "huber": fg.Huber(HUBER_DELTA)}


@dataclasses.dataclass(frozen=True)
class Spec:
    rows: int
    features: int
    loss: str = "squared"
    #: "independent" columns are standard normal. "raw" ones are correlated, off-centre, and
    #: scaled from 0.1 to 1000; sparse ones are only scaled.
    columns: str = "independent"
    dtype: str = "float64"
    #: "C", "F", or "sparse" with `stored` cells in each row and skewed column counts.
    layout: str = "C"
    stored: int = 20
    l1: float = 0.0
    l2: float = 0.0
    weighted: bool = False
    #: Classes for the logistic loss (1 means two), and otherwise targets.
    outputs: int = 1
    intercept: bool = True
    positive: bool = False
    hazards: tuple[str, ...] = ()
    seed: int = 0

    def __str__(self) -> str:
        changed = [
            f"{field.name}={getattr(self, field.name)}"
            for field in dataclasses.fields(self)[3:-1]
            if getattr(self, field.name) != field.default
        ]
        return " ".join([f"{self.loss} {self.rows:,} × {self.features:,}", *changed])


@dataclasses.dataclass
class Data:
    spec: Spec
    X: Any
    y: np.ndarray
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None

    @property
    def loss(self):
        return _WITH_PARAMETER.get(self.spec.loss, self.spec.loss)

    @property
    def options(self):
        """The arguments that define J."""
        spec = self.spec
        rows = {"weights": self.weights, "offset": self.offset}
        return {
            "loss": self.loss,
            "l1": spec.l1,
            "l2": spec.l2,
            "intercept": spec.intercept,
            **rows,
        }

    def fit(self, **more):
        return fg.fit(self.X, self.y, positive=self.spec.positive, **self.options, **more)


def _sparse_columns(spec, random):
    count = spec.rows * min(spec.stored, spec.features)
    columns = (spec.features * random.random(count) ** 3).astype(np.int32)
    starts = np.arange(0, count + 1, count // spec.rows, dtype=np.int32)
    X = sparse.csr_array(
        (random.standard_normal(count), columns, starts), (spec.rows, spec.features)
    )
    X.sum_duplicates()
    return X


def _standard_columns(spec, random):
    X = random.standard_normal(
        (spec.rows, spec.features), spec.dtype if not spec.hazards else float
    )
    if spec.columns == "raw":
        for start in range(0, spec.rows, 4096):  # in place, for data that fills the memory
            block = X[start : start + 4096]
            block[:, 1:] += 0.7 * block[:, :-1]
            block += random.standard_normal((len(block), 1))
    return X


def targets(spec, z, random):
    if spec.loss == "logistic" and spec.outputs > 2:
        return (z + random.gumbel(size=z.shape)).argmax(axis=1)
    z = z[:, 0] if spec.outputs == 1 else z
    if "noiseless" in spec.hazards and spec.loss != "logistic":
        z = z if spec.loss in ("squared", "huber") else np.clip(z, -20, 20)
        return {"squared": z, "huber": z, "binomial": special.expit(z)}.get(
            spec.loss, np.exp(z.clip(max=20))
        )
    if spec.loss in ("squared", "huber"):
        heavy = spec.loss == "huber" or "heavy_tails" in spec.hazards
        return z + (random.standard_t(2, z.shape) if heavy else random.standard_normal(z.shape))
    if spec.loss == "logistic":
        return (z + random.logistic(size=z.shape) > 0).astype(float)
    if spec.loss == "binomial":
        return random.binomial(8, 1 / (1 + np.exp(-np.clip(z, -30, 30)))) / 8
    mean = np.exp(np.clip(0.5 * z, -8, 8))
    if spec.loss == "gamma":
        return random.gamma(2.0, mean / 2)
    counts = random.poisson(mean).astype(float)
    return counts if spec.loss == "poisson" else random.gamma(2 * counts, 0.5)


def _spoil_shapes(spec, X, random):
    """Hazards that y depends on."""
    rows, features = X.shape
    if "heavy_tails" in spec.hazards:
        X[:, random.integers(features)] = random.standard_cauchy(rows)
    if "rare_column" in spec.hazards:
        for column in random.integers(features, size=2):
            X[:, column] = 0
            X[random.integers(rows, size=random.integers(1, 12)), column] = 1
    if "outlier" in spec.hazards and spec.loss in ("logistic", "squared", "huber"):
        X[random.integers(rows), random.integers(features)] = 10 ** random.uniform(2, 12)


def _spoil_numbers(spec, X, random):
    """Hazards that only change how the same information is written down."""
    rows, features = X.shape
    first, second, third = random.integers(features, size=3)
    if "near_duplicate" in spec.hazards:
        X[:, second] = X[:, third] + 10 ** random.uniform(-9, -2) * random.standard_normal(rows)
    if "duplicate" in spec.hazards:
        X[:, first] = X[:, third] * random.choice([1, -2, 3.7])
    if "constant" in spec.hazards:
        X[:, random.integers(features)] = 0.7
    if "offsets" in spec.hazards:
        X += 10 ** random.uniform(0, 9, features) * (random.random(features) < 0.5)
    if "scales" in spec.hazards:
        X *= 10 ** random.uniform(-12, 12, features)


def _weights(spec, random):
    if not (spec.weighted or {"zero_weights", "uneven_weights"} & {*spec.hazards}):
        return None
    weights = random.uniform(0.2, 2, spec.rows)
    if "uneven_weights" in spec.hazards:
        weights = 10 ** random.uniform(-3, 3, spec.rows)
    if "zero_weights" in spec.hazards:
        weights[1:][random.random(spec.rows - 1) < 0.4] = 0
    return weights


def make(spec: Spec) -> Data:
    random = np.random.default_rng(spec.seed)
    skewed = spec.layout == "sparse" and not spec.hazards
    X = _sparse_columns(spec, random) if skewed else _standard_columns(spec, random)
    if spec.hazards:
        _spoil_shapes(spec, X, random)
    coef = random.standard_normal((spec.features, spec.outputs))
    if spec.l1:
        coef *= random.random(coef.shape) < max(min(0.3, 50 / spec.features), 1 / spec.features)
    coef /= np.sqrt(
        min(spec.stored, spec.features) if skewed else np.count_nonzero(coef[:, 0]) or 1
    )
    z = (X @ coef.astype(X.dtype)).astype(float) + 0.3
    if "rare_class" in spec.hazards:
        z[:, 0] -= np.log(spec.rows / 6) * (1 if spec.loss in ("logistic", "binomial") else 2)
    offset = random.normal(1, 1, spec.rows) if "exposure" in spec.hazards else None
    y = targets(spec, z if offset is None else z + offset[:, None], random)
    if spec.loss == "logistic":
        y[: max(2, spec.outputs)] = np.arange(max(2, spec.outputs))  # every class occurs
    if spec.columns == "raw" and skewed:  # no centres, which would fill in the zeros
        X.data = X.data * 10 ** random.uniform(-1, 3, spec.features)[X.indices]
    elif spec.columns == "raw":
        X += random.uniform(-5, 5, spec.features).astype(X.dtype)
        X *= (10 ** random.uniform(-1, 3, spec.features)).astype(X.dtype)
    data = Data(spec, X, y, _weights(spec, random), offset)
    if spec.hazards:
        _spoil_numbers(spec, X, random)
    if "sorted" in spec.hazards:
        order = np.argsort(y.reshape(spec.rows, -1)[:, 0], kind="stable")
        data = Data(spec, *(v if v is None else v[order] for v in (X, y, data.weights, offset)))
    X = data.X.astype(spec.dtype, copy=False)
    data.X = sparse.csr_array(X) if spec.layout == "sparse" else np.asarray(X, order=spec.layout)
    return data


def log_uniform(random, low, high):
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def draw(seed: int, rows: tuple[int, int], features: tuple[int, int], most_cells: float) -> Spec:
    """A problem with a size drawn evenly on a log scale, from these ranges."""
    random = np.random.default_rng([seed, 1])
    layout = str(random.choice(["C", "F", "sparse"], p=[0.55, 0.3, 0.15]))
    while True:
        shape = round(log_uniform(random, *rows)), round(log_uniform(random, *features))
        if shape[0] * (min(shape[1], 20) * 4 if layout == "sparse" else shape[1] + 2) <= most_cells:
            break
    loss = str(random.choice(LOSSES, p=[0.3, 0.35, 0.04, 0.12, 0.06, 0.06, 0.07]))
    many = loss in ("squared", "logistic") and random.random() < 0.25
    penalty = random.choice(["none", "l2", "l1", "both"], p=[0.45, 0.3, 0.15, 0.1])
    return Spec(
        *shape,
        loss=loss,
        columns=str(random.choice(["independent", "raw"])),
        dtype=str(random.choice(["float64", "float32"], p=[0.75, 0.25])),
        layout=layout,
        l1=float(f"{log_uniform(random, 1e-3, 5e-2):.1e}") * (penalty in ("l1", "both")),
        l2=float(f"{log_uniform(random, 1e-5, 1e-1):.1e}") * (penalty in ("l2", "both")),
        weighted=bool(random.random() < 0.25),
        outputs=int(random.integers(3, 9)) if many else 1,
        seed=seed,
    )


def draw_hostile(seed: int) -> Spec:
    """A small problem with a few hazards.

    One in ten has enough rows to be sampled. One in thirty is penalised, and wider than long.
    One in twenty has no noise.
    """
    random = np.random.default_rng([seed, 2])
    large = random.random() < 0.1
    spec = draw(seed, *((33_000, 60_000), (1, 6)) if large else ((10, 1500), (1, 16)), 1e9)
    hazards = random.choice(HAZARDS, random.integers(1, 5), replace=False)
    if seed % 30 == 1:
        l2 = spec.l2 or (0.0 if spec.l1 else 1e-2)
        shape = {"rows": int(random.integers(12, 66)), "features": int(random.integers(66, 90))}
        spec = dataclasses.replace(spec, **shape, l2=l2, outputs=min(spec.outputs, 3))
    return dataclasses.replace(
        spec,
        hazards=(*map(str, hazards), *["noiseless"] * (seed % 20 == 14)),
        outputs=min(spec.outputs, 4),
        intercept=bool(random.random() < 0.9),
        positive=bool(random.random() < 0.06),
    )
