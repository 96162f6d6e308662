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
    random = np.random.default_rng(0)
    cells, y = random.random((40, 3)), random.random(40)
    for dtype, layout in itertools.product(dtypes, layouts):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            _exercise(cells.astype(dtype), layout, y)


def _exercise(cells: np.ndarray, layout: str, y: np.ndarray) -> None:
    X, repeated = _laid_out(cells, layout), _laid_out(cells[:, [0, 1, 1]], layout)
    for intercept in (True, False):  # with a shift and without
        options: dict[str, Any] = {"intercept": intercept, "progress": False}
        fit(X, y, l1=1e-3, **options).score(X, y)
        fit(repeated, np.arange(len(y)) % 3, "logistic", **options).predict(X)
        fit(X, y, l1=1e-3, solver=SGD(epochs=1), **options)
    blocks.Objective(X, y)(np.zeros(4))
    products.matvec(X, cells[0])
    products.rmatvec(X, cells[:, 0])
    products.matmul(X, np.ascontiguousarray(cells.T))
    products.gram(X)
