"""Containers of the same numbers, and bad input."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastgd as fg
from tests.helpers import close, problem, same_fit

DATA = problem()
X, Y = np.round(DATA.X * 8), DATA.y


def unaligned(array):
    view = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
    view[...] = array
    return view


def with_long_indices(array):
    matrix = sparse.csr_array(array)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def stored_twice(array):
    half = sparse.csr_array(array / 2)
    parts = np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr
    return sparse.csr_array(parts, shape=array.shape)


CONTAINERS = {
    "lists": np.ndarray.tolist,
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "big-endian": lambda a: a.astype(">f8"),
    "unaligned": unaligned,
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "integers": lambda a: a.astype(np.int32),
    "objects": lambda a: a.astype(object),
    "unmasked": np.ma.masked_invalid,
    "frame": pd.DataFrame,
    "frame without a copy": lambda a: pd.DataFrame(a, copy=False),
    "CSR": sparse.csr_matrix,
    "CSR, 64-bit": with_long_indices,
    "CSR of integers": lambda a: sparse.csr_array(a.astype(int)),
    "CSR with repeats": stored_twice,
    "CSC": sparse.csc_array,
    "COO": sparse.coo_array,
}


def contents(value):
    parts = (
        [value.data, value.indices]
        if hasattr(value, "indices")
        else [value.data if sparse.issparse(value) else value]
    )
    return [np.asarray(part).tobytes() for part in parts]


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("loss", ["squared", fg.Huber(1.0)])
def test_every_container_gives_the_same_fit_and_is_unchanged(name, loss):
    given, y, expected = CONTAINERS[name](X.copy()), unaligned(Y), fg.fit(X, Y, loss)
    before = contents(given)
    model = fg.fit(given, y, loss)
    same_fit(model, expected, 1e-8)
    close(expected.predict(given), model.predict(X), atol=1e-8)
    assert contents(given) == before
    assert (y == Y).all()
    assert y.flags.writeable


@pytest.mark.slow
def test_more_than_two_billion_cells_in_a_mapped_file(tmp_path):
    cells = np.memmap(tmp_path / "cells", np.float32, "w+", shape=(2**21 + 1, 2**10))
    cells[-1, -1] = 5
    assert np.flatnonzero(fg.predict(cells, np.ones(2**10), intercept=False)).tolist() == [2**21]


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("argument", ["X", "y", "weights", "offset"])
@pytest.mark.parametrize("row", [0, 200, 399])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_cell_that_is_not_finite_is_named(loss, argument, row, value):
    arguments = {"X": X.copy(), "y": np.abs(Y), "weights": np.ones(400), "offset": np.zeros(400)}
    arguments[argument][(row, 2) if argument == "X" else row] = value
    place = f"{argument} has .* at row {row}" + ", column 2" * (argument == "X")
    with pytest.raises(ValueError, match=place):
        fg.fit(**arguments, loss=loss)
    with pytest.raises(ValueError, match=place):
        fg.cost(**arguments, theta=np.zeros(5), loss=loss)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_nan_in_the_sample_or_outside_it_is_named(storage):
    data = problem("logistic", rows=40_000)
    for row in range(20_000, 20_004):
        spoiled = data.X.copy()
        spoiled[row, 1] = np.nan
        with pytest.raises(ValueError, match=f"row {row}, column 1"):
            fg.fit(storage(spoiled), data.y, "logistic")
    with pytest.raises(ValueError, match=f"row {row}, column 1"):
        data.fit().predict(storage(spoiled))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": np.ma.masked_equal(X, X[7, 1])}, ValueError, "X has a masked value at row"),
        ({"X": np.empty((0, 3)), "y": []}, ValueError, "no rows"),
        ({"X": X[:, :, None]}, ValueError, r"\(400, 4, 1\)"),
        ({"X": X + 0j}, TypeError, "real numbers"),
        ({"X": [[1, 2], [3]], "y": [1, 2]}, ValueError, "not rectangular"),
        ({"X": [[1], [None]], "y": [1, 2]}, ValueError, "None.*row 1, column 0"),
        ({"y": Y[:-1]}, ValueError, r"\(399,\), but X has 400 rows"),
        ({"y": None}, TypeError, "y is missing"),
        ({"y": "price"}, TypeError, "not a data frame"),
        ({"y": ["a", "b"] * 200}, TypeError, "logistic"),
        ({"weights": np.zeros(400)}, ValueError, "all zero"),
        ({"weights": 1 - 2 * np.eye(400)[3]}, ValueError, "negative.*row 3"),
        ({"weights": np.ones(3)}, ValueError, "weights has shape"),
        ({"l2": -1}, ValueError, "l2"),
        ({"l1": [1, 2]}, ValueError, "l1 has shape"),
        ({"loss": "hinge"}, ValueError, "'squared'"),
        ({"solver": "sgd"}, TypeError, "solver"),
        ({"start": np.zeros(4)}, ValueError, "column of ones.*intercept=False"),
        ({"start": [np.nan] * 5}, ValueError, r"start\[0\]"),
        ({"tol": 0}, ValueError, "tol"),
        ({"intercept": "no"}, TypeError, "intercept"),
        ({"weight": 1}, TypeError, "Did you mean 'weights'"),
        ({"missing": "drop"}, TypeError, "data frames and files"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        fg.fit(**{"X": X, "y": Y} | arguments)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("part", "value"), [("indices", 10**6), ("indices", -1), ("indptr", 10**6)]
)
def test_a_damaged_sparse_matrix_is_never_read(kind, part, value):
    damaged = kind(X)
    getattr(damaged, part)[2] = value
    for call in (
        lambda: fg.fit(damaged, Y),
        lambda: fg.matvec(damaged, np.ones(4)),
        lambda: fg.gram(damaged),
    ):
        with pytest.raises(ValueError, match="damaged sparse matrix"):
            call()


def test_sparse_columns_that_are_mostly_empty_or_far_off_centre():
    x = np.arange(100) % 10 == 0
    close(fg.fit(sparse.csr_array(x[:, None]), 150 + 5 * x).theta, [150, 5], 1e-13)
    both = np.column_stack([x, 1.7e15 + 1e3 * np.arange(100)])
    y = 5 * x + np.arange(100)
    close(fg.fit(sparse.csr_array(both), y).predict(sparse.csr_array(both)), y, 0, 1e-11)


def test_requests_that_cannot_fit_are_refused():
    wide = sparse.eye_array(40, 1_000_000, format="csr")
    with pytest.raises(ValueError, match="limit of 20,000"):
        fg.Objective(wide, np.ones(40)).hessian(np.zeros(1_000_001))
    with pytest.raises(ValueError, match="limit of 50,000,000"):
        fg.fit(wide, np.arange(40), "logistic", classes=range(100))
    with pytest.raises(ValueError, match="10,000 different values, the limit"):
        fg.fit(np.zeros(1_000_000), np.arange(1_000_000), "logistic")
