"""Choosing the levels to eliminate. As with the plan, a poor choice costs only time."""

from fastgd.kernels.storage import LEVELS
from fastgd.metrics.linked import MOST_FACTORED
from fastgd.metrics.metric import MOST_DENSE
from fastgd.objective.levels import Elimination, disjoint_columns
from fastgd.objective.problem import Problem
from fastgd.solvers.plan import MANY, MOST_CHEAP, MOST_ROOMY
from fastgd.solvers.shape import Shape, factor_time, gram_time

#: The most numbers in the block between eliminated levels and the other columns: 512 MB. Beyond the
#: second, or one for each row, it is better to eliminate another factor.
_MOST_BORDER, _SMALL_BORDER = 1 << 26, 1 << 22
#: Linking another factor costs about this many passes. Each kept column then costs some of them.
_LINKING_PASSES, _MOST_KEPT_IF_LINKED = 10, 32


def _room(shape: Shape) -> int:
    """The most columns that may be kept."""
    outputs = shape.coupled_outputs
    return min(MOST_ROOMY // outputs, _MOST_BORDER // (shape.size * outputs**2))


def _sparse_levels(problem: Problem, shape: Shape) -> Elimination | None:
    """Where a whole Hessian would be dear, and eliminating leaves at most half of it."""
    least = MOST_CHEAP if shape.squared or shape.has_sample else MANY
    if not (shape.smooth and shape.parameters > least):
        return None
    room = min(_room(shape), shape.size // 2)
    # With l2 there is a proof without it, which is the quicker beside many other columns.
    return disjoint_columns(problem.design, min(room, MANY) if shape.all_l2 else room)


def _keeps_cheaply(shape: Shape, eliminated: list[int]) -> bool:
    """`eliminated` holds those factors' numbers of levels."""
    kept = shape.size - sum(eliminated)
    if len(eliminated) > 1:
        return kept <= _MOST_KEPT_IF_LINKED
    time = gram_time(sum(eliminated), kept) + factor_time(kept)
    small = sum(eliminated) * kept <= max(_SMALL_BORDER, shape.rows)
    return small and (kept <= MANY or time < _LINKING_PASSES * shape.pass_time)


def _factors(counts: list[int], absorbed: int, shape: Shape) -> list[int]:
    """The absorbed factors or the largest, and then others while too many columns would be left."""
    by_size = sorted(range(len(counts)), key=lambda at: -counts[at])
    chosen = [at for at in by_size if at >= len(counts) - absorbed] or by_size[:1]
    if shape.coupled_outputs > 1:  # their levels cannot be linked
        return chosen[:1]
    promised = not (absorbed or shape.all_l2) and shape.parameters <= MOST_DENSE
    for factor in [at for at in by_size if at not in chosen and counts[at]] * shape.smooth:
        sizes = [counts[at] for at in chosen]
        unproved = sum(sizes[1:]) + counts[factor] > MOST_FACTORED
        if _keeps_cheaply(shape, sizes) or (promised and unproved):
            break
        chosen.append(factor)
    return chosen


def levels_to_eliminate(problem: Problem, shape: Shape) -> Elimination | None:
    if (layout := problem.design.factors) is None:
        return _sparse_levels(problem, shape) if shape.sparse else None
    counts = layout[:, LEVELS].tolist()
    if shape.absorbs:
        pays = shape.smooth or not shape.softmax
    else:  # a whole Hessian can be a sample's, or for the squared loss saves two passes
        dear = factor_time(shape.parameters) > shape.pass_time
        large = 3 * max(counts) > shape.size or shape.parameters > MOST_CHEAP
        pays = shape.smooth and shape.parameters > MANY and dear and large
    chosen = _factors(counts, len(problem.design.absorbed), shape) if pays else []
    fits = chosen and shape.size - sum(counts[at] for at in chosen) <= _room(shape)
    return Elimination.of_factors(problem.design, chosen) if fits else None
