"""`fit_path`: the fits at many strengths of a penalty."""

import contextlib
import dataclasses
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api import display
from fastgd.api.cautions import lost_rows, shortfall
from fastgd.api.model import Model
from fastgd.api.problems import Definition, Posed, check_flag, pose
from fastgd.api.types import Data, LossLike, PerRow, TableOptions
from fastgd.data.arrays import as_numbers
from fastgd.data.sources.source import Chunk
from fastgd.errors import ConvergenceWarning, interruptible
from fastgd.losses.loss import as_loss
from fastgd.options import check_count, check_positive
from fastgd.solvers.driver import Outcome
from fastgd.solvers.paths.one_by_one import Solved
from fastgd.solvers.paths.tracer import Tracer

#: The default grid ends at this share of its start: with more rows than features, and with fewer.
_WEAKEST, _WEAKEST_IF_WIDE = 1e-4, 1e-2
#: The thetas of a path may have this many numbers: 2 GB.
MOST_NUMBERS = 1 << 28
#: The grid starts this much above the last kink, so that rounding lets no coefficient in.
_MARGIN = 1 + 1e-12


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Path(display.Printed):
    """What `fit_path` returns, with the strongest penalty first.

    Attributes:
        strengths, costs: (strengths,). Each cost is J, with its penalty.
        thetas: (strengths, parameters), or (strengths, parameters, outputs).
    """

    strengths: np.ndarray
    l1_ratio: float
    thetas: np.ndarray
    costs: np.ndarray
    _models: list[Model]

    def __len__(self) -> int:
        return len(self._models)

    def model(self, index: int) -> Model:
        """The fit at `strengths[index]`."""
        return self._models[index]

    def _table(self) -> display.Table:
        in_use = [np.count_nonzero(own.coef) for own in self._models]
        return display.Table(
            f"fastgd.Path: {self._models[0].loss!r} loss, l1_ratio {self.l1_ratio:g}",
            ["strength", "cost", "coefficients in use"],
            list(map(str, range(len(self)))),
            np.column_stack([self.strengths, self.costs, in_use]),
        )


def check_path_options(l1_ratio: Any, strengths: Any, standardize: Any, tol: Any) -> None:
    check_flag(standardize, "standardize")
    check_positive(tol, "tol")
    if (
        isinstance(l1_ratio, bool)
        or not isinstance(l1_ratio, numbers.Real)
        or not 0 <= float(l1_ratio) <= 1
    ):
        raise ValueError(f"l1_ratio must be a number from 0 to 1, not {l1_ratio!r}")
    if np.ndim(strengths) == 0:
        return check_count(strengths, "strengths, unless it lists the values,", 1, optional=False)
    values = as_numbers(strengths, "strengths")
    if values.ndim > 1 or not values.size or not ((values >= 0) & (values < np.inf)).all():
        raise ValueError("strengths must be a count, or a list of finite numbers of at least 0")


def pose_path(
    data: Chunk,
    definition: Definition,
    table: Mapping[str, Any],
    stack: contextlib.ExitStack,
    keys: Sequence[str] = (),
) -> Posed:
    """With a penalty of 1, as a `Tracer` takes it."""
    if stated := [name for name in ("l1", "l2") if name in table]:
        raise TypeError(f"a path sets {stated[0]} itself: use strengths= and l1_ratio=")
    if as_loss(definition.loss).is_quantile:
        raise ValueError("paths are for smooth losses: for a quantile, call fit at each strength")
    return pose(data, definition._replace(l1=1.0, l2=1.0), table, stack, True, keys=keys)


def grid(tracer: Tracer, l1_ratio: float, strengths: Any) -> np.ndarray:
    problem = tracer.problem
    count = len(strengths) if np.ndim(strengths) else int(strengths)
    if count * problem.size * problem.outputs > MOST_NUMBERS:
        raise ValueError(f"a path is limited to {MOST_NUMBERS:,} strengths × parameters")
    if np.ndim(strengths):
        return np.sort(as_numbers(strengths, "strengths").astype(float))[::-1].copy()
    strongest = _MARGIN * tracer.strongest(l1_ratio) or 1.0
    weakest = _WEAKEST_IF_WIDE if problem.source.size.rows < problem.shown - 1 else _WEAKEST
    return np.geomspace(strongest, strongest * weakest, count)


def _outcome(solved: Solved) -> Outcome:
    return Outcome(solved.point, solved.stop, np.array([solved.point.cost]), None)


def warn_of_shortfalls(
    tracer: Tracer, strengths: np.ndarray, found: list[Solved], where: str
) -> None:
    short = [at for at, own in enumerate(found) if own.stop.status != "converged"]
    if short and (why := shortfall(_outcome(found[short[0]]), True, tracer.problem)):
        message = f"at {len(short)} strengths{where}, from {strengths[short[0]]:.3g} down: {why}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def as_path(
    posed: Posed, tracer: Tracer, l1_ratio: float, strengths: np.ndarray, found: list[Solved]
) -> Path:
    models = []
    for strength, solved in zip(strengths, found, strict=True):
        problem = tracer.problem.with_penalty(tracer.penalty(strength, l1_ratio))
        models.append(Model.of(posed._replace(problem=problem), _outcome(solved)))
    for warning in lost_rows(tracer.problem.source.size):
        warnings.warn(warning, stacklevel=4)
    warn_of_shortfalls(tracer, strengths, found, "")
    thetas, costs = (np.array([getattr(own, name) for own in models]) for name in ("theta", "cost"))
    return Path(strengths, float(l1_ratio), thetas, costs, models)


@interruptible
def fit_path(
    X: Data,
    y: PerRow = None,
    loss: LossLike = "squared",
    l1_ratio: float = 1.0,
    strengths: int | ArrayLike = 100,
    standardize: bool = True,
    *,
    intercept: bool = True,
    weights: PerRow = None,
    offset: PerRow = None,
    classes: ArrayLike | None = None,
    positive: bool = False,
    tol: float | None = None,
    **table: Unpack[TableOptions],
) -> Path:
    """Fit at each strength s, with l1 = s·l1_ratio and l2 = s·(1 − l1_ratio).

    Args:
        X, y: (rows, features) and (rows,), of any kind that `fit` takes. So are the other options.
        strengths: The values, or how many. They then fall geometrically from the least that makes
            every coefficient 0 to 1e-4 of it, or to 1e-2 with fewer rows than features.
    """
    check_path_options(l1_ratio, strengths, standardize, tol)
    definition = Definition(loss, intercept=intercept, classes=classes, positive=positive)
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        posed = pose_path(Chunk(X, y, weights, offset), definition, table, stack)
        values = grid(tracer := Tracer(posed.problem, standardize), l1_ratio, strengths)
        return as_path(posed, tracer, l1_ratio, values, tracer.trace(values, l1_ratio, tol))
