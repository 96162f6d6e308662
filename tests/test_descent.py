"""Textbook and mini-batch descent, and `minimize`."""

import pickle

import numpy as np
import pytest
from scipy import optimize, sparse

import fastgd as fg
from tests.helpers import KINDS, close, problem, with_ones

X3, Y3 = [-1, 0, 1], [-1, 1, 3]


def descend(X, y, rate, steps, **options):
    return fg.fit(X, y, solver=fg.GradientDescent(rate, steps), **options)


def test_the_update_is_simultaneous():
    # At (0, 0) the slopes are -2.5 and -4. With the intercept moved first, the second is -3.625.
    close(descend([1, 2], [2, 3], 0.1, 1).theta, [0.25, 0.4], 1e-15)


def test_a_step_at_the_minimum_changes_nothing():
    assert descend(X3, Y3, 0.5, 3, start=[1, 2]).theta.tolist() == [1, 2]


def test_steps_shrink_at_a_fixed_rate():
    model = descend(X3, Y3, 0.3, 20, record_path=True)
    assert (np.diff(np.linalg.norm(np.diff(model.path, axis=0), axis=1)) < 0).all()
    assert (model.status, model.converged, model.history.shape, model.path.shape) == (
        "steps",
        False,
        (21,),
        (21, 2),
    )


def test_resuming():
    whole, resumed = (
        descend(X3, Y3, 0.5, 10),
        descend(X3, Y3, 0.5, 5, start=descend(X3, Y3, 0.5, 5)),
    )
    close(whole.theta, [1 - 2.0**-10, 2 * (1 - (2 / 3) ** 10)], 1e-15)
    assert (whole.theta == resumed.theta).all()


@pytest.mark.parametrize("noise", [1, 0])
def test_iterates_from_the_gram_matrix_are_those_of_the_loop(noise):
    random = np.random.default_rng(0)
    X = random.standard_normal((20_000, 5)) + 1
    y, theta, costs = X @ np.arange(5) + noise * random.standard_normal(len(X)), np.zeros(6), []
    for _ in range(600):
        residuals = with_ones(X) @ theta - y
        costs.append(residuals @ residuals / (2 * len(y)))
        theta -= 0.2 * residuals @ with_ones(X) / len(y)
    model = descend(X, y, 0.2, 600)
    assert model.passes < 8
    close(model.theta, theta, 1e-9, 1e-13)
    close(model.history[:-1], costs, 1e-9, 1e-20)


@pytest.mark.parametrize("rate", [1e-3, 5.3e-4, 1e200])
def test_divergence(rate):
    x = np.arange(10, 101, 10)
    with pytest.raises(fg.DivergenceError, match=r"below 0\.0005194.*smaller rate") as caught:
        descend(x, 50 + 2 * x, rate, 1000)
    history = pickle.loads(pickle.dumps(caught.value)).history
    assert history[0] == fg.cost(x, 50 + 2 * x, [0, 0])
    assert descend(x, 50 + 2 * x, 5.1e-4, 1000).cost < history[0]


def test_rounding_rises_are_not_divergence():
    data = problem(columns="independent")
    model = descend(data.X, data.y, 1.2, 30_000)
    close(model.cost, data.fit().cost, 1e-13)


@pytest.mark.parametrize("solver", [fg.GradientDescent(30, 50), fg.SGD(8, 5, 30)])
def test_divergence_of_other_losses(solver):
    with pytest.raises(fg.DivergenceError, match="smaller rate"):
        problem("poisson").fit(solver=solver)


def test_small_steps_on_raw_columns_are_not_convergence():
    with pytest.warns(fg.ConvergenceWarning, match="max_steps"):
        model = problem().fit(solver=fg.GradientDescent(), max_steps=2000)
    assert (model.status, len(model.history)) == ("max_steps", 2001)
    assert (np.diff(model.history) <= 1e-12).all()


@pytest.mark.parametrize("solver", [None, fg.GradientDescent(), fg.SGD()])
def test_a_callback_sees_each_step_and_can_stop(solver):
    seen = []
    model = problem("poisson").fit(
        solver=solver, callback=lambda step: seen.append(step) or step.index == 2
    )
    assert model.status == "callback"
    assert [step.cost for step in seen] == model.history[1:].tolist()
    assert (seen[-1].theta == model.theta).all()


@pytest.mark.parametrize(("loss", "outputs"), [*KINDS, ("squared", 2)])
@pytest.mark.parametrize(
    "penalty", [{}, {"l2": 0.05}, {"l1": 0.03, "l2": 0.01}, {"positive": True}]
)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_every_solver_reaches_the_same_optimum(loss, outputs, penalty, storage):
    data = problem(loss, outputs, columns="independent", weighted=True, **penalty)
    data.X, best = storage(data.X), data.fit()
    for solver, tolerance in (fg.GradientDescent(), 1e-10), (fg.SGD(), 1e-6):
        model = data.fit(solver=solver)
        assert model.converged
        close(model.cost, best.cost, tolerance)


@pytest.mark.parametrize(("loss", "outputs"), KINDS)
def test_sgd_defaults_on_raw_sorted_columns(loss, outputs):
    data = problem(loss, outputs, 40_000, hazards=("sorted", "offsets"))
    model = data.fit(solver=fg.SGD(epochs=5))
    assert model.status == "steps"
    assert (np.diff(model.history) <= 1e-12).all()
    close(model.cost, data.fit().cost, 1e-3)


def test_sgd_is_seeded():
    data = problem(rows=5000)
    first, again, other = (data.fit(solver=fg.SGD(32, 1, seed=seed)).theta for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


def test_sgd_with_one_batch_is_batch_descent():
    data = problem(columns="independent", rows=403, l2=0.1, weighted=True)
    close(
        data.fit(solver=fg.SGD(403, 7, 0.2)).theta,
        data.fit(solver=fg.GradientDescent(0.2, 7)).theta,
        1e-12,
    )


def test_sgd_updates_after_each_batch():
    # Identical rows, so the order cannot matter: each of 6 updates halves the residual.
    model = fg.fit(np.ones(6), np.full(6, 8), intercept=False, solver=fg.SGD(1, 1, 0.5))
    close(model.coef, [8 * (1 - 0.5**6)], 1e-15)


@pytest.mark.parametrize("solver", [None, fg.GradientDescent(), fg.GradientDescent(0.02)])
def test_two_starts_end_in_two_local_minima(solver):
    def wells(t):
        return (t**2 - 1) ** 2 + 0.3 * t, 4 * t * (t**2 - 1) + 0.3

    left, _, right = np.sort(np.roots([4, 0, -4, 0.3]))
    results = [fg.minimize(wells, start, solver) for start in (-0.5, 0.5)]
    assert all(result.converged for result in results)
    close([result.theta for result in results], [left, right], 1e-5)


def test_minimize_on_a_curved_valley():
    result = fg.minimize(lambda t: (optimize.rosen(t), optimize.rosen_der(t)), [-1.2, 1, 2])
    assert result.converged
    close(result.theta, 1, 1e-7)


def test_minimize_reports_what_went_wrong():
    with pytest.raises(ValueError, match="SGD"):
        fg.minimize(lambda t: (t @ t, 2 * t), [1.0], fg.SGD())
    with pytest.raises(fg.DivergenceError):
        fg.minimize(lambda t: (t @ t, 2 * t), [1.0], fg.GradientDescent(1.1, 5))
    with pytest.raises(ValueError, match=r"gradient of shape \(2,\)"):
        fg.minimize(lambda t: (t @ t, 1.0), [1.0, 2.0])
    for wrong_or_unbounded in (lambda t: (t @ t, -2 * t)), (lambda t: (t.sum(), np.ones(1))):
        with pytest.warns(fg.ConvergenceWarning):
            assert not fg.minimize(wrong_or_unbounded, [1.0], max_steps=200).converged
