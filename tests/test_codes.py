"""Factors held as codes give what their one-hot columns give, and no such columns are made."""

import tracemalloc

import numpy as np
import pytest

import fastgd as fg
from bench import tables
from bench.gap import cost_and_gap
from bench.problems import Data, Spec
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
