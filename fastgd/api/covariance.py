"""The covariance of a model's coefficients, of each kind, from its own data."""

import dataclasses
import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from fastgd.api.fit_measures import Measures, constant_terms, measures
from fastgd.api.model import Model
from fastgd.api.prediction import Predictor, means
from fastgd.data.batch import Batch, Effort, Span
from fastgd.data.matrices.products import gram_effort, upper_gram
from fastgd.data.sources.source import add_sums
from fastgd.errors import listing
from fastgd.kernels.storage import read_only
from fastgd.metrics.dense import DenseMetric
from fastgd.metrics.eliminated import EliminatedMetric
from fastgd.metrics.factored import FactoredMetric
from fastgd.objective import peeling
from fastgd.objective.curvature import ColumnSums, Curvature, Scoring, scores
from fastgd.objective.design import Design
from fastgd.objective.influence import Sandwich, clusters_of, influence_covariance
from fastgd.objective.levels import Elimination
from fastgd.objective.problem import Problem, assemble
from fastgd.objective.vectors import inner

#: The most, in standard errors, by which theta may miss the optimum on the data given.
_LARGEST_MISS = 0.05
#: A sandwich of two Gram matrices keeps eight digits down to this pivot. Below, the rows are asked.
_LEAST_PIVOT = 1e-7


class Wanted(NamedTuple):
    #: "model", "robust", "hc1", "hc3" or "clustered"
    kind: str
    #: Whether a weight counts that many rows.
    repeated: bool
    #: For each absorbed factor, whether it is one that the errors are clustered by.
    clusters: list[bool]


class Estimate(NamedTuple):
    #: For theta as solvers hold it, without the effects, flattened. NaN for what is undetermined.
    covariance: np.ndarray
    dispersion: np.ndarray
    degrees_of_freedom: int
    #: As `Metric.undetermined`.
    undetermined: np.ndarray
    #: The first output's covariance for the shifted columns, in which predictions keep their
    #: digits.
    centred: np.ndarray
    measures: Measures


class _Sums(NamedTuple):
    #: The upper triangles of the information's blocks, and then of the slopes' covariance.
    uppers: np.ndarray
    gradient: np.ndarray
    pearson: np.ndarray
    rows: float
    losses: np.ndarray
    constants: np.ndarray


def _piece_sums(
    scoring: Scoring,
    theta: np.ndarray,
    pairs: Any,
    wanted: Wanted,
    gradient: ColumnSums,
    span: Span,
) -> Any:
    """`_Sums` but for the gradient, which it adds to."""
    X, shift, loss = span.X, scoring.shift, scoring.loss
    z = scores(X, shift, theta, span.offset)
    observed = curvature = Curvature(scoring, z, 0.0, span)
    slopes, weights = observed.slopes, span.weights
    if loss.family.curvature_has_y:  # it is expected at the mean
        expected = span._replace(y=read_only(loss.link_function.inverse(z.copy())))
        curvature = Curvature(scoring, z, 0.0, expected)
    variance = (
        curvature.own if loss.family.dispersion else np.broadcast_to(curvature.weights, z.shape)
    )
    pearson = np.divide(slopes**2, variance, out=np.zeros_like(z), where=variance > 0).sum(axis=1)
    curvature = curvature if wanted.kind == "model" else observed
    uppers = [upper_gram(X, shift, curvature.between(*pair)) for pair in pairs]
    for a, b in pairs * (wanted.kind in ("robust", "hc1")):
        copies = np.where(weights > 0, weights, 1.0) if wanted.repeated and weights.size else 1.0
        uppers.append(upper_gram(X, shift, read_only(slopes[a] * slopes[b] / copies)))
    rows = (
        (weights.sum() if wanted.repeated else np.count_nonzero(weights))
        if weights.size
        else X.rows
    )
    gradient.add(X, shift, slopes)
    return (
        np.array(uppers),
        pearson,
        rows,
        observed.values.sum(axis=1),
        constant_terms(loss, wanted.repeated, 1.0, span),
    )


def _sums(scoring: Scoring, theta: np.ndarray, pairs: Any, wanted: Wanted, span: Span) -> Any:
    gradient = ColumnSums(len(theta), span.X.columns)
    task = functools.partial(_piece_sums, scoring, theta, pairs, wanted, gradient)
    pieces = [span] if pairs else (piece for _, piece in span.pieces())
    uppers, *rest = functools.reduce(add_sums, map(task, pieces))
    return uppers, gradient.total, *rest


def _measure(problem: Problem, theta: np.ndarray, wanted: Wanted, pairs: Any) -> _Sums:
    task = functools.partial(_sums, problem.scoring, theta, pairs, wanted)
    effort = Effort(problem.outputs, 96 * problem.outputs, 32 * theta.size)
    if pairs:
        effort = gram_effort(problem.size, 2 * len(pairs), effort.scratch, problem.design.head.X)
    found = _Sums(*problem.source.over_spans(task, effort))
    problem.refuse_non_finite(found.uppers, found.gradient)
    found.gradient[:, 0] *= problem.intercept
    return found


def _with_mean_for_y(predictor: Predictor, batch: Batch) -> Batch:
    return dataclasses.replace(batch, y=predictor.complete_rows(batch))


def _absorbing_metric(problem: Problem, theta: np.ndarray, expected: bool) -> EliminatedMetric:
    design, link = problem.design, problem.loss.link_function
    assert design.factors is not None
    if expected and problem.loss.family.curvature_has_y:
        predictor = Predictor(theta, design.shift, functools.partial(means, link))
        source = design.source.transformed(functools.partial(_with_mean_for_y, predictor))
        problem = problem.on(dataclasses.replace(design, source=source))
    factors = list(range(len(design.factors)))[-len(design.absorbed) :]
    if problem.coupled_outputs > 1:  # their levels cannot be linked
        factors = [factors[int(np.argmax(design.absorbed))]]
    return EliminatedMetric(problem, theta, 0.0, Elimination.of_factors(design, factors))


def _functionals(problem: Problem, shares: np.ndarray) -> np.ndarray:
    """Each coefficient that users see, and the centred intercept: (coefficients, outputs, size)."""
    one = np.vstack([np.eye(problem.shown, problem.size), np.eye(1, problem.size)])
    one[0, 1:] = -problem.design.shifts
    one[0, problem.shown :] = shares
    outputs = problem.coupled_outputs
    return (
        one[:, None] if outputs == 1 else np.kron(np.eye(outputs), one).reshape(-1, *problem.shape)
    )


def _refuse_other_data(
    metric: FactoredMetric, theta: np.ndarray, gain: float, scale: float
) -> None:
    """`gain` is what a Newton step would take off the sum of the losses."""
    rounding = 100 * metric.rounding(theta) * metric.problem.source.size.weight
    if 2 * (gain - rounding) > _LARGEST_MISS**2 * scale:
        raise ValueError(
            "the model is not at the optimum for these rows, so its errors would mislead. Give the "
            "data, weights and offset that it was fitted on, and let the fit converge."
        )


def _small_sample(
    design: Design, wanted: Wanted, rows: float, taken: int, levels: list[int]
) -> tuple[float, int]:
    """The covariance's factor and its degrees of freedom, as fixest has them.

    `taken` counts all parameters, and `levels` those of each absorbed factor.
    """
    if wanted.kind != "clustered":
        return rows / (rows - taken) if wanted.kind == "hc1" else 1.0, round(rows - taken)
    counts, nested = clusters_of(design, wanted.clusters)
    if (clusters := min(counts)) < 2:
        raise ValueError("clustered errors need at least two clusters")
    taken -= sum(count - 1 for count, own in zip(levels, nested, strict=True) if own)
    return clusters / (clusters - 1) * (rows - 1) / (rows - taken), clusters - 1


def _sandwich(
    metric: FactoredMetric, theta: np.ndarray, directions: np.ndarray, wanted: Wanted, spread: Any
) -> np.ndarray:
    """`spread` is the blocks of the slopes' covariance, if those have been summed."""
    problem, flat = metric.problem, directions.reshape(len(directions), -1)
    weight = problem.source.size.weight
    if len(spread) and metric.factor.weakest > _LEAST_PIVOT:
        if problem.loss.is_squared:
            return _side_by_side([flat @ own @ flat.T for own in spread]) / weight
        return np.asarray(
            flat @ assemble(spread, problem.pairs).reshape(metric.side, -1) @ flat.T / weight
        )
    root = None
    if wanted.kind == "hc3":
        root = metric.factor.solve(metric.factor.root).reshape(-1, *metric.block) / np.sqrt(weight)
    used = flat.any(axis=1)  # beside absorbed effects, the centred intercept has no direction
    own = influence_covariance(
        problem, theta, Sandwich(directions[used] / weight, root, wanted.repeated)
    )
    used = np.tile(used, len(own) // used.sum())
    covariance = np.zeros((len(used),) * 2)
    covariance[np.ix_(used, used)] = own
    if (covariance.diagonal() < 0).any():  # as two ways of clustering can give
        values, vectors = np.linalg.eigh(covariance)
        return np.asarray(vectors * np.maximum(values, 0.0) @ vectors.T)
    return covariance


def _side_by_side(blocks: list[np.ndarray]) -> np.ndarray:
    """Each target's covariance, with NaN between the targets."""
    side = len(blocks[0])
    whole = np.full((len(blocks) * side,) * 2, np.nan)
    for at, block in enumerate(blocks):
        whole[at * side : (at + 1) * side, at * side : (at + 1) * side] = block
    return whole


def estimate(problem: Problem, theta: np.ndarray, model: Model, wanted: Wanted) -> Estimate:
    """Without absorbed factors, it takes one pass unless the errors are HC3 or clustered."""
    metric: FactoredMetric
    design, shares, levels, spread = problem.design, np.empty(0), list[int](), np.empty(0)
    if design.absorbed:
        infinite = (np.abs(theta[0, problem.shown :]) >= peeling.INFINITE / 2) & (
            not problem.loss.link_function.in_units_of_y
        )
        problem = problem.on(peeling.without_levels(design, infinite))
        sums = _measure(problem, theta, wanted, [])
        design, rows, counts, weights = peeling.peel_singletons(problem.design, wanted.repeated)
        levels = [int(np.count_nonzero(counts[own])) for own in design.absorbed_ranges]
        shares = weights / problem.source.size.weight
        metric = _absorbing_metric(problem, theta, wanted.kind == "model")
    else:
        sums, pairs = _measure(problem, theta, wanted, problem.pairs), problem.coupled_pairs
        blocks, rows = problem.blocks_of(sums.uppers, problem.size), sums.rows
        metric = DenseMetric(problem, theta, assemble(blocks[: len(pairs)], pairs))
        spread = blocks[len(problem.pairs) :]
    functionals, slopes = _functionals(problem, shares), sums.gradient.reshape(-1, *metric.block)
    steps, directions = np.split(
        metric.solve_each(np.concatenate([slopes, functionals])), [len(slopes)]
    )
    undetermined = metric.undetermined()[: problem.shown]
    if undetermined.any() and not design.absorbed:
        names = itertools.compress(model.parameter_names(), undetermined[1 - model.has_intercept :])
        raise ValueError(
            f"the columns {listing(names)} are constant or collinear, so their coefficients have "
            "no standard errors: leave one out"
        )
    taken = len(model.theta)
    if design.absorbed:
        rank = len(metric.factor.inner.order)  # type: ignore[attr-defined]
        taken = rank if problem.coupled_outputs == 1 else int((~undetermined[1:]).sum())
        taken += 1 + sum(count - 1 for count in levels)
    # With a dispersion that is known, the errors need no rows to spare.
    known = problem.loss.family.dispersion == "fixed" and wanted.kind == "model"
    if rows - taken < (0 if known else 1):
        raise ValueError(f"{rows:g} rows are too few for the errors of {max(taken, 1)} parameters")
    dispersion = sums.pearson / (rows - taken or np.nan)
    gain = 0.5 * inner(steps, slopes) / problem.source.size.weight
    _refuse_other_data(metric, theta, gain, dispersion.mean() if rows > taken else 1.0)
    factor, freedom = _small_sample(design, wanted, rows, taken, levels)
    if wanted.kind == "model":
        flat = (own.reshape(len(own), -1) for own in (directions, functionals))
        covariance = next(flat) @ next(flat).T / problem.source.size.weight
        if problem.loss.is_squared:
            covariance = _side_by_side([own * covariance for own in dispersion])
        elif not known:
            covariance *= np.repeat(dispersion, 1 + problem.shown)[:, None]
    else:
        covariance = factor * _sandwich(metric, theta, directions, wanted, spread)
    places = np.arange(len(covariance)).reshape(problem.outputs, -1)
    centred = covariance[np.ix_(*[[places[0, -1], *places[0, 1:-1]]] * 2)]
    covariance = covariance[np.ix_(*[places[:, :-1].ravel()] * 2)]
    free = taken * (problem.outputs - problem.loss.is_softmax) + round(sums.rows - rows)
    fit = measures(
        problem,
        (sums.losses, sums.constants),
        wanted.repeated,
        dispersion.mean(),
        (sums.rows, free),
    )
    undetermined[0] = undetermined.any()
    unknown = np.tile(undetermined, problem.outputs)
    covariance[unknown] = covariance[:, unknown] = np.nan
    return Estimate(covariance, dispersion, freedom, undetermined, centred, fit)
