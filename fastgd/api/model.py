"""A fitted model."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from fastgd.api import display, prediction, saving, scoring
from fastgd.api import theta as thetas
from fastgd.api.effects import Effects, at_their_limits
from fastgd.api.frames import tidy
from fastgd.api.prediction import Predictor
from fastgd.api.problems import Posed, refuse_unsuited, with_targets
from fastgd.api.records import record_scores
from fastgd.api.types import Data, PerRow, ReadOptions
from fastgd.data.batch import Batch
from fastgd.data.opening.entrance import open_data
from fastgd.data.opening.rows import OWN_TARGET
from fastgd.data.opening.table import BY_POSITION
from fastgd.data.sources.source import Chunk, Source
from fastgd.data.tables.roles import Purpose
from fastgd.data.tables.schema import Schema
from fastgd.data.targets import check_offset
from fastgd.errors import interruptible
from fastgd.kernels.storage import read_only
from fastgd.losses.loss import Loss
from fastgd.objective.design import Design
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Problem
from fastgd.solvers.driver import Outcome


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(display.Printed):
    """What `fit` returns.

    Attributes:
        theta: [intercept, *coef], or just coef: (parameters,) or (parameters, outputs).
        cost: J at theta.
        history: J at the start and after each step.
        path: theta at the start and after each step, with `record_path=True`.
        status: "converged", "steps", "callback", "max_steps", "separation" or "stalled".
        gap: A proved bound on the relative gap to the optimal cost, down to rounding; or None.
        passes: How many times all rows were read.
        rows, rows_dropped: How many rows were fitted, and how many were left out: by
            `missing="drop"`, or with an absorbed level whose effect is infinite.
        classes: A classifier's sorted labels.
    """

    loss: Loss
    theta: np.ndarray
    cost: float
    history: np.ndarray
    path: np.ndarray | None
    status: str
    gap: float | None
    passes: int
    rows: int
    rows_dropped: int
    classes: np.ndarray | None
    has_intercept: bool
    has_offset: bool
    #: Whether a penalty or a bound held the coefficients back.
    penalised: bool
    schema: Schema | None
    #: Scores are computed as `centred_intercept + (x - shift)·coef`, which keeps their digits.
    shift: np.ndarray | None
    centred_intercept: np.ndarray
    #: (levels, outputs), for one absorbed factor after another.
    absorbed_effects: np.ndarray | None = None
    #: The factor by which each class's rows were weighted.
    class_weights: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.theta.setflags(write=False)  # a change would not reach `centred_intercept`

    @classmethod
    def of(cls, posed: Posed, outcome: Outcome) -> Model:
        problem, point = posed.problem, outcome.point
        given, centred = problem.given(point), point.theta[:, 0].copy()
        if problem.loss.is_softmax:  # the same scores as `given` has, whose intercepts sum to zero
            centred += problem.inner(given)[:, 0].mean() - centred.mean()
        (shown, effects), size, shift = (
            posed.split(point),
            problem.source.size,
            problem.design.shift,
        )
        centred += shown[:, 0] - given[:, 0]
        peeled = posed.peeled.rows if posed.peeled else 0
        return cls(
            loss=outcome.stop.loss or problem.loss,
            theta=thetas.public(shown, posed.intercept),
            cost=point.cost,
            history=outcome.history,
            path=outcome.path,
            status=outcome.stop.status,
            gap=outcome.stop.gap,
            passes=problem.source.meter.passes,
            rows=size.rows - peeled,
            rows_dropped=size.dropped + peeled,
            classes=posed.classes,
            has_intercept=bool(posed.intercept),
            has_offset=problem.design.head.offset is not None,
            penalised=problem.penalty.has_l2 or not problem.penalty.smooth,
            schema=posed.schema and dataclasses.replace(posed.schema, keys={}),
            shift=None if shift is None else shift[: problem.shown - 1].copy(),
            centred_intercept=centred,
            absorbed_effects=effects,
            class_weights=posed.class_weights,
        )

    @property
    def coef(self) -> np.ndarray:
        """(features,), or (features, outputs)."""
        return self.theta[self.has_intercept :]

    @property
    def intercept(self) -> np.float64 | np.ndarray:
        """A float, or (outputs,). Zero with `intercept=False`."""
        return self.theta[0] if self.has_intercept else np.zeros(self.theta.shape[1:])[()]

    @property
    def alpha(self) -> float:
        """A negative binomial's α, as given or estimated."""
        if self.loss.key != "negative_binomial":
            raise AttributeError(
                f"alpha is the negative binomial's, and this loss is {self.loss!r}"
            )
        return self.loss.parameter

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def feature_names(self) -> list[str] | None:
        """The name of each row of `coef`, if the model was fitted on a table."""
        return self.schema.feature_names if self.schema else None

    @property
    def _has_limits(self) -> bool:
        return self.absorbed_effects is not None and not self.loss.link_function.in_units_of_y

    @functools.cached_property
    def effects(self) -> dict[str, Mapping[Any, Any]]:
        """For each absorbed column, each level's effect: a float, or (outputs,)."""
        if self.absorbed_effects is None or not self.schema:
            return {}
        values = self.absorbed_effects[:, 0] if self.theta.ndim == 1 else self.absorbed_effects
        values, found = read_only(at_their_limits(values) if self._has_limits else values), {}
        for column, levels in self.schema.absorbed.items():
            found[column] = Effects(column, levels, values[: levels.columns])
            values = values[levels.columns :]
        return dict(found)

    @functools.cached_property
    def _held(self) -> tuple[np.ndarray, np.ndarray | None]:
        """theta and the shift as the kernels take them, with any absorbed effects."""
        effects = [] if self.absorbed_effects is None else [self.absorbed_effects.T]
        coef = self.coef.reshape(len(self.coef), len(self.centred_intercept)).T
        theta = np.ascontiguousarray(np.column_stack([self.centred_intercept, coef, *effects]))
        if self.shift is None:
            return theta, None
        return theta, read_only(
            np.append(self.shift, np.zeros(theta.shape[1] - 1 - len(self.shift)))
        )

    def _predictor(self, finish: Callable[[np.ndarray], np.ndarray]) -> Predictor:
        return Predictor(*self._held, finish)

    def _open(
        self,
        data: Chunk,
        options: Mapping[str, Any],
        stack: contextlib.ExitStack,
        keys: Sequence[str] = (),
        carried: Sequence[str] = (),
    ) -> tuple[Source, Schema | None]:
        refuse_unsuited(self.loss, options.get("exposure"))
        purpose = Purpose(labels=self.loss.classifies, keys=keys, carried=carried)
        source, schema, *_ = open_data(data, options, stack, self.schema or BY_POSITION, purpose)
        return source.transformed(
            functools.partial(_with_offset, self.loss, self.has_offset)
        ), schema

    def _default_predictor(self) -> Predictor:
        if self.classes is None:
            return self._predictor(functools.partial(prediction.means, self.loss.link_function))
        return self._predictor(
            functools.partial(prediction.labels, self.classes, self.loss.link_function)
        )

    def _map(self, predictor: Predictor, data: Chunk, options: Mapping[str, Any]) -> np.ndarray:
        if type(data.X) is dict and self.schema and data.offset is None and not options:
            scores = record_scores(self.schema, data.X, *self._held, self.has_offset)
            if scores is not None:
                return predictor.finish(scores)
        return self._map_rows(predictor, data, options)

    @interruptible
    def _map_rows(
        self, predictor: Predictor, data: Chunk, options: Mapping[str, Any]
    ) -> np.ndarray:
        with contextlib.ExitStack() as stack:
            found: np.ndarray = self._open(data, options, stack)[0].map_rows(
                predictor, predictor.empty()
            )
            return found

    def predict(self, X: Data, offset: PerRow = None, **table: Unpack[ReadOptions]) -> np.ndarray:
        """The mean response, (rows,) or (rows, targets), or a classifier's labels.

        X is of any kind that `fit` takes; for Dask the result is lazy. A table's columns are
        matched by name. `table` may hold `missing`, `unknown` and the options for CSV.
        """
        return self._map(self._default_predictor(), Chunk(X, offset=offset), table)

    def predict_proba(
        self, X: Data, offset: PerRow = None, **table: Unpack[ReadOptions]
    ) -> np.ndarray:
        """A classifier's probabilities: (rows, classes), in the order of `classes`."""
        return self._map(self._probability_predictor(), Chunk(X, offset=offset), table)

    def predict_scores(
        self, X: Data, offset: PerRow = None, **table: Unpack[ReadOptions]
    ) -> np.ndarray:
        """intercept + X @ coef + offset, before the link: (rows,) or (rows, outputs)."""
        finish = prediction.squeezed_to_limits if self._has_limits else prediction.squeezed
        return self._map(self._predictor(finish), Chunk(X, offset=offset), table)

    def predict_batches(
        self,
        X: Data,
        offset: PerRow = None,
        probabilities: bool = False,
        **table: Unpack[ReadOptions],
    ) -> Generator[np.ndarray]:
        """As `predict` or `predict_proba`, for files or chunks, a batch of rows at a time."""
        for found, _ in self._batches(Chunk(X, offset=offset), probabilities, (), table):
            yield found

    def _batches(
        self, data: Chunk, probabilities: bool, carried: Sequence[str], table: Mapping[str, Any]
    ) -> Generator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Each batch's predictions, beside its `carried` columns."""
        predictor = self._probability_predictor() if probabilities else self._default_predictor()
        with contextlib.ExitStack() as stack:
            source, _ = self._open(data, table, stack, (), carried)
            if not hasattr(source, "each"):
                raise TypeError("predict_batches is not for Dask, whose predict is lazy already")
            yield from source.each(lambda batch: (predictor(batch), batch.carried))

    def _probability_predictor(self) -> Predictor:
        if not self.loss.link_function.gives_probabilities or (
            self.classes is None and self.theta.ndim > 1
        ):
            raise ValueError(
                f"predict_proba needs a loss with probabilities, and this one is {self.loss!r}"
            )
        return self._predictor(functools.partial(prediction.probabilities, self.loss.link_function))

    def problem_on(
        self,
        data: Chunk,
        options: Mapping[str, Any],
        stack: contextlib.ExitStack,
        keys: Sequence[str] = (),
    ) -> tuple[Problem, np.ndarray]:
        """The model's loss on some data, without its penalty, and the model's theta for that."""
        predictor = self._predictor(prediction.squeezed)
        if data.y is None and self.schema and self.schema.target:
            data = data._replace(y=OWN_TARGET)
        source, schema = self._open(data, options, stack, keys)
        source = with_targets(source, self.loss, self.classes)
        outputs = len(predictor.theta)
        source = source.transformed(
            functools.partial(
                _check, predictor, 1 if self.loss.is_softmax or self.loss.quantiles else outputs
            )
        )
        intercept = self.has_intercept or self.absorbed_effects is not None
        design = Design(
            source, source.first(), intercept, predictor.shift, None, self.schema and schema
        )
        return Problem(design, self.loss, Penalty(design.features), outputs), predictor.theta

    def score(
        self,
        X: Data,
        y: PerRow = None,
        weights: PerRow = None,
        offset: PerRow = None,
        metric: str | None = None,
        **table: Unpack[ReadOptions],
    ) -> float:
        """R², accuracy for a classifier, or the share of deviance explained for other links.

        `metric="loss"` gives the mean loss instead, and "auc" the area under the ROC curve.
        A table's y is by default the fitted column,
        and its weights the fitted ones if it has them.
        """
        with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
            problem, theta = self.problem_on(Chunk(X, y, weights, offset), table, stack)
            return scoring.score(problem, theta, metric)

    def to_frame(self, backend: Any = "pandas") -> Any:
        """A row for each term, with exp(coefficient) too for the log and logit links."""
        return tidy(self, {"coefficient": self.theta}, ["coefficient"], backend)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `load` reads back exactly."""
        saving.write(path, self._fields())

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def _restore(cls, content: dict[str, Any], loss: Loss | None) -> Model:
        return cls(**saving.model_fields(content, loss))

    def _table(self) -> display.Table:
        values = self.theta.reshape(len(self.theta), -1)
        heads = ["coefficient"] if self.theta.ndim == 1 else self.output_names()
        dropped = f" ({self.rows_dropped:,} dropped)" if self.rows_dropped else ""
        title = (
            f"fastgd.Model: {self.loss!r} loss, {self.rows:,} rows{dropped}, cost {self.cost:.6g}\n"
            f"{'converged' if self.converged else f'not converged ({self.status})'} after "
            f"{len(self.history) - 1:,} steps and {self.passes:,} passes"
        )
        return display.Table(title, heads, self.parameter_names(), values)

    def output_names(self) -> list[str]:
        """The name of each column of `theta`, if it has several: classes, or targets."""
        named = (
            self.schema and self.schema.target if self.classes is None else self.classes.tolist()
        )
        return list(
            map(str, self.loss.quantiles or named or range(len(self.centred_intercept)))
        ) * (self.theta.ndim > 1)

    def parameter_names(self) -> list[str]:
        """The name of each row of `theta`."""
        names = self.feature_names or [f"x{j}" for j in range(len(self.coef))]
        return ["(intercept)"] * self.has_intercept + names


def _with_offset(loss: Loss, needed: bool, batch: Batch) -> Batch:
    if needed and batch.offset is None:
        raise ValueError(
            "the model was fitted with an offset, so it needs offset= or exposure= "
            "(offset=0 gives rates)"
        )
    return check_offset(loss, batch)


def _check(predictor: Predictor, targets: int, batch: Any) -> Any:
    if batch.rows and batch.targets != targets:
        raise ValueError(f"y has {batch.targets} columns, but the model has {targets}")
    return predictor.check(batch) if batch.rows else batch
