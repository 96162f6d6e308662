"""Small jobs that between them call the kernels, so that those get compiled."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import fastgd as fg
from fastgd.data.tables.schema import choice
from fastgd.losses.loss import NAMED

Job = Callable[[], object]
DTYPES, LAYOUTS = ("float64", "float32"), ("rows", "columns", "sparse", "table")
#: Between them, fits of these shapes take every method.
_SHAPES = ((400, 3), (200, 45), (1000, 210), (30, 300), (60, 300))
#: Everyday sizes: for the compiled solvers, and for passes with a thin and a tiled Gram matrix.
_SMALL, _TALL, _BROAD = (300, 3), (40_000, 24), (3000, 60)


def _cells(shape: tuple[int, int], dtype: str = "float64") -> np.ndarray:
    return np.random.default_rng(0).random(shape).astype(dtype)


def _target(cells: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 * cells[:, 0] + cells[::-1, 1], float)


def _laid_out(cells: np.ndarray, layout: str) -> Any:
    if layout == "table":
        columns = {f"x{j}": own for j, own in enumerate(cells.T.astype(float, order="C"))}
        return columns | {"level": np.array(["a", "b", "c"])[np.arange(len(cells)) % 3]}
    if layout.startswith("sparse"):
        from scipy import sparse

        return sparse.csr_array(cells * (cells > 0.9) if layout == "sparse with gaps" else cells)
    return np.asarray(cells, order="C" if layout == "rows" else "F")


def _losses() -> None:
    for loss in *NAMED.values(), fg.Tweedie(1.5), fg.Huber(1.0), NAMED["logistic"].for_classes(3):
        loss.compiled()
    fg.fit(_cells(_SMALL), np.arange(_SMALL[0]) % 9 // 7 * 5, fg.NegativeBinomial())


def _usual_fits(shape: tuple[int, int], dtype: str, layout: str) -> None:
    X, y = _laid_out(cells := _cells(shape, dtype), layout), _target(cells)
    for target in (y, y.astype(dtype)):
        fg.summary(model := fg.fit(X, target), X, target)
        model.predict(X), model.score(X, target), fg.fit(X, target, l1=1e-3)
    fg.summary(fg.fit(X, y > 0.7, "logistic"), X, y > 0.7)
    fg.fit(X, y > 0.7, "logistic", l1=1e-3)
    fg.fit(X, np.arange(len(y)) % 3, "logistic", l2=1e-4).predict_proba(X)


def _textbook() -> None:
    x, y = (cells := _cells(_SMALL))[:, 0].copy(), _target(cells)
    for X, intercept in (x, True), (x, False), (cells, True):
        model = fg.fit(X, y, intercept=intercept, solver=fg.GradientDescent(0.1, 3))
        fg.fit(X, y, intercept=intercept).score(X, y), model.predict(X)
        fg.cost_and_gradient(X, y, model.theta, intercept=intercept)
        fg.predict(X, model.theta, intercept)
    fg.fit(x, y, solver=fg.GradientDescent())
    fg.fit(cells[:, :2], y), fg.fit([1, 2, 3], [3, 5, 7])
    fg.kmeans(pair := cells[:, :2].copy(), 3).predict(pair), fg.ica(pair).transform(pair)
    fg.linalg.inverse(fg.gram(cells)), fg.matvec(cells, cells[0]), fg.rmatvec(cells, y)


def _absorbing(levels: int) -> None:
    """Codes of each width, in graphs that are well and poorly connected."""
    rows, cells = np.arange(4 * levels), _cells((4 * levels, 2))
    table = {"x": cells[:, 0].copy(), "y": _target(cells), "worker": rows // 4}
    table |= {"firm": (rows + 2) // 8, "year": rows % 3}
    for loss, absorb in itertools.product(("squared", "poisson"), (["year"], ["firm", "year"], [])):
        model = fg.fit(table, "y", loss, features=["x"], absorb=["worker", *absorb])  # type: ignore[arg-type]
        fg.summary(model, table, cluster=["worker", "year"])


def everyday() -> list[Job]:
    """What most programs need. It has to stay quick enough to run while pip installs."""
    usual = [
        *itertools.product((_SMALL, _TALL, _BROAD), ["float64"], ("rows", "columns", "table")),
        *itertools.product((_SMALL, _TALL, _BROAD), ["float32"], ["rows"]),
        *itertools.product((_SMALL, _TALL, (2000, 300)), ["float64"], ["sparse with gaps"]),
    ]
    fits: list[Job] = [functools.partial(_usual_fits, *own) for own in usual]
    return [_losses, *fits, _textbook, functools.partial(_absorbing, 300)]


def _fit_each_way(shape: tuple[int, int], dtype: str, layout: str, intercept: bool) -> None:
    X, y = _laid_out(cells := _cells(shape, dtype), layout), _target(cells)
    repeated = _laid_out(np.column_stack([cells, cells[:, 0]]), layout)
    fit: Any = functools.partial(fg.fit, intercept=intercept)
    for rows, penalty in itertools.product((X, repeated), ({}, {"l1": 1e-3}, {"l2": 1e-3})):
        for target in (y, y.astype(dtype)):
            fit(rows, target, **penalty).score(rows, target)
            fit(rows, target, "gamma", **penalty, max_steps=3)
        fit(rows, y > 0.7, "logistic", **penalty, max_steps=30)
    fit(repeated, np.column_stack([y, y]))
    alike = _laid_out(np.column_stack([cells, cells[:, 0] + 1e-6 * cells[::-1, 0]]), layout)
    fit(alike, y, l1=1e-12)
    if layout.startswith("sparse"):  # a factor's levels beside a column
        levels = np.eye(len(y), dtype=dtype)[np.arange(2 * len(y)) % len(y), 1:]
        beside = np.column_stack([np.append(cells[:, 0], cells[:, 1]), levels])
        fit(_laid_out(beside, layout), np.tile(1 + y, 2), "gamma", max_steps=3)
    fit(X, np.arange(len(y)) % 5, "logistic", l2=1.0).predict_proba(X)
    for target, penalty in itertools.product((y, y.astype(dtype)), ({}, {"l1": 1e-3})):
        fit(X, target, **penalty, solver=fg.SGD(epochs=1))


def _beyond_one_fit(shape: tuple[int, int], dtype: str, layout: str) -> None:
    X, y = _laid_out(cells := _cells(shape, dtype), layout), _target(cells)
    for (target, loss), ratio in itertools.product([(y, "squared"), (y > 0.7, "logistic")], (1, 0)):
        fg.fit_cv(X, target, loss, ratio, strengths=8, folds=2)
        if shape[1] < 100:
            fg.fit_groups(X, target, np.arange(len(y)) % 3, loss, l1=1e-3 * ratio)
            fg.Incremental(loss).update(X, target)
    fg.fit(X, y, fg.Quantile(0.5), l1=1e-3).score(X, y)
    if layout != "table":
        fg.kmeans(X, 3, max_steps=2).predict(X)
    if layout in ("rows", "columns") and shape[1] < 100:
        fg.ica(X, 2).transform(X)


def _use_blocks(dtype: str, layout: str) -> None:
    X = _laid_out(cells := _cells((40, 3), dtype), layout)
    objective = fg.Objective(X, _target(cells))
    objective(np.zeros(objective.size))
    if layout != "table":
        fg.matvec(X, cells[0]), fg.rmatvec(X, cells[:, 0]), fg.gram(X)
        fg.matmul(X, np.ascontiguousarray(cells.T))


def every(dtypes: Iterable[str], layouts: Iterable[str]) -> list[Job]:
    """Every solver, on data of these kinds."""
    chosen = [choice("a layout", layout, LAYOUTS) for layout in layouts]
    jobs: list[Job] = [_losses]
    for dtype, layout in itertools.product(
        dtypes, chosen + ["sparse with gaps"] * ("sparse" in chosen)
    ):
        ways = itertools.product(_SHAPES, [dtype], [layout], (True, False))
        jobs += [functools.partial(_fit_each_way, *own) for own in ways]
        jobs += [functools.partial(_usual_fits, own, dtype, layout) for own in (_TALL, _BROAD)]
        shapes = _SMALL, _TALL, _SHAPES[-1]
        jobs += [functools.partial(_beyond_one_fit, own, dtype, layout) for own in shapes]
        jobs.append(functools.partial(_use_blocks, dtype, layout))
    return jobs + [functools.partial(_absorbing, own) for own in (100, 3000, 70_000)] * (
        "table" in chosen
    )
