"""Deviance, likelihood, intervals and AUC, against statsmodels and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fastgd as fg
from tests.helpers import close, problem
from tests.test_formulas import policies

FAMILIES = {
    "squared": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "logistic": sm.families.Binomial(),
}


def assert_same_report(frame, formula, loss, kind=None):
    model = fg.fit(frame, loss=loss, formula=formula, weights="w" if kind else None)
    found = fg.summary(model, frame, cov="model", counts=kind == "counts")
    rows = frame.loc[frame.index.repeat(frame.w)].reset_index() if kind == "counts" else frame
    weights = frame.w if kind == "precisions" else None
    expected = smf.glm(formula, rows, family=FAMILIES[loss], var_weights=weights).fit(tol=1e-13)
    ours = [found.deviance, found.log_likelihood, found.aic, found.bic]
    close(ours, [expected.deviance, expected.llf, expected.aic, expected.bic_llf], 1e-7)
    close(np.sort(found.standard_errors), np.sort(expected.bse), 1e-5)
    close(np.linalg.slogdet(found.covariance)[1], np.linalg.slogdet(expected.cov_params())[1], 1e-6)
    intervals = expected.get_prediction(frame[:50]).conf_int()
    close(found.intervals_at(frame[:50]), intervals, 1e-5 if loss != "squared" else 1e-2)


@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("kind", [None, "precisions", "counts"])
def test_reports_match_statsmodels(loss, kind):
    frame = policies().assign(w=lambda own: own.zone, any=lambda own: 1 * (own.claims > 0))
    target = {"poisson": "claims", "logistic": "any"}.get(loss, "y")
    if (loss, kind) != ("logistic", "precisions"):
        assert_same_report(frame, f"{target} ~ age + region * x", loss, kind)
        return
    frame["share"] = np.minimum(frame.claims, frame.w) / frame.w
    found = fg.summary(fg.fit(frame, loss="binomial", formula="share ~ x", weights="w"), frame)
    trials = np.column_stack([frame.share * frame.w, (1 - frame.share) * frame.w])
    expected = sm.GLM(trials, sm.add_constant(frame.x), sm.families.Binomial()).fit()
    close([found.deviance, found.aic], [expected.deviance, expected.aic], 1e-7)


@pytest.mark.parametrize("loss", ["squared", "poisson", "gamma"])
def test_reports_on_public_data(loss, reference_data):
    frame = pd.read_csv(reference_data / "real" / "hour.csv")
    assert_same_report(frame, "cnt ~ C(hr) * workingday + C(season) + temp + I(hum**2)", loss)


def test_prediction_intervals_keep_their_digits_on_timestamps():
    frame = policies().assign(time=lambda own: 1.7e9 + own.x)
    found = fg.summary(fg.fit(frame, formula="y ~ time + fuel"), frame, level=0.9)
    expected = smf.ols("y ~ I(time - 1.7e9) + fuel", frame).fit().get_prediction(frame[:9])
    for kind in "mean", "observation":
        close(found.intervals_at(frame[:9], kind), expected.conf_int(kind != "mean", 0.1), 1e-8)


def test_tidy_frames():
    frame = policies()
    model = fg.fit(frame, loss="poisson", formula="claims ~ region")
    tidy = (found := fg.summary(model, frame)).to_frame()
    assert tidy.term.tolist() == ["(intercept)", "region=north", "region=south"]
    close(tidy[["exp_low", "exp_high"]], np.exp(found.intervals))
    close(model.to_frame("polars")["exp_coefficient"], np.exp(model.theta))
    classes = fg.fit(frame, "region", "logistic", features="x").to_frame()
    assert classes.output.tolist() == ["east", "north", "south"] * 2


@pytest.mark.parametrize("outputs", [1, 3])
def test_auc_with_ties_and_weights(outputs):
    data = problem("logistic", outputs, columns="independent", weighted=True)
    model = fg.fit(X := data.X.round(), data.y, "logistic")
    chances = model.predict_proba(X)[:, 1 if outputs == 1 else slice(None)]
    expected = roc_auc_score(data.y, chances, sample_weight=data.weights, multi_class="ovr")
    chunks = fg.Chunks([(X[at::2], data.y[at::2], data.weights[at::2]) for at in (0, 1)])
    close(
        [model.score(X, data.y, data.weights, metric="auc"), model.score(chunks, metric="auc")],
        expected,
    )


@pytest.mark.parametrize("class_weight", ["balanced", {"yes": 4}])
def test_class_weights_are_scikit_learn_s(class_weight):
    data = problem("logistic", columns="independent", weighted=True)
    y = np.where(data.y * (data.X[:, 0] > 0), "yes", "no")
    options = {"alpha": 0, "class_weight": class_weight, "solver": "newton-cholesky", "tol": 1e-12}
    expected = LogisticRegression(**options).fit(data.X, y, data.weights)
    for rows in (
        (data.X, y, "logistic", 0, 0, True, data.weights),
        (fg.Chunks([(data.X, y, data.weights)]), None, "logistic"),
    ):
        close((model := fg.fit(*rows, class_weight=class_weight)).coef, expected.coef_[0], 1e-5)
    assert fg.summary(model, data.X, y, weights=data.weights).cov == "robust"
