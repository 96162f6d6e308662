"""From the user's data and options to a `Problem`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgd.api import effects
from fastgd.api.class_weights import class_factors, with_class_weights
from fastgd.api.sampling import sample_rows
from fastgd.data import targets
from fastgd.data.batch import Batch
from fastgd.data.frames.names import Names, loose
from fastgd.data.opening.entrance import open_data
from fastgd.data.opening.rows import Opened
from fastgd.data.sources.source import Chunk, Source
from fastgd.data.sources.stream import compose
from fastgd.data.tables import text
from fastgd.data.tables.roles import Purpose
from fastgd.data.tables.schema import Schema
from fastgd.errors import BadRow
from fastgd.losses.loss import Loss, as_loss
from fastgd.objective.centring import choose_shift, typical_rows
from fastgd.objective.design import Design
from fastgd.objective.peeling import Peeled, peel_infinite
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point, Problem
from fastgd.objective.scales import deviations

#: Solvers hold a few dozen copies of theta.
MOST_PARAMETERS = 50_000_000


class Definition(NamedTuple):
    """The options that define J."""

    loss: Any = "squared"
    l1: Any = 0.0
    l2: Any = 0.0
    intercept: bool = True
    classes: Any = None
    positive: bool = False
    standardize: bool = False

    @property
    def is_penalised(self) -> bool | frozenset[str]:
        """As `Purpose.penalised`."""
        named = [own for own in (self.l1, self.l2) if isinstance(own, Mapping)]
        if any(_is_set(own) for own in (self.l1, self.l2) if not isinstance(own, Mapping)):
            return True
        return (
            frozenset(loose(str(name)) for own in named for name in own if _is_set(own[name]))
            or False
        )


class Posed(NamedTuple):
    problem: Problem
    classes: np.ndarray | None
    #: Whether the model has an intercept. With absorbed factors the problem always has one.
    intercept: bool
    peeled: Peeled | None = None
    class_weights: np.ndarray | None = None

    def split(self, point: Point) -> tuple[np.ndarray, np.ndarray | None]:
        """The point's theta for the columns as given, and apart from it any absorbed effects."""
        given = self.problem.given(point)
        if self.peeled is None:
            return given, None
        return effects.separated(self.problem, self.peeled, given, self.intercept)

    @property
    def schema(self) -> Schema | None:
        return self.problem.design.schema


def check_flag(value: Any, name: str) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")


def _refuse_missing_targets(batch: Batch) -> None:
    if batch.y is None:
        raise TypeError("y is missing: give the targets, or for a table the name of their column")


def _ready(loss: Loss, classes: np.ndarray | None, checked: bool, batch: Batch) -> Batch:
    _refuse_missing_targets(batch)
    try:
        if classes is None:
            return targets.check_range(loss, targets.check_offset(loss, batch))
        batch = targets.encode_labels(classes, checked, batch)
        if len(classes) == 2 or loss.is_softmax:
            return batch
        return dataclasses.replace(batch, y=batch.labels[:, None] == np.arange(len(classes)))
    except BadRow as fault:
        row = fault.args[1]
        raise fault.moved(0 if batch.kept is None else int(batch.kept[row]) - row) from None


def with_targets(source: Source, loss: Loss, classes: np.ndarray | None) -> Source:
    """`source` with y checked and encoded for `loss`."""
    return source.transformed(functools.partial(_ready, loss, classes, False))


def storing_shifted(shift: np.ndarray | None, batch: Batch) -> Batch:
    """`batch`, in a form from which `shift` can be subtracted."""
    if shift is None or not batch.X.is_sparse or batch.X.factors is not None:
        return batch
    return dataclasses.replace(batch, X=batch.X.storing(np.flatnonzero(shift)))


def _is_set(strength: Any) -> bool:
    return bool(strength if isinstance(strength, float | int) else np.count_nonzero(strength))


def _by_feature(strength: Any, name: str, schema: Schema | None) -> Any:
    """A mapping names columns, terms or single features. Those that it does not name get 0."""
    if not isinstance(strength, Mapping):
        return strength
    if schema is None:
        raise TypeError(f"{name} names columns, but X is not a data frame or a file")
    places, values = schema.places_of_terms, np.zeros(len(schema.feature_names))
    for column, value in strength.items():
        values[places[Names(places).find(column, f"{name}'s column")]] = value
    return values


def penalty_of(definition: Definition, schema: Schema | None, features: int) -> Penalty:
    absorbed = sum(own.columns for own in schema.absorbed.values()) if schema else 0
    l1, l2 = _by_feature(definition.l1, "l1", schema), _by_feature(definition.l2, "l2", schema)
    return Penalty(features, l1, l2, definition.positive, absorbed)


def refuse_unsuited(loss: Loss, exposure: Any, class_weight: Any = None) -> None:
    if exposure is not None and not loss.link_function.has_exposure:
        raise ValueError(f"exposure= is for losses with the log link, not for {loss!r}")
    if class_weight is not None and not loss.classifies:
        raise ValueError(f"class_weight= is for classifiers, not for {loss!r}")


def _stated_classes(classes: Any) -> np.ndarray:
    stated = targets.sorted_classes(np.asarray(classes, object).ravel().tolist(), "classes")
    if not 2 <= len(stated) <= targets.MOST_CLASSES:
        raise ValueError(
            f"classes needs from 2 to {targets.MOST_CLASSES:,} labels, not {len(stated)}"
        )
    return stated


def _found_classes(labels: set[Any], opened: Opened, fitting: bool) -> np.ndarray:
    if not fitting and labels <= {0, 1}:
        return np.array([0, 1])
    if opened.schema and opened.schema.target and not opened.target_stated:
        text.refuse_marked_labels(opened.schema.target[0], labels, opened.untyped)
    return targets.classes_of(labels, opened.source.size.rows)


def _pose(
    data: Chunk,
    definition: Definition,
    options: Mapping[str, Any],
    stack: contextlib.ExitStack,
    fitting: bool,
    mini_batches: bool,
    watch: Callable[[Source], None] | None,
    keys: Sequence[str],
    known: Schema | None,
) -> Posed:
    loss, (_, _, _, intercept, stated, positive, _) = as_loss(definition.loss), definition
    check_flag(intercept, "intercept")
    check_flag(positive, "positive")
    if stated is not None and not loss.classifies:
        raise ValueError(f"classes= is for classifiers, not for {loss!r}")
    purpose = Purpose(intercept, definition.is_penalised, loss.classifies, keys, fitting)
    options, class_weight = dict(options), options.get("class_weight")
    options.pop("class_weight", None)
    refuse_unsuited(loss, options.get("exposure"), class_weight)
    source, schema, *_ = opened = open_data(data, options, stack, known, purpose)
    intercept = intercept and opened.intercept
    absorbed = sum(own.columns for own in schema.absorbed.values()) if schema else 0
    if watch:
        watch(source)
    head = source.first()
    _refuse_missing_targets(head)
    penalty, size = penalty_of(definition, schema, head.X.shape[1]), 1 + head.X.shape[1]
    if size == 1 and not intercept:
        raise ValueError("there is nothing to fit: X has no features, and intercept=False")

    classes, sample = None if stated is None else _stated_classes(stated), None
    finding = loss.classifies and classes is None
    streamed = fitting and not source.in_memory and not loss.is_squared
    if finding or streamed:
        wanted = sample_rows(size, head.targets, False, None, penalty.smooth) if streamed else 0
        sample, labels = source.survey(wanted, finding)
        classes = _found_classes(labels, opened, fitting) if finding else classes
    outputs = len(loss.quantiles) or head.targets
    if loss.quantiles and head.targets > 1:
        raise ValueError("several quantiles are for one target, but y has several columns")
    if classes is not None:
        loss, outputs = loss.for_classes(len(classes)), len(classes) if len(classes) > 2 else 1
    if outputs * size > MOST_PARAMETERS:
        raise ValueError(
            f"{outputs:,} outputs of {size - 1:,} features are over the limit of "
            f"{MOST_PARAMETERS:,} parameters"
        )
    ready = functools.partial(_ready, loss, classes, finding and source.in_memory)
    source = source.transformed(ready)
    if (factors := class_factors(class_weight, classes, source)) is not None:
        weighted = functools.partial(with_class_weights, factors)
        source, ready = source.reweighted(weighted), functools.partial(compose, ready, weighted)  # type: ignore[assignment]
    if not fitting:
        head = source.first() if source.in_memory else head
        design = Design(source, head, intercept, schema=schema)
        return Posed(Problem(design, loss, penalty, outputs), classes, intercept, None, factors)

    if source.in_memory:
        head = source.first()
        wanted = sample_rows(
            size, outputs, loss.is_squared and not mini_batches, head, penalty.smooth
        )
        sample = source.survey(wanted, False).sample if wanted and not absorbed else None
    elif sample and sample.weight:
        head = sample = ready(sample)
    else:
        head = ready(head)
    shift = choose_shift(head, typical_rows(head), intercept or bool(absorbed))
    sample = sample if sample and sample.weight and not absorbed else None
    if not source.in_memory:
        shiftable = functools.partial(storing_shifted, shift)
        source, head = source.transformed(shiftable), shiftable(head)
    design = Design(source, head, intercept or bool(absorbed), shift, sample, schema)
    problem = Problem(design, loss, penalty, outputs)
    design, peeled = peel_infinite(problem) if absorbed else (design, None)
    return Posed(problem.on(design) if absorbed else problem, classes, intercept, peeled, factors)


def pose(
    data: Chunk,
    definition: Definition,
    options: Mapping[str, Any],
    stack: contextlib.ExitStack,
    fitting: bool = False,
    mini_batches: bool = False,
    watch: Callable[[Source], None] | None = None,
    keys: Sequence[str] = (),
    known: Schema | None = None,
) -> Posed:
    """Check the data, and find the classes. For `fitting`, also take a sample and a shift."""
    check_flag(definition.standardize, "standardize")
    posed = _pose(data, definition, options, stack, fitting, mini_batches, watch, keys, known)
    problem, penalty = posed.problem, posed.problem.penalty
    if not (definition.standardize and (penalty.has_l1 or penalty.has_l2)):
        return posed
    return posed._replace(problem=problem.with_penalty(penalty.standardised(deviations(problem))))
