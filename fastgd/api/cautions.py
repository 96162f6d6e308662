"""The warnings that a fit can deserve. Each says only what applies to that fit."""

from collections import Counter

import numpy as np

from fastgd.api.model import Model
from fastgd.data.sources.source import Size
from fastgd.errors import listing
from fastgd.objective.problem import Problem
from fastgd.objective.scales import plain_moments
from fastgd.solvers.driver import Outcome

#: A column takes part in a direction if it moves the scores by this share of the most that any
#: does.
_LEAST_PART = 1e-7


def lost_rows(size: Size) -> list[Warning]:
    if size.dropped <= size.rows:
        return []
    message = (
        f'missing="drop" left only {size.rows:,} of {size.rows + size.dropped:,} rows. The '
        f"others have missing cells, {size.blamed()}. Fill them in, or use exclude=."
    )
    return [UserWarning(message)]


def absorbed_slopes(model: Model, undetermined: np.ndarray | None) -> list[Warning]:
    """`undetermined` is as `Metric.undetermined`."""
    if undetermined is None or not model.schema:
        return []
    names = model.feature_names or []
    if not (loose := [name for name, own in zip(names, undetermined[1:], strict=False) if own]):
        return []
    message = (
        f"the effects of {listing(model.schema.absorbed)} absorb {listing(loose)}, alone or with "
        "other columns, so the data does not determine those coefficients. Use exclude=."
    )
    return [UserWarning(message)]


def _separating(problem: Problem, ray: np.ndarray) -> list[str | int]:
    """The columns that a direction moves, each factor's levels against their commonest."""
    if problem.loss.is_softmax:
        ray = ray - np.sort(ray, axis=0)[(len(ray) - 1) // 2]
    schema, sizes = problem.design.schema, np.sqrt(plain_moments(problem)[1])
    moves = np.abs(ray) * sizes
    least = _LEAST_PART * moves.max()
    moving = (moves[:, 1:] > least).any(axis=0)
    if schema is None:
        return list(np.flatnonzero(moving).tolist())
    found: list[str | int] = [
        name for name, own in zip(schema.numeric, moving, strict=False) if own
    ]
    at, intercepts = 1 + len(schema.numeric), ray[:, 0] - ray[:, 1:] @ problem.design.shifts
    for column, levels in schema.factors.items():
        count = len(levels.names) - levels.has_base
        effects = np.column_stack(
            [np.zeros((len(ray), int(levels.has_base))), ray[:, at : at + count]]
        )
        unit, moved = (
            max(np.abs(effects).max(), least) * _LEAST_PART**0.5,
            np.zeros(len(levels.names), bool),
        )
        for own, intercept in zip(effects, intercepts, strict=True):
            # What all levels share belongs to the intercept, which also gets a vote.
            votes = np.round(np.append(-intercept, own) / unit)
            moved |= votes[1:] != (
                Counter(votes.tolist()).most_common(1)[0][0] if problem.intercept else 0
            )
        if moving[at - 1 : at - 1 + count].any():
            found += [f"{column}={levels.names[place]}" for place in np.flatnonzero(moved).tolist()]
        at += count
    return found


def _separation(problem: Problem, ray: np.ndarray) -> str:
    if not (columns := _separating(problem, ray)):
        return (
            "separation: the cost falls for ever along the intercept, so there is no finite "
            "optimum. y, or one of its classes, has no row on the other side."
        )
    others = " The other coefficients have converged." * (len(columns) < problem.size - 1)
    penalised = problem.penalty.has_l1 or problem.penalty.has_l2
    remedy = "Give those a penalty too." if penalised else "Add a penalty, such as l2=1e-4."
    return (
        f"separation: the cost falls for ever along column{'s' * (len(columns) > 1)} "
        f"{listing(columns)}, so there is no finite optimum.{others} {remedy}"
    )


def shortfall(outcome: Outcome, default_solver: bool, problem: Problem | None) -> str | None:
    """The warning that an outcome deserves, if any. `problem` is None for a user's own function."""
    (status, ray, *_), steps = outcome.stop, len(outcome.history) - 1
    other_solver = "" if default_solver else ", or use the default solver, solver=None"
    if status == "max_steps":
        return f"descent had not converged after {steps:,} steps. Raise max_steps{other_solver}."
    if status == "stalled":
        if problem is None or not problem.loss.is_built_in:
            remedy = f"Check your {'loss' if problem else 'function'}'s derivatives"
        else:
            remedy = "Look for columns that are alike almost to the last digit"
        return (
            f"descent stalled after {steps:,} steps: no step lowers the cost, but it may not be at "
            f"its minimum. {remedy}{other_solver}."
        )
    return _separation(problem, ray) if problem and ray is not None else None
