"""Standard errors, intervals and p-values."""

import contextlib
import dataclasses
import functools
import warnings
from typing import Any, Literal, Unpack

import numpy as np

from fastgd.api import display
from fastgd.api import theta as thetas
from fastgd.api.cautions import absorbed_slopes
from fastgd.api.class_weights import with_class_weights
from fastgd.api.covariance import Wanted, estimate
from fastgd.api.frames import tidy
from fastgd.api.keys import Keys
from fastgd.api.model import Model
from fastgd.api.prediction import IntervalPredictor, means
from fastgd.api.problems import check_flag
from fastgd.api.types import Data, PerRow, ReadOptions
from fastgd.data.frames.names import loose
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.schema import choice
from fastgd.errors import interruptible

#: Up to this many parameters, the information and its inverse take 128 MB each.
_MOST_PARAMETERS = 4096


@dataclasses.dataclass(frozen=True, repr=False)
class Summary(display.Printed):
    """What `summary` returns. Arrays have theta's shape; `intervals` adds an axis of (low, high).

    `statistics` is theta over its standard error: t for clustered errors and for the squared loss's
    other than HC0, and otherwise z. `dispersion` is Pearson's estimate, for each target if there
    are several.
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
    #: (theta.size, theta.size), for theta flattened.
    covariance: np.ndarray
    deviance: float | None
    log_likelihood: float | None
    aic: float | None
    bic: float | None
    _model: Model
    _centred: np.ndarray
    #: How many standard errors an interval reaches to each side.
    _reach: float

    _MOST_ROWS = 60

    def to_frame(self, backend: Any = "pandas") -> Any:
        """A row for each term. For the log and logit links it has ratios too, as `exp_…`."""
        figures = {
            "coefficient": self.theta,
            "std_error": self.standard_errors,
            "statistic": self.statistics,
            "p_value": self.p_values,
            "low": self.intervals[..., 0],
            "high": self.intervals[..., 1],
        }
        return tidy(self._model, figures, ["coefficient", "low", "high"], backend)

    def intervals_at(
        self,
        X: Data,
        kind: Literal["mean", "observation"] = "mean",
        offset: PerRow = None,
        **table: Unpack[ReadOptions],
    ) -> np.ndarray:
        """(rows, 2): the interval of the mean at each new row, or of an observation of weight 1."""
        model = self._model
        if model.absorbed_effects is not None or model.theta.ndim > 1:
            raise ValueError(
                "intervals_at is not for absorbed factors, several targets or several classes"
            )
        if (
            choice("kind", kind, ("mean", "observation")) == "observation"
            and not model.loss.is_squared
        ):
            raise ValueError(f'kind="observation" is for the squared loss, not for {model.loss!r}')
        unit = np.sqrt(np.where(self._centred.diagonal() > 0, self._centred.diagonal(), 1.0))
        values, vectors = np.linalg.eigh(self._centred / np.outer(unit, unit))
        root = np.ascontiguousarray((vectors * np.sqrt(values.clip(0))).T * unit)
        noise = self.dispersion * (kind == "observation")
        finish = functools.partial(means, model.loss.link_function)
        predictor = IntervalPredictor(*model._held, finish, root, self._reach, noise)
        return model._map_rows(predictor, Chunk(X, offset=offset), table)

    def _table(self) -> display.Table:
        figures = (
            self.theta,
            self.standard_errors,
            self.p_values,
            *np.moveaxis(self.intervals, -1, 0),
        )
        outputs = [""] if self.theta.ndim == 1 else [f" [{k}]" for k in self.outputs]
        named = {"deviance": self.deviance, "log-likelihood": self.log_likelihood, "AIC": self.aic}
        fit = ", ".join(f"{name} {own:.8g}" for name, own in named.items() if own is not None)
        tail = 50 * (1 - self.level)
        return display.Table(
            f"fastgd.Summary: {self.cov} standard errors, {self.degrees_of_freedom:,} degrees of "
            f"freedom, dispersion {np.mean(self.dispersion):.6g}" + f"\n{fit}" * bool(fit),
            ["coefficient", "std. error", "p-value", f"{tail:g}%", f"{100 - tail:g}%"],
            [name + output for name in self.names for output in outputs],
            np.column_stack([figure.ravel() for figure in figures]),
        )


def _refuse_model(model: Model, cov: str | None, clustered: bool) -> str:
    """The kind of errors to compute, unless they would mislead."""
    if model.penalised:
        raise ValueError(
            "summary refuses a fit with l1, l2 or positive: its coefficients are biased on "
            "purpose, so intervals and p-values would mislead"
        )
    if model.loss.is_quantile or model.loss.key == "squared_hinge":
        raise ValueError(f"summary has no standard errors for the {model.loss!r} loss")
    if model.status == "separation":
        raise ValueError("summary refuses a fit that ended in separation: it has no finite optimum")
    if model.theta.size > _MOST_PARAMETERS:
        raise ValueError(
            f"summary is limited to {_MOST_PARAMETERS:,} parameters, not {model.theta.size:,}. "
            "Factors in absorb= do not count."
        )
    if clustered:
        if cov not in (None, "robust"):
            raise ValueError(f"give cluster= or cov={cov!r}, not both")
        return "clustered"
    if cov is None:
        return "model" if model.loss.family.trusted and model.class_weights is None else "robust"
    if cov == "model" and model.loss.family.dispersion is None:
        raise ValueError(f'the {model.loss!r} loss is no likelihood, so it needs cov="robust"')
    if cov == "hc3" and (model.absorbed_effects is not None or model.loss.is_softmax):
        raise ValueError('cov="hc3" is not for absorbed factors or several classes: use cov="hc1"')
    return choice("cov", cov, ("model", "robust", "hc1", "hc3"))


@interruptible
def summary(
    model: Model,
    X: Data,
    y: PerRow = None,
    cov: str | None = None,
    weights: PerRow = None,
    offset: PerRow = None,
    level: float = 0.95,
    *,
    cluster: PerRow = None,
    counts: bool = False,
    **table: Unpack[ReadOptions],
) -> Summary:
    """Standard errors, intervals and p-values of an unpenalised model, on its own data.

    Args:
        X, y, weights, offset: As in `fit`. Weights are precisions, or trials for proportions.
        cov: "model" trusts the loss's own distribution, and "robust" is the sandwich (HC0), which
            "hc1" and "hc3" correct for few rows. The default is "robust" for Poisson, Tweedie,
            Huber and your own losses.
        level: The coverage of the intervals.
        cluster: A column's name, or (rows,) labels; or two of either, for two ways.
        counts: Whether the weights count repeated rows.
    """
    from scipy import special

    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model from fit, not {type(model).__name__}")
    if (keys := Keys(cluster, "cluster", X)).count > 2:
        raise ValueError(f"errors can be clustered in one or two ways, not {keys.count}")
    cov = _refuse_model(model, cov, bool(keys.count))
    check_flag(counts, "counts")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level}")
    if weights is None and model.schema:
        weights = model.schema.weights
    absorbed = model.schema.absorbed if model.schema else {}
    wanted = Wanted(cov, counts, [loose(name) in map(loose, keys.names) for name in absorbed])
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        problem, theta = model.problem_on(Chunk(X, y, weights, offset), table, stack, keys.names)
        problem, _ = keys.attach(problem)
        if model.class_weights is not None:
            weighted = functools.partial(with_class_weights, model.class_weights)
            problem = problem.on(problem.design.reweighted(weighted))
        covariance, dispersions, freedom, undetermined, centred, fit = estimate(
            problem, theta, model, wanted
        )
        variances = np.maximum(covariance.diagonal(), 0.0).reshape(len(theta), -1)
        errors = np.sqrt(thetas.public(variances, model.has_intercept))
        statistics = model.theta / errors
    for warning in absorbed_slopes(model, undetermined):
        warnings.warn(warning, stacklevel=3)
    single = problem.outputs == 1 or model.loss.is_softmax
    dispersion = float(dispersions.mean()) if single else dispersions
    degrees = freedom if keys.count or (model.loss.is_squared and cov != "robust") else np.inf
    reach = special.stdtrit(degrees, 0.5 + level / 2) * errors
    p_values = 2 * special.stdtr(degrees, -np.abs(statistics))
    intervals = np.stack([model.theta - reach, model.theta + reach], axis=-1)
    names = model.parameter_names()
    places = thetas.public(
        np.arange(variances.size).reshape(variances.shape), model.has_intercept
    ).ravel()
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
        covariance[np.ix_(places, places)],
        *fit,
        model,
        centred,
        float(special.stdtrit(degrees, 0.5 + level / 2)),
    )
