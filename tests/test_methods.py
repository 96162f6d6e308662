"""Each method of the default solver, on the shapes that choose it, against independent answers."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import fastgd as fg
from bench.gap import cost_and_gap
from bench.hostile import stages_of
from fastgd.api import direct
from fastgd.kernels.solvers.lasso import lasso_step
from fastgd.kernels.solvers.lasso_root import lasso_root_step
from fastgd.metrics.factor import PlainFactor
from fastgd.solvers import plan
from tests.helpers import KINDS, close, peak_bytes, problem, same_fit, with_ones


def assert_optimal(data, model):
    cost, gap = cost_and_gap(data, model.theta)
    assert model.converged
    close(model.cost, cost, 1e-9)
    assert gap < 2e-9 * cost


@pytest.mark.parametrize(("loss", "outputs"), [*KINDS, ("squared", 3), ("poisson", 2)])
@pytest.mark.parametrize("penalty", [{}, {"l2": 0.1}, {"l1": 0.02}, {"positive": True, "l2": 0.1}])
def test_one_compiled_call_agrees_with_the_general_solver(loss, outputs, penalty, monkeypatch):
    data = problem(loss, outputs, weighted=True, **penalty)
    model, stages = stages_of(data.fit, max_steps=100)
    assert stages == ["compiled"]
    monkeypatch.setattr(plan, "_suits_compiled", lambda _: False)
    same_fit(model, data.fit(max_steps=100))


@pytest.mark.parametrize(("rows", "outputs"), [(30, 1), (30, 3), (700, 1), (700, 2)])
@pytest.mark.parametrize(
    "form", [{}, {"weighted": True, "l2": 0.1}, {"layout": "F", "dtype": "f4"}]
)
def test_the_direct_way_gives_the_same_model(rows, outputs, form):
    data = problem("squared", outputs, rows, **form)
    model, usual = (
        direct.least_squares(data.X, data.y, data.weights, data.spec.l2),
        data.fit(max_steps=9),
    )
    assert_optimal(data, model)
    for field in dataclasses.fields(model):
        own, expected = getattr(model, field.name), getattr(usual, field.name)
        if isinstance(expected, np.ndarray | float):
            close(own, expected, 1e-12)
        else:
            assert own == expected


@pytest.mark.parametrize("fault", ["X", "y", "weights", "negative", "zero"])
def test_the_direct_way_leaves_faults_to_be_named(fault):
    data = problem(weighted=True)
    if fault in ("negative", "zero"):
        data.weights[3 if fault == "negative" else slice(None)] = -0.1 * (fault == "negative")
    else:
        getattr(data, fault)[3] = np.nan
    with pytest.raises(ValueError, match="all zero" if fault == "zero" else "row 3"):
        data.fit()


def test_a_small_fit_reports_each_step():
    data, seen = problem("logistic"), []
    model = data.fit(callback=seen.append, record_path=True)
    assert [step.cost for step in seen] == model.history[1:].tolist()
    close([fg.cost(data.X, data.y, theta, "logistic") for theta in model.path], model.history)
    with pytest.warns(fg.ConvergenceWarning, match="after 2 steps"):
        close(data.fit(max_steps=2).theta, model.path[2])


@pytest.mark.parametrize(("loss", "outputs"), [*KINDS, ("squared", 3), ("poisson", 2)])
@pytest.mark.parametrize("layout", ["C", "sparse"])
@pytest.mark.parametrize("intercept", [True, False])
def test_wide_data_needs_no_hessian_of_its_features(loss, outputs, layout, intercept):
    data = problem(
        loss, outputs, 60, 5000, l2=1e-3, layout=layout, intercept=intercept, weighted=True
    )
    model = data.fit()
    theta = model.theta if intercept else np.insert(model.theta, 0, 0.0, axis=0)
    cost, gap = cost_and_gap(data, theta)
    assert model.converged
    close(model.cost, cost, 1e-7, 1e-16)  # the reference's deviances cancel
    assert gap < 2e-9 * cost
    assert model.passes < 12 or layout == "sparse"


@pytest.mark.parametrize("shape", [(80, 400), (1500, 6000)])
@pytest.mark.parametrize("columns", ["raw", "independent"])
def test_wide_ridge_with_a_penalty_for_each_column(shape, columns):
    data = problem(rows=shape[0], features=shape[1], columns=columns, hazards=("exposure",))
    l2 = np.random.default_rng(0).uniform(1e-4, 3e-4, shape[1])
    X, y = data.X - data.X.mean(axis=0), data.y - data.offset
    amounts = linalg.solve(X / l2 @ X.T + 1e3 + len(y) * np.eye(len(y)), y - y.mean())
    expected = amounts @ X / l2
    model = fg.fit(data.X, data.y, l2=l2, offset=data.offset)
    close(model.coef, expected, 0, 1e-5 * np.abs(expected).max())


def test_wide_least_squares_with_rows_that_contradict_each_other():
    data = problem(rows=30, features=400)
    data.X[1] = data.X[0]
    smallest = np.linalg.pinv(data.X - data.X.mean(axis=0), 1e-12) @ (data.y - data.y.mean())
    close(data.fit().coef, smallest, 1e-6, 1e-7 * np.abs(smallest).max())


@pytest.mark.parametrize("shape", [(3000, 200), (33_000, 650)])
def test_a_rough_gram_matrix_loses_no_digits_of_any_target(shape):
    data = problem("squared", 2, *shape)
    data.y *= [1e-6, 1e6]
    X = data.X - data.X.mean(axis=0)
    X /= X.std(axis=0)
    exact = X @ linalg.solve(X.T @ X, X.T @ data.y) + data.y.mean(axis=0)
    assert (np.abs(data.fit().predict(data.X) - exact) < 1e-8 * data.y.std(axis=0)).all()


@pytest.mark.parametrize("shape", [(150, 900), (900, 400)])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_weak_l1_on_raw_columns(shape, loss):
    data = problem(loss, 1, *shape, l1=1e-3)
    assert_optimal(data, data.fit())


@pytest.mark.parametrize(
    ("loss", "outputs", "shape", "penalty"),
    [
        ("logistic", 1, (1500, 700), {"l1": 2e-3, "l2": 0.01}),
        ("poisson", 1, (1500, 700), {"l1": 2e-3}),
        ("logistic", 5, (1000, 500), {"l1": 2e-3}),
        ("logistic", 1, (33_000, 410), {}),
    ],
)
@pytest.mark.parametrize("columns", ["raw", "independent"])
def test_only_independent_columns_start_by_the_diagonal(loss, outputs, shape, penalty, columns):
    data = problem(loss, outputs, *shape, columns=columns, **penalty)
    model, stages = stages_of(data.fit)
    cost, gap = cost_and_gap(data, model.theta)
    assert gap < 2e-9 * cost
    assert (stages[0] == "diagonal") == (columns == "independent")


def test_l1_with_several_classes_and_a_hessian_in_float32():
    data = problem("logistic", 6, 1000, 100, l1=2e-3, seed=0)
    assert_optimal(data, data.fit())


@pytest.mark.parametrize(("outputs", "layout", "rows"), [(3, "C", 100), (8, "F", 200)])
@pytest.mark.parametrize("columns", ["raw", "independent"])
def test_l1_on_wide_data_with_several_classes(outputs, layout, rows, columns):
    data = problem("logistic", outputs, rows, 900, columns=columns, layout=layout, l1=0.005)
    model = data.fit()
    assert_optimal(data, model)
    assert (np.diff(model.history) <= 1e-12 * model.cost).all()
    assert 0 < np.count_nonzero(model.coef) < rows * outputs


@pytest.mark.parametrize("size", [1, 7, 8, 23, 24, 25, 100, 333, 1450])
def test_the_plain_factor(size):
    cells = np.random.default_rng(size).standard_normal((size + 20, size)) * np.logspace(
        -3, 3, size
    )
    factor = PlainFactor(A := cells.T @ cells)
    unit = np.sqrt(A.diagonal())
    close(factor.root / unit, linalg.cholesky(A) / unit, 0, 1e-9)
    close(factor.inverse() @ A * unit[:, None] / unit, np.eye(size), 0, 1e-8)
    assert 0.99 < factor.weakest / linalg.eigvalsh(A / unit / unit[:, None])[0] < 30
    A[-1, -1] *= -1
    assert PlainFactor(A).weakest == 0


@given(st.integers(1, 150), st.integers(1, 150), st.floats(1e-3, 0.5), st.booleans())
def test_the_lasso_steps_meet_the_conditions_of_a_minimum(rows, size, strength, positive):
    random = np.random.default_rng([rows, size])
    root = random.standard_normal((rows, size)) + random.standard_normal((rows, 1))
    root[:, -1] = root[:, 0]
    H, start = root.T @ root, random.random(size) * (random.random(size) < 0.5)
    residual = root @ start - random.standard_normal(rows)
    gradient, steps = root.T @ residual, np.empty((2, size))
    l1, lower = np.full(size, strength), np.full(size, 0.0 if positive else -np.inf)
    blurs = 1e-14 * np.linalg.norm(root, axis=0)
    falls = [
        lasso_root_step(root.T.copy(), blurs, residual, start, l1, lower, steps[0]),
        lasso_step(H, start, gradient, l1, lower, steps[1]),
    ]
    for fall, step in zip(falls, steps, strict=True):
        theta, slope = start + step, gradient + H @ step
        close(-fall, (gradient + slope) @ step / 2 + l1 @ (np.abs(theta) - start), atol=1e-9)
        close(slope[theta != 0], -strength * np.sign(theta[theta != 0]), 0, 1e-8)
        assert ((-slope if positive else np.abs(slope)) < strength + 1e-8).all()
        assert (theta >= lower).all()


def test_many_targets_cost_no_more_than_their_count():
    data = problem("squared", 3000, 300, 5, weighted=True)
    root = np.sqrt(data.weights)[:, None]
    expected = np.linalg.lstsq(with_ones(data.X) * root, data.y * root)[0]
    close(data.fit().theta, expected, 1e-7, 1e-10)
    assert peak_bytes(data) < 4 * data.y.nbytes


@pytest.mark.parametrize("streamed", [False, True])
def test_many_classes_with_a_column_that_the_sample_misses(streamed):
    data = problem("logistic", 30, 6000, 55, l2=1e-4)
    data.X[:, 0] = np.arange(6000) == 4
    pieces = list(zip(np.split(data.X, 3), np.split(data.y, 3), strict=True))
    model = fg.fit(fg.Chunks(lambda: iter(pieces)), **data.options) if streamed else data.fit()
    cost, gap = cost_and_gap(data, model.theta)
    assert model.converged
    assert gap < 2e-9 * cost
