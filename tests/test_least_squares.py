"""The default solver with the squared loss, on the inputs that break others."""

import numpy as np
import pytest

import fastgd as fg
from tests.helpers import close, problem, with_ones

I30, X10 = np.arange(30), np.arange(1, 11) / 10
HOUSES = np.column_stack([800 + 100 * I30, 1 + I30 % 5])
CYCLE = (5000 + np.arange(200_000) % 10).astype(np.float32)
QUARTERS = np.arange(5) / 4
CASES = {
    "unscaled": (HOUSES, 20000 + HOUSES @ [150, 5000], {}, [20000, 150, 5000]),
    "small y": (QUARTERS, 0.001 * (1 + 2 * QUARTERS), {}, [0.001, 0.002]),
    "large y": (QUARTERS, 1000 * (1 + 2 * QUARTERS), {}, [1000, 2000]),
    "y as a column": ([1, 2, 3, 4, 5], [[3], [5], [7], [9], [11]], {}, [1, 2]),
    "integers": ([0, 1, 2, 3, 4], [0, 1, 1, 2, 2], {"start": (0, 0)}, [0.2, 0.5]),
    "float32": (CYCLE, 2 + 3 * CYCLE, {}, [2, 3]),
    "constant column": (np.column_stack([I30[:7], [0.7] * 7]), 4 + 3 * I30[:7], {}, [4, 3, 0]),
    "tiny beside constant": (
        np.column_stack([I30[:7] * 1e-20, [0.7] * 7]),
        4 + 3 * I30[:7],
        {},
        [4, 3e20, 0],
    ),
    "constant y": ([1, 2, 3], [7, 7, 7], {}, [7, 0]),
    "no intercept": ([1, 2, 3], [7, 7, 7], {"intercept": False}, [3]),
    "zero y": ([1, 2, 3], [0, 0, 0], {}, [0, 0]),
    "collinear": (np.column_stack([X10, X10 + 2]), 1 + 4 * X10, {}, [-3, 2, 2]),
    "too many columns": ([[1, 0, 1], [0, 1, 1]], [1, 2], {"intercept": False}, [0, 1, 1]),
    "weights": (range(4), [1, 3, 2, 1000], {"weights": [1, 2, 1, 0]}, [1.75, 0.5]),
    "large weights": (range(4), [1, 3, 2, 1000], {"weights": [1e6, 2e6, 1e6, 0]}, [1.75, 0.5]),
    "ridge": ([-1, 0, 1], [98, 100, 102], {"l2": 1}, [100, 0.8]),
    "one row": ([[3, 4]], [5], {}, [5, 0, 0]),
    "no features": (np.empty((3, 0)), [1, 2, 6], {}, [3]),
}


@pytest.mark.parametrize("name", CASES)
def test_known_answers(name):
    X, y, options, expected = CASES[name]
    model = fg.fit(X, y, **options)
    assert model.converged
    assert model.theta.dtype == np.float64
    assert model.cost >= 0
    close(model.theta, expected, 1e-11, 1e-14)


def test_timestamps_keep_their_digits():
    x, y = 1.7e15 + 1e9 * np.arange(10), 5 + 0.5 * np.arange(10)
    model = fg.fit(x, y)
    close(model.coef, [5e-10], 1e-14)
    close(model.predict(x), y, 1e-14)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-120, 1e120, 1e170, 1e300])
def test_extreme_scales_are_right_or_refused(loss, scale):
    x, y = np.arange(1, 5), [2, 4, 6, 8]
    if abs(np.log10(scale)) < 140:
        close(fg.fit(scale * x, y, loss).coef * scale, fg.fit(x, y, loss).coef)
        return
    rare = np.zeros(400)
    rare[1] = scale
    for X, targets in (scale * x, y), (rare, np.arange(400)):
        with pytest.raises(ValueError, match="range"):
            fg.fit(X, targets, loss)


@pytest.mark.parametrize(
    ("rows", "features", "hazards"),
    [
        (50_000, 30, ()),
        (36_000, 260, ()),
        (36_000, 260, ("rare_column", "duplicate")),
        (30_000, 6, ("near_duplicate",)),
    ],
)
def test_predictions_agree_with_exact_least_squares(rows, features, hazards):
    data = problem(rows=rows, features=features, hazards=hazards)
    standard = with_ones((data.X - data.X.mean(axis=0)) / data.X.std(axis=0))
    exact = standard @ np.linalg.lstsq(standard, data.y, rcond=1e-13)[0]
    close(data.fit().predict(data.X), exact, 0, 1e-8 * data.y.std())


def test_well_conditioned_data_takes_one_pass():
    assert problem(rows=50_000, features=20).fit().passes == 1


@pytest.mark.parametrize("features", [40, 900])
def test_more_columns_than_rows_gives_the_smallest_coefficients(features):
    data = problem(rows=25, features=features)
    smallest = np.linalg.pinv(data.X - data.X.mean(axis=0), 1e-12) @ (data.y - data.y.mean())
    close(data.fit().coef, smallest, 1e-6, 1e-7 * np.abs(smallest).max())


def test_several_targets_are_fitted_together():
    data = problem(outputs=6, rows=9000)
    data.y[:, 0] *= 1e-9
    model = data.fit()
    assert (model.passes, model.coef.shape, model.intercept.shape) == (1, (4, 6), (6,))
    close(model.theta, np.column_stack([fg.fit(data.X, y).theta for y in data.y.T]))
    close(model.cost, fg.cost(data.X, data.y, model.theta))


def test_offsets_and_a_penalty_for_each_feature():
    data, l2 = problem(hazards=("exposure",)), np.array([0, 5, 0, 100])
    A = with_ones(data.X)
    expected = np.linalg.solve(
        A.T @ A / len(A) + np.diag([0, *l2]), A.T @ (data.y - data.offset) / len(A)
    )
    model = fg.fit(data.X, data.y, l2=l2, offset=data.offset)
    close(model.theta, expected)
    close(model.predict(data.X, data.offset), A @ expected + data.offset, atol=1e-9)
    with pytest.raises(ValueError, match="offset"):
        model.predict(data.X)
