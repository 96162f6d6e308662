"""Standard errors, intervals and p-values."""

import contextlib
import dataclasses
import functools
from typing import Any, Unpack

import numpy as np

from fastgd.api import display
from fastgd.api import theta as thetas
from fastgd.api.model import Model
from fastgd.api.types import Data, PerRow, ReadOptions
from fastgd.data.batch import Span
from fastgd.data.matrices.products import gram_effort, upper_gram
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.schema import choice
from fastgd.errors import interruptible, listing
from fastgd.kernels.storage import read_only
from fastgd.metrics.dense import DenseMetric
from fastgd.objective.curvature import Curvature, Scoring, column_sums, scores
from fastgd.objective.problem import Problem, assemble

#: Up to this many parameters, the information and its inverse take 128 MB each.
_MOST_PARAMETERS = 4096
#: The most, in standard errors, by which theta may miss the optimum on the data given.
_LARGEST_MISS = 0.05


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """What `summary` returns. Arrays have theta's shape; `intervals` adds an axis of (low, high).

    `statistics` is theta over its standard error: t for the squared loss's model-based errors,
    and otherwise z. `dispersion` is Pearson's estimate, for each target if there are several.
    """

    names: list[str]
    theta: np.ndarray
    standard_errors: np.ndarray
    statistics: np.ndarray
    p_values: np.ndarray
    intervals: np.ndarray
    dispersion: Any
    cov: str
    level: float
    degrees_of_freedom: int
    #: The name of each column of theta: classes or targets.
    outputs: list[str]

    def _table(self) -> display.Table:
        figures = (
            self.theta,
            self.standard_errors,
            self.p_values,
            *np.moveaxis(self.intervals, -1, 0),
        )
        outputs = [""] if self.theta.ndim == 1 else [f" [{k}]" for k in self.outputs]
        tail = 50 * (1 - self.level)
        return display.Table(
            f"fastgd.Summary: {self.cov} standard errors, {self.degrees_of_freedom:,} degrees of "
            f"freedom, dispersion {np.mean(self.dispersion):.6g}",
            ["coefficient", "std. error", "p-value", f"{tail:g}%", f"{100 - tail:g}%"],
            [name + output for name in self.names for output in outputs],
            np.column_stack([figure.ravel() for figure in figures]),
        )

    def __repr__(self) -> str:
        return self._table().text(60)

    def _repr_html_(self) -> str:
        return self._table().html(60)


def _sums(scoring: Scoring, theta: np.ndarray, pairs: Any, robust: bool, span: Span) -> Any:
    """The information, the slopes' covariance, the gradient, Pearson's sum and the row count."""
    X, shift, loss = span.X, scoring.shift, scoring.loss
    z = scores(X, shift, theta, span.offset)
    observed = curvature = Curvature(scoring, z, 0.0, span)
    slopes = observed.slopes
    if loss.family.curvature_has_y:  # it is expected at the mean
        expected = span._replace(y=read_only(loss.link_function.inverse(z.copy())))
        curvature = Curvature(scoring, z, 0.0, expected)
    variance = (
        curvature.own if loss.family.dispersion else np.broadcast_to(curvature.weights, z.shape)
    )
    pearson = np.divide(slopes**2, variance, out=np.zeros_like(z), where=variance > 0).sum(axis=1)
    curvature = observed if robust else curvature
    information = [upper_gram(X, shift, curvature.between(*pair)) for pair in pairs]
    spread = [upper_gram(X, shift, read_only(slopes[a] * slopes[b])) for a, b in pairs * robust]
    counted = np.count_nonzero(span.weights) if span.weights.size else X.rows
    return np.array(information + spread), column_sums(X, shift, slopes), pearson, counted


def _refuse_model(model: Model, cov: str | None) -> str:
    """The kind of errors to compute, unless they would mislead."""
    if model.penalised:
        raise ValueError(
            "summary refuses a fit with l1, l2 or positive: its coefficients are biased on "
            "purpose, so intervals and p-values would mislead"
        )
    if model.status == "separation":
        raise ValueError("summary refuses a fit that ended in separation: it has no finite optimum")
    if model.theta.size > _MOST_PARAMETERS:
        raise ValueError(
            f"summary is limited to {_MOST_PARAMETERS:,} parameters, not {model.theta.size:,}"
        )
    likelihood = model.loss.family.dispersion is not None
    if cov is None:
        return "model" if model.loss.family.trusted else "robust"
    if cov == "model" and not likelihood:
        raise ValueError(f'the {model.loss!r} loss is no likelihood, so it only has cov="robust"')
    return choice("cov", cov, ("robust", "model"))


def _refuse_collinear(metric: DenseMetric, model: Model) -> None:
    factor = metric.factor
    undetermined: Any = np.reshape(~factor.varies | factor.clean_null().any(axis=0), metric.block)
    if metric.reference is not None:
        undetermined[metric.reference] = False
    if (found := np.flatnonzero(undetermined.any(axis=0)[1 - model.has_intercept :])).size:
        names = model.parameter_names()
        raise ValueError(
            f"the columns {listing(names[j] for j in found)} are constant or collinear, so their "
            "coefficients have no standard errors: leave one out"
        )


def _variances(problem: Problem, metric: DenseMetric, spread: np.ndarray | None) -> np.ndarray:
    """The diagonal of the inverse information, or of the sandwich, for the columns as given."""
    one_output = np.eye(problem.size)
    one_output[0, 1:] = -problem.design.shifts
    unshift = np.kron(np.eye(metric.block[0]), one_output)
    solved = unshift @ metric.inverse()
    if problem.loss.is_softmax:  # the inverse is for gradients that sum to zero over the classes
        parts = solved.reshape(-1, *metric.block)
        parts -= parts.mean(axis=1, keepdims=True)
    if spread is None:
        return np.broadcast_to((solved * unshift).sum(axis=1).reshape(metric.block), problem.shape)
    if metric.factor.weakest < 1e-10:
        raise ValueError(
            "the columns are too nearly collinear for robust errors: centre or drop some"
        )
    return np.array([((solved @ own) * solved).sum(axis=1) for own in spread]).reshape(
        problem.shape
    )


def _measure(
    problem: Problem, theta: np.ndarray, model: Model, robust: bool
) -> tuple[np.ndarray, Any, int]:
    """The variances of theta, the dispersion and the degrees of freedom, from one pass."""
    pairs = problem.pairs
    task = functools.partial(_sums, problem.scoring, theta, pairs, robust)
    effort = gram_effort(problem.size, len(pairs) * (1 + robust), 96 * problem.outputs)
    uppers, gradient, pearson, counted = problem.source.over_spans(task, effort)
    problem.refuse_non_finite(uppers, gradient)
    freedom, weight = int(counted) - len(model.theta), problem.source.size.weight
    # With a dispersion that is known, the errors need no rows to spare.
    known = problem.loss.family.dispersion == "fixed" and not robust
    if freedom < (0 if known else 1):
        raise ValueError(
            f"{counted} rows are too few for the errors of {len(model.theta)} parameters"
        )
    blocks, shared = problem.blocks_of(uppers, problem.size), problem.loss.is_squared
    hessian = assemble(blocks[: 1 if shared else len(pairs)], pairs[: 1 if shared else None])
    metric = DenseMetric(problem, theta, hessian)
    _refuse_collinear(metric, model)
    dispersion, spread = pearson / (freedom or np.nan), None
    if robust:
        spread = blocks[len(pairs) :]
        spread = spread if shared else assemble(spread, pairs).reshape(1, metric.side, -1)
    variances = _variances(problem, metric, spread) / weight
    if not (robust or known):
        variances = variances * dispersion[:, None]
    gradient[:, 0] *= problem.intercept
    gradient /= weight
    gain = 0.5 * float((gradient * metric.solve(gradient)).sum()) - 100 * metric.rounding(theta)
    if 2 * gain * weight > _LARGEST_MISS**2 * (dispersion.mean() if freedom else 1.0):
        raise ValueError(
            "the model is not at the optimum for these rows, so its errors would mislead. Give the "
            "data, weights and offset that it was fitted on, and let the fit converge."
        )
    single = problem.outputs == 1 or problem.loss.is_softmax
    return variances, float(dispersion.mean()) if single else dispersion, freedom


@interruptible
def summary(
    model: Model,
    X: Data,
    y: PerRow = None,
    cov: str | None = None,
    weights: PerRow = None,
    offset: PerRow = None,
    level: float = 0.95,
    **table: Unpack[ReadOptions],
) -> Summary:
    """Standard errors, intervals and p-values of an unpenalised model, on its own data.

    Args:
        X, y, weights, offset: As in `fit`. Weights are precisions, or trials for proportions.
        cov: "model" trusts the loss's own distribution, and "robust" is the sandwich (HC0). The
            default is "robust" for Poisson, Tweedie, Huber and your own losses.
        level: The coverage of the intervals.
    """
    from scipy import special

    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model from fit, not {type(model).__name__}")
    cov = _refuse_model(model, cov)
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level}")
    if weights is None and model.schema:
        weights = model.schema.weights
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        problem, theta = model.problem_on(Chunk(X, y, weights, offset), table, stack)
        variances, dispersion, freedom = _measure(problem, theta, model, cov == "robust")
        errors = np.sqrt(thetas.public(np.maximum(variances, 0.0), model.has_intercept))
        statistics = model.theta / errors
    degrees = freedom if problem.loss.is_squared and cov == "model" else np.inf
    reach = special.stdtrit(degrees, 0.5 + level / 2) * errors
    p_values = 2 * special.stdtr(degrees, -np.abs(statistics))
    intervals = np.stack([model.theta - reach, model.theta + reach], axis=-1)
    names = model.parameter_names()
    return Summary(
        names,
        model.theta,
        errors,
        statistics,
        p_values,
        intervals,
        dispersion,
        cov,
        level,
        freedom,
        model.output_names(),
    )
