"""For each kind of stage that runs in the loop of descent: its metric, and how it is used."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from fastgd.kernels.passes.centres import SMALLEST
from fastgd.metrics import working_set
from fastgd.metrics.by_class import ClassMetric
from fastgd.metrics.coordinates import CoordinateMetric, compressed_columns
from fastgd.metrics.dense import DenseMetric
from fastgd.metrics.diagonal import BlockMetric, DiagonalMetric, first_spreads
from fastgd.metrics.eliminated import EliminatedMetric
from fastgd.metrics.iterative import IterativeMetric
from fastgd.metrics.metric import EPSILON, Metric
from fastgd.objective.centring import range_error
from fastgd.objective.levels import Elimination
from fastgd.objective.probes import dense_columns
from fastgd.objective.problem import Point, Problem
from fastgd.objective.scales import plain_moments
from fastgd.solvers.descent import Method
from fastgd.solvers.plan import MOST_CHEAP, MOST_ROOMY, Kind, Stage
from fastgd.solvers.proof import Judge
from fastgd.solvers.shape import Shape

Measure = Callable[[Point, float, float], Metric | None]

#: From this size on, float32 halves the time of a Hessian. One of all rows that takes less than
#: this time stays in float64, which saves a step.
FLOAT32_SIZE, _FLOAT32_TIME = 24, 500_000
#: A Hessian is kept while each gain is under this share of the last: if it costs many passes, as it
#: does from so many parameters, and if not.
_REUSE_IF_DEAR, _DEAR_PARAMETERS, _REUSE_IF_CHEAP = 0.2, 128, 0.01
#: Between those is a table's, which costs a few passes however many levels it has.
_REUSE_IF_CODED = 0.03
#: A step among linked levels takes sweeps, and an old Hessian seldom serves after a larger gain.
_LINKED_REUSE = 2e-4
#: The most parameters in a working set of sparse columns, whose passes are cheap beside a factor.
_MOST_IN_SPARSE_SET = 2048
#: A working set starts with up to this many columns, and counts as full at this share.
_FIRST_SET, _FULL = 128, 0.8
#: A preconditioner is damped, since it is kept while the rows' curvature changes.
_PRECONDITIONER_DAMPING, _CLASS_DAMPING = 1e-2, 1e-3
#: A sample with this many rows for each column gives the outputs' first Hessians. A fit that needs
#: more than these few is slow, perhaps by the sample's fault, and gets those of all rows.
_BLOCK_ROWS, _SAMPLED_BLOCKS = 24, 6
#: A dense column has cells in all rows, so its curvature follows the rows' mean for so many steps.
_DENSE_RENEWAL = 15


def _refuse_underflow(metric: Metric, point: Point) -> None:
    """A column that slopes but does not curve is one whose squares have underflowed."""
    flat = np.broadcast_to(metric.diagonal <= 0, point.theta.shape)
    slopes = np.abs(point.gradient[flat])
    if ((slopes > 0) & (slopes < SMALLEST)).any() and point.cost > 1e-100:
        squares = plain_moments(metric.problem)[1]  # or else its rows have only run far out
        if (squares[flat.any(axis=0) & point.gradient.any(axis=0)] < SMALLEST**2).any():
            raise range_error("a column of X")


def _noise(problem: Problem, judge: Judge) -> float:
    """A user's formula may cancel near its minimum, where the built-in ones keep their digits."""
    return (EPSILON**2 if problem.loss.is_built_in else 4 * EPSILON) * judge.tolerance.first_cost


class Hessians:
    """Dense ones, in float32 for as long as that has enough digits. A `sampled` one always may."""

    def __init__(self, rows: Problem, shape: Shape, sampled: bool) -> None:
        dear = shape.hessian_time > _FLOAT32_TIME and not shape.squared
        self._rows, self._sampled = rows, sampled
        self._rough = shape.size >= FLOAT32_SIZE and not shape.sparse and (sampled or dear)

    def _columns(self, point: Point) -> tuple[bool, np.ndarray | None]:
        return True, None

    def __call__(self, point: Point, damping: float, floor: float) -> DenseMetric | None:
        fits, columns = self._columns(point)
        if not fits:
            return None
        rows, rough = self._rows.with_floor(floor), self._rough and not floor
        metric = DenseMetric.measured(rows, point.theta, damping, columns, rough)
        self._rough = metric.rough
        if not (self._sampled or floor or columns is not None):
            _refuse_underflow(metric, point)
        return metric


class _WorkingSets(Hessians):
    """Each has the columns in use, and as many again of those that would gain the most."""

    def __init__(self, rows: Problem, shape: Shape) -> None:
        super().__init__(rows, shape, False)
        self._most = (_MOST_IN_SPARSE_SET if shape.sparse else MOST_ROOMY) // shape.coupled_outputs
        self._scales: np.ndarray | None = None
        self._last_count = 0

    def _columns(self, point: Point) -> tuple[bool, np.ndarray | None]:
        problem, rows = self._rows, self._rows.source.size.rows
        excess = working_set.violations(problem, point)[:, 1:].max(axis=0)
        wanted, used = int((excess > 0).sum()), int((excess == np.inf).sum())
        spare = wanted + 8 + wanted // 16  # those near their kink, which the step may move
        count = min(max(2 * used, min(_FIRST_SET, 32 + rows // 4)), spare)
        if used > _FULL * self._last_count > 0 and 2 * wanted < rows and len(excess) <= self._most:
            # The optimum looks dense. Growing the set by halves would only cost more Hessians.
            count = spare if wanted < 0.7 * len(excess) else len(excess)
        if min(count, wanted) > self._most and used > _FULL * self._most:
            return False, None
        if self._scales is None:
            self._scales = DiagonalMetric(problem, point.theta, 1.0).scales.mean(axis=0)[1:]
        self._last_count = min(count, self._most)
        return True, working_set.most_urgent(excess, self._scales, self._last_count)


def _class_metrics(problem: Problem, first: Point) -> Measure:
    scales = DiagonalMetric(problem, first.theta, 1.0).scales

    def measure(point: Point, *_: float) -> Metric | None:
        entries = []
        for excess, own in zip(working_set.violations(problem, point), scales, strict=True):
            used, wanted = int((excess == np.inf).sum()), int((excess > 0).sum())
            entries.append(
                working_set.most_urgent(excess, own, min(wanted, used + max(64, used // 3)))
            )
        if sum(len(own) ** 2 for own in entries) > MOST_ROOMY**2:
            return None
        return ClassMetric(problem, point.theta, _CLASS_DAMPING, entries)

    return measure


def _diagonal_metrics(problem: Problem, even: bool) -> Measure:
    spreads = None

    def measure(point: Point, *_: float) -> Metric:
        nonlocal spreads
        if spreads is None and point.theta[:, 1:].any():
            spreads = first_spreads(problem)
        metric = DiagonalMetric(problem, point.theta, _PRECONDITIONER_DAMPING, even, spreads)
        spreads = metric.spreads if spreads is None else spreads
        return metric

    return measure


def _block_metrics(problem: Problem) -> Measure:
    sample = problem.on(problem.design.sampled(_BLOCK_ROWS * problem.size)).on_sample()
    sample, measured = sample if sample.source is not problem.source else problem, itertools.count()

    def measure(point: Point, *_: float) -> Metric:
        rows = sample if next(measured) < _SAMPLED_BLOCKS else problem
        return BlockMetric(problem, rows, point.theta, _PRECONDITIONER_DAMPING)

    return measure


def preconditioned(
    stage: Stage, problem: Problem, shape: Shape, judge: Judge, first: Point
) -> Method:
    renewal = 1.0 if shape.sparse or stage.kind is Kind.BLOCKS else _DENSE_RENEWAL
    measure = _diagonal_metrics(problem, stage.even)
    if stage.kind is not Kind.DIAGONAL:
        measure = (
            _block_metrics(problem) if stage.kind is Kind.BLOCKS else _class_metrics(problem, first)
        )
    # Each pair that L-BFGS remembers is read twice in a step, which should stay less than a pass.
    parameters = shape.size * shape.outputs
    pairs = shape.pass_time / parameters + 1e5 / shape.size
    return Method(
        problem.evaluate,
        measure,
        judge.preconditioned,
        judge.preconditioned_aim,
        problem.penalty,
        renewal=np.inf if shape.squared or stage.kind is Kind.CLASSES else renewal,
        budget=stage.budget,
        memory=int(np.clip(pairs / 2, 6, 30 if parameters < 100_000 else 10)),
        floor=judge.floor,
        noise=_noise(problem, judge),
    )


def _eliminated_metrics(problem: Problem, levels: Elimination) -> Measure:
    grouping = None

    def measure(point: Point, damping: float, floor: float) -> Metric:
        nonlocal grouping
        metric = EliminatedMetric(problem.with_floor(floor), point.theta, damping, levels, grouping)
        grouping = metric.grouping
        return metric

    return measure


def _newton_metrics(
    stage: Stage, rows: Problem, shape: Shape, aim: float, levels: Elimination | None
) -> Measure:
    if stage.kind is Kind.ELIMINATED:
        assert levels is not None
        return _eliminated_metrics(rows, levels)
    if stage.kind is Kind.ITERATIVE:
        dense, spreads = dense_columns(rows.design, rows.coupled_outputs), first_spreads(rows)
        return lambda at, damping, floor: IterativeMetric(
            rows.with_floor(floor), at.theta, damping, (dense, spreads), aim
        )
    if stage.kind is Kind.COORDINATES:
        columns = compressed_columns(rows.design)
        return lambda at, damping, floor: CoordinateMetric(
            rows.with_floor(floor), at.theta, damping, columns, aim
        )
    if stage.kind is Kind.WORKING_SET:
        return _WorkingSets(rows, shape)
    return Hessians(rows, shape, stage.kind is Kind.SAMPLE)


def newton(
    stage: Stage, problem: Problem, shape: Shape, judge: Judge, levels: Elimination | None = None
) -> Method:
    rows = problem.on_sample() if stage.kind is Kind.SAMPLE else problem
    dear = rows is not problem or (
        shape.parameters > _DEAR_PARAMETERS and stage.kind is not Kind.ELIMINATED
    )
    reuse = (_REUSE_IF_CODED if shape.coded else _REUSE_IF_DEAR) if dear else _REUSE_IF_CHEAP
    linked = bool(levels and levels.factors[1:])
    # Without a factor there is nothing to use again.
    unfactored = stage.kind in (Kind.ITERATIVE, Kind.COORDINATES)
    return Method(
        problem.evaluate,
        _newton_metrics(stage, rows, shape, judge.tolerance.aim, levels),
        judge,
        judge.aim,
        problem.penalty,
        reuse=0.0 if unfactored else reuse,
        reuse_below=_LINKED_REUSE if linked and not shape.squared else math.inf,
        share=min(1.0, rows.source.size.weight / problem.source.size.weight),
        budget=stage.budget,
        memory=0 if linked else Method.memory,
        is_quadratic=shape.squared,
        names_undetermined=shape.absorbs and shape.smooth,
        is_dear=stage.kind is Kind.DENSE and shape.parameters > MOST_CHEAP / 4 and not shape.coded,
        floor=judge.floor,
        noise=_noise(problem, judge),
    )
