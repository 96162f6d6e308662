"""Absorbed factors and their errors, against pyfixest and against dummies in statsmodels."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyfixest
import pytest
import statsmodels.api as sm

import fastgd as fg
from bench.races import panels
from bench.races.panels import panel
from bench.tables import draw_target
from fastgd.kernels.algebra import laplacian
from fastgd.metrics import linked
from tests.helpers import close

SLOPES = ["x1", "x2"]
ERRORS = [
    ({"cov": "hc1"}, "hetero"),
    ({"cluster": "worker"}, {"CRV1": "worker"}),
    ({"cluster": "region"}, {"CRV1": "region"}),
    ({"cluster": ["worker", "firm"]}, {"CRV1": "worker+firm"}),
]


def workers(loss="squared", rows=1500, count=400, seed=0):
    """It has singletons and all-zero groups. Firms nest in regions, and two islands never meet."""
    random = np.random.default_rng(seed)
    worker = random.integers(0, count, rows)
    firm = 2 * random.integers(0, 20, rows) + worker % 2
    x1, x2 = random.standard_normal((2, rows))
    scores = 0.3 * x1 - 0.2 * x2 + random.normal(0, 0.5, count)[worker] + 0.02 * firm - 0.5
    columns = {"worker": worker, "firm": firm, "region": firm // 4, "year": np.arange(rows) % 5}
    y, w = draw_target(loss, scores, random), random.integers(1, 4, rows)
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2 + 50, "w": w} | columns)


def fixest(frame, absorb, loss, vcov, method="MapDemeaner", **more):
    fit = pyfixest.feols if loss == "squared" else pyfixest.fepois
    more |= {} if loss == "squared" else {"iwls_tol": 1e-13}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        formula, exact = (
            f"y ~ x1 + x2 | {' + '.join(absorb)}",
            getattr(pyfixest, method)(**{"fixef_tol": 1e-11} if method == "MapDemeaner" else {}),
        )
        return fit(formula, frame, vcov=vcov, demeaner=exact, **more)


def with_dummies(frame, absorb):
    dummies = [pd.get_dummies(frame[name], drop_first=True) for name in absorb]
    return sm.add_constant(np.column_stack([frame[SLOPES], *dummies]).astype(float))


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "absorb", [["worker"], ["worker", "firm"], ["year", "worker", "firm", "region"]]
)
def test_slopes_and_errors_match_pyfixest(loss, weights, absorb):
    frame = workers(loss)
    model = fg.fit(frame, "y", loss, weights=weights, features=SLOPES, absorb=absorb)
    assert model.converged and model.gap < 1e-9 and model.feature_names == SLOPES
    assert (model.rows_dropped > 0) == (loss == "poisson")
    for options, vcov in ERRORS + [({}, "iid")] * (loss == "squared"):
        found = fg.summary(model, frame, **options)
        expected = fixest(frame, absorb, loss, vcov, weights=weights)
        close(model.coef, expected.coef(), 1e-7)
        close(found.standard_errors[1:], expected.se(), 1e-6)
        if loss == "squared":
            close(found.p_values[1:], expected.pvalue(), 1e-4, 1e-14)


@pytest.mark.parametrize("loss", ["logistic", "gamma", "poisson"])
def test_effects_are_those_of_dummies(loss):
    frame, absorb = workers(loss, 2000, 60), ["worker", "year"]
    model = fg.fit(frame, "y", loss, features=SLOPES, absorb=absorb)
    log = sm.families.links.Log()
    families = {"logistic": sm.families.Binomial(), "gamma": sm.families.Gamma(log)}
    X = with_dummies(frame, absorb)
    expected = sm.GLM(frame.y, X, families.get(loss, sm.families.Poisson())).fit(tol=1e-13)
    close(model.predict_scores(frame), X @ expected.params, 1e-6, 1e-6)
    errors = fg.summary(model, frame, cov="model").standard_errors
    close(errors[1:], expected.bse.iloc[1:3], 1e-6)
    by_hand = sum(frame[name].map(dict(model.effects[name])) for name in absorb)
    close(model.intercept + frame[SLOPES] @ model.coef + by_hand, model.predict_scores(frame))


@pytest.mark.parametrize("graph", ["and firms at random", "and firms in a ring"])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_factors_that_are_too_large_to_factor(graph, loss):
    frame = panel(300_000, graph, loss, shuffled=True)
    model = fg.fit(frame, "y", loss, features=SLOPES, absorb=["worker", "firm", "year"])
    assert model.converged and len(model.effects["firm"]) > 1024
    means = pd.Series(model.predict(frame))
    for name in model.effects:  # what a Newton step in each factor would still gain
        residuals, curvatures = (own.groupby(frame[name]).sum() for own in (frame.y - means, means))
        curvatures = curvatures if loss == "poisson" else frame[name].value_counts()
        assert (residuals**2 / curvatures).sum() < 1e-11 * model.cost * len(frame)
    close(model.coef, fixest(frame, list(model.effects), loss, "iid", "LsmrDemeaner").coef(), 1e-6)


@pytest.fixture
def fills(monkeypatch):
    """The size of each sparse factor that is made."""
    sizes, factor = [], laplacian.factor_laplacian

    def recorded(*arguments):
        sizes.append(len(root := factor(*arguments)))
        return root

    monkeypatch.setattr(laplacian, "factor_laplacian", recorded)
    return sizes


def test_a_well_connected_core_beside_a_chain_is_not_filled_in(fills):
    frame = panel(1_200_000, "and firms at random", "squared", shuffled=False)
    chain = frame.worker < 2000
    moves = np.random.default_rng(1).random(len(frame)) < 0.2
    frame.loc[chain, "firm"] = frame.firm.max() + frame.worker // 5 + moves
    model = fg.fit(frame, "y", features=SLOPES, absorb=["worker", "firm", "year"])
    assert model.converged and 0 < max(fills) < len(frame)
    residuals = frame.y - model.predict(frame)
    for name in model.effects:
        assert residuals.groupby(frame[name]).mean().abs().max() < 1e-7
    assert (frame[SLOPES].T @ residuals).abs().max() < 1e-9 * len(frame)


def test_rounding_is_not_taken_for_a_poorly_connected_graph(fills, monkeypatch):
    """With no floor, a small panel's rounding shows as that of twenty million rows does."""
    frame = panel(300_000, "and firms at random", "squared", shuffled=False)
    arguments = frame, ["worker", "firm", "year"], "squared"
    expected = panels.ours(*arguments)
    monkeypatch.setattr(linked, "_ROUNDING", 0.0)
    close(panels.ours(*arguments), expected, 1e-8)
    assert not fills


def test_levels_at_a_limit_are_infinite():
    frame = workers("logistic")
    model = fg.fit(frame, "y", "logistic", features=SLOPES, absorb="worker")
    shares = frame.groupby("worker").y.mean()
    pure = frame.worker.map(shares).isin([0, 1])
    assert model.converged and model.rows_dropped == pure.sum()
    effects = pd.Series(dict(model.effects["worker"]))
    assert (np.isposinf(effects) == (shares == 1)).all()
    assert (np.isneginf(effects) == (shares == 0)).all()
    close(model.predict_proba(frame)[pure, 1], frame.y[pure])
    with pytest.raises(ValueError, match="no row is left"):
        fg.fit(frame[pure], "y", "logistic", features=SLOPES, absorb="worker")


def test_a_slope_that_the_effects_absorb_is_named():
    frame, absorb = workers(), ["worker", "year"]
    frame["age"] = np.sqrt(frame.worker) + frame.year
    with pytest.warns(UserWarning, match="absorb 'age'"):
        model = fg.fit(frame, "y", features=["age", *SLOPES], absorb=absorb)
    with pytest.warns(UserWarning, match="absorb 'age'"):
        errors = fg.summary(model, frame, cluster="worker").standard_errors
    assert np.isnan(errors[1])
    close(errors[2:], fixest(frame, absorb, "squared", {"CRV1": "worker"}).se(), 1e-6)


@pytest.mark.parametrize("penalty", [{"l1": 0.05}, {"l2": 0.5}, {"positive": True}])
def test_penalties_spare_the_effects(penalty):
    frame, absorb = workers(count=50), ["worker", "year"]
    model = fg.fit(frame, "y", features=SLOPES, absorb=absorb, **penalty)
    dummies = with_dummies(frame, absorb)[:, [0, *range(3, 56)]]
    columns = frame[[*SLOPES, "y"]].to_numpy()
    columns = columns - dummies @ np.linalg.lstsq(dummies, columns)[0]
    close(model.coef, fg.fit(columns[:, :2], columns[:, 2], **penalty).coef, 1e-7)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_every_kind_of_data_gives_the_same(loss, tmp_path):
    frame, options = workers(loss), {"features": SLOPES, "absorb": ["worker", "firm"]}
    frame["firm"] = "firm " + frame.firm.astype(str)
    expected = fg.fit(frame, "y", loss, **options)
    errors = fg.summary(expected, frame, cluster=["worker", "region"]).standard_errors
    frame.to_csv(tmp_path / "rows.csv", index=False)
    chunks = fg.Chunks([frame[at : at + 400] for at in range(0, len(frame), 400)])
    for data in pl.from_pandas(frame), tmp_path / "rows.csv", chunks, dd.from_pandas(frame, 3):
        model = fg.fit(data, "y", loss, **options)
        close(model.coef, expected.coef, 1e-7)
        assert model.rows_dropped == expected.rows_dropped
        close(np.asarray(model.predict(data)), expected.predict(frame), 1e-6, 1e-9)
        close(fg.summary(model, data, cluster=["worker", "region"]).standard_errors, errors, 1e-6)
    expected.save(tmp_path / "model.json")
    loaded = fg.load(tmp_path / "model.json")
    assert np.array_equal(loaded.predict(frame), expected.predict(frame))
    assert dict(loaded.effects["firm"]) == dict(expected.effects["firm"])


def test_several_targets_and_classes():
    frame = workers(rows=3000, count=30).assign(other=lambda own: own.y**2)
    frame["grade"] = pd.qcut(frame.y, 3, labels=False)
    for y, loss in (["y", "other"], "squared"), ("grade", "logistic"):
        model = fg.fit(frame, y, loss, features=SLOPES, absorb=["worker", "year"])
        factors = {"features": [*SLOPES, "worker", "year"], "categorical": ["worker", "year"]}
        expected = fg.fit(frame, y, loss, **factors)
        close(model.coef, expected.coef[:2], 1e-6)
        errors = (
            fg.summary(own, frame, cluster="firm").standard_errors for own in (model, expected)
        )
        close(next(errors)[1:], next(errors)[1:3], 1e-6)


@pytest.mark.parametrize("cov", ["model", "robust", "hc1", "hc3"])
def test_errors_without_effects_match_statsmodels(cov):
    """With a start and an end in seconds, and with weights that count rows."""
    frame = workers().assign(start=lambda own: 1.7e9 + 1e6 * own.x1)
    frame["end"] = frame.start + 30 * frame.x2
    model = fg.fit(frame, "y", weights="w", features=["start", "end"])
    rows = frame.loc[frame.index.repeat(frame.w)]
    X = sm.add_constant(np.column_stack([rows.start - 1.7e9, rows.end - rows.start]))
    kind = {"model": "nonrobust", "robust": "HC0"}.get(cov, cov.upper())
    expected = sm.OLS(rows.y.to_numpy(), X).fit(cov_type=kind)
    errors = fg.summary(model, frame, cov=cov, counts=True).standard_errors
    close(errors[2], expected.bse[2], 1e-6)
    close(errors[1], expected.t_test([0, 1, -1]).sd.item(), 1e-6)


def test_clusters_of_arrays_match_statsmodels():
    frame = workers()
    X, y = frame[SLOPES].to_numpy(), frame.y.to_numpy()
    expected = sm.OLS(y, sm.add_constant(X)).fit(
        cov_type="cluster", cov_kwds={"groups": frame.firm}, use_t=True
    )
    found = fg.summary(fg.fit(X, y), X, y, cluster=frame.firm.astype(str).tolist())
    close(found.standard_errors, expected.bse)
    close(found.intervals, expected.conf_int())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "hc3"}, "not for absorbed"),
        ({"cluster": "nowhere"}, "is not a column"),
        ({"cluster": np.zeros(1500)}, "at least two clusters"),
        ({"cluster": np.arange(7)}, r"shape \(7,\)"),
        ({"cluster": np.r_[np.nan, np.arange(1499)]}, "at row 0"),
        ({"cluster": "firm", "cov": "hc1"}, "not both"),
    ],
)
def test_refusals(options, message):
    frame = workers()
    model = fg.fit(frame, "y", features=SLOPES, absorb="worker")
    with pytest.raises(ValueError, match=message):
        fg.summary(model, frame, **options)


@pytest.mark.parametrize("options", [{"cluster": ["worker", "year"]}, {"cov": "hc1"}])
def test_long_spans_are_summed_in_pieces(options, monkeypatch):
    frame = panels.panel(4000, "workers and years", "poisson", shuffled=True)
    model = fg.fit(frame, "y", "poisson", features=["x1", "x2"], absorb=["worker", "year"])
    expected = fg.summary(model, frame, **options)
    monkeypatch.setattr("fastgd.data.batch._PIECE_ROWS", 300)
    found = fg.summary(model, frame, **options)
    close([*found.standard_errors, found.aic], [*expected.standard_errors, expected.aic], 1e-9)
