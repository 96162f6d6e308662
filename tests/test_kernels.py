"""The kernels against plain NumPy, over shapes, dtypes and layouts.

`test_hosts.py` runs this file again with bounds checking, and for a CPU without AVX.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fastgd as fg
from tests.helpers import close, with_ones

ROWS = st.one_of(st.integers(1, 40), st.integers(120, 136), st.integers(250, 290), st.just(2100))
WIDTHS = st.one_of(st.integers(1, 35), st.sampled_from([47, 48, 49, 97, 200, 401]))
#: One case for each compiled variant; the shapes and the views vary within it.
VARIANTS = pytest.mark.parametrize("variant", ["float64 C", "float32 F", "float64 sparse"])
ALL_VARIANTS = pytest.mark.parametrize(
    "variant", ["float64 C", "float64 F", "float32 C", "float32 F", "float64 sparse"]
)


def matrix(rows, columns, variant, padded=False):
    """A matrix in the variant's form, perhaps a view into a larger one, and its plain values."""
    dtype, layout = variant.split()
    values = np.random.default_rng([rows, columns]).standard_normal((rows, columns)).astype(dtype)
    if layout == "sparse":
        values[np.abs(values) < 0.8] = 0
        return sparse.csr_array(values), values.astype(float)
    larger = np.full((rows + 3 * padded, columns + 3 * padded), np.nan, dtype, layout)
    view = larger[padded : padded + rows, padded : padded + columns]
    view[...] = values
    return view, values.astype(float)


def tolerance(variant):
    return {"rtol": 0, "atol": 2e-3 if "32" in variant else 1e-10}


def check_cost_and_gradient(variant, rows, columns, padded=False, weighted=False, outputs=1):
    (X, plain), random = matrix(rows, columns, variant, padded), np.random.default_rng(0)
    y, theta = random.random(rows), random.standard_normal((1 + columns, outputs))
    weights, offset = (random.random(rows) + 0.1, random.random(rows)) if weighted else (None, None)
    shares = np.full(rows, 1 / rows) if weights is None else weights / weights.sum()
    residuals = with_ones(plain) @ theta - (y - (offset if weighted else 0))[:, None]
    cost, gradient = fg.cost_and_gradient(X, y, theta, l2=0.3, weights=weights, offset=offset)
    close(cost, shares @ residuals**2 / 2 + 0.15 * (theta[1:] ** 2).sum(axis=0), 1e-12)
    pull = 0.3 * theta * (np.arange(len(theta)) > 0)[:, None]
    close(gradient, with_ones(plain).T @ (shares[:, None] * residuals) + pull, 1e-11, 1e-12)


@ALL_VARIANTS
def test_every_remainder_of_the_vector_and_the_block(variant):
    for columns in range(1, 35):
        for rows in (*range(1, 34), *range(255, 266)):
            check_cost_and_gradient(variant, rows, columns)


@ALL_VARIANTS
@given(ROWS, WIDTHS, st.booleans(), st.booleans(), st.sampled_from([1, 2]))
def test_cost_and_gradient(variant, rows, columns, padded, weighted, outputs):
    check_cost_and_gradient(variant, rows, columns, padded, weighted, outputs)


@pytest.mark.parametrize("variant", ["float64 C", "float32 F"])
@pytest.mark.parametrize("shape", [(20_011, 5), (9001, 19), (8192, 33), (523, 401)])
@pytest.mark.parametrize("outputs", [1, 3])
def test_rows_that_are_read_in_streams_or_stretches(variant, shape, outputs):
    check_cost_and_gradient(variant, *shape, padded=True, weighted=True, outputs=outputs)
    (X, plain), random = matrix(*shape, variant), np.random.default_rng(2)
    y, (weights, offset) = random.random((shape[0], outputs)), random.random((2, shape[0]))
    close(fg.rmatvec(X, weights.astype(X.dtype)), weights @ plain, **tolerance(variant))
    design, root = with_ones(plain), np.sqrt(weights)[:, None]
    for given_offset in (None, offset):
        known = 0 if given_offset is None else offset[:, None]
        expected = design @ np.linalg.lstsq(design * root, (y - known) * root)[0] + known
        model = fg.fit(X, y, weights=weights, offset=given_offset)
        close(model.predict(X, given_offset), expected.squeeze(), 0, 1e-8)


@VARIANTS
@given(ROWS, WIDTHS, st.booleans(), st.booleans(), st.integers(5, 19))
def test_many_hypotheses(variant, rows, columns, padded, weighted, outputs):
    check_cost_and_gradient(variant, rows, columns, padded, weighted, outputs)


@ALL_VARIANTS
@given(ROWS, WIDTHS, st.booleans())
def test_vector_products(variant, rows, columns, padded):
    A, plain = matrix(rows, columns, variant, padded)
    x, r = np.linspace(-1, 1, columns, dtype=A.dtype), np.linspace(-1, 1, rows, dtype=A.dtype)
    assert fg.matvec(A, x).dtype == fg.rmatvec(A, r).dtype == A.dtype
    close(fg.matvec(A, x), plain @ x, **tolerance(variant))
    close(fg.rmatvec(A, r), r @ plain, **tolerance(variant))


@ALL_VARIANTS
@given(ROWS, WIDTHS, WIDTHS, st.booleans(), st.sampled_from("CF"))
def test_matmul(variant, rows, depth, columns, padded, order):
    A, plain = matrix(rows, depth, variant, padded)
    B, other = matrix(depth, columns, f"{A.dtype} {order}", padded)
    close(fg.matmul(A, B), plain @ other, **tolerance(variant))
    close(fg.matmul(B.T, A.T), other.T @ plain.T, **tolerance(variant))


@ALL_VARIANTS
@given(ROWS, WIDTHS, st.booleans(), st.booleans())
def test_gram(variant, rows, columns, padded, weighted):
    A, plain = matrix(rows, columns, variant, padded)
    weights = np.linspace(-1, 1, rows, dtype=A.dtype) if weighted else None
    result = fg.gram(A, weights)
    assert result.dtype == A.dtype
    assert (result == result.T).all()
    close(result, (plain.T * (weights if weighted else 1)) @ plain, **tolerance(variant))


@given(ROWS, ROWS, st.sampled_from(["float64 C", "float32 C", "float64 F"]), st.booleans())
def test_transpose(rows, columns, variant, padded):
    A, plain = matrix(rows, columns, variant, padded)
    result = fg.linalg.transpose(A)
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, A)
    assert (result == plain.T).all()


@VARIANTS
@given(st.integers(60, 300), st.integers(1, 26), st.booleans())
def test_fit_on_shifted_columns(variant, rows, columns, padded):
    X, plain = matrix(rows, columns, variant, padded)
    y = np.random.default_rng(1).standard_normal(rows)
    model = fg.fit(X, y)
    close(model.predict(X), with_ones(plain) @ np.linalg.lstsq(with_ones(plain), y)[0], 0, 1e-10)


def test_overlapping_stretches_with_an_offset_and_a_shift():
    random = np.random.default_rng(3)
    X, (weights, offset) = random.random((9001, 23)) + 100, random.random((2, 9001))
    y, options = random.poisson(np.exp(offset)), {"weights": weights, "offset": offset}
    by_columns = fg.fit(np.asfortranarray(X), y, "poisson", **options)
    close(by_columns.cost, fg.fit(X, y, "poisson", **options).cost, 1e-10)
    slopes = weights * (np.exp(X @ by_columns.coef + by_columns.intercept + offset) - y)
    close(slopes @ (X - 100) / len(X), np.zeros(23), 0, 1e-5)
