import numpy as np
import pytest
from scipy import sparse

import fastgd as fg
from fastgd import linalg
from tests.helpers import close

A, B, C = np.random.default_rng(0).standard_normal((3, 30, 30))


def test_textbook_examples():
    assert fg.matvec([[1, 3], [4, 0], [2, 1]], [1, 5]).tolist() == [16, 4, 7]
    assert fg.matmul([[1, 3, 2], [4, 0, 1]], [[1, 3], [0, 1], [5, 2]]).tolist() == [
        [11, 10],
        [9, 14],
    ]
    close(linalg.combine([3, 1, -1 / 3], [[1, 4, 2], [0, 0, 5], [3, 0, 2]]), [2, 12, 10 + 1 / 3])
    sizes = [2104, 1416, 1534, 852]
    assert fg.predict(sizes, [-40, 0.25]).tolist() == [486, 314, 343.5, 173]
    prices = [[486, 410.4, 691.6], [314, 341.6, 416.4], [343.5, 353.4, 463.6], [173, 285.2, 190.8]]
    close(fg.predict(sizes, [[-40, 200, -150], [0.25, 0.1, 0.4]]), prices)


def test_laws_of_products():
    close(fg.matmul(fg.matmul(A, B), C), fg.matmul(A, fg.matmul(B, C)), atol=1e-11)
    assert not np.allclose(fg.matmul(A, B), fg.matmul(B, A))
    assert (fg.matmul(A, linalg.identity(30)) == A).all()
    close(fg.matmul(A, linalg.inverse(A)), np.eye(30), atol=1e-11)
    close(linalg.transpose(fg.matmul(A, B)), fg.matmul(B.T, A.T), atol=1e-12)


def test_add_scale_and_combine():
    assert (linalg.add(A, B.T) == A + B.T).all()
    assert (linalg.scale(A[::2], 3) == 3 * A[::2]).all()
    assert linalg.scale(A.astype("f4"), 0.5).dtype == np.float32
    with pytest.raises(ValueError, match=r"\(30, 30\), \(30,\)"):
        linalg.add(A, B[0])
    with pytest.raises(ValueError, match="one coefficient for each"):
        linalg.combine([1], [A, B])


@pytest.mark.parametrize("shape", [(3000, 700, 5), (4, 90_000, 7), (6, 300, 9000), (500, 500, 500)])
def test_products_that_are_shared_between_threads(shape):
    random = np.random.default_rng(0)
    left, right = random.random(shape[:2]), random.random(shape[1:])
    close(fg.matmul(left, right), left @ right, 1e-12)
    close(fg.matvec(left, right[:, 0]), left @ right[:, 0], 1e-12)
    assert (linalg.transpose(right) == right.T).all()


def test_inverse_refuses_only_what_has_none():
    with pytest.raises(ValueError, match=r"square.*\(2, 3\)"):
        linalg.inverse(np.ones((2, 3)))
    for singular in ([[1, 2], [2, 4]], np.arange(1, 10).reshape(3, 3) / 10, np.zeros((2, 2))):
        with pytest.raises(ValueError, match="singular"):
            linalg.inverse(singular)
    close(linalg.inverse([[1e-20, 2e-20], [3e5, 4e5]]), [[-2e20, 1e-5], [1.5e20, -0.5e-5]])


def test_out():
    out = np.empty((30, 60))[:, ::2]
    assert fg.matmul(A, B, out=out) is out
    close(out, A @ B, atol=1e-12)
    with pytest.raises(ValueError, match=r"out has shape \(3,\)"):
        fg.matvec(A, B[0], out=np.empty(3))
    with pytest.raises(ValueError, match="float32"):
        fg.rmatvec(A, B[0], out=np.empty(30, "f4"))
    with pytest.raises(ValueError, match="overlaps A"):
        fg.matvec(A, B[0], out=A[:, 3])
    with pytest.raises(ValueError, match=r"\(30, 30\) and x has shape \(4,\)"):
        fg.matvec(A, np.ones(4))


@pytest.mark.parametrize(
    "shapes",
    [
        ((0, 3), (3, 2)),
        ((2, 0), (0, 3)),
        ((2, 3), (3, 0)),
        ((3,), (3,)),
        ((3,), (3, 2)),
        ((1, 3), (3, 2)),
    ],
)
def test_empty_matrices_and_vectors(shapes):
    left, right = (np.arange(np.prod(shape), dtype=float).reshape(shape) for shape in shapes)
    np.testing.assert_array_equal(fg.matmul(left, right), left @ right, strict=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("columns", [1, 3, 11])
def test_nan_and_infinity_spread_as_in_numpy(order, columns):
    M = np.ones((21, columns), order=order)
    M[2, 0], M[-1, -1] = np.nan if columns > 1 else np.inf, np.inf
    for ours, other in (fg.matmul(M, M.T), M.T), (fg.matvec(M, M[0])[:, None], M[:1].T):
        np.testing.assert_array_equal(ours, (M[:, :, None] * other).sum(axis=1))
    np.testing.assert_array_equal(fg.rmatvec(M, np.ones(21)), M.sum(axis=0))
    np.testing.assert_array_equal(fg.gram(M), (M[:, :, None] * M[:, None]).sum(axis=0))


def test_integers_keep_their_digits():
    assert fg.matvec([[2**53, 1]], [1, 1]).tolist() == [2**53 + 1]
    assert fg.gram(np.full((4, 1), 100, np.int8)).tolist() == [[40_000]]
    assert linalg.add([2**62], [1]).tolist() == [2**62 + 1]
    assert linalg.transpose(np.array([[2**63 - 1, -1]])).tolist() == [[2**63 - 1], [-1]]
    for overflowing in (lambda: fg.matmul([[2**62]], [[4]]), lambda: linalg.scale([2**62], 2)):
        with pytest.raises(OverflowError, match="int64"):
            overflowing()


@pytest.mark.parametrize(
    "kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_array]
)
def test_sparse_operands(kind):
    S = kind(A[:, :20] * (A[:, :20] > 0))
    close(fg.matmul(S, B[:20]), S @ B[:20], atol=1e-12)
    close(fg.matmul(B, S), B @ S, atol=1e-12)
    close(fg.rmatvec(S, B[0]), S.T @ B[0], atol=1e-12)


def test_a_huge_gram_matrix_is_refused():
    with pytest.raises(ValueError, match="limit of 32,768"):
        fg.gram(sparse.csr_array((3, 1_000_000)))
