"""The default solver: it finds a problem's shape, and runs the stages of its plan in turn."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from fastgd.metrics.compiled import newton_steps
from fastgd.metrics.metric import Metric, Proposal
from fastgd.objective import probes
from fastgd.objective.levels import Elimination
from fastgd.objective.problem import Point, Problem
from fastgd.solvers import dispersion, least_squares, quantile, row_space, small, stages
from fastgd.solvers.descent import Situation, Verdict, descend
from fastgd.solvers.driver import STALLED, Steps, Stop, run_quietly
from fastgd.solvers.elimination import levels_to_eliminate
from fastgd.solvers.plan import MANY, Kind, Stage, plan
from fastgd.solvers.proof import PROMISED, Judge, Tolerance
from fastgd.solvers.shape import Shape
from fastgd.solvers.start import first_point, plain_start, with_level_effects

MAX_STEPS = 10_000
#: The relative gap to aim for, under each number of cells: where steps are cheap, more digits are.
_AIMS = ((5000, 1e-20), (50_000, 1e-16), (1e6, 1e-13), (math.inf, 1e-11))
#: With this gap, predictions of least squares have about eight digits.
_SQUARED_AIM = 1e-18
#: Stages whose last step is a whole Newton step, which gives more digits for little.
_FACTORED = (Kind.COMPILED, Kind.DENSE, Kind.WORKING_SET, Kind.ELIMINATED, Kind.ROW_SPACE)
_PRECONDITIONED = (Kind.DIAGONAL, Kind.BLOCKS, Kind.CLASSES)
#: A sample's own fit gets so many steps, and is used if it costs at most this much more on all rows
#: than the plain start does on the sample.
_MOST_SAMPLE_STEPS, _SAMPLE_SLACK = 15, 1.02

#: From so many parameters, with so many rows for each, a third of the sample gives its Hessians.
_DEAR_SAMPLE_HESSIAN, _ROWS_TO_SPARE = 48, 30


class _Fit(NamedTuple):
    problem: Problem
    shape: Shape
    levels: Elimination | None
    start: np.ndarray | None
    tol: float | None


def shape_of(problem: Problem, has_start: bool = False, wants_root: bool = False) -> Shape:
    """All but `has_levels`, which takes passes to find."""
    design, penalty = problem.design, problem.penalty
    many = problem.size > MANY and not design.sparse
    all_l2 = penalty.has_l2 and bool(penalty.l2[1:].all())
    return Shape(
        rows=problem.source.size.rows,
        size=problem.size,
        outputs=problem.outputs,
        squared=problem.loss.is_squared,
        softmax=problem.loss.is_softmax,
        row_bytes=design.row_bytes,
        sparse=design.sparse,
        coded=design.factors is not None,
        absorbs=bool(design.absorbed),
        in_memory=problem.source.in_memory,
        has_sample=design.sample is not None,
        has_offset=design.has_offset,
        smooth=penalty.smooth,
        all_l1=penalty.has_l1 and bool(penalty.l1[1:].all()),
        all_l2=all_l2,
        any_l2=penalty.has_l2,
        has_start=has_start,
        wants_root=wants_root,
        independent=many
        and problem.size < problem.source.size.rows
        and (not penalty.smooth or (design.sample is not None and not problem.loss.is_squared))
        and probes.nearly_independent(design),
        like_sized=not (many and all_l2) or probes.like_sized(design, penalty.l2[1:]),
    )


def _tolerance(fit: _Fit, kind: Kind, first_cost: float) -> Tolerance:
    if fit.tol is not None:
        return Tolerance(fit.tol / 2, fit.tol, first_cost)
    cells = fit.shape.rows * fit.shape.size * fit.shape.outputs
    aim = next(aim for most, aim in _AIMS if cells < most) if kind in _FACTORED else 0.8 * PROMISED
    precise = fit.shape.squared and (fit.shape.smooth or kind in _FACTORED)
    return Tolerance(_SQUARED_AIM if precise else aim, PROMISED, first_cost)


def _rough_optimum(rows: Problem, point: Point) -> np.ndarray | None:
    """A theta about as near a sample's optimum as that is to the true one. It needs no proof."""
    shape, found = shape_of(rows), list[np.ndarray]()
    gap, kinds = shape.parameters / shape.rows, [stage.kind for stage in plan(shape)]
    if kinds[0] is Kind.COMPILED:
        points, proposal, _ = newton_steps(
            rows, shape.hessian_passes, point.theta, 0.0, gap, rough=True
        )
        return points[-1].theta + proposal.step if points else None

    def judge(at: Point, _: Metric, proposal: Proposal, __: Situation) -> Verdict:
        if proposal.gain <= gap * abs(at.cost):
            found.append(at.theta + proposal.step)
        return Verdict(hand_over=bool(found))

    def approach(own: Problem, kind: Kind, start: Point) -> Point:
        method = stages.newton(Stage(kind), own, shape, Judge(own, Tolerance(gap, gap, start.cost)))
        share = method.share
        method = dataclasses.replace(
            method, judge=judge, floor=0.0, aim=lambda at: gap * abs(at.cost) / share
        )
        return [start, *itertools.islice(descend(method, start), _MOST_SAMPLE_STEPS)][-1]

    if Kind.WORKING_SET in kinds:
        approach(rows, Kind.WORKING_SET, point)
    elif _DEAR_SAMPLE_HESSIAN <= shape.parameters <= shape.rows / _ROWS_TO_SPARE:
        point = approach(rows.on(rows.design.sampled(shape.rows // 3)), Kind.SAMPLE, point)
    if not (found or Kind.WORKING_SET in kinds):
        approach(rows, Kind.SAMPLE, point)
    return found[0] if found else None


def _first_point(fit: _Fit, stage: Stage) -> tuple[Point, bool]:
    """At the start that was given, at a sample's own optimum, or at the best intercepts.

    The second result says whether the sample has shown itself to be unlike the rest.
    """
    problem, sample, misled = fit.problem, fit.problem.design.sample, False
    if fit.start is not None:
        return first_point(problem, fit.start), False
    plain = plain_start(problem)
    if sample and sample.rows == fit.shape.rows:  # a short stream, now all in memory
        return first_point(problem, optimum(problem.on_sample()).theta), False
    # A sample has too few rows for each level, and L-BFGS gains little from its optimum.
    useless = stage.kind is Kind.ELIMINATED and fit.shape.coded and fit.shape.in_memory
    if sample and not (useless or (stage.kind is Kind.DIAGONAL and fit.shape.smooth)):
        point = (rows := problem.on_sample()).evaluate(plain)
        finite = math.isfinite(point.cost + point.gradient.sum())
        if finite and (theta := _rough_optimum(rows, point)) is not None:
            tried = problem.evaluate(theta)
            if tried.cost <= point.cost * _SAMPLE_SLACK and np.isfinite(tried.gradient).all():
                return tried, False
            misled = True
    return first_point(problem, with_level_effects(problem, plain)), misled


def run_stage(
    stage: Stage, fit: _Fit, point: Point | None, first_cost: float
) -> Generator[Point, None, Stop | None]:
    """Go on from `point`. Only a stage that yields the start itself is given none."""
    problem, shape, tolerance = fit.problem, fit.shape, _tolerance(fit, stage.kind, first_cost)
    if stage.kind is Kind.COMPILED and shape.squared:
        return (yield from small.by_squares(problem))
    if stage.kind is Kind.COMPILED:
        theta = plain_start(problem) if fit.start is None else fit.start
        return (yield from small.by_newton(problem, shape, theta, tolerance))
    if stage.kind is Kind.GRAM:
        start = None if point else np.zeros(problem.shape) if fit.start is None else fit.start
        return (yield from least_squares.solve(problem, shape, start))
    assert point is not None
    judge = Judge(problem, tolerance)
    if stage.kind is Kind.ROW_SPACE:
        return (yield from row_space.solve(problem, point, judge))
    if stage.kind in _PRECONDITIONED:
        return (
            yield from descend(stages.preconditioned(stage, problem, shape, judge, point), point)
        )
    if stage.sample_rows > (problem.design.sample.rows if problem.design.sample else 0):
        judge.problem = problem = problem.on(problem.design.sampled(stage.sample_rows))
    return (yield from descend(stages.newton(stage, problem, shape, judge, fit.levels), point))


def solve(
    problem: Problem, start: np.ndarray | None, tol: float | None, wants_root: bool = False
) -> Steps:
    """`start` is a theta for the shifted columns. See `Stop.root` for `wants_root`."""
    if problem.loss.is_quantile:
        return (yield from quantile.solve(problem, start, tol))
    if problem.loss.is_estimated:
        return (yield from dispersion.solve(problem, start, functools.partial(solve, tol=tol)))
    shape = shape_of(problem, start is not None, wants_root)
    if (levels := levels_to_eliminate(problem, shape)) is not None:
        shape = dataclasses.replace(shape, has_levels=True)
    fit, point, first_cost = _Fit(problem, shape, levels, start, tol), None, 0.0
    for stage in plan(shape):
        if point is None and stage.kind not in (Kind.COMPILED, Kind.GRAM):
            point, misled = _first_point(fit, stage)
            yield point
            fit = fit._replace(shape=dataclasses.replace(shape, rows=problem.source.size.rows))
            if misled and stage.kind is Kind.SAMPLE and shape.in_memory:
                continue
        first_cost = first_cost or (abs(point.cost) if point else 0.0)
        steps = run_stage(stage, fit, point, first_cost)
        try:
            while True:
                yield (point := next(steps))
                first_cost = first_cost or abs(point.cost)
        except StopIteration as end:
            stop: Stop | None = end.value
        unproved = (
            stop and stop.status == "converged" and stop.gap is None and problem.loss.is_convex
        )
        if stop and not (unproved and stage.needs_proof):
            return stop
    return STALLED


def optimum(problem: Problem) -> Point:
    return run_quietly(solve(problem, None, None), MAX_STEPS).point
