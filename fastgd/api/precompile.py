"""Compiling ahead of time."""

import itertools
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastgd.api import blocks, products
from fastgd.api.fit import fit
from fastgd.data.tables.schema import choice
from fastgd.errors import ConvergenceWarning
from fastgd.losses.loss import NAMED, Huber, Tweedie, as_loss
from fastgd.solvers.sgd import SGD

LAYOUTS = ("rows", "columns", "sparse")
#: Between them, fits of these shapes take every method.
_SHAPES = ((400, 3), (200, 45), (1000, 210), (30, 300), (60, 300))


def _laid_out(X: np.ndarray, layout: str) -> Any:
    if layout == "sparse":
        from scipy import sparse

        return sparse.csr_array(X)
    return np.asarray(X, order="C" if choice("a layout", layout, LAYOUTS) == "rows" else "F")


def precompile(
    losses: Iterable[Any] | None = None,
    dtypes: Iterable[Any] = ("float64", "float32"),
    layouts: Iterable[str] = LAYOUTS,
) -> None:
    """Fill the disk cache, as when building an image, so that later processes do not compile.

    Args:
        losses: As in `fit`. By default all the built-in ones.
        dtypes: Those of X. Any but float32 is read as float64.
        layouts: "rows" (C order), "columns" (Fortran order, data frames and files), "sparse".
    """
    for loss in [*NAMED, Tweedie(1.5), Huber(1.0)] if losses is None else map(as_loss, losses):
        as_loss(loss).compiled()
    for dtype, layout in itertools.product(dtypes, layouts):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            for shape in _SHAPES:
                _fit_each_way(np.random.default_rng(0).random(shape).astype(dtype), layout)
            _use_blocks(np.random.default_rng(0).random((40, 3)).astype(dtype), layout)


def _fit_each_way(cells: np.ndarray, layout: str) -> None:
    X, y = _laid_out(cells, layout), cells[::-1, 0].astype(float)
    repeated = _laid_out(np.column_stack([cells, cells[:, 0]]), layout)
    for intercept in (True, False):  # with a shift and without
        options: dict[str, Any] = {"intercept": intercept, "progress": False}
        for rows, penalty in itertools.product((X, repeated), ({}, {"l1": 1e-3}, {"l2": 1e-3})):
            fit(rows, y, **penalty, **options).score(rows, y)
            fit(rows, y > 0.5, "logistic", **penalty, **options, max_steps=30)
        fit(repeated, np.column_stack([y, y]), **options)
        alike = _laid_out(np.column_stack([cells, cells[:, 0] + 1e-6 * cells[::-1, 0]]), layout)
        fit(alike, y, l1=1e-12, **options)
        classes = np.arange(len(y)) % 5
        if layout == "sparse":  # a factor's levels beside a column
            levels = np.eye(len(y), dtype=cells.dtype)[np.arange(2 * len(y)) % len(y), 1:]
            beside = np.column_stack([np.append(cells[:, 0], cells[:, 1]), levels])
            fit(_laid_out(beside, layout), np.tile(1 + y, 2), "gamma", **options, max_steps=3)
        fit(X, classes, "logistic", l2=1.0, **options).predict_proba(X)
        fit(X, y, l1=1e-3, solver=SGD(epochs=1), **options)


def _use_blocks(cells: np.ndarray, layout: str) -> None:
    X = _laid_out(cells, layout)
    blocks.Objective(X, np.zeros(len(cells)))(np.zeros(4))
    products.matvec(X, cells[0])
    products.rmatvec(X, cells[:, 0])
    products.matmul(X, np.ascontiguousarray(cells.T))
    products.gram(X)
