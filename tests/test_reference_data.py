"""Published values on public data."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression

import fastgd as fg
from tests.helpers import close, with_ones

NIST = [
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    *(f"Wampler{n}" for n in range(1, 6)),
]


def nist(folder, name):
    lines = (folder / "nist" / f"{name}.dat").read_text().splitlines()
    certified = np.array(
        [line.split()[1:] for line in lines[30:60] if re.match(r"\s*B\d+ ", line)], float
    )
    rows = np.array([line.split() for line in lines[60:] if line.strip()], float)
    intercept = not name.startswith("NoInt")
    X = (
        rows[:, 1:]
        if name == "Longley"
        else rows[:, 1:] ** np.arange(1, len(certified) + 1 - intercept)
    )
    return X, rows[:, 0], intercept, certified


@pytest.mark.parametrize("name", NIST)
def test_nist(reference_data, name):
    X, y, intercept, certified = nist(reference_data, name)
    model = fg.fit(X, y, intercept=intercept)
    assert model.converged
    close(model.theta, certified[:, 0], 1e-7 if name == "Filip" else 1e-12)
    errors = fg.summary(model, X, y).standard_errors
    close(
        errors,
        certified[:, 1],
        1e-5 if name == "Filip" else 1e-9,
        atol=1e-8 * (not certified[:, 1].any()),
    )


def course(folder, name):
    rows = np.loadtxt(folder / "course" / f"{name}.txt", delimiter=",")
    return rows[:, :-1], rows[:, -1]


def test_course_linear(reference_data):
    X, y = course(reference_data, "ex1data1")
    close(fg.cost(X, y, [[0, -1], [0, 2]]), [32.0727338775, 54.2424550820], 1e-11)
    close(
        fg.fit(X, y, solver=fg.GradientDescent(0.01, 1500)).theta,
        [-3.6302914394, 1.1663623503],
        1e-10,
    )
    close(fg.fit(X, y).theta, [-3.8957808783, 1.1930336442], 1e-10)
    close(
        fg.fit(*course(reference_data, "ex1data2")).theta,
        [89597.9095427976, 139.2106740176, -8738.0191123278],
        1e-11,
    )


def test_course_logistic(reference_data):
    X, y = course(reference_data, "ex2data1")
    cost, gradient = fg.cost_and_gradient(X, y, np.zeros(3), "logistic")
    close([cost, *gradient], [0.6931471806, -0.1, -12.0092165893, -11.2628422055], 1e-10)
    model = fg.fit(X, y, "logistic")
    close([*model.theta, model.cost], [-25.1613335666, 0.2062317133, 0.2014716004, 0.2034977016])
    assert model.score(X, y) == 0.89
    X, y = course(reference_data, "ex2data2")
    X = np.column_stack(
        [X[:, 0] ** (n - k) * X[:, 1] ** k for n in range(1, 7) for k in range(n + 1)]
    )
    model = fg.fit(X, y, "logistic", l2=1 / 118)
    close([model.cost, model.score(X, y)], [0.5290027297, 98 / 118])


def agrees_with_scikit_learn(X, y, l2):
    model = fg.fit(X, y, "logistic", l2=l2)
    peer = LogisticRegression(alpha=l2 * len(y), solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert model.converged
    close(model.predict_proba(X), peer.predict_proba(X), 0, 1e-5)


def test_wdbc(reference_data):
    table = pd.read_csv(reference_data / "real" / "wdbc.data", header=None)
    X, y = table.iloc[:, 2:].to_numpy(), table[1].to_numpy()
    agrees_with_scikit_learn(X, y, 1e-3)
    with pytest.warns(fg.ConvergenceWarning, match="separation"):
        assert fg.fit(X, y, "logistic").score(X, y) == 1


def test_a9a(reference_data):
    X, y = load_svmlight_file(str(reference_data / "real" / "a9a"))
    agrees_with_scikit_learn(X, y, 1e-4)
    with pytest.warns(fg.ConvergenceWarning, match="separation"):
        assert fg.fit(X, y, "logistic").status == "separation"


@pytest.mark.parametrize("colour", ["red", "white"])
def test_wine(reference_data, colour):
    table = pd.read_csv(reference_data / "real" / f"winequality-{colour}.csv", sep=";")
    agrees_with_scikit_learn(table.iloc[:, :-1].to_numpy(), table.quality.to_numpy(), 1e-4)


def test_bicycle_counts(reference_data):
    path, features = reference_data / "real" / "hour.csv", ["yr", "hr", "temp", "hum", "windspeed"]
    table, model = pd.read_csv(path), fg.fit(path, "cnt", "poisson", features=features)
    peer = sm.GLM(table.cnt, with_ones(table[features]), sm.families.Poisson()).fit(
        tol=1e-13, cov_type="HC0"
    )
    close(model.theta, peer.params, 1e-7)
    robust, trusting = (fg.summary(model, path, cov=cov).standard_errors for cov in (None, "model"))
    close(robust, peer.bse, 1e-6)
    assert (robust > 7 * trusting).all()


def test_real_files_as_they_are(reference_data):
    real = reference_data / "real"
    with pytest.raises(ValueError, match=r"row 290, column 'total_bedrooms'.*missing=\"drop\""):
        fg.fit(real / "housing.csv", "median_house_value")
    model = fg.fit(real / "housing.csv", "median_house_value", missing="drop")
    table = pd.get_dummies(pd.read_csv(real / "housing.csv").dropna(), drop_first=True, dtype=float)
    y = table.pop("median_house_value")
    assert model.rows_dropped == 207
    close(model.theta, sm.OLS(y, with_ones(table)).fit().params, 1e-7)
    with pytest.raises(ValueError, match="'dteday' holds dates"):
        fg.fit(real / "hour.csv", "cnt")
    assert fg.fit(real / "winequality-red.csv", "quality").feature_names[0] == "fixed acidity"
    assert fg.fit(real / "wdbc.data", 1, "logistic", l2=1e-3, exclude=[0]).classes.tolist() == [
        "B",
        "M",
    ]
    close(
        fg.fit(reference_data / "course" / "ex1data1.txt", -1).theta, [-3.8957808783, 1.1930336442]
    )
    for name in ("a9a", "auto-mpg.data"):
        with pytest.raises(ValueError, match="delimited table"):
            fg.fit(real / name, 0)
