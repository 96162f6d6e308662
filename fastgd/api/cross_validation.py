"""`fit_cv`: choosing a penalty by its loss on rows that the fit has not seen."""

import contextlib
import dataclasses
import numbers
import warnings
from collections.abc import Mapping
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api import display, paths
from fastgd.api.keys import Keys
from fastgd.api.model import Model
from fastgd.api.paths import Path
from fastgd.api.problems import Definition, Posed
from fastgd.api.types import Data, LossLike, PerRow, TableOptions
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.schema import choice
from fastgd.errors import interruptible
from fastgd.objective.folds import Dealer
from fastgd.options import check_count
from fastgd.solvers.paths.folded import Folded
from fastgd.solvers.paths.one_by_one import Solved
from fastgd.solvers.paths.tracer import Tracer

MOST_FOLDS = 1000
#: A default grid whose best strength is its weakest grows by a quarter, up to this many times.
_MOST_EXTENSIONS = 4
#: It stops growing once that lowers the held-out loss by less than this share.
_LEVEL = 1e-4


def standard_errors(losses: np.ndarray) -> np.ndarray:
    return np.asarray(losses.std(axis=1, ddof=1) / np.sqrt(losses.shape[1]))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(display.Printed):
    """What `fit_cv` returns.

    Attributes:
        strengths: (strengths,), falling.
        losses: (strengths, folds): the mean loss of each fold's rows, in a fit without them.
        strength, model: The choice, and its fit on all rows.
        path: All rows' fits at all strengths.
    """

    strengths: np.ndarray
    losses: np.ndarray
    strength: float
    model: Model
    path: Path
    rule: str

    def _table(self) -> display.Table:
        note = ", the weakest that was tried" if self.strength == self.strengths[-1] else ""
        chosen = self.strengths == self.strength
        shown = np.union1d(np.linspace(0, len(chosen) - 1, 12).round().astype(int), chosen.argmax())
        figures = [self.strengths, self.losses.mean(axis=1), standard_errors(self.losses)]
        return display.Table(
            f"fastgd.CrossValidation: {self.losses.shape[1]} folds; by the rule {self.rule!r} the "
            f"strength is {self.strength:.6g}{note}",
            ["strength", "held-out loss", "std. error"],
            [f"{at} (chosen)" if chosen[at] else str(at) for at in shown],
            np.column_stack(figures)[shown],
        )


def open_folds(
    data: Chunk,
    definition: Definition,
    table: Mapping[str, Any],
    stack: contextlib.ExitStack,
    folds: Any,
    seed: int = 0,
) -> tuple[Posed, Folded]:
    dealt = isinstance(folds, numbers.Number)
    if (keys := Keys(None if dealt else folds, "folds", data.X)).count != 1 and not dealt:
        raise ValueError("folds must be a count, one array of labels, or the name of one column")
    posed = paths.pose_path(data, definition._replace(standardize=False), table, stack, keys.names)
    (problem, levels), dealer = keys.attach(posed.problem), None
    count = folds if dealt else sum(len(own.names) for own in levels.values())
    check_count(count, "the number of folds", 2, optional=False)
    if count > MOST_FOLDS:
        raise ValueError(f"there are {count:,} folds, over the limit of {MOST_FOLDS:,}")
    if dealt:
        check_count(seed, "seed", 0, optional=False)
        problem = problem.on(
            problem.design.transformed(dealer := Dealer(count, seed, posed.classes is not None))
        )
    # A class that is fitted against the rest needs no rows of its own.
    coupled = posed.classes is not None and problem.loss.link_function.gives_probabilities
    classes = len(posed.classes) if posed.classes is not None and coupled else 1
    folded = Folded(problem, count, classes, definition.standardize)
    if dealer:
        dealer.close()
    return posed._replace(problem=problem), folded


class _Search:
    """The held-out losses so far, and where each fold's path has got to."""

    def __init__(self, folded: Folded, l1_ratio: float, tol: float | None) -> None:
        self._folded, self._options = folded, (l1_ratio, tol)
        self.strengths, self.losses = np.empty(0), np.empty((0, len(folded.names)))
        self._ends = dict[int, Solved]()

    def extend(self, strengths: np.ndarray) -> None:
        def trace(name: int, tracer: Tracer) -> list[Solved]:
            found = tracer.trace(strengths, *self._options, self._ends.get(name))
            paths.warn_of_shortfalls(tracer, strengths, found, " in a training fold")
            self._ends[name] = found[-1]
            return found

        self.losses = np.vstack([self.losses, self._folded.losses(self._folded.each(trace))])
        self.strengths = np.append(self.strengths, strengths)

    def best(self) -> int:
        means = self.losses.mean(axis=1)
        return int(np.where(np.isnan(means), np.inf, means).argmin())

    def extend_while_falling(self) -> None:
        count, ratio = max(2, len(self.strengths) // 4), self.strengths[-1] / self.strengths[-2]
        for _ in range(_MOST_EXTENSIONS):
            if self.best() < len(self.strengths) - 1:
                return
            self.extend(self.strengths[-1] * ratio ** np.arange(1, 1 + count))
            before, after = self.losses[[-1 - count, -1]].mean(axis=1)
            if before - after <= _LEVEL * after:
                return
        if self.best() == len(self.strengths) - 1:
            warnings.warn(
                f"the held-out loss is still falling at the weakest strength, "
                f"{self.strengths[-1]:.3g}: this data may need no penalty",
                stacklevel=4,
            )


def cross_validate(
    data: Chunk,
    definition: Definition,
    table: Mapping[str, Any],
    l1_ratio: float,
    strengths: Any,
    folds: Any,
    seed: int = 0,
    rule: str = "min",
    tol: float | None = None,
) -> CrossValidation:
    paths.check_path_options(l1_ratio, strengths, definition.standardize, tol)
    choice("rule", rule, ("min", "1se"))
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        posed, folded = open_folds(data, definition, table, stack, folds, seed)
        (search := _Search(folded, l1_ratio, tol)).extend(
            paths.grid(folded.whole, l1_ratio, strengths)
        )
        if np.ndim(strengths) == 0 and strengths > 1:
            search.extend_while_falling()
        values, losses, best = search.strengths, search.losses, search.best()
        found = folded.whole.trace(values, l1_ratio, tol)
        path = paths.as_path(posed, folded.whole, l1_ratio, values, found)
        if rule == "1se":
            means = losses.mean(axis=1)
            best = int((means <= means[best] + standard_errors(losses)[best]).argmax())
    return CrossValidation(values, losses, float(values[best]), path.model(best), path, rule)


@interruptible
def fit_cv(
    X: Data,
    y: PerRow = None,
    loss: LossLike = "squared",
    l1_ratio: float = 1.0,
    strengths: int | ArrayLike = 100,
    standardize: bool = True,
    folds: int | PerRow = 5,
    seed: int = 0,
    rule: Literal["min", "1se"] = "min",
    *,
    intercept: bool = True,
    weights: PerRow = None,
    offset: PerRow = None,
    classes: ArrayLike | None = None,
    positive: bool = False,
    tol: float | None = None,
    **table: Unpack[TableOptions],
) -> CrossValidation:
    """Choose the strength of a penalty by cross-validation. The options are those of `fit_path`.

    Args:
        X, y: (rows, features) and (rows,), of any kind that `fit` takes.
        folds: A count, of random folds that are stratified for a classifier; (rows,) labels; or the
            name of a column.
        rule: "min" takes the least held-out loss, and "1se" the strongest penalty within one
            standard error of that.
    """
    definition = Definition(loss, 0.0, 0.0, intercept, classes, positive, standardize)
    data = Chunk(X, y, weights, offset)
    return cross_validate(data, definition, table, l1_ratio, strengths, folds, seed, rule, tol)
