"""The paths of all rows and of each training fold, and their held-out losses."""

import itertools
import operator
from collections.abc import Callable

import numpy as np

from fastgd.objective import folds
from fastgd.objective.gram_sums import GramSums, target_centres
from fastgd.objective.problem import Problem
from fastgd.runtime.threads import fold as in_threads
from fastgd.solvers.paths.one_by_one import Solved
from fastgd.solvers.paths.tracer import Tracer, suits_gram

#: All folds' Gram sums may have this many numbers: 512 MB.
_MOST_SUMS = 1 << 26
#: A held-out loss this far below the terms that it is the sum of is measured on the rows instead.
_CANCELLED = 1e-8


class Folded:
    """The rows of `problem` are in `count` folds, and a classifier's in `classes` classes.

    Attributes:
        whole: The tracer of all rows.
        names: The folds that have weight, numbered from 1.
    """

    def __init__(self, problem: Problem, count: int, classes: int, standardize: bool) -> None:
        self._problem, self._standardize = problem, standardize
        self._sums, self._training_sums = dict[int, GramSums](), dict[int, GramSums]()
        if suits_gram(problem) and count * problem.size**2 <= _MOST_SUMS:
            self._centres = target_centres(problem.design)
            found = folds.gram_sums_by_fold(problem, self._centres, count)
            self._sums = {name: own for name, own in found.items() if own.weight}
            self.names = list(self._sums)
            self.whole = Tracer(problem, standardize, (self._add_up(), self._centres))
        else:
            self._weights = folds.weights_by_fold(problem.source, count, classes)
            self.names = np.flatnonzero(self._weights.sum(axis=1)).tolist()
            self.whole = Tracer(problem, standardize)
        if len(self.names) < 2:
            raise ValueError("cross-validation needs at least two folds that have rows with weight")

    def _add_up(self) -> GramSums:
        """Each training fold is a sum of the others, since a difference could cancel."""
        parts = list(self._sums.values())
        before = list(itertools.accumulate(parts, operator.add))
        after = list(itertools.accumulate(parts[::-1], operator.add))[::-1]
        middles = (a + b for a, b in zip(before, after[2:], strict=False))
        self._training_sums = dict(
            zip(self.names, [*after[1:2], *middles, *before[-2:-1]], strict=False)
        )
        return before[-1]

    def places(self, name: int) -> np.ndarray | None:
        """Each class's place in a training fold that lacks some, as `folds.class_places`."""
        if self._sums:
            return None
        present = np.delete(self._weights, name, axis=0).any(axis=0)
        if len(present) > 1 and present.sum() < 2:
            raise ValueError(
                f"without fold {self.names.index(name)}, the rows have only one class: every class "
                "needs rows in at least two folds"
            )
        return folds.class_places(present)

    def training(self, name: int) -> Tracer:
        problem = folds.training_problem(self._problem, name, self.places(name))
        if self._sums:
            return Tracer(problem, self._standardize, (self._training_sums[name], self._centres))
        if sample := self._problem.design.sample:
            problem = problem.on(problem.design.sampled(sample.rows))
        return Tracer(problem, self._standardize)

    def each[Result](self, task: Callable[[int, Tracer], Result]) -> list[Result]:
        """`task` of each fold's name and tracer. Those that make no pass share out the threads."""

        def run(name: int) -> list[Result]:
            return [task(name, self.training(name))]

        if self._sums and self._problem.source.in_memory:
            return in_threads(run, self.names, operator.add)
        return [result for name in self.names for result in run(name)]

    def losses(self, paths: list[list[Solved]]) -> np.ndarray:
        """(strengths, folds), from each training fold's path."""
        thetas = [np.array([own.point.theta for own in path]) for path in paths]
        if self._sums:
            centre = np.zeros(self._problem.shape)
            centre[:, 0] = self._centres
            pairs = zip(self._sums.values(), thetas, strict=True)
            losses, terms = np.stack(
                [sums.mean_losses(own - centre) for sums, own in pairs], axis=2
            )
            if (losses >= _CANCELLED * terms).all():
                return np.asarray(losses)
        fits, loss = {}, self._problem.loss
        for name, own in zip(self.names, thetas, strict=True):
            places = self.places(name)
            fits[name] = loss if places is None else loss.for_classes(places.max() + 1), own, places
        found = folds.held_out_losses(self._problem, fits)
        return np.column_stack([found[name] for name in self.names])
