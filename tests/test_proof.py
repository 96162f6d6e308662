"""Fits whose claim to have converged is easy to get wrong, and the judges of such claims."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression

import fastgd as fg
from bench import harness, hostile, peers, reference, wide
from bench.gap import cost_and_gap
from bench.problems import Spec
from bench.races.common import fit_contest
from fastgd.data.batch import make_batch
from fastgd.data.sources.source import Memory
from fastgd.objective.design import Design
from fastgd.objective.gram_sums import GramSums
from fastgd.solvers.plan import Kind, plan
from fastgd.solvers.shape import Shape
from tests.helpers import KINDS, close, problem


def panel(levels, loss, signal, seed=0):
    """Thirty rows for each level, of which the first two keep it from being separated."""
    random = np.random.default_rng(seed)
    g = np.arange(30 * levels) % levels
    z = signal(random, len(g)) + random.normal(0, 0.3, levels)[g]
    y = random.poisson(np.exp(z)) if loss == "poisson" else z + random.logistic(size=len(g)) > 0
    y[:levels], y[levels : 2 * levels] = 0, 1
    return pd.DataFrame({"g": pd.Categorical(g), "y": y.astype(int)})


def proved(model):
    return model.converged and model.gap <= 1e-9


@pytest.mark.parametrize("loss", ["poisson", "logistic"])
@pytest.mark.parametrize(("levels", "l2"), [(1600, 0), (9000, 0), (2000, 1e-9)])
def test_a_start_and_an_end_beside_many_levels(loss, levels, l2):
    random = np.random.default_rng(1)
    start = 1.7e9 + random.uniform(0, 3.15e7, 30 * levels)
    end = start + random.exponential(5, len(start))
    table = panel(levels, loss, lambda *_: 0.07 * (end - start))
    model = fg.fit(table.assign(start=start, end=end), "y", loss, l2=l2)
    expected = fg.fit(table.assign(start=start, lasts=end - start), "y", loss, l2=l2)
    assert proved(model)
    close(model.cost, expected.cost, 1e-9)
    close(model.coef[1], expected.coef[1], 1e-5)


def test_a_start_and_an_end_among_many_dense_columns():
    data, random = (
        problem("logistic", 1, 7000, 1600, columns="independent"),
        np.random.default_rng(1),
    )
    data.X[:, 0] = 1.7e9 + np.round(random.uniform(0, 3.15e7, 7000))
    data.X[:, 1] = np.round(5 * data.y + 5 * data.X[:, 1])
    expected = data.fit()
    data.X[:, 1] += data.X[:, 0]
    model = data.fit()
    assert proved(model)
    close(model.cost, expected.cost, 1e-8)


def test_powers_of_a_year_beside_many_levels():
    year = np.random.default_rng(1).integers(2000, 2021, 60_000).astype(float)
    table = panel(2000, "poisson", lambda *_: 0.3 * ((year - 2010) / 10) ** 3)
    raw, centred = (
        fg.fit(table.assign(a=own, b=own**2, c=own**3), "y", "poisson")
        for own in (year, year - 2010)
    )
    assert proved(raw)
    close(raw.cost, centred.cost, 1e-9)


@pytest.mark.parametrize("loss", ["poisson", "logistic"])
@pytest.mark.parametrize(("levels", "empty"), [(50, 0), (1600, 7), (9000, 0)])
def test_a_level_with_only_zeros_is_named(loss, levels, empty):
    x = np.random.default_rng(1).normal(size=30 * levels)
    table = panel(levels, loss, lambda *_: 0.5 * x).assign(x=x)
    table.loc[table.g == empty, "y"] = 0
    with pytest.warns(fg.ConvergenceWarning, match=f"along column 'g={empty}', so"):
        model = fg.fit(table, "y", loss)
    rest = table[table.g != empty]
    assert (model.status, model.gap) == ("separation", None)
    close(model.predict_scores(rest), fg.fit(rest, "y", loss).predict_scores(rest), 0, 1e-5)


def test_many_classes_beside_many_levels():
    random, g = np.random.default_rng(0), np.arange(90_000) % 3000
    table = pd.DataFrame({"x": random.normal(size=len(g)), "g": pd.Categorical(g)})
    y = (np.outer(table.x, [0, 1, -1]) + random.gumbel(size=(len(g), 3))).argmax(axis=1)
    y[:9000] = np.arange(9000) // 3000
    model = fg.fit(table, y, "logistic")
    assert proved(model)
    totals = pd.DataFrame(model.predict_proba(table) - np.eye(3)[y]).groupby(g).sum()
    close(totals, 0, atol=1e-5)
    y[(g == 5) & (y == 0)] = 1
    with pytest.warns(fg.ConvergenceWarning, match="along column 'g=5', so"):
        fg.fit(table, y, "logistic")


def test_each_light_level_gets_its_own_total():
    table, random = panel(2000, "poisson", lambda *_: 0.0), np.random.default_rng(1)
    table["h"] = pd.Categorical(random.integers(50, size=len(table)))
    model = fg.fit(
        table, "y", "poisson", weights=np.exp(4 * random.normal(size=2000))[table.g.cat.codes]
    )
    totals = (
        table.assign(fitted=model.predict(table)).groupby("g", observed=True)[["y", "fitted"]].sum()
    )
    assert proved(model)
    close(totals.fitted, totals.y, 1e-6)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_two_columns_that_all_but_agree_beside_many_levels(loss):
    random, table = np.random.default_rng(0), panel(6000, "poisson", lambda *_: 1.0)[:60_000]
    x = random.normal(size=len(table))
    model = fg.fit(table.assign(a=x, b=x + 1e-6 * random.normal(size=len(x))), "y", loss)
    assert proved(model)
    assert model.passes < 60


@pytest.mark.parametrize("C", [10, 100])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_weak_l1_on_text(C, streamed):
    data = wide.text_problem(
        Spec(3000, 8000, "logistic", layout="sparse", stored=60, l1=1 / (3000 * C))
    )
    model = fg.fit(fg.Chunks([(data.X, data.y)]), **data.options) if streamed else data.fit()
    options = {"solver": "liblinear", "tol": 1e-5, "intercept_scaling": 100}
    peer = LogisticRegression(alpha=1 / C, l1_ratio=1, **options).fit(data.X, data.y)
    assert proved(model)
    assert model.cost <= cost_and_gap(data, peers.theta_of(peer), gap=False)[0]


@pytest.mark.parametrize("more", [{}, {"l2": 1e-6}, {"weighted": True}])
@pytest.mark.parametrize("classes", [3, 4])
def test_a_weak_l1_on_text_of_several_classes(classes, more):
    spec = Spec(
        1000, 3000, "logistic", layout="sparse", stored=60, l1=2e-5, outputs=classes, **more
    )
    data = wide.text_problem(spec)
    if spec.weighted:
        data = dataclasses.replace(data, weights=np.random.default_rng(0).random(spec.rows))
    model, stages = hostile.stages_of(data.fit)
    assert proved(model) and stages == ["coordinates"]
    assert cost_and_gap(data, model.theta)[1] < 2e-9 * model.cost


@pytest.mark.parametrize("more", [{"positive": True}, {"intercept": False}])
def test_l1_on_sparse_classes_is_that_on_dense_ones(more):
    spec = Spec(300, 400, "logistic", layout="sparse", stored=20, l1=3e-4, outputs=3, **more)
    data = wide.text_problem(spec)
    model, stages = hostile.stages_of(data.fit)
    dense = dataclasses.replace(data, X=data.X.toarray()).fit()
    assert proved(model) and stages == ["coordinates"]
    assert model.cost == pytest.approx(dense.cost, rel=2e-9)


def test_l1_goes_on_from_rows_that_have_run_far_out():
    """In a stream, a working set of this draw gives up where some columns have no curvature."""
    data = wide.draw(1362).data
    assert proved(fg.fit(fg.Chunks([(data.X, data.y)]), **data.options))


def test_many_rare_classes_get_a_verdict():
    random = np.random.default_rng(0)
    X, shares = random.normal(size=(4000, 8)), -3.0 * np.log(np.arange(1, 41))
    y = (X @ random.normal(size=(8, 40)) + shares + random.gumbel(size=(4000, 40))).argmax(axis=1)
    with pytest.warns(fg.ConvergenceWarning, match="separation"):
        fg.fit(X, y, "logistic")


def test_heavy_tailed_columns_take_about_a_dozen_passes():
    random = np.random.default_rng(0)
    X = random.standard_cauchy((600_000, 10))
    model = fg.fit(X, X @ random.normal(size=10) / 3 + random.logistic(size=len(X)) > 0, "logistic")
    assert proved(model)
    assert model.passes <= 15


def test_the_warning_names_the_base_level():
    table = {"region": list("AABBCCDD"), "y": [0, 0, 1, 2, 3, 1, 2, 2]}
    with pytest.warns(fg.ConvergenceWarning, match="column 'region=A', so"):
        model = fg.fit(table, "y", "poisson")
    close(model.predict(table), [0, 0, 1.5, 1.5, 2, 2, 2, 2], atol=1e-9)


def test_a_penalty_does_not_hold_the_intercept():
    with pytest.warns(fg.ConvergenceWarning, match="along the intercept") as caught:
        fg.fit([1, 2, 3], [0, 0, 0], "poisson", l2=1)
    assert "penalty" not in str(caught[0].message)


def test_an_exact_fit_is_no_separation():
    model = fg.fit(np.tile(np.arange(4.0)[:, None], 2), [1, 2, 4, 8], "poisson")
    assert proved(model)
    close(model.coef, [np.log(2) / 2] * 2)

    def log_cosh(y, z):
        size = abs(z - y)
        decay = fg.kernels.exp(-2 * size)
        slope = (1 - decay) / (1 + decay)
        return size + fg.kernels.log((1 + decay) / 2), slope if z > y else -slope, 1 - slope * slope

    X = np.random.default_rng(0).normal(size=(200, 3))
    close(fg.fit(X, 4 + X @ [3, 2, 1], fg.Loss(log_cosh)).theta, [4, 3, 2, 1], 1e-7)


def test_the_path_ends_at_theta():
    model = problem("logistic", 3, l1=0.01).fit(record_path=True)
    assert (model.path[-1] == model.theta).all()


def test_summary_of_two_proportions_and_of_classes():
    x, y, trials = [0, 1], [0.25, 0.75], [400, 400]
    errors = fg.summary(
        fg.fit(x, y, "binomial", weights=trials), x, y, weights=trials
    ).standard_errors
    close(errors, [0.11547, 0.16330], 1e-4)
    data = problem("logistic", 3)
    assert "(intercept) [9]" in repr(
        fg.summary(fg.fit(data.X, data.y + 7, "logistic"), data.X, data.y + 7)
    )


@pytest.mark.parametrize(("loss", "outputs"), KINDS)
@pytest.mark.parametrize("tol", [1e-2, 1e-5])
@pytest.mark.parametrize(
    "shape",
    [
        {"rows": 40_000},
        {"l1": 0.01},
        {"rows": 2000, "features": 400, "l2": 1e-2, "columns": "independent"},
    ],
    ids=["sampled", "l1", "wide"],
)
def test_the_gap_is_a_bound(loss, outputs, tol, shape):
    data = problem(loss, outputs, **shape)
    rough, best = data.fit(tol=tol), data.fit()
    assert rough.cost / best.cost - 1 <= rough.gap + 1e-13
    assert rough.gap <= tol


def test_there_is_no_gap_without_a_proof():
    data = problem("gamma")
    assert data.fit(solver=fg.GradientDescent(1e-9, 3)).gap is None
    assert fg.fit(data.X, data.y, fg.Tweedie(3)).gap is None  # which is not convex
    assert 0 <= problem("gamma", columns="independent").fit(solver=fg.SGD()).gap <= 1e-6
    many = problem("gamma", rows=40_000, features=8500, layout="sparse")
    model = many.fit()
    assert (model.status, model.gap) == ("converged", None)
    assert cost_and_gap(many, model.theta)[1] < 2e-9 * model.cost


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 6, 7, 10, 11])
def test_wide_hostile_draws(seed):
    assert hostile.check(seed, wide.draw)[1] is None


def test_every_kind_of_stage_is_in_some_plan():
    wide_ = {"rows": 5000, "size": 20_000}
    shapes = [
        {"rows": 100, "size": 3, "squared": True},
        {"has_sample": True},
        wide_ | {"has_levels": True, "sparse": True},
        wide_ | {"rows": 300, "all_l2": True, "any_l2": True},
        wide_ | {"smooth": False, "all_l1": True, "sparse": True},
        wide_ | {"smooth": False, "all_l1": True, "softmax": True, "outputs": 5},
        {"softmax": True, "outputs": 100},
    ]
    usual = {
        "rows": 10**6,
        "size": 50,
        "outputs": 1,
        "squared": False,
        "softmax": False,
        "row_bytes": 400,
    }
    assert {stage.kind for own in shapes for stage in plan(Shape(**usual | own))} == set(Kind)


def test_gram_sums_add_and_subtract():
    data = problem(weighted=True)

    def sums(rows):
        batch = make_batch(data.X[rows], data.y[rows], data.weights[rows])
        return GramSums.of(Design(Memory(batch), batch, True), np.array([0.5]))

    whole, first, rest = map(sums, np.s_[:, :90, 90:])
    for found, expected in (first + rest, whole), (whole - first, rest):
        for name, own in vars(expected).items():
            close(getattr(found, name), own)


# Each judge has to catch a fault that is planted for it.


@pytest.mark.parametrize(
    "shape",
    [{}, {"l1": 1e-3}, {"rows": 4000, "features": 3500, "layout": "sparse", "l2": 1e-4}],
    ids=str,
)
def test_the_decrement_sees_an_error_between_two_alike_columns(shape):
    data = problem("logistic", **{"columns": "independent"} | shape)
    if not sparse.issparse(data.X):
        data.X[:, 1] = data.X[:, 0] + 1e-3 * data.X[:, 1]
    model = data.fit()
    wrong = np.zeros(len(model.theta))
    wrong[1:3] = 1, -1
    for length in 10.0 ** np.arange(-3, 3):
        cost, gap = cost_and_gap(data, model.theta + length * wrong)
        assert gap >= cost - model.cost > 0 or cost > 1.01 * model.cost


def test_the_small_judge_catches_missed_separation_and_a_wrong_neighbour(monkeypatch):
    data = problem("poisson")
    data.X[:, 0] = np.arange(400) < 5
    data.y[:5] = 0
    with pytest.warns(fg.ConvergenceWarning):
        model = data.fit()
    assert reference.fault(data, model) is None
    assert "is separable" in reference.fault(data, dataclasses.replace(model, status="converged"))
    theta = model.theta * [1, 1, 1.01, 1, 1]
    wrong = dataclasses.replace(model, theta=theta)
    wrong = dataclasses.replace(wrong, cost=wrong.score(data.X, data.y, metric="loss"))
    assert "above the optimum" in reference.fault(data, wrong)
    monkeypatch.setattr(optimize, "linprog", lambda *_, **__: optimize.OptimizeResult(status=4))
    whole = np.vstack([model.centred_intercept, model.coef[:, None]])
    assert reference.Reference(data, model.shift).separable(whole) is None


def test_the_judges_catch_a_gap_that_is_no_bound():
    data, levels = problem("logistic", columns="independent"), wide.Levels(1)
    early = dataclasses.replace(data.fit(), gap=0.0)
    early = dataclasses.replace(early, theta=early.theta + 3e-5 * (np.arange(5) == 1))
    early = dataclasses.replace(early, cost=early.score(data.X, data.y, metric="loss"))
    assert "proves a gap" in reference.fault(data, early)
    with pytest.warns() if levels.separated.any() else np.errstate():
        model = levels.fit()
    theta = model.theta.copy()
    theta[-1] += 0.05
    assert levels.fault(model) is None
    assert levels.fault(dataclasses.replace(model, theta=theta))


def test_a_race_fails_if_a_peer_beats_the_cost():
    data = problem("logistic")
    best = data.fit()
    data.fit = lambda: dataclasses.replace(best, theta=best.theta * 1.01)
    contest = fit_contest(data, data.fit, {"better": lambda: best.theta})
    with pytest.raises(AssertionError, match="below fastgd's"):
        harness.run(dataclasses.replace(contest, check_ours=lambda _: None))
