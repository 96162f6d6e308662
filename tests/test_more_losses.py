"""Probit, cloglog, squared hinge, negative binomial and quantiles, against independent fits."""

import dask.array as da
import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, stats
from sklearn.svm import LinearSVC

import fastgd as fg
from bench import tables
from tests.helpers import close, problem, with_ones

EXACT = {
    "probit": lambda y, z: -mpmath.log(mpmath.ncdf((2 * y - 1) * z)),
    "cloglog": lambda y, z: -mpmath.log(-mpmath.expm1(-mpmath.exp(z))) if y else mpmath.exp(z),
}


def exact_negative_binomial(alpha):
    size = 1 / mpmath.mpf(alpha)
    return lambda y, z: (
        (y and y * (mpmath.log(y) - z))
        - (y + size) * mpmath.log((size + y) / (size + mpmath.exp(z)))
    )


@pytest.mark.parametrize(
    ("loss", "exact", "ys", "scores"),
    [
        ("probit", EXACT["probit"], (0, 1), (-30, -8, -1, 0.01, 0.6, 5, 25)),
        ("probit", EXACT["probit"], (1,), (-1e6, -250, -150)),
        ("cloglog", EXACT["cloglog"], (0, 1), (-300, -30, -2, -1, -0.3, 0, 2, 6)),
        *(
            (fg.NegativeBinomial(a), exact_negative_binomial(a), (0, 7, 10**6), (-50, 0.5, 9, 400))
            for a in (1e-9, 0.5, 300)
        ),
    ],
)
def test_the_tails_keep_their_digits(loss, exact, ys, scores):
    for y in ys:
        objective = fg.Objective([[1.0]], [y], loss, intercept=False)
        for z in scores:
            with mpmath.workdps(400):
                expected = mpmath.diffs(lambda at, y=y: exact(y, at), z, 2, h=mpmath.mpf(10) ** -60)
                expected = list(map(float, expected))
            cost, slope = objective([z])
            close([cost, slope[0], objective.hessian([z])[0, 0]], expected, 2e-10)


@pytest.mark.parametrize("loss", ["probit", "cloglog"])
def test_two_classes_match_statsmodels(loss, tmp_path):
    data = problem("logistic", rows=2000)
    link = sm.families.links.Probit() if loss == "probit" else sm.families.links.CLogLog()
    expected = sm.GLM(data.y, with_ones(data.X), sm.families.Binomial(link)).fit(tol=1e-14)
    labels = np.where(data.y, "yes", "no")
    fg.fit(data.X, labels, loss).save(tmp_path / "model.json")
    found = fg.summary(model := fg.load(tmp_path / "model.json"), data.X, labels)
    close(model.theta, expected.params, 1e-6)
    close(model.predict_proba(data.X), np.column_stack([1 - expected.mu, expected.mu]), 1e-5, 1e-9)
    assert np.array_equal(model.predict(data.X) == "yes", expected.mu > 0.5)
    close(found.aic, expected.aic)
    close(found.covariance, np.linalg.inv(-expected.model.hessian(expected.params)), 1e-4)
    with pytest.warns(fg.ConvergenceWarning, match="separation"):
        fg.fit(data.X, data.X[:, 0] > np.median(data.X[:, 0]), loss)
    with pytest.raises(ValueError, match="two classes"):
        fg.fit(data.X, np.arange(2000) % 3, loss)


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_squared_hinge_matches_liblinear(outputs):
    data = problem("logistic", outputs, columns="independent")
    expected = LinearSVC(C=0.1, fit_intercept=False, dual=False, tol=1e-13).fit(data.X, data.y)
    model = fg.fit(data.X, data.y, "squared_hinge", l2=1 / 40, intercept=False)
    close(model.coef.T.reshape(expected.coef_.shape), expected.coef_, 1e-5, 1e-7)
    assert model.score(data.X, data.y) == expected.score(data.X, data.y) and model.gap < 1e-9
    assert fg.fit_cv(data.X, data.y, "squared_hinge", strengths=5).model.converged
    assert fg.fit(data.X, data.X[:, 0] > 0, "squared_hinge").cost < 1e-20


def counts(alpha, rows=3000):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 3))
    return X, random.poisson(np.exp(1 + X @ [0.5, -0.3, 0]) * random.gamma(1 / alpha, alpha, rows))


@pytest.mark.parametrize("alpha", [0.02, 0.7, 20])
def test_the_negative_binomial_matches_statsmodels(alpha, tmp_path):
    X, y = counts(alpha)
    model = fg.fit(X, y, fg.NegativeBinomial())
    start = np.append(model.theta, model.alpha) * 1.001
    expected = sm.NegativeBinomial(y, with_ones(X)).fit(start, "newton", tol=1e-12, disp=0)
    close([*model.theta, model.alpha], expected.params, 1e-6, 1e-8)
    model.save(tmp_path / "model.json")
    close(fg.summary(fg.load(tmp_path / "model.json"), X, y).aic, expected.aic)
    fixed = sm.GLM(y, with_ones(X), sm.families.NegativeBinomial(alpha=model.alpha)).fit()
    close(fg.summary(model, X, y).standard_errors, fixed.bse, 1e-5)
    close(fg.fit(da.from_array(X, (900, -1)), y, fg.NegativeBinomial()).alpha, model.alpha, 1e-6)


def test_without_overdispersion_it_is_poisson_s():
    X, y = counts(1)[0], np.random.default_rng(1).binomial(5, 0.5, 3000)
    model = fg.fit(X, y, fg.NegativeBinomial())
    assert model.alpha == 0
    close(model.theta, fg.fit(X, y, "poisson").theta, 1e-7)


@pytest.mark.parametrize("loss", ["probit", "cloglog", "squared_hinge", fg.NegativeBinomial()])
def test_paths_groups_and_other_solvers_agree(loss):
    X, y = counts(0.7, 600)
    y = y > 2 if isinstance(loss, str) else y
    path = fg.fit_path(X, y, loss, strengths=6, standardize=False)
    expected = fg.fit(sparse.csr_array(X), y, loss, l1=path.strengths[2])
    close(path.costs[2], expected.cost, 1e-6)
    for solver in fg.GradientDescent(), fg.SGD():
        close(fg.fit(X, y, loss, l1=path.strengths[2], solver=solver).cost, expected.cost, 3e-6)
    groups = fg.fit_groups(X, y, np.arange(600) // 300, loss)
    close(groups.model(1).cost, fg.fit(X[300:], y[300:], loss).cost, 1e-6)


def linear_program(X, y, q, weights, l1=0.0, positive=False):
    """The dual, which has a constraint for each column and not for each row."""
    shares, X = weights / weights.sum() * len(y), sparse.csr_array(X)
    limits = X.T if positive else sparse.vstack([X.T, -X.T])
    box, room = np.outer(shares, [q - 1, q]), np.full(limits.shape[0], l1 * len(y))
    return -optimize.linprog(-y, limits, room, np.ones((1, len(y))), [0], box).fun / len(y)


@pytest.mark.parametrize("q", [0.5, 0.03])
@pytest.mark.parametrize("rows", [7, 300, 9000])
@pytest.mark.parametrize("options", [{}, {"l1": 0.02}, {"positive": True}])
@pytest.mark.parametrize("ties", [False, True])
def test_quantiles_equal_a_linear_program(q, rows, options, ties):
    data = problem(rows=rows, columns="independent", weighted=True)
    X, y = (data.X.round(), data.y.round()) if ties else (data.X, data.y * stats.t(2).rvs(rows, 0))
    model = fg.fit(
        np.column_stack([X, X[:, 0]]), y, fg.Quantile(q), weights=data.weights, **options
    )
    close(model.cost, linear_program(X, y, q, data.weights, **options), 1e-9, 1e-13)
    assert model.converged and model.gap < 1e-9
    assert not ((np.abs(model.coef) > 0) & (np.abs(model.coef) < 1e-11)).any() or not options


def test_quantiles_of_categories_streams_and_timestamps(tmp_path):
    frame = tables.synthetic(30_000, "gamma", (3, 140), numbers=2)
    X, y = tables.one_hot(frame, ["f0", "f1"], True), frame.Y.to_numpy()
    expected = sum(linear_program(X, y, q, np.ones(len(y))) for q in (0.25, 0.9))
    frame["x1"] = 1e-2 * frame.x1 + (x0 := 1e6 + frame.x0)
    frame["x0"] = x0
    for data in frame, fg.Chunks([frame[at::3] for at in range(3)]):
        close((model := fg.fit(data, "Y", fg.Quantile([0.25, 0.9]))).cost, expected)
    model.save(tmp_path / "model.json")
    loaded = fg.load(tmp_path / "model.json")
    close(loaded.score(frame, metric="loss"), expected)
    close((y[:, None] < loaded.predict(frame)).mean(axis=0), [0.25, 0.9], 0.02)
    assert 0 < loaded.score(frame) < 1 and "0.25" in repr(loaded)


def test_a_quantile_with_l2_meets_its_optimality_conditions():
    data = problem(columns="independent")
    model = fg.fit(data.X, data.y, fg.Quantile(0.3), l2=0.1)
    residuals, rows = data.y - model.predict(data.X), with_ones(data.X)
    on = np.abs(residuals) < 1e-8
    wanted = 400 * 0.1 * np.append(0, model.coef) - rows[~on].T @ (0.3 - (residuals[~on] < 0))
    assert optimize.lsq_linear(rows[on].T, wanted, (-0.7, 0.3), "bvls").cost < 1e-12
