"""`fit`: the one call for every loss, solver and kind of data."""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api import direct, scoring
from fastgd.api import theta as thetas
from fastgd.api.cautions import absorbed_slopes, lost_rows, shortfall
from fastgd.api.model import Model
from fastgd.api.problems import Definition, Posed, pose
from fastgd.api.progress import Progress
from fastgd.api.types import Data, LossLike, PerRow, Strength, TableOptions
from fastgd.data.sources.source import Chunk
from fastgd.errors import ConvergenceWarning, interruptible, listing
from fastgd.metrics.spectrum import design_root
from fastgd.objective.problem import Point, Problem
from fastgd.options import check_count, check_positive
from fastgd.solvers import default
from fastgd.solvers.driver import Step, Watchers, drive, run_quietly
from fastgd.solvers.sgd import SGD
from fastgd.solvers.textbook import GradientDescent

Solver = GradientDescent | SGD | None


def check_run(solver: Any, tol: Any, max_steps: Any, callback: Any) -> int:
    """Check the options that `fit` and `minimize` share, and return the limit on steps."""
    if solver is not None and not isinstance(solver, GradientDescent | SGD):
        raise TypeError(
            f"solver must be None, fg.GradientDescent(...) or fg.SGD(...), not {solver!r}"
        )
    check_positive(tol, "tol")
    check_count(max_steps, "max_steps", 0)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, not {callback!r}")
    if max_steps is not None:
        return int(max_steps)
    return default.MAX_STEPS if solver is None else solver.max_steps


def _matched(model: Model, posed: Posed) -> np.ndarray:
    """A model's theta for these features. Those that it lacks start at 0."""
    if not (posed.schema and model.feature_names is not None):
        return model.theta
    places = {name: at for at, name in enumerate(model.feature_names)}
    padded = np.concatenate([model.coef, np.zeros((1, *model.coef.shape[1:]))])
    coef = padded[[places.get(name, -1) for name in posed.schema.feature_names]]
    return np.concatenate([np.asarray(model.intercept)[None], coef]) if posed.intercept else coef


def _start(start: Any, posed: Posed) -> np.ndarray | None:
    if start is None:
        return None
    problem = posed.problem
    if isinstance(start, Model):
        if start.classes is not None and not np.array_equal(start.classes, posed.classes):  # type: ignore[arg-type]
            raise ValueError(f"start has other classes: {listing(start.classes.tolist())}")
        start = _matched(start, posed)
    thetas.refuse_non_finite_theta(start, "start")
    theta = thetas.held(start, problem.shown - 1, posed.intercept, problem.outputs, "start")
    theta = np.pad(theta, [(0, 0), (0, problem.size - problem.shown)])
    if problem.loss.is_softmax:  # only differences between classes matter to the data
        loose = ~problem.penalty.kinked
        theta[:, loose] -= theta[:, loose].mean(axis=0)
    return np.asarray(np.maximum(theta, problem.penalty.lower))


def _for_small_steps(problem: Problem) -> Problem:
    """With its loss's parameter estimated first, since such solvers move only theta."""
    if problem.loss.is_quantile:
        raise ValueError(
            "a quantile's loss has a kink, on which small steps never settle: use solver=None"
        )
    if not problem.loss.is_estimated:
        return problem
    stop = run_quietly(default.solve(problem, None, None), default.MAX_STEPS).stop
    return problem.with_loss(stop.loss or problem.loss)


class Run(NamedTuple):
    """The options of `fit` that steer the solver."""

    solver: Solver = None
    start: Any = None
    tol: float | None = None
    max_steps: int | None = None
    callback: Callable[[Step], Any] | None = None
    record_path: bool = False
    progress: bool | None = None
    #: Whether to prefer a way that leaves `Fitted.root`, even where another is faster.
    wants_root: bool = False


class Fitted(NamedTuple):
    model: Model
    warnings: list[Warning]
    problem: Problem
    point: Point
    #: As `Stop.root`.
    root: np.ndarray | None
    #: As `Model.score` on the fitted rows, if that was asked for.
    score: float | None

    def gram_root(self) -> np.ndarray | None:
        """For least squares, a small matrix with the singular values of the weighted [1 | X]."""
        return design_root(self.problem.design, self.root)


@interruptible
def fit_without_warning(
    data: Chunk, definition: Definition, run: Run, table: Mapping[str, Any], scored: bool = False
) -> Fitted:
    """`fit`, for front ends that report in their own way."""
    limit = check_run(run.solver, run.tol, run.max_steps, run.callback)
    errors = np.geterr() if run.callback else None
    # Steps that overshoot overflow by design, and every result is checked.
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        bar = None if run.progress is False else Progress(bool(run.progress))
        if bar:
            stack.callback(bar.close)
        posed = pose(
            data,
            definition,
            table,
            stack,
            True,
            isinstance(run.solver, SGD),
            bar.watch if bar else None,
        )
        problem, start = posed.problem, _start(run.start, posed)
        if run.solver is None:
            steps = default.solve(
                problem, None if start is None else problem.inner(start), run.tol, run.wants_root
            )
        else:
            posed = posed._replace(problem=(problem := _for_small_steps(problem)))
            plain = problem.with_loss(problem.loss.fixed_at(problem.loss.parameter))
            steps = run.solver.solve(
                plain if problem.loss.is_estimated else problem, start, run.tol
            )

        def public(point: Point) -> np.ndarray:
            return thetas.public(posed.split(point)[0], posed.intercept)

        watchers = Watchers(public, run.callback, run.record_path, bar.on_cost if bar else None)
        outcome = drive(steps, limit, watchers, errors)
        warning = shortfall(outcome, run.solver is None, problem)
        model, point = Model.of(posed, outcome), outcome.point
        score = (
            scoring.score(problem.without_penalty(model.loss), point.theta, None)
            if scored
            else None
        )
        found: list[Warning] = [ConvergenceWarning(warning)] if warning else []
        found = (
            lost_rows(problem.source.size)
            + absorbed_slopes(model, outcome.stop.undetermined)
            + found
        )
        return Fitted(model, found, problem, point, outcome.stop.root, score)


def fit(
    X: Data,
    y: PerRow = None,
    loss: LossLike = "squared",
    l1: Strength = 0.0,
    l2: Strength = 0.0,
    intercept: bool = True,
    weights: PerRow = None,
    offset: PerRow = None,
    solver: Solver = None,
    start: ArrayLike | Model | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callable[[Step], Any] | None = None,
    record_path: bool = False,
    progress: bool | None = None,
    *,
    classes: ArrayLike | None = None,
    positive: bool = False,
    standardize: bool = False,
    **table: Unpack[TableOptions],
) -> Model:
    """Fit a linear model: minimise Σ w·loss(y, z) / Σ w + l1·‖coef‖₁ + ½·l2·‖coef‖².

    Args:
        X: (rows, features) or (rows,): an array, a SciPy sparse matrix, a data frame, the path,
            folder or glob of Parquet, Feather or CSV files,
            `Chunks`, or a Dask array or data frame.
        y: (rows,) or (rows, targets), or for a table the name of a column.
        loss: "squared", "logistic", "binomial", "probit", "cloglog", "squared_hinge", "poisson",
            "gamma", `NegativeBinomial`, `Tweedie`, `Huber`, `Quantile` or `Loss`.
        l1, l2: A number, (features,), or a mapping from columns or terms to numbers. The intercept
            is never penalised.
        intercept: Whether to fit one. Never add a column of ones.
        weights, offset: (rows,), a number, or the name of a column.
        solver: None needs no tuning and ends at the optimum. Or `GradientDescent` or `SGD`.
        start: A theta, (parameters,) or (parameters, outputs), or a `Model`, whose features are
            matched by name.
        tol: The relative gap to the optimal cost at which to stop. By default at most 1e-9.
        max_steps: Stop, with a warning, after this many steps.
        callback: Called with a `Step` after each step. It stops the fit by returning True.
        record_path: Keep theta at each step, in `Model.path`.
        progress: Force the progress bar on or off.
        classes: The labels of a classifier, if they are not just those in y.
        positive: Keep the coefficients at or above zero.
        standardize: Penalise the columns as if each had a standard deviation of 1.
        **table: `exposure` and `class_weight`. For tables: `formula`, `min_count`, `features`,
            `exclude`, `categorical`, `absorb`, `base`, `missing` and `unknown`. For CSV:
            `separator`, `decimal`, `thousands`, `encoding`, `header`, `skip_rows` and `na_values`.
    """
    unset = offset is solver is start is tol is max_steps is callback is classes is None
    plain = (
        intercept is True
        and record_path is positive is standardize is False
        and not (progress or table)
    )
    squared = type(loss) is str and loss == "squared" and isinstance(l1, float | int) and not l1
    if unset and plain and squared and (model := direct.least_squares(X, y, weights, l2)):
        return model
    definition = Definition(loss, l1, l2, intercept, classes, positive, standardize)
    run = Run(solver, start, tol, max_steps, callback, record_path, progress)
    fitted = fit_without_warning(Chunk(X, y, weights, offset), definition, run, table)
    for warning in fitted.warnings:
        warnings.warn(warning, stacklevel=2)
    return fitted.model
