"""`Incremental`: a fit that takes its rows a batch at a time, and reads each only once."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api import saving
from fastgd.api import theta as thetas
from fastgd.api.model import Model
from fastgd.api.problems import Definition, Posed, check_flag, penalty_of, pose, storing_shifted
from fastgd.api.types import Data, LossLike, PerRow, Strength, TableOptions
from fastgd.data.opening.entrance import open_data
from fastgd.data.opening.rows import OWN_TARGET
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.levels import Levels, compact_names, sorted_levels
from fastgd.data.tables.roles import Purpose, with_bases
from fastgd.data.tables.schema import Schema
from fastgd.errors import ConvergenceWarning, interruptible
from fastgd.losses.loss import Loss, as_loss
from fastgd.objective.centring import choose_shift, typical_rows
from fastgd.objective.problem import Problem
from fastgd.options import check_positive
from fastgd.solvers.driver import Outcome
from fastgd.solvers.plan import MOST_ROOMY
from fastgd.solvers.updates import Past, update

#: The options that say how a table is read, and not what its columns are.
_CHOICES_OF_COLUMNS = ("features", "exclude", "categorical", "base", "formula", "min_count")


class _State(NamedTuple):
    model: Model
    #: With a column for every level, since a later batch may bring the base.
    schema: Schema | None
    shift: np.ndarray
    past: Past


def _joined(old: Levels, new: Levels) -> Levels:
    """In the order of either if it has them all, and otherwise sorted."""
    places = old.places(new.listed).tolist()
    names = [old.names[at] if at >= 0 else name for at, name in zip(places, new.names, strict=True)]
    if min(places, default=0) >= 0:
        return old
    every = {*old.names, *names}
    ordered = names if len(names) == len(every) else sorted_levels(every)
    return dataclasses.replace(old, names=compact_names(ordered))


def _places(names: list[str], schema: Schema) -> np.ndarray:
    """Where the intercept and these features are in a theta for `schema`."""
    places = {name: at for at, name in enumerate(schema.feature_names, 1)}
    return np.array([0, *(places[name] for name in names)])


class Incremental:
    """A fit of all rows so far, whose memory does not grow with them.

    It equals `fit` for the squared loss. For others it comes close if batches are shuffled.

    Args:
        forget: Earlier rows' weights are multiplied by this at each update.
        classes: A classifier's labels, if the first batch may lack some.

    The other options are those of `fit` that define J.
    """

    def __init__(
        self,
        loss: LossLike = "squared",
        forget: float = 1.0,
        l1: Strength = 0.0,
        l2: Strength = 0.0,
        *,
        intercept: bool = True,
        classes: ArrayLike | None = None,
        positive: bool = False,
        standardize: bool = False,
        **table: Unpack[TableOptions],
    ) -> None:
        check_positive(forget, "forget")
        check_flag(standardize, "standardize")
        if not (forget and forget <= 1):
            raise ValueError(f"forget must be above 0 and at most 1, not {forget}")
        if table.get("absorb") is not None:
            raise TypeError("Incremental cannot absorb factors: name them in categorical= instead")
        if table.get("class_weight") == "balanced":
            raise TypeError('class_weight="balanced" needs all rows: give Incremental the weights')
        if not as_loss(loss).is_plain:
            raise ValueError(
                "Incremental is for smooth losses, and needs a negative binomial's alpha"
            )
        self.forget, self._table, self._state = float(forget), dict[str, Any](table), None
        self._definition = Definition(
            as_loss(loss), l1, l2, intercept, classes, positive, standardize
        )

    _state: _State | None

    @property
    def model(self) -> Model | None:
        """The fit after the last update."""
        return self._state.model if self._state else None

    def _grown(
        self, data: Chunk, table: dict[str, Any], stack: contextlib.ExitStack
    ) -> Schema | None:
        """The schema so far, with this batch's new levels."""
        if not (self._state and (old := self._state.schema) and old.levels and not old.min_count):
            return self._state.schema if self._state else None
        purpose = Purpose(penalised=True, labels=self._definition.loss.classifies, growing=True)
        options = {name: own for name, own in table.items() if name != "class_weight"}
        new = open_data(data, options, stack, old, purpose).schema
        assert new is not None
        levels = {name: _joined(own, new.levels[name]) for name, own in old.levels.items()}
        return dataclasses.replace(old, levels=levels)

    def _pose(self, data: Chunk, table: dict[str, Any], stack: contextlib.ExitStack) -> Posed:
        """With all levels, and for now with a penalty that makes it so."""
        definition, state = (
            self._definition._replace(l1=1.0, l2=0.0, standardize=False),
            self._state,
        )
        table = {name: own for name, own in table.items() if name != "base"}
        if state is None:
            return pose(data, definition, table, stack)
        data = data._replace(y=OWN_TARGET) if data.y is None and "formula" in table else data
        table = {name: own for name, own in table.items() if name not in _CHOICES_OF_COLUMNS}
        known, definition = (
            self._grown(data, table, stack),
            definition._replace(classes=state.model.classes, intercept=state.model.has_intercept),
        )
        posed = pose(data, definition, table, stack, known=known)
        features, outputs = posed.problem.size - 1, posed.problem.outputs
        if (not known and features != len(state.shift)) or outputs != len(state.past.theta):
            raise ValueError(
                f"this batch has {features} features and {outputs} outputs, but earlier ones had "
                f"{len(state.shift)} and {len(state.past.theta)}"
            )
        if posed.problem.design.has_offset != state.model.has_offset:
            raise ValueError("either every batch has an offset, or none")
        return posed

    def _memory(self, problem: Problem) -> tuple[np.ndarray, Past | None]:
        """The shift and the past, for this problem's columns."""
        state, design = self._state, problem.design
        if state is None:
            shift = choose_shift(design.head, typical_rows(design.head), design.intercept)
            return np.zeros(design.features) if shift is None else shift, None
        if not (state.schema and design.schema):
            return state.shift, state.past.times(self.forget)
        places, shift = _places(state.schema.feature_names, design.schema), np.zeros(problem.size)
        shift[places[1:]] = state.shift
        return shift[1:], state.past.times(self.forget).spread_out(places, problem.size)

    def _shown(
        self, schema: Schema | None, size: int, intercept: bool
    ) -> tuple[Schema | None, np.ndarray]:
        """The schema with its base levels, and where its parameters are among all."""
        if schema is None:
            return None, np.arange(size)
        definition, bases = self._definition, self._table.get("base") or {}
        seen = {
            n: own
            for n, own in bases.items()
            if n not in schema.levels or schema.levels[n].codes([own])[0] >= 0
        }
        purpose = Purpose(intercept, definition.is_penalised)
        shown = dataclasses.replace(schema, levels=with_bases(schema.levels, seen, purpose))
        return shown, _places(shown.feature_names, schema)

    def _as_model(
        self, posed: Posed, outcome: Outcome, shown: Schema | None, places: np.ndarray
    ) -> Model:
        whole, before = Model.of(posed, outcome), self.model
        theta = thetas.held(whole.theta, len(whole.coef), whole.has_intercept)[:, places]
        exact = whole.loss.is_squared and whole.converged
        return dataclasses.replace(
            whole,
            theta=thetas.public(theta, whole.has_intercept),
            schema=shown,
            shift=None if whole.shift is None else whole.shift[places[1:] - 1],
            gap=0.0 if exact else None,
            rows=whole.rows + (before.rows if before else 0),
            rows_dropped=whole.rows_dropped + (before.rows_dropped if before else 0),
        )

    @interruptible
    def update(
        self, X: Data, y: PerRow = None, weights: PerRow = None, offset: PerRow = None, **table: Any
    ) -> Model:
        """Take in X of (rows, features) and y of (rows,), and return the fit of all rows so far.

        They are of any kind that `fit` takes. If it raises, the learner stays as it was.
        """
        with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
            posed = self._pose(Chunk(X, y, weights, offset), self._table | table, stack)
            problem, design = posed.problem, posed.problem.design
            if problem.size * problem.coupled_outputs > MOST_ROOMY:
                raise ValueError(f"Incremental is limited to {MOST_ROOMY:,} parameters")
            (shift, past), (shown, places) = (
                self._memory(problem),
                self._shown(design.schema, problem.size, posed.intercept),
            )
            design = design.transformed(functools.partial(storing_shifted, shift))
            penalty = penalty_of(self._definition, shown, len(places) - 1).spread_out(
                places, problem.size
            )
            problem = problem.on(design.shifted(shift)).with_penalty(penalty)
            fixed = ~np.isin(np.arange(problem.size), places)
            past = past or Past.empty(problem)
            outcome, past = update(problem, past, fixed, self._definition.standardize)
            model = self._as_model(posed._replace(problem=problem), outcome, shown, places)
        if not model.converged:
            message = "the rows so far may be separable, so that the fit has no optimum yet"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._state = _State(model, design.schema, shift, past)
        return model

    def __repr__(self) -> str:
        return f"fastgd.Incremental, forget={self.forget:g}\n{self.model or 'No rows yet'}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the learner as JSON. It holds sums, and no rows."""
        state = self._state and {
            **self._state._asdict(),
            "model": self._state.model._fields(),
            "past": self._state.past._asdict(),
        }
        options = {"forget": self.forget, "table": self._table, **self._definition._asdict()}
        saving.write(path, {**options, "state": state}, "incremental")

    @classmethod
    def _restore(cls, content: dict[str, Any], loss: Loss | None) -> Incremental:
        options = {name: content[name] for name in ("forget", *Definition._fields[1:])}
        table = saving.typed(content["table"], Mapping, "table")
        learner = cls(saving.loss_from(content["loss"], None, loss), **options, **table)
        if state := content["state"]:
            model, shift = Model._restore(state["model"], loss), np.array(state["shift"], float)
            size, outputs = 1 + len(shift), len(model.centred_intercept)
            coupled = 1 if model.loss.is_squared else outputs
            shapes = (outputs, size), (), (outputs, size), (coupled, size) * 2, (2, size)
            pairs = zip(Past._fields, shapes, strict=True)
            past = Past(*(saving.numbers(state["past"], *own) for own in pairs))
            schema = state["schema"] and saving.schema_from(state["schema"])
            learner._state = _State(model, schema, shift, past._replace(cost=float(past.cost)))
        return learner
