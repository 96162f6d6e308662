"""`fit_groups`: a model for each group of rows."""

import contextlib
import dataclasses
import functools
import math
import os
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api import display, saving
from fastgd.api.cautions import lost_rows
from fastgd.api.frames import to_frame
from fastgd.api.keys import Keys
from fastgd.api.model import Model
from fastgd.api.prediction import Predictor
from fastgd.api.problems import MOST_PARAMETERS, Definition, check_flag, pose
from fastgd.api.types import Data, LossLike, PerRow, ReadOptions, Strength, TableOptions
from fastgd.data.batch import Batch
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.levels import Levels
from fastgd.errors import BadRow, ConvergenceWarning, interruptible
from fastgd.losses.loss import Loss
from fastgd.objective.groups import Grouped
from fastgd.objective.problem import Point
from fastgd.options import check_positive
from fastgd.solvers.driver import EXACT, Outcome
from fastgd.solvers.groups import STATUSES, GroupFits, fit_each_group


@dataclasses.dataclass(frozen=True)
class _GroupPredictor(Predictor):
    """`theta` is any one group's. `places` turns each key's codes into those of the fit."""

    fits: GroupFits
    joint: np.ndarray
    places: list[np.ndarray]
    counts: list[int]

    def _span(self, batch: Batch, bounds: tuple[int, int]) -> np.ndarray:
        rows, keys = slice(*bounds), batch.keys.codes  # type: ignore[union-attr]
        codes = [own[key[rows]] for own, key in zip(self.places, keys, strict=True)]
        joint = np.ravel_multi_index(codes, self.counts)
        groups = np.searchsorted(self.joint, joint).clip(max=len(self.joint) - 1)
        if (new := self.joint[groups] != joint).any():
            row = bounds[0] + int(new.argmax())
            raise BadRow(
                "{row} is in a group that has no model",
                row if batch.kept is None else int(batch.kept[row]),
            )
        own, cells = self.fits.thetas[groups], batch.X.dense(rows) - self.fits.shifts[groups]
        scores = own[:, :, 0] + np.einsum("ikj,ij->ik", own[:, :, 1:], cells)
        scores += 0.0 if batch.offset is None else batch.offset[rows, None]
        if not np.isfinite(scores).all():
            dataclasses.replace(batch, y=None).refuse_non_finite()
        return self.finish(scores)


class Groups(display.Printed):
    """What `fit_groups` returns, in the order of the keys.

    Attributes:
        keys: (groups,): each group's value, or with several columns a tuple of them.
        thetas: (groups, parameters), or (groups, parameters, outputs).
        statuses: (groups,): as a `Model`'s, or "singular" if the group's columns are constant or
            collinear, or "too_small" if it has fewer rows than parameters.
        costs, rows: (groups,)
    """

    def __init__(
        self,
        like: Model,
        levels: dict[str, Levels],
        named: bool,
        joint: np.ndarray,
        fits: GroupFits,
    ) -> None:
        self._like, self._levels, self._named, self._joint, self._fits = (
            like,
            levels,
            named,
            joint,
            fits,
        )
        self._counts = [1 + len(own.names) for own in levels.values()]
        given = fits.thetas.copy()
        given[:, :, 0] -= np.einsum("gkj,gj->gk", given[:, :, 1:], fits.shifts)
        given[:, :, 0] -= given[:, :, :1].mean(axis=1) if like.loss.is_softmax else 0.0
        given = given[:, :, 1 - like.has_intercept :].transpose(0, 2, 1)
        self.thetas = np.ascontiguousarray(given[:, :, 0] if like.theta.ndim == 1 else given)
        self.costs, self.rows = fits.costs, fits.rows.astype(np.int64)

    def __len__(self) -> int:
        return len(self._joint)

    @functools.cached_property
    def statuses(self) -> np.ndarray:
        return np.asarray(np.array(STATUSES)[self._fits.statuses])

    @functools.cached_property
    def _key_columns(self) -> dict[str, np.ndarray]:
        pairs = zip(self._levels.items(), np.unravel_index(self._joint, self._counts), strict=True)
        return {name: levels.values[codes - 1] for (name, levels), codes in pairs}

    @functools.cached_property
    def keys(self) -> np.ndarray:
        first, *others = self._key_columns.values()
        tuples = zip(*(own.tolist() for own in (first, *others)), strict=True)
        return np.fromiter(tuples, object, len(self)) if others else first

    def model(self, key: Any) -> Model:
        """One group's model. With several columns, `key` is a tuple."""
        values = key if len(self._levels) > 1 else [key]
        pairs = zip(self._levels.values(), values, strict=True)
        codes = [max(0, 1 + levels.codes([value])[0]) for levels, value in pairs]
        at = min(
            int(np.searchsorted(self._joint, joint := np.ravel_multi_index(codes, self._counts))),
            len(self) - 1,
        )
        if self._joint[at] != joint:
            raise KeyError(key)
        fits, cost = self._fits, float(self.costs[at])
        return dataclasses.replace(
            self._like,
            loss=dataclasses.replace(self._like.loss, parameter=fits.parameters[at]),
            theta=self.thetas[at].copy(),
            cost=cost,
            history=np.array([cost]),
            status=STATUSES[fits.statuses[at]],
            gap=float(fits.gaps[at]) if fits.gaps[at] >= 0 else None,
            rows=int(self.rows[at]),
            rows_dropped=0,
            shift=fits.shifts[at].copy(),
            centred_intercept=fits.thetas[at, :, 0].copy(),
        )

    @interruptible
    def _map(self, like: Predictor, data: Chunk, by: Any, table: Mapping[str, Any]) -> np.ndarray:
        keys = Keys(list(self._levels) if by is None and self._named else by, "by", data.X)
        if keys.count != len(self._levels):
            raise ValueError(f"by= has to give each row's group, in {len(self._levels)} columns")
        with contextlib.ExitStack() as stack:
            source, schema = self._like._open(data, table, stack, keys.names)
            source, found = keys.attach_to(source, schema)
            pairs = zip(self._levels.values(), found.values(), strict=True)
            places = [np.append(0, (1 + own.places(new.listed)).clip(0)) for own, new in pairs]
            predictor = _GroupPredictor(
                like.theta, None, like.finish, self._fits, self._joint, places, self._counts
            )
            return source.map_rows(predictor, predictor.empty())  # type: ignore[no-any-return]

    def predict(
        self, X: Data, by: PerRow = None, offset: PerRow = None, **table: Unpack[ReadOptions]
    ) -> np.ndarray:
        """As `Model.predict`, by each row's own group. `by` is needed if the fit's was an array."""
        return self._map(self._like._default_predictor(), Chunk(X, offset=offset), by, table)

    def predict_proba(
        self, X: Data, by: PerRow = None, offset: PerRow = None, **table: Unpack[ReadOptions]
    ) -> np.ndarray:
        """A classifier's probabilities: (rows, classes)."""
        return self._map(self._like._probability_predictor(), Chunk(X, offset=offset), by, table)

    def _parameter_names(self) -> list[str]:
        outputs = [f" [{own}]" for own in self._like.output_names()] or [""]
        return [name + output for name in self._like.parameter_names() for output in outputs]

    def to_frame(self, backend: Any = "pandas") -> Any:
        """A row for each group: its key, theta, status, rows and cost."""
        columns = zip(self._parameter_names(), self.thetas.reshape(len(self), -1).T, strict=True)
        facts = {"status": self.statuses, "rows": self.rows, "cost": self.costs}
        named = self._key_columns | dict(columns)
        return to_frame(
            named | {f"({n})" if n in named else n: own for n, own in facts.items()}, backend
        )

    def _tally(self) -> str:
        counts = Counter(
            dict(zip(STATUSES, np.bincount(self._fits.statuses).tolist(), strict=False))
        )
        return ", ".join(f"{count:,} {status}" for status, count in (+counts).most_common())

    def _table(self) -> display.Table:
        title = f"fastgd.Groups: {self._like.loss!r} loss, {len(self):,} groups: {self._tally()}"
        names = list(map(str, self.keys.tolist()))
        return display.Table(
            title, self._parameter_names(), names, self.thetas.reshape(len(self), -1)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all models as JSON, which `load` reads back exactly."""
        fits = self._fits._replace(gaps=np.nan_to_num(self._fits.gaps, nan=-1.0))._asdict()
        keys = {"by": list(self._levels.items()), "named": self._named, "joint": self._joint}
        saving.write(path, {"like": self._like._fields(), **keys, **fits}, "groups")

    @classmethod
    def _restore(cls, content: dict[str, Any], loss: Loss | None) -> Groups:
        like, joint = Model._restore(content["like"], loss), np.array(content["joint"], np.int64)
        levels = {str(name): saving.levels_from(own) for name, own in content["by"]}
        shapes = {"thetas": like._held[0].shape, "shifts": (len(like.coef),)}
        fits = GroupFits(
            *(
                saving.numbers(content, n, (len(joint), *shapes.get(n, ())))
                for n in GroupFits._fields
            )
        )
        statuses = np.arange(len(STATUSES))[fits.statuses.astype(np.intp)]
        return cls(like, levels, bool(content["named"]), joint, fits._replace(statuses=statuses))


@interruptible
def fit_groups(
    X: Data,
    y: PerRow = None,
    by: PerRow = None,
    loss: LossLike = "squared",
    l1: Strength = 0.0,
    l2: Strength = 0.0,
    *,
    intercept: bool = True,
    weights: PerRow = None,
    offset: PerRow = None,
    classes: ArrayLike | None = None,
    positive: bool = False,
    standardize: bool = False,
    tol: float | None = None,
    **table: Unpack[TableOptions],
) -> Groups:
    """Fit each group of rows on its own. The options are those of `fit`.

    Args:
        X, y: (rows, features) and (rows,), of any kind that `fit` takes. Rows may be in any order.
        by: The names of the columns that say which group a row is in, or (rows,) labels.
    """
    if not (keys := Keys(by, "by", X)).count:
        raise TypeError("by is missing: give the columns or the labels that make the groups")
    if table.get("absorb") is not None:
        raise TypeError("fit_groups cannot absorb factors: name them in categorical= instead")
    check_flag(standardize, "standardize")
    check_positive(tol, "tol")
    definition = Definition(loss, l1, l2, intercept, classes, positive)
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        posed = pose(Chunk(X, y, weights, offset), definition, table, stack, keys=keys.names)
        problem, levels = keys.attach(posed.problem)
        if math.prod(counts := [1 + len(own.names) for own in levels.values()]) >= 2**63:
            raise ValueError("the columns in by= have too many combinations: join them into one")
        grouped = Grouped(problem, [count - 1 for count in counts])
        if len(grouped.joint) * problem.size * problem.outputs > MOST_PARAMETERS:
            raise ValueError(f"all groups together are limited to {MOST_PARAMETERS:,} parameters")
        fits = fit_each_group(grouped, standardize, tol)
        zeros = np.zeros(problem.shape)
        like = Model.of(posed, Outcome(Point(zeros, 0.0, zeros), EXACT, np.zeros(1), None))
    fitted: Any = slice(None) if fits.rows.all() else fits.rows > 0
    fits = GroupFits(*(own[fitted] for own in fits))
    groups = Groups(like, levels, bool(keys.names), grouped.joint[fitted], fits)
    for warning in lost_rows(problem.source.size):
        warnings.warn(warning, stacklevel=3)
    if fits.statuses.any():
        message = f"not every group has one optimum: {groups._tally()}. See `statuses`."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return groups
