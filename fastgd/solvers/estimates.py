"""About how many nanoseconds each kind of work takes, for choosing between methods.

Only their ratios matter. They depend on the data's shape alone, so a fit takes the same steps on
every machine and with any number of threads.
"""

from fastgd.objective.problem import Problem

#: Python's share of a step of L-BFGS, and about how many Newton steps a wide fit takes.
_STEP, _NEWTON_STEPS = 50_000, 10


def factor(size: float) -> float:
    return size**3 / 270 + 2 * size**2


def gram(rows: int, size: int) -> float:
    return rows * (1 + size * (size + 16) / 90)


def one_pass(problem: Problem) -> float:
    assert problem.head is not None
    row = 2 + problem.head[0].X.row_bytes / 40
    return problem.source.size.rows * row * problem.outputs


def hessian(problem: Problem, size: int = 0) -> float:
    """Forming and factoring it, for dense rows: of all columns, or of `size`."""
    size, outputs = size or problem.size, 1 if problem.loss.is_squared else problem.outputs
    blocks = outputs * (outputs - 1) // 2 if problem.loss.is_softmax else outputs
    return blocks * gram(problem.source.size.rows, size) + factor(size * outputs)


def diagonal_step(problem: Problem) -> float:
    shared = 1 if problem.is_sparse else problem.outputs**0.5  # outputs share the read
    return one_pass(problem) / shared + _STEP + 12 * problem.size * problem.outputs


def dense_fit(problem: Problem, size: int = 0) -> float:
    """A whole fit by the Hessian of the features, or of `size` of them, with threads."""
    rows, parameters = problem.source.size.rows, (size or problem.size) * problem.outputs
    if problem.is_sparse:
        whole = 10 * one_pass(problem) + factor(
            problem.size if problem.loss.is_squared else parameters
        )
    else:
        whole = hessian(problem, size) / 3  # mostly in float32
    return whole * (1 if problem.loss.is_squared else 3 if rows > 4 * parameters else _NEWTON_STEPS)


def row_space_fit(problem: Problem) -> float:
    rows, loss = problem.source.size.rows, problem.loss
    products = 3 * rows**2 + 200_000 if problem.is_sparse else rows**2 * problem.size / 170
    factors = 1 if loss.is_squared else _NEWTON_STEPS * problem.outputs * (1 + 3 * loss.is_softmax)
    products += loss.is_softmax * _NEWTON_STEPS * (problem.outputs * rows) ** 2 / 4
    return products + factors * (factor(rows) + 3 * _STEP)
