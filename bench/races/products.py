"""Linear algebra, beside NumPy."""

import functools

import numpy as np

import fastgd as fg
from bench.harness import Contest
from bench.races.common import Goal, Race, close_to, layouts, matrix

VECTORS = Goal("matvec and rmatvec", mean=1.5, least=0.95)
TALL = Goal("matmul, tall", mean=2, least=0.95)
SQUARE = Goal("matmul, square", least=0.9)
GRAM = Goal("gram with weights", least=2)
COMBINE = Goal("combine of three", least=2)
TRANSPOSE = Goal("transpose", least=2)


def _contest(ours, numpy, *arguments, **sizes):
    expected = numpy(*arguments)
    check = close_to(expected, 1e-10 if expected.dtype == float else 2e-2)
    return Contest(
        functools.partial(ours, *arguments),
        {"NumPy": functools.partial(numpy, *arguments)},
        check,
        **sizes,
    )


def _random(shape, dtype):
    return np.random.default_rng(1).random(shape, dtype)


def _matvec(layout, full, _):
    A = matrix(*layout, full)
    return _contest(
        fg.matvec, np.dot, A, _random(A.shape[1], A.dtype), bytes=A.nbytes + A[:, 0].nbytes
    )


def _rmatvec(layout, full, _):
    A = matrix(*layout, full)
    return _contest(
        fg.rmatvec, lambda A, r: r @ A, A, _random(len(A), A.dtype), bytes=A.nbytes + A[:, 0].nbytes
    )


def _tall(layout, columns, full, _):
    A = matrix(*layout, full)[: 2_000_000 if layout[2] == "C" else None]
    B = _random((A.shape[1], columns), A.dtype)
    return _contest(fg.matmul, np.matmul, A, B, flops=2 * A.size * columns)


def _square(side, dtype, _):
    A = _random((2, side, side), dtype)
    return _contest(fg.matmul, np.matmul, *A, flops=2 * side**3)


def _gram(layout, full, _):
    def numpy(A, weights):
        scaled = A * np.sqrt(weights)[:, None]  # so that BLAS computes only half
        return scaled.T @ scaled

    A = matrix(*layout, full)
    return _contest(fg.gram, numpy, A, _random(len(A), A.dtype), flops=A.size * A.shape[1])


def _combine(full, _):
    arrays = np.split(matrix(1000, "float64", "C", full)[: 48_000 if full else 12_000], 3)

    def numpy(factors, arrays):
        return factors[0] * arrays[0] + factors[1] * arrays[1] + factors[2] * arrays[2]

    return _contest(fg.linalg.combine, numpy, [3, 2, -0.5], arrays, bytes=4 * arrays[0].nbytes)


def _transpose(layout, full, _):
    A = matrix(*layout, full)
    return _contest(fg.linalg.transpose, lambda A: np.ascontiguousarray(A.T), A, bytes=2 * A.nbytes)


def races(full):
    partial, named = functools.partial, "{} columns, {}, {}".format
    for layout in layouts(full)[:: 1 if full else 2]:
        yield Race(VECTORS, f"matvec, {named(*layout)}", partial(_matvec, layout, full))
        yield Race(VECTORS, f"rmatvec, {named(*layout)}", partial(_rmatvec, layout, full))
    tall = [
        (50, "float64", "C"),
        (10, "float64", "C"),
        (500, "float64", "C"),
        (50, "float64", "F"),
        (50, "float32", "C"),
    ]
    for layout in tall[: None if full else 1]:
        for columns in (2, 5, 12, 32):
            yield Race(
                TALL, f"{named(*layout)}, by {columns}", partial(_tall, layout, columns, full)
            )
    for dtype in ("float64", "float32")[: None if full else 1]:
        for side in (256, 512, 1000, 2048) if full else (512, 1000):
            yield Race(SQUARE, f"{side}, {dtype}", partial(_square, side, dtype))
    for layout in [(50, "float64", "C"), (10, "float64", "F"), (127, "float32", "C")][
        : None if full else 2
    ]:
        yield Race(GRAM, named(*layout), partial(_gram, layout, full))
    yield Race(COMBINE, "1000 columns, float64, C", partial(_combine, full))
    for layout in [(50, "float64", "C"), (5000, "float64", "C"), (2048, "float32", "C")][
        : None if full else 2
    ]:
        yield Race(TRANSPOSE, named(*layout), partial(_transpose, layout, full))
