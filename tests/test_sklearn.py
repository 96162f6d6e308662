import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastgd.sklearn
from fastgd.sklearn import base
from tests.helpers import close, problem

TIGHT = {"tol": 1e-12, "max_iter": 100_000}
NEWTON = TIGHT | {"solver": "newton-cholesky"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", fastgd.sklearn.__all__)
def test_check_estimator(name):
    options = {"cv": 3} if "CV" in name else {"n_clusters": 2} if name == "KMeans" else {}
    results = check_estimator(getattr(fastgd.sklearn, name)(**options), on_fail=None)
    failed = {own["check_name"]: own["exception"] for own in results if own["status"] == "failed"}
    # As in scikit-learn, random starts differ between weighted rows and repeated ones.
    excused = "sample_weight_equivalence" if name == "KMeans" else "nothing"
    assert len(results) > 40 and not {n: own for n, own in failed.items() if excused not in n}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "loss", "outputs", "parameters", "tight"),
    [
        ("LinearRegression", "squared", 1, {}, {}),
        ("LinearRegression", "squared", 2, {"fit_intercept": False}, {}),
        ("LinearRegression", "squared", 1, {"positive": True}, {}),
        ("Ridge", "squared", 1, {"alpha": 30}, {}),
        ("Ridge", "squared", 2, {"alpha": np.array([1, 90])}, {}),
        ("Lasso", "squared", 1, {"alpha": 0.2}, TIGHT),
        ("ElasticNet", "squared", 2, {"alpha": 0.2, "l1_ratio": 0.3, "positive": True}, TIGHT),
        ("LogisticRegression", "logistic", 1, {"class_weight": {0: 3, 1: 1}}, NEWTON),
        ("LogisticRegression", "logistic", 3, {"C": 0.1, "class_weight": "balanced"}, NEWTON),
        ("LogisticRegression", "logistic", 1, {"C": np.inf, "fit_intercept": False}, NEWTON),
        (
            "LogisticRegression",
            "logistic",
            3,
            {"C": 0.05, "l1_ratio": 0.5, "solver": "saga"},
            TIGHT,
        ),
        ("PoissonRegressor", "poisson", 1, {}, NEWTON),
        ("PoissonRegressor", "poisson", 1, {"alpha": 0.1, "l1_ratio": 0.5}, TIGHT),
        ("GammaRegressor", "gamma", 1, {"alpha": 0.1}, NEWTON),
        ("TweedieRegressor", "squared", 1, {}, NEWTON),
        ("TweedieRegressor", "tweedie", 1, {"power": 1.5}, NEWTON),
        ("TweedieRegressor", "gamma", 1, {"power": 0, "link": "log"}, TIGHT),
        ("TweedieRegressor", "gamma", 1, {"power": 1, "link": "identity", "alpha": 5}, TIGHT),
    ],
)
def test_only_the_import_changes(name, loss, outputs, parameters, tight, weighted):
    data = problem(loss, outputs, columns="independent", weighted=weighted)
    X = pd.DataFrame(data.X, columns=list("abcd"))
    ours = getattr(fastgd.sklearn, name)(**parameters).fit(X, data.y, data.weights)
    theirs = getattr(linear_model, name)(**parameters | tight).fit(X, data.y, data.weights)
    for attribute in (a for a in vars(theirs) if a.endswith("_") and not a.startswith("_")):
        mine, expected = getattr(ours, attribute), getattr(theirs, attribute)
        # Ridge's n_iter_ is None in scikit-learn, which check_estimator allows no one else.
        assert expected is None or np.shape(mine) == np.shape(expected), attribute
        if attribute not in ("n_iter_", "solver_", "feature_names_in_"):
            close(mine, expected, 1e-5, 1e-6)
    method = "predict_proba" if loss == "logistic" else "predict"
    close(getattr(ours, method)(X), getattr(theirs, method)(X), 1e-5, 1e-6)
    close(ours.score(X, data.y), theirs.score(X, data.y), 1e-5)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso"])
def test_a_column_of_targets_keeps_scikit_learns_shapes(name):
    data = problem()
    fits = [
        getattr(module, name)().fit(data.X, data.y[:, None])
        for module in (fastgd.sklearn, linear_model)
    ]
    ours, theirs = (
        (fit.coef_.shape, fit.intercept_.shape, fit.predict(data.X).shape) for fit in fits
    )
    assert ours == theirs


def test_solver_options_cannot_hurt_and_warm_starts_help():
    data = problem("logistic")
    best = fastgd.sklearn.LogisticRegression(warm_start=True).fit(data.X, data.y)
    hobbled = fastgd.sklearn.LogisticRegression(solver="sag", max_iter=1, tol=1).fit(data.X, data.y)
    assert (hobbled.coef_ == best.coef_).all()
    assert best.fit(data.X, data.y).n_iter_ < hobbled.n_iter_


def test_in_a_pipeline_searched_in_parallel_and_pickled():
    data = problem("logistic")
    searches = [
        GridSearchCV(
            make_pipeline(StandardScaler(), estimator),
            {"logisticregression__alpha": [1e3, 1]},
            n_jobs=2,
            cv=2,
        )
        for estimator in (
            fastgd.sklearn.LogisticRegression(),
            linear_model.LogisticRegression(**NEWTON),
        )
    ]
    ours, theirs = (pickle.loads(pickle.dumps(search.fit(data.X, data.y))) for search in searches)
    close(ours.predict_proba(data.X), theirs.predict_proba(data.X), 1e-6)


@pytest.mark.parametrize("shape", [(500, 6), (900, 300), (40, 500)])
@pytest.mark.parametrize("intercept", [True, False])
def test_rank_and_singular_values(shape, intercept):
    data = problem("squared", 1, *shape, columns="independent", weighted=True)
    data.X[:, 1] = data.X[:, 0]
    ours, theirs = (
        module.LinearRegression(fit_intercept=intercept).fit(data.X, data.y, data.weights)
        for module in (fastgd.sklearn, linear_model)
    )
    assert ours.rank_ == theirs.rank_
    close(ours.singular_, theirs.singular_, 1e-8, 1e-9)


def test_parameters_are_checked_again_when_they_change():
    data = problem()
    estimator = fastgd.sklearn.Ridge(1.0).fit(data.X, data.y)
    for wrong in ({"alpha": -1.0}, {"alpha": 1.0, "fit_intercept": 1}):
        with pytest.raises(ValueError, match="parameter of Ridge"):
            estimator.set_params(**wrong).fit(data.X, data.y)


def both(name, X, y, **parameters):
    """Each estimator fitted, with the kinds of warning that it gave; or its kind of error."""
    results = []
    for module, tight in (fastgd.sklearn, {}), (linear_model, TIGHT):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                fitted = getattr(module, name)(**parameters | tight).fit(X, y)
            except (TypeError, ValueError) as error:
                fitted = type(error)
        results.append((fitted, {own.category for own in caught} & {FutureWarning, UserWarning}))
    return results


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted({*fastgd.sklearn.__all__} - {"KMeans"}))
def test_float32_stays_so_where_it_does_in_scikit_learn(name):
    data = problem("logistic", columns="independent", dtype="float32")
    ours, theirs = (
        getattr(own, name)().fit(data.X, data.y + 1) for own in (fastgd.sklearn, linear_model)
    )
    method = "predict_proba" if name.startswith("Logistic") else "predict"
    assert ours.coef_.dtype == theirs.coef_.dtype
    for X in data.X, data.X.astype(float):
        assert getattr(ours, method)(X).dtype == getattr(theirs, method)(X).dtype


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize(
    "parameters",
    [
        {"solver": "liblinear", "C": 0.01},
        {"solver": "liblinear", "intercept_scaling": 3, "class_weight": "balanced"},
        {"alpha": 10.0, "l1_ratio": 1, "solver": "saga"},
        {"alpha": 0},
        {"alpha": 2.0, "C": 3.0},
    ],
    ids=str,
)
def test_no_parameter_of_the_classifier_is_ignored(parameters, classes):
    data = problem("logistic", classes, columns="independent")
    (ours, warned), (theirs, expected) = both(
        "LogisticRegression", data.X + 1, data.y, **parameters
    )
    assert warned == expected
    if isinstance(theirs, type):
        assert ours is theirs
    else:
        close(ours.coef_, theirs.coef_, 1e-4, 1e-6)
        close(ours.predict_proba(data.X), theirs.predict_proba(data.X), 1e-4)


def test_what_only_scikit_learn_allows():
    data = problem("gamma", rows=40, columns="independent")
    (ours, _), (theirs, _) = both("TweedieRegressor", data.X, data.y, power=0.5)
    close(
        [*ours.coef_, ours.score(data.X, data.y)],
        [*theirs.coef_, theirs.score(data.X, data.y)],
        1e-5,
    )
    (ours, warned), (theirs, expected) = both("LogisticRegression", data.X, np.arange(40) % 25)
    assert warned == expected
    close(ours.coef_, theirs.coef_, 1e-4, 1e-5)


def test_the_duality_gap_of_ridge_is_about_zero():
    data = problem(columns="independent")
    assert fastgd.sklearn.ElasticNet(0.1, l1_ratio=0).fit(data.X, data.y).dual_gap_ < 1e-12


@pytest.mark.parametrize("name", ["Lasso", "LogisticRegression"])
def test_a_warm_start_from_coefficients_set_by_hand(name, monkeypatch):
    data, starts, fit = problem("logistic"), [], base.fit_without_warning
    monkeypatch.setattr(
        base, "fit_without_warning", lambda *own: starts.append(own[2].start) or fit(*own)
    )
    estimator = getattr(fastgd.sklearn, name)(warm_start=True)
    estimator.coef_ = np.array([1e-3, 0, 0, 2e-3])
    estimator.fit(data.X, data.y)
    assert starts[0].ravel().tolist() == [0, 1e-3, 0, 0, 2e-3]


def test_callbacks_see_each_step():
    callback = pytest.importorskip("sklearn.callback")
    data, monitor = problem("logistic"), callback.ScoringMonitor(scoring_train="neg_log_loss")
    fitted = fastgd.sklearn.LogisticRegression().set_callbacks(monitor).fit(data.X, data.y)
    assert len(monitor.get_logs().train_scores) == 1 + fitted.n_iter_[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "cv", [4, ShuffleSplit(3, test_size=0.3, random_state=0)], ids=["folds", "splits"]
)
@pytest.mark.parametrize(
    ("name", "loss", "outputs", "parameters", "attributes"),
    [
        ("LassoCV", "squared", 1, {"alphas": 12} | TIGHT, "alphas_ mse_path_"),
        (
            "ElasticNetCV",
            "squared",
            1,
            {"l1_ratio": [0.2, 0.9], "alphas": 6} | TIGHT,
            "alphas_ mse_path_ l1_ratio_",
        ),
        ("RidgeCV", "squared", 1, {"alphas": [300, 1, 20]}, "best_score_"),
        ("RidgeCV", "squared", 2, {"scoring": "neg_mean_absolute_error"}, "best_score_"),
        (
            "LogisticRegressionCV",
            "logistic",
            1,
            {"alphas": 5} | NEWTON,
            "alphas_ scores_ coefs_paths_",
        ),
        (
            "LogisticRegressionCV",
            "logistic",
            3,
            {"scoring": "neg_log_loss", "alphas": [1.0, 30.0], "refit": False} | NEWTON,
            "scores_ C_",
        ),
    ],
)
def test_the_searches_equal_scikit_learn_s(name, loss, outputs, parameters, attributes, cv):
    data = problem(loss, outputs, columns="independent", weighted=True)
    ours, theirs = (
        getattr(own, name)(cv=cv, **parameters).fit(data.X, data.y, sample_weight=data.weights)
        for own in (fastgd.sklearn, linear_model)
    )
    for attribute in "alpha_", "coef_", "intercept_", *attributes.split():
        assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute))
        close(getattr(ours, attribute), getattr(theirs, attribute), 1e-4, 1e-6)
