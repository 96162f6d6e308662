"""The default solver against an independent judge in extended precision."""

import dataclasses

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import linear_model

import fastgd as fg
from bench import hostile, reference
from bench.gap import cost_and_gap
from fastgd.objective.problem import Problem
from tests.helpers import KINDS, close, peak_bytes, problem

#: Draws that each need one of the solver's safeguards.
HARD_DRAWS = """311 917 1719 3102 5865 11185 11191 12051 14983 17957 27247 40302 51751 71268 71488
    71506 73342 73376 80431 82171 84339 105813 109421 116271 117121 118741 118806 120357 120418
    161941 175993 179971 182949 192573 500297 603514 1660 2000 2881 5474 6694 10092 10233 10347
    902185 905850 1001328 1102319 1103133 1104490 1105025 1105201 1105451 1105512 1106808"""
needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).eps > 1e-18, reason="no extended precision here"
)


@needs_long_double
@pytest.mark.parametrize("seed", [*range(150), *map(int, HARD_DRAWS.split())])
def test_hostile_draws(seed):
    assert hostile.check(seed)[1] is None


@needs_long_double
def test_the_judge_notices_a_wrong_answer():
    data = problem("logistic", l1=0.01)
    early = data.fit(callback=lambda step: step.index == 1)
    assert "above the optimum" in reference.fault(
        data, dataclasses.replace(early, status="converged")
    )
    assert "has an optimum" in reference.fault(
        data, dataclasses.replace(early, status="separation")
    )


@needs_long_double
@pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")
@pytest.mark.parametrize(
    "hazard", ["rare_column", "rare_class", "sorted", "outlier", "uneven_weights", "duplicate"]
)
@pytest.mark.parametrize("loss", ["logistic", "poisson", "huber"])
def test_a_misleading_sample_only_costs_time(hazard, loss):
    data = problem(loss, rows=34_000, features=3, hazards=(hazard,))
    assert reference.fault(data, data.fit()) is None


def test_a_good_sample_leaves_a_handful_of_passes():
    assert problem("logistic", rows=200_000, features=10).fit().passes <= 5


@pytest.mark.parametrize("shape", [(400, 12), (60, 300), (200, 3000)])
def test_the_lasso_has_exact_zeros_where_scikit_learn_does(shape):
    data = problem(rows=shape[0], features=shape[1], columns="independent", l1=0.1)
    model, peer = data.fit(), linear_model.Lasso(0.1, tol=1e-13, max_iter=10**6).fit(data.X, data.y)
    assert ((model.coef == 0) == (peer.coef_ == 0)).all()
    assert 0 < np.count_nonzero(model.coef) < shape[1]
    close(model.coef, peer.coef_, 1e-6, 1e-8)


def test_positive_coefficients():
    data = problem(features=12, intercept=False, positive=True)
    expected = optimize.nnls(data.X, data.y)[0]
    assert (expected == 0).any()
    close(data.fit().coef, expected, 1e-8)


@pytest.mark.parametrize(("loss", "outputs"), KINDS)
@pytest.mark.parametrize("penalty", [{"l2": 1e-3}, {"l1": 2e-5, "l2": 1e-3}, {"l1": 2e-3}])
def test_wide_sparse_data(loss, outputs, penalty):
    data = problem(loss, outputs, 4000, 6000, layout="sparse", **penalty)
    model = data.fit()
    cost, gap = cost_and_gap(data, model.theta)
    assert model.converged
    close(model.cost, cost, 1e-12)
    assert gap < 2e-9 * cost


@pytest.mark.parametrize(
    ("loss", "outputs", "shape"),
    [
        ("squared", 1, (100, 3000)),
        ("logistic", 1, (100, 3000)),
        ("logistic", 1, (2000, 1600)),
        ("logistic", 40, (4000, 45)),
    ],
)
def test_many_parameters_on_raw_columns(loss, outputs, shape):
    data = problem(loss, outputs, *shape, l2=0.1)
    model = data.fit()
    cost, gap = cost_and_gap(data, model.theta)
    assert model.converged
    assert gap < 2e-9 * cost


@pytest.mark.parametrize(("loss", "seed"), [("logistic", 1), ("logistic", 2), ("poisson", 1)])
def test_separation_in_wide_data(loss, seed):
    with pytest.warns(fg.ConvergenceWarning, match="separation"):
        problem(loss, rows=3000, features=6000, layout="sparse", seed=seed).fit()


@pytest.mark.parametrize("shape", [(80, 1300), (1500, 1100)])
def test_complete_separation_needs_no_hessian(shape, monkeypatch):
    monkeypatch.delattr(Problem, "hessian")
    data = problem("logistic", 1, *shape)
    with pytest.warns(fg.ConvergenceWarning, match="separation"):
        assert data.fit().score(data.X, data.y) == 1


def test_memory_does_not_grow_as_features_squared():
    assert (
        peak_bytes(problem("logistic", rows=5000, features=1_000_000, layout="sparse", l2=1e-2))
        < 600e6
    )
    assert peak_bytes(problem(rows=100, features=20_000, l2=1e-2)) < 100e6


def test_sparse_and_dense_agree_on_unsorted_indices():
    data = problem("poisson", features=30, layout="sparse", stored=5)
    flipped = sparse.csr_array(data.X.toarray()[:, ::-1])
    unsorted = sparse.csr_array((flipped.data, 29 - flipped.indices, flipped.indptr), flipped.shape)
    close(
        fg.fit(unsorted, data.y, "poisson", l2=0.01).theta,
        fg.fit(data.X.toarray(), data.y, "poisson", l2=0.01).theta,
        1e-7,
    )


@pytest.mark.parametrize("absent", range(4))
def test_a_rare_category_that_one_class_lacks_is_separation(absent):
    for seed in range(5):
        data = problem("logistic", 4, seed=seed)
        category = np.zeros(len(data.y))
        for label in {0, 1, 2, 3} - {absent}:
            category[np.flatnonzero(data.y == label)[:2]] = 1
        with pytest.warns(fg.ConvergenceWarning, match="separation.* column 4,"):
            fg.fit(np.column_stack([data.X, category]), data.y, loss="logistic")
