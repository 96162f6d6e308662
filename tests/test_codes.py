"""Factors held as codes give what their one-hot columns give, and no such columns are made."""

import contextlib
import tracemalloc

import numpy as np
import pytest

import fastgd as fg
from bench import tables
from bench.gap import cost_and_gap
from bench.problems import Data, Spec
from fastgd.api.problems import Definition, pose
from fastgd.data.sources.source import Chunk
from fastgd.metrics.dense import DenseMetric
from fastgd.solvers import default
from fastgd.solvers.descent import LEAST_DAMPING
from fastgd.solvers.proof import bound_on_gap
from tests.helpers import close

#: Between them: codes of each width, a whole Hessian, one factor eliminated, and several.
LEVELS = [(2, 5, 70), (3, 300), (4, 1500), (6, 700, 1200)]


def one_hot_data(frame, loss, l1, l2):
    X = tables.one_hot(frame, tables.Table(frame, loss).factors, not (l1 or l2))
    spec = Spec(*X.shape, loss, layout="sparse", l1=float(l1), l2=l2)
    return Data(spec, X, frame["Y"].to_numpy(), None)


@pytest.mark.parametrize("levels", LEVELS, ids=str)
@pytest.mark.parametrize(
    ("loss", "l1", "l2"),
    [("squared", 0, 0), ("gamma", 0, 0), ("logistic", 0, 1e-4), ("poisson", 1e-3, 0)],
)
def test_fits_are_optimal_on_the_one_hot_columns(levels, loss, l1, l2):
    frame = tables.synthetic(40_000, loss, levels, numbers=2)
    frame = frame.apply(
        lambda own: own.cat.remove_unused_categories() if own.dtype == "category" else own
    )
    model, data = fg.fit(frame, "Y", loss, l1, l2), one_hot_data(frame, loss, l1, l2)
    cost, gap = cost_and_gap(data, model.theta)
    assert model.converged and model.gap <= 1e-9 and gap <= 2e-9 * cost
    close(model.cost, cost)
    close(model.predict_scores(frame), model.intercept + data.X @ model.coef, 1e-9, 1e-11)


def test_derivatives_equal_those_of_the_one_hot_columns():
    frame = tables.synthetic(3000, "poisson", (2, 9, 100), numbers=5)
    data, weights = one_hot_data(frame, "poisson", 0, 1), np.arange(3000) % 3 + 0.5
    coded = fg.Objective(frame, "Y", "poisson", l2=1.0, weights=weights)
    plain = fg.Objective(data.X.toarray(), data.y, "poisson", l2=1.0, weights=weights)
    theta = np.random.default_rng(0).normal(0, 1e-4, plain.size)
    close(coded(theta)[1], plain(theta)[1])
    close(coded.hessian(theta), plain.hessian(theta))
    close(coded.hessian_product(theta, theta), plain.hessian_product(theta, theta))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_memory_is_the_codes_and_three_numbers_a_row(loss):
    frame = tables.synthetic(1_500_000, loss, (2, 5, 12, 40, 100, 3000))
    with fg.threads(1):
        fg.fit(frame, "Y", loss, l2=1e-4)
        tracemalloc.start()
        fg.fit(frame, "Y", loss, l2=1e-4)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < (7 + 24) * len(frame)


@pytest.mark.parametrize(
    "levels", [(2, 2, 3, 2, 70, 4, 300, 2), (1, 5, 9, 1, 63), (31, 2, 62)], ids=str
)
@pytest.mark.parametrize("numbers", [0, 3, 9])
def test_small_factors_that_share_a_joint_code(levels, numbers):
    frame = tables.synthetic(20_001, "squared", levels, numbers)
    X, y = one_hot_data(frame, "squared", 0, 1).X, frame["Y"].to_numpy()
    coded, plain = fg.Objective(frame, "Y", l2=1.0), fg.Objective(X, y, l2=1.0)
    theta = np.random.default_rng(0).normal(size=plain.size)
    close(coded(theta)[1], plain(theta)[1], 1e-9)
    close(coded.hessian(theta), plain.hessian(theta), 1e-9)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "gamma"])
@pytest.mark.parametrize("drift", [0.0, 0.1, -0.4])
@pytest.mark.parametrize("sample", [5000, 1500])
def test_the_bound_without_a_pass_holds_and_is_near_the_measured_one(loss, drift, sample):
    frame = tables.synthetic(5000, loss, (3, 8), numbers=2)
    with contextlib.ExitStack() as stack:
        problem = pose(Chunk(frame, "Y"), Definition(loss, l2=1e-3), {}, stack, True).problem
    best = default.optimum(problem)
    point = problem.evaluate(best.theta + 1e-3 * (np.arange(problem.size) > 2))
    older = point.theta + drift * (np.arange(problem.size) > 2)
    rows = problem.on(problem.design.sampled(sample)).on_sample()
    metric = DenseMetric.measured(rows, older, LEAST_DAMPING)
    quick, measured = (
        bound_on_gap(problem, point, metric, metric.step(point), own) for own in (True, False)
    )
    assert np.isnan(quick.rows.lowest) and quick.rows.move >= measured.rows.move
    assert point.cost - best.cost <= quick.gap <= 10 * measured.gap


def test_a_lasso_on_factors_of_even_sizes_takes_no_pass_for_their_null_directions():
    model = fg.fit(tables.synthetic(60_000, "squared", (2, 4, 6, 8)), "Y", l1=1e-5)
    assert model.converged and model.passes <= 2
