"""Objective, the public kernels and a user's own loss."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numba
import numpy as np
import pytest
from scipy import optimize, sparse

import fastgd as fg
from tests.helpers import close, problem, with_ones


@pytest.mark.parametrize("method", ["L-BFGS-B", "Newton-CG", "trust-exact"])
@pytest.mark.parametrize(("loss", "outputs"), [("squared", 1), ("logistic", 3)])
def test_objective_drives_scipy(method, loss, outputs):
    data = problem(loss, outputs, columns="independent", l2=0.01)
    objective = fg.Objective(data.X, data.y, **data.options)
    second = {
        "Newton-CG": {"hessp": objective.hessian_product},
        "trust-exact": {"hess": objective.hessian},
    }
    result = optimize.minimize(
        objective, np.zeros(objective.size), jac=True, method=method, **second.get(method, {})
    )
    close(result.fun, data.fit().cost, 1e-7)


@pytest.mark.parametrize("rows", [100, 200_000])
def test_objective_pickles_and_serves_many_threads(rows):
    data = problem(rows=rows)
    objective = pickle.loads(pickle.dumps(fg.Objective(data.X, data.y)))
    thetas = np.random.default_rng(0).random((40, 5))
    with ThreadPoolExecutor(4) as pool:
        gradients = [gradient for _, gradient in pool.map(objective, thetas)]
    A = with_ones(data.X)
    close(gradients, (thetas @ A.T - data.y) @ A / rows)


def test_objective_checks_its_arguments():
    with pytest.raises(ValueError, match="l1"):
        fg.Objective([1, 2], [1, 2], l1=0.1)
    with pytest.raises(ValueError, match="row 1, column 0"):
        fg.Objective([1, np.nan], [1, 2])
    with pytest.raises(ValueError, match="needs 2 rows"):
        fg.Objective([1, 2], [1, 2])(np.zeros(3))
    with pytest.raises(ValueError, match=r"theta\[1\] is nan"):
        fg.Objective([1, 2], [1, 2])(np.array([0, np.nan]))


@pytest.mark.slow
def test_kernels_inside_prange():
    least_squares, matvec, logistic = (
        fg.kernels.least_squares,
        fg.kernels.matvec,
        fg.kernels.for_loss("logistic"),
    )

    @numba.njit(parallel=True)
    def each_group(X, y):
        fitted, costs = np.empty(y.shape), np.empty(len(y))
        for group in numba.prange(len(X)):
            theta = least_squares(X[group], y[group])
            fitted[group] = theta[0] + matvec(X[group], theta[1:])
            costs[group] = logistic(X[group], y[group], theta)[0]
        return fitted, costs

    random = np.random.default_rng(0)
    X, y = random.random((20, 30, 3)) + 100, random.integers(2, size=(20, 30)).astype(float)
    fitted, costs = each_group(X, y)
    close(
        fitted,
        [with_ones(A) @ np.linalg.lstsq(with_ones(A), b)[0] for A, b in zip(X, y, strict=True)],
        atol=1e-8,
    )
    close(costs, (np.logaddexp(0, fitted) - y * fitted).mean(axis=1))


def test_kernels_check_shapes_and_take_any_layout():
    A, B = np.random.default_rng(0).random((2, 9, 9))
    close(fg.kernels.matmul(A[::2], B.T), A[::2] @ B.T)
    cost, gradient = fg.kernels.cost_and_gradient(A, B[0], np.zeros(10))
    close([cost, *gradient], [B[0] @ B[0] / 18, *(-B[0] @ with_ones(A) / 9)])
    with pytest.raises(ValueError, match="one row for each column"):
        fg.kernels.matmul(A[::2], B[:4].copy().T.copy().T)
    with pytest.raises(ValueError, match="theta"):
        fg.kernels.cost_and_gradient(A, B[0], np.zeros(9))


def pseudo_huber(y, z, delta):
    root = np.sqrt(1 + ((z - y) / delta) ** 2)
    return delta**2 * (root - 1), (z - y) / root, 1 / root**3


OWN = fg.Loss(pseudo_huber, parameter=0.5)


@pytest.mark.parametrize("solver", [None, fg.GradientDescent(), fg.SGD()])
@pytest.mark.parametrize("kind", ["array", "sparse", "chunks", "dask"])
def test_an_own_loss_with_every_solver_and_kind_of_data(solver, kind):
    data = problem(columns="independent")
    X, y = data.X, data.y
    given = {
        "array": (X, y),
        "sparse": (sparse.csr_array(X), y),
        "chunks": (fg.Chunks([(X, y)]),),
        "dask": (da.from_array(X, (200, 4)), y),
    }
    best = optimize.minimize(
        lambda theta: pseudo_huber(y, with_ones(X) @ theta, 0.5)[0].mean(), np.zeros(5), tol=1e-9
    )
    close(fg.fit(*given[kind], loss=OWN, solver=solver).cost, best.fun, 1e-6)


def test_saving_a_model_with_an_own_loss(tmp_path):
    data = problem()
    model = fg.fit(data.X, data.y, OWN)
    model.save(path := tmp_path / "model.json")
    assert (fg.load(path).predict(data.X) == model.predict(data.X)).all()
    with pytest.raises(ValueError, match="loss="):
        fg.load(path).score(data.X, data.y, metric="loss")
    for whole in fg.load(path, OWN), pickle.loads(pickle.dumps(model)):
        close(whole.score(data.X, data.y, metric="loss"), model.cost)


def test_a_formula_that_cannot_be_compiled():
    with pytest.raises(TypeError, match="three numbers"):
        fg.fit([1, 2], [1, 2], fg.Loss(lambda y, z: z - y))
