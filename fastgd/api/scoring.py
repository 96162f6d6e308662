"""How well a model fits some data."""

import functools

import numpy as np

from fastgd.api.prediction import Predictor, class_indices, probabilities
from fastgd.data.batch import Batch, Effort, Span
from fastgd.data.sources.source import add_sums
from fastgd.losses.likelihoods import entropy
from fastgd.losses.loss import NAMED, Loss
from fastgd.objective.problem import Problem
from fastgd.solvers import default


def _costs(problem: Problem, theta: np.ndarray) -> np.ndarray:
    costs, _ = problem.finish(theta, problem.sums(theta, sloped=False))
    if not np.isfinite(costs).all():
        problem.source.refuse_non_finite()
    return costs


def _weight_of_hits(predictor: Predictor, batch: Batch) -> float:
    hits = predictor.complete_rows(batch) == batch.labels
    return float(
        np.count_nonzero(hits) if batch.weights is None else batch.weights[hits].sum(dtype=float)
    )


def _entropy(span: Span) -> np.ndarray:
    terms = entropy(span.y.astype(float))
    return np.asarray((terms * span.weights if span.weights.size else terms).sum(axis=1))


def _baseline_costs(problem: Problem, loss: Loss) -> np.ndarray:
    """The costs of the best model that has only an intercept."""
    loss = loss.fixed_at(loss.parameter) if loss.is_estimated else loss
    baseline = problem.without_penalty(loss).without_features(not loss.is_squared)
    best = default.optimum(baseline)
    return np.array([best.cost]) if problem.outputs == 1 else _costs(baseline, best.theta)


def _scored_rows(predictor: Predictor, batch: Batch) -> list[tuple[np.ndarray, ...]]:
    weights = np.ones(batch.rows) if batch.weights is None else np.array(batch.weights, float)
    return [
        (
            predictor.complete_rows(batch),
            np.array(batch.y) if batch.targets == 1 else batch.labels,
            weights,
        )
    ]


def _area(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> float:
    """The chance that a positive row scores above a negative one, where a tie counts half."""
    if not (positive.any() and negative.any()):
        raise ValueError("AUC needs rows with weight in every class")
    order = np.argsort(scores)
    starts = np.append(0, 1 + np.flatnonzero(np.diff(scores[order])))
    positive, negative = (np.add.reduceat(own[order], starts) for own in (positive, negative))
    return float(
        (positive * (np.cumsum(negative) - negative / 2)).sum() / (positive.sum() * negative.sum())
    )


def _auc(problem: Problem, theta: np.ndarray) -> float:
    """With several classes, the mean of each one's against the rest. It holds all rows' scores."""
    loss = problem.loss
    if not (loss.classifies or (loss.link_function.gives_probabilities and problem.outputs == 1)):
        raise ValueError(f"AUC is for classifiers, and this model's loss is {loss!r}")
    predictor = Predictor(
        theta,
        problem.design.shift,
        functools.partial(probabilities, loss.link_function) if loss.is_softmax else np.asarray,
    )
    parts = problem.source.reduce(functools.partial(_scored_rows, predictor), add_sums)
    scores, y, weights = map(np.concatenate, zip(*parts, strict=True))
    hits = (
        [y.astype(float)]
        if problem.outputs == 1
        else [1.0 * (y == at) for at in range(problem.outputs)]
    )
    pairs = zip(scores.T, hits, strict=True)
    return float(np.mean([_area(own, weights * hit, weights * (1 - hit)) for own, hit in pairs]))


def metric_name(loss: Loss) -> str:
    """What `score` measures by default."""
    return (
        "accuracy"
        if loss.classifies
        else "pinball loss explained"
        if loss.is_quantile
        else "R²"
        if loss.link_function.in_units_of_y
        else "deviance explained"
    )


def score(problem: Problem, theta: np.ndarray, metric: str | None) -> float:
    if metric == "loss":
        return float(_costs(problem, theta).sum())
    if metric == "auc":
        return _auc(problem, theta)
    if metric is not None:
        raise ValueError(f'metric must be None, "loss" or "auc", not {metric!r}')
    source, loss = problem.source, problem.loss
    if loss.classifies:
        task = functools.partial(
            _weight_of_hits,
            Predictor(
                theta, problem.design.shift, functools.partial(class_indices, loss.link_function)
            ),
        )
        return float(source.reduce(task, add_sums) / source.size.weight)
    if loss.link_function.in_units_of_y and not loss.is_quantile:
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
