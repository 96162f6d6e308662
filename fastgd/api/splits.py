"""Paths on any splits into training and test rows, for front ends that make their own."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgd.api import paths
from fastgd.api.cross_validation import MOST_FOLDS, open_folds
from fastgd.api.problems import Definition
from fastgd.data.sources.source import Chunk
from fastgd.solvers.paths.one_by_one import Solved
from fastgd.solvers.paths.tracer import Tracer

type Split = tuple[np.ndarray, np.ndarray]


class SplitPaths(NamedTuple):
    #: (ratios, strengths)
    strengths: np.ndarray
    #: (splits, ratios, strengths, outputs, 1 + features), for the columns as given.
    thetas: np.ndarray
    #: (splits, ratios, strengths): the mean test loss, if that came at little cost.
    losses: np.ndarray | None


def _as_folds(splits: Sequence[Split], weights: np.ndarray) -> np.ndarray | None:
    """Each row's fold, if the test sets divide the rows and each fit has all the others."""
    folds, rows = np.full(len(weights), -1, np.int32), len(weights)
    for fold, (train, test) in enumerate(splits):
        covered = np.zeros(rows, bool)
        covered[train] = covered[test] = True
        whole = len(train) + len(test) == rows and covered.all()
        if not (whole and weights[test].any()) or (folds[test] >= 0).any():
            return None
        folds[test] = fold
    return folds if (folds >= 0).all() and 2 <= len(splits) <= MOST_FOLDS else None


def _has_all_classes(y: np.ndarray, weights: np.ndarray, folds: np.ndarray, classes: Any) -> bool:
    """Whether every training fold has, so that all thetas have one shape."""
    return classes is None or all(
        len(np.unique(folds[(y == label) & (weights > 0)])) > 1 for label in classes
    )


def split_paths(
    data: Chunk,
    definition: Definition,
    splits: Sequence[Split],
    l1_ratios: Sequence[float],
    grid: Callable[[float, float], np.ndarray],
    on_sums: bool,
) -> SplitPaths:
    """`grid(l1_ratio, strongest)` gives strengths, which may be `on_sums` of losses, not means."""
    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        folded, labels = None, _as_folds(splits, weights)
        if labels is not None and _has_all_classes(data.y, weights, labels, definition.classes):
            whole = (folded := open_folds(data, definition, {}, stack, labels)[1]).whole
        else:
            whole = Tracer(paths.pose_path(data, definition, {}, stack).problem, False)
        strengths = np.array([grid(ratio, whole.strongest(ratio)) for ratio in l1_ratios], float)

        def trace(at: int, tracer: Tracer) -> tuple[list[list[Solved]], Any]:
            total, found = weights[splits[at][0]].sum(dtype=float) if on_sums else 1.0, []
            for ratio, own in zip(l1_ratios, strengths / total, strict=True):
                order = np.argsort(-own, kind="stable")
                path = tracer.trace(own[order], ratio, None)
                found.append([path[place] for place in np.argsort(order)])
            return found, [[tracer.problem.given(own.point) for own in path] for path in found]

        def alone(train: np.ndarray) -> Tracer:
            own = data._replace(weights=weights * np.bincount(train, minlength=len(weights)))
            return Tracer(paths.pose_path(own, definition, {}, stack).problem, False)

        if not folded:
            thetas = [trace(at, alone(train))[1] for at, (train, _) in enumerate(splits)]
            return SplitPaths(strengths, np.array(thetas), None)
        found, given = zip(*folded.each(lambda name, tracer: trace(name - 1, tracer)), strict=True)
        by_ratio = zip(*found, strict=True) if whole.problem.loss.is_squared else ()
        losses = [folded.losses(list(own)) for own in by_ratio]
        return SplitPaths(
            strengths, np.array(given), np.transpose(losses, (2, 0, 1)) if losses else None
        )
