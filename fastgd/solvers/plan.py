"""From a problem's shape to the stages that solve it soonest.

Each stage goes on from where the one before gave up. A poor choice here costs time but never the
answer, since the same judge has the last word in every stage.
"""

import enum
import math
from typing import NamedTuple

from fastgd.metrics.metric import MOST_DENSE
from fastgd.solvers.shape import Shape, factor_time, gram_time

#: Beyond this time for a Hessian and its factor, threads and reuse gain more than Python loses.
_MOST_COMPILED_TIME = 400_000
#: Up to this many parameters a Hessian is cheap beside the passes that it saves.
MOST_CHEAP = 1536
#: Up to this many it takes 128 MB, which is worth it even where l2 would give a proof.
MOST_ROOMY = 4096
#: From this many parameters on, a diagonal can be the quicker; and from this many nearly
#: independent columns it beats even a sample's Hessian.
MANY, _DIAGONAL_BEATS_SAMPLE = 200, 400
#: L-BFGS seldom takes fewer steps than the first. Before the row space it is worth a try only if
#: that costs the second. After the third, its preconditioner is what is wrong.
_FEWEST_STEPS, _LEAST_BUDGET, _MOST_STEPS = 20, 50, 2000
#: Coordinate descent needs more Newton steps than this only on nearly collinear columns.
_MOST_COORDINATE_STEPS = 100
#: With this many rows for each column, a small Hessian is quicker than a copy of X by columns,
#: unless a start leaves it only a step or two to serve.
_TALL = 8
#: A sample with this many rows for each parameter can prove a point that is already optimal.
_PROVING_ROWS = 4
#: With this many for each parameter, even a level that is ten times rarer than most has enough.
_ROWS_FOR_A_LEVEL = 500
#: A Hessian for each class is worth it up to this many columns, and this many numbers in all.
_MOST_BLOCK_SIZE, _MOST_BLOCK_NUMBERS = 512, 1 << 25
#: With l1, all columns are in the Hessian up to the first number of parameters, or up to the second
#: if that saves passes. With few rows one Hessian for all classes is singular, and slow from the
#: third.
_MOST_WHOLE, _MOST_WHOLE_IF_SAVING, _MOST_COUPLED_IF_WIDE = 128, 600, 600


class Kind(enum.Enum):
    #: Newton steps or the normal equations, all in one kernel.
    COMPILED = "compiled"
    #: Least squares from a Gram matrix.
    GRAM = "gram"
    #: Newton's method: with a sample's Hessian, all rows', that of a working set of columns, one
    #: with its levels eliminated, or one with an unknown for each row.
    SAMPLE = "sample"
    DENSE = "dense"
    WORKING_SET = "working set"
    ELIMINATED = "eliminated"
    ROW_SPACE = "row space"
    #: Newton's method with no Hessian: by conjugate gradients, or by coordinate descent.
    ITERATIVE = "iterative"
    COORDINATES = "coordinates"
    #: L-BFGS: on a diagonal, on a Hessian for each output, or on one for each class's working set.
    DIAGONAL = "diagonal"
    BLOCKS = "blocks"
    CLASSES = "classes"


class Stage(NamedTuple):
    kind: Kind
    #: The most steps that it may take.
    budget: float = math.inf
    #: The least rows of its sample. If the design's has fewer, another is drawn.
    sample_rows: int = 0
    #: As for `DiagonalMetric`.
    even: bool = False
    #: Whether a later stage can prove a point, should this one reach it without a proof.
    needs_proof: bool = False


def suits_compiled_squares(rows: int, size: int, outputs: int) -> bool:
    quick = gram_time(rows, size + outputs) + factor_time(size) < 0.75 * _MOST_COMPILED_TIME
    return quick and 0 < outputs <= max(32, size) and size <= max(64, 1.5 * rows)


def _suits_compiled(shape: Shape) -> bool:
    if shape.wants_root or shape.absorbs or not shape.in_memory:
        return False
    if shape.squared:
        plain = not (shape.has_offset or shape.has_start)
        return plain and suits_compiled_squares(shape.rows, shape.size, shape.outputs)
    quick = shape.hessian_time + shape.pass_time < _MOST_COMPILED_TIME
    return quick and shape.size <= max(64, 1.5 * shape.rows)


def _affords(shape: Shape, numbers: int) -> bool:
    """Whether matrices of this many numbers are small, or at least no larger than the data."""
    cells = 0 if shape.sparse else shape.rows * shape.size
    return numbers <= max(MOST_ROOMY**2, min(2 * cells, MOST_DENSE**2))


def _is_underdetermined(shape: Shape) -> bool:
    return shape.rows > 0 and shape.size > max(256, 1.5 * shape.rows)


def _suits_row_space(shape: Shape) -> bool:
    wide = shape.size > max(64, shape.rows if shape.squared else shape.rows / 2)
    unique = shape.all_l2 if shape.any_l2 else shape.squared and _is_underdetermined(shape)
    return (
        wide
        and unique
        and shape.in_memory
        and _affords(shape, shape.coupled_outputs * shape.rows**2)
    )


def _by_lbfgs(shape: Shape, rival_time: float, even: bool = False) -> list[Stage]:
    """L-BFGS, for as long as it promises to be quicker than what follows."""
    budget = min(rival_time / shape.diagonal_step_time, _MOST_STEPS)
    several = shape.coupled_outputs > 1 and shape.parameters > MOST_CHEAP and shape.smooth
    small = shape.size <= _MOST_BLOCK_SIZE and shape.outputs * shape.size**2 < _MOST_BLOCK_NUMBERS
    kind = Kind.BLOCKS if several and small and not even else Kind.DIAGONAL
    return [Stage(kind, budget, even=even)] if budget >= _FEWEST_STEPS else []


def _tries_lbfgs(shape: Shape) -> bool:
    if shape.coded and shape.parameters <= MOST_CHEAP:  # its Hessian costs a few passes
        return False
    if shape.squared:  # without l2 its proof needs the Gram matrix, which alone gives the answer
        if shape.sparse:
            return shape.all_l2 and shape.size > (MANY if shape.in_memory else MOST_CHEAP)
        tall = shape.size > MOST_CHEAP and shape.rows > 4 * shape.size
        return shape.all_l2 and (tall or shape.size > MOST_ROOMY)
    if shape.has_sample and shape.parameters <= MOST_CHEAP:
        return shape.independent and shape.size > _DIAGONAL_BEATS_SAMPLE and shape.in_memory
    return shape.parameters > (MANY if shape.in_memory else MOST_CHEAP)


def _sampled(shape: Shape) -> list[Stage]:
    """Rare levels need a larger sample than the start does, and codes make its Hessian cheap."""
    if not shape.has_sample or shape.squared:
        return []
    rows = min(shape.rows // 4, _ROWS_FOR_A_LEVEL * shape.parameters)
    return [Stage(Kind.SAMPLE, sample_rows=rows * (shape.coded and shape.in_memory))]


def _smooth(shape: Shape) -> list[Stage]:
    stages, whole = [], Stage(Kind.GRAM if shape.squared else Kind.DENSE)
    if wide := _suits_row_space(shape):
        dear = shape.row_space_fit_time > _LEAST_BUDGET * shape.diagonal_step_time
        if dear and shape.all_l2 and shape.like_sized:
            even = shape.size > shape.rows and not shape.sparse
            stages += _by_lbfgs(shape, shape.row_space_fit_time, even)
        stages.append(Stage(Kind.ROW_SPACE))
    if shape.has_levels:
        return [*stages, Stage(Kind.ELIMINATED)]
    if shape.parameters > MOST_DENSE:
        return [*stages, *_by_lbfgs(shape, math.inf), Stage(Kind.ITERATIVE)]
    # Without a penalty, wide data is fitted exactly or separated, and most directions are null.
    singular = not (shape.squared or shape.any_l2) and _is_underdetermined(shape)
    if singular or (shape.all_l2 and not _affords(shape, shape.parameters**2)):
        return [
            *stages,
            *_by_lbfgs(shape, math.inf),
            Stage(Kind.ITERATIVE, 50, needs_proof=True),
            whole,
        ]
    if (_tries_lbfgs(shape) or (wide and shape.all_l2)) and (
        first := _by_lbfgs(shape, shape.dense_fit_time)
    ):
        stages += first
        count = _PROVING_ROWS * shape.parameters
        spare = shape.in_memory and not shape.squared and shape.rows > 2 * count
        return [*stages, *[Stage(Kind.SAMPLE, sample_rows=count)] * spare, whole]
    return [*stages, *_sampled(shape), whole]


def _needs_working_set(shape: Shape) -> bool:
    """A working set takes more passes, which a sample, a stream or one Gram pass would save."""
    one_pass = shape.squared and shape.rows > 2 * shape.size and not shape.sparse
    saving = shape.has_sample or one_pass or not shape.in_memory
    most = MOST_CHEAP if shape.coded else _MOST_WHOLE_IF_SAVING if saving else _MOST_WHOLE
    return shape.size > 32 and shape.parameters > most


def _suits_classes(shape: Shape) -> bool:
    most = MOST_CHEAP if shape.rows < 4 * shape.parameters else MOST_ROOMY
    many = shape.parameters > (_MOST_COUPLED_IF_WIDE if shape.rows < 2 * shape.size else most)
    return shape.softmax and shape.all_l1 and many and shape.in_memory and not shape.sparse


def _kinked(shape: Shape) -> list[Stage]:
    if not _needs_working_set(shape):
        if shape.squared:
            return [Stage(Kind.GRAM)]
        return [*_sampled(shape), Stage(Kind.DENSE)]
    stages = []
    if shape.independent and shape.in_memory:
        stages += _by_lbfgs(shape, 2 * shape.dense_fit_time)
    if _suits_classes(shape):
        stages.append(Stage(Kind.CLASSES))
    newton = [Stage(Kind.WORKING_SET)]
    if shape.sparse and shape.in_memory and shape.all_l1:
        tall = shape.rows > _TALL * shape.size and not shape.has_start
        newton.insert(tall, Stage(Kind.COORDINATES, _MOST_COORDINATE_STEPS))
    return [*stages, *newton, *_by_lbfgs(shape, math.inf), Stage(Kind.ITERATIVE)]


def plan(shape: Shape) -> list[Stage]:
    first = [Stage(Kind.COMPILED)] if _suits_compiled(shape) else []
    if shape.coded and shape.has_levels:
        return [*first, Stage(Kind.ELIMINATED)]
    return first + (_smooth(shape) if shape.smooth else _kinked(shape))
