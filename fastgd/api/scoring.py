"""How well a model fits some data."""

import functools

import numpy as np

from fastgd.api.prediction import Predictor, class_indices
from fastgd.data.batch import Batch, Effort, Span
from fastgd.data.sources.source import add_sums
from fastgd.losses.loss import NAMED, Loss
from fastgd.objective.problem import Problem
from fastgd.solvers import default


def _costs(problem: Problem, theta: np.ndarray) -> np.ndarray:
    costs, _ = problem.finish(theta, problem.sums(theta, sloped=False))
    if not np.isfinite(costs).all():
        problem.source.refuse_non_finite()
    return costs


def _weight_of_hits(predictor: Predictor, batch: Batch) -> float:
    hits = predictor.complete_rows(batch) == batch.y
    return float(
        np.count_nonzero(hits) if batch.weights is None else batch.weights[hits].sum(dtype=float)
    )


def _entropy(span: Span) -> np.ndarray:
    """The log loss that remains when proportions are predicted exactly."""
    y = span.y.astype(float)
    terms = sum(-share * np.log(np.where(share > 0, share, 1.0)) for share in (y, 1 - y))
    return np.asarray((terms * span.weights if span.weights.size else terms).sum(axis=1))  # type: ignore[union-attr]


def _baseline_costs(problem: Problem, loss: Loss) -> np.ndarray:
    """The costs of the best model that has only an intercept."""
    baseline = problem.without_penalty(loss).without_features(not loss.is_squared)
    best = default.optimum(baseline)
    return np.array([best.cost]) if problem.outputs == 1 else _costs(baseline, best.theta)


def metric_name(loss: Loss) -> str:
    """What `score` measures by default."""
    return (
        "accuracy"
        if loss.classifies
        else "R²"
        if loss.link_function.in_units_of_y
        else "deviance explained"
    )


def score(problem: Problem, theta: np.ndarray, metric: str | None) -> float:
    if metric == "loss":
        return float(_costs(problem, theta).sum())
    if metric is not None:
        raise ValueError(f'metric must be None or "loss", not {metric!r}')
    source, loss = problem.source, problem.loss
    if loss.classifies:
        task = functools.partial(
            _weight_of_hits, Predictor(theta, problem.design.shift, class_indices)
        )
        return float(source.reduce(task, add_sums) / source.size.weight)
    if loss.link_function.in_units_of_y:
        loss = NAMED["squared"]
    costs = _costs(problem.without_penalty(loss), theta)
    least = (
        source.over_spans(_entropy, Effort(scratch=32)) / source.size.weight
        if loss.name == "binomial"
        else 0
    )
    left, total = costs - least, _baseline_costs(problem, loss) - least
    # With a constant y there is nothing to explain: the score is 1 if it is met, and otherwise 0.
    met = left <= 1e-28 * (1 + theta[:, 0] ** 2)
    return float(np.where(total > 0, 1 - left / total, met).mean())
