import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import metrics

import fastgd as fg
from bench import reference
from tests.helpers import KINDS, close, problem, same_fit, with_ones


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("exp", np.append(np.linspace(-708, 709, 701), np.linspace(-1, 1, 301))),
        ("log", np.append(np.geomspace(1e-320, 1e308, 701), np.linspace(0.5, 2, 300))),
    ],
)
def test_exp_and_log_are_within_two_units_in_the_last_place(name, points):
    with mpmath.workdps(40):
        for x in points:
            exact = getattr(mpmath, name)(mpmath.mpf(x))
            assert abs(getattr(fg.kernels, name)(x) - exact) <= 2 * np.spacing(abs(float(exact)))


def test_exp_and_log_at_their_limits():
    edges = [-np.inf, -800.0, -1.0, 0.0, 1.0, 800.0, np.inf, np.nan]
    with np.errstate(all="ignore"):
        close([fg.kernels.exp(x) for x in edges], np.exp(edges), 1e-15)
        close([fg.kernels.log(x) for x in edges], np.log(edges), 1e-15)


@pytest.mark.parametrize(
    ("loss", "outputs"), [*KINDS, ("logistic", 7), ("squared", 2), ("poisson", 2)]
)
@pytest.mark.parametrize("intercept", [True, False])
def test_value_slope_and_curvature(loss, outputs, intercept):
    data = problem(
        loss,
        outputs,
        60,
        3,
        columns="independent",
        weighted=True,
        l2=0.1,
        intercept=intercept,
        hazards=("exposure",),
    )
    objective = fg.Objective(data.X, data.y, **data.options)
    theta, v = np.random.default_rng(0).normal(0, 0.4, (2, objective.size))
    whole = np.vstack([np.zeros((1 - intercept, outputs)), theta.reshape(-1, outputs)])
    cost, gradient = objective(theta)
    close(cost, float(reference.Reference(data).cost(whole)), 1e-13)
    pairs = [
        (objective(theta + step), objective(theta - step)) for step in 1e-6 * np.eye(len(theta))
    ]
    close(gradient, [(up[0] - down[0]) / 2e-6 for up, down in pairs], 1e-6, 1e-8)
    hessian = np.array([(up[1] - down[1]) / 2e-6 for up, down in pairs])
    close(objective.hessian(theta), hessian, 1e-6, 1e-8)
    close(objective.hessian_product(theta, v), hessian @ v, 1e-6, 1e-8)


@pytest.mark.parametrize("power", [-1, 0, 1, 1.2, 2, 3])
def test_tweedie_is_half_the_deviance(power):
    x, y = np.linspace(-1, 1, 9), np.arange(9) + (power >= 2) - 2.0 * (power <= 0)
    expected = metrics.mean_tweedie_deviance(y, np.exp(0.5 + x), power=power) / 2
    close(
        fg.cost(x, y, [0.5, 1], fg.Tweedie(power)),
        expected,
        1e-13,
    )


def test_logistic_at_extreme_scores():
    x, options = [-800, -40, 40, 800], {"loss": "logistic", "intercept": False}
    close(fg.cost(x, [0, 0, 1, 1], [1], **options), np.exp(-40) / 2, 1e-14)
    close(np.hstack(fg.cost_and_gradient(x, [1, 1, 0, 0], [1], **options)), [420, 420], 1e-15)
    close(fg.cost([1, 2], [1, 1], [0], **options), np.log(2), 1e-15)


def test_known_optima():
    model = fg.fit([10000] * 4 + [10001] * 4, [1, 0, 0, 0, 1, 1, 1, 0], "logistic")
    close([*model.coef, model.cost], [2 * np.log(3), 0.5623351446188083])
    close(
        fg.fit([0, 0, 3000, 3000], [1, 3, 150, 250], "poisson").theta,
        [np.log(2), np.log(100) / 3000],
    )
    close(fg.fit([-2, -1, 1, 2], [0, 0, 1, 1], "logistic", l2=0.1).coef, [1.4578357], 1e-7)


@pytest.mark.parametrize("rows", [1000, 50_000])
def test_one_correctly_labelled_outlier(rows):
    random = np.random.default_rng(0)
    x = random.standard_normal(rows)
    y = 2 * x + random.logistic(size=rows) > 0
    model = fg.fit(np.append(x, 1e12), np.append(y, True), "logistic")
    assert model.converged
    close(model.coef, fg.fit(x, y, "logistic").coef, 1e-4)


def test_separation():
    with pytest.warns(fg.ConvergenceWarning, match="separation.*column 0.*l2"):
        model = fg.fit([-2, -1, 1, 2], [0, 0, 1, 1], "logistic")
    assert (model.status, model.converged) == ("separation", False)
    assert np.isfinite(model.theta).all()


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("rows", [500, 40_000])
def test_a_level_with_no_events_leaves_the_rest_converged(loss, rows):
    data, level = problem(loss, rows=rows), np.arange(rows) % 100 == 7
    with pytest.warns(fg.ConvergenceWarning, match="along column 4,"):
        model = fg.fit(np.column_stack([data.X, level]), data.y * ~level, loss)
    close(model.theta[:5], fg.fit(data.X[~level], data.y[~level], loss).theta, 1e-4)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, -1, 2, 3], "at least 0.*row 1"),
        ("gamma", [1, 2, 0, 3], "above 0.*row 2"),
        (fg.Tweedie(1.5), [1, 2, 3, -3], "row 3"),
        ("binomial", [0, 0.5, 1, 2], "at most 1"),
        ("logistic", [1, 1, 1, 1], "one class"),
        ("logistic", [0.1, 0.7, 0.2, 0.9], "continuous"),
        ("logistic", [0, 1, np.nan, 1], "row 2"),
        ("logistic", ["a", "b", None, "a"], "missing label.*row 2"),
    ],
)
def test_targets_outside_the_range(loss, y, message):
    with pytest.raises(ValueError, match=message):
        fg.fit([1, 2, 3, 4], y, loss)


@pytest.mark.parametrize(
    "labels", [[False, True], [-1, 1], [0.5, 2.5], ["no", "yes"], ["a", "b", "c"], [3, 10, 20]]
)
def test_any_labels(labels):
    data = problem("logistic", 1 if len(labels) == 2 else 3)
    y, expected = np.array(labels)[data.y.astype(int)], data.fit()
    model = fg.fit(data.X, y, "logistic")
    same_fit(model, expected)
    chances = model.predict_proba(data.X)
    assert model.classes.tolist() == labels
    assert (model.predict(data.X) == model.classes[chances.argmax(axis=1)]).all()
    close(model.score(data.X, y), np.mean(y == model.predict(data.X)))
    close(
        model.score(data.X, y, metric="loss"),
        -np.log(chances[np.arange(400), data.y.astype(int)]).mean(),
    )
    if len(labels) > 2:
        close(model.intercept.sum(), 0, atol=1e-12)
    with pytest.raises(ValueError, match="the classes are"):
        fg.fit(data.X, y, "logistic", classes=[labels[0], "z" if labels[0] in ("no", "a") else 99])


@pytest.mark.parametrize(
    ("loss", "family"),
    [
        ("squared", sm.families.Gaussian()),
        ("binomial", sm.families.Binomial()),
        ("poisson", sm.families.Poisson()),
        ("gamma", sm.families.Gamma(sm.families.links.Log())),
        ("tweedie", sm.families.Tweedie(var_power=1.5)),
    ],
)
def test_fits_scores_and_errors_agree_with_statsmodels(loss, family):
    data = problem(loss, weighted=True, hazards=() if loss == "squared" else ("exposure",))
    rows, model = {"weights": data.weights, "offset": data.offset}, data.fit()
    peer = sm.GLM(data.y, with_ones(data.X), family, offset=data.offset, var_weights=data.weights)
    for cov, cov_type in ("model", "nonrobust"), ("robust", "HC0"):
        result, summary = (
            peer.fit(tol=1e-14, cov_type=cov_type, use_t=(loss, cov) == ("squared", "model")),
            fg.summary(model, data.X, data.y, cov, **rows),
        )
        close(summary.standard_errors, result.bse, 1e-6)
        close(summary.p_values, result.pvalues, 1e-4, 1e-30)
        close(summary.intervals, result.conf_int(), 1e-5)
    close(model.theta, result.params, 1e-6)
    close(summary.dispersion, result.pearson_chi2 / result.df_resid, 1e-6)
    null = sm.GLM(data.y, np.ones(400), family, offset=data.offset, var_weights=data.weights).fit(
        tol=1e-14
    )
    close(model.score(data.X, data.y, **rows), 1 - result.deviance / null.deviance, 1e-7)


def test_errors_of_three_classes_and_of_two_targets():
    data = problem("logistic", 3)
    peer = sm.MNLogit(data.y, with_ones(data.X)).fit(disp=0, tol=1e-12)
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(5))
    expected = (
        np.sqrt(np.diag(centring @ np.asarray(peer.cov_params()) @ centring.T)).reshape(3, 5).T
    )
    close(fg.summary(data.fit(), data.X, data.y).standard_errors, expected, 1e-6)
    data = problem(outputs=2)
    expected = np.column_stack(
        [sm.OLS(y, with_ones(data.X)).fit(cov_type="HC0").bse for y in data.y.T]
    )
    close(fg.summary(data.fit(), data.X, data.y, "robust").standard_errors, expected, 1e-8)


def test_summary_refuses_where_it_would_mislead():
    data = problem()
    X, y = data.X, data.y
    for model, rows, message in [
        (fg.fit(X, y, l2=0.1), (X, y), "biased"),
        (fg.fit(X, y), (X[:100], y[:100]), "not at the optimum"),
        (fg.fit(X[:, [0, 1, 1]], y), (X[:, [0, 1, 1]], y), "'x1', 'x2' are constant or collinear"),
        (fg.fit(X[:5], y[:5]), (X[:5], y[:5]), "too few"),
        (fg.fit(X, y, fg.Huber(1)), (X, y, "model"), "no likelihood"),
    ]:
        with pytest.raises(ValueError, match=message):
            fg.summary(model, *rows)
