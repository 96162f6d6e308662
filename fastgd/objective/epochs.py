"""A pass of mini-batch steps over one batch of rows. It travels to Dask's workers."""

from typing import Any

import numpy as np

from fastgd.data.batch import Batch, Effort
from fastgd.kernels.passes.epoch import Rule, run_batches
from fastgd.losses.workspace import BLOCK
from fastgd.objective.curvature import Scoring

#: About how many multiplications one call of the kernel makes, since Ctrl-C waits for it.
_CALL_WORK = 1 << 25


def _run_length(batch_size: int) -> int:
    """How many neighbouring rows are shuffled as one: whole cache lines, but several to a batch."""
    longest = min(BLOCK, max(1, batch_size // 8))
    return next(run for run in range(longest, 0, -1) if batch_size % run == 0)


def epoch_on(scoring: Scoring, rule: Rule, batch_size: int, state: Any, batch: Batch) -> Any:
    """`state` is theta and the seed of the shuffle, and so is the result."""
    theta, seed = state[0].copy(), state[1]
    random, run = np.random.default_rng(seed), _run_length(batch_size)
    whole = (
        batch.X.in_place
        and batch.targets == 1
        and all(
            v is None or (v.dtype == np.float64 and v.flags.c_contiguous)
            for v in (batch.weights, batch.offset)
        )
    )
    windows = [(0, batch.rows)] if whole else batch.ranges(Effort())
    work = (
        theta.size
        + rule.inverse.size
        + batch_size * len(theta) * (batch.X.row_bytes / 8 + 64 / run)
    )
    runs_per_call = max(1, int(_CALL_WORK / work)) * (batch_size // run)
    for window in random.permutation(len(windows)):
        span = batch.span(*windows[window])
        runs, loss = random.permutation(-(-span.X.rows // run)), scoring.loss.compiled()
        for first in range(0, len(runs), runs_per_call):
            part = runs[first : first + runs_per_call]
            run_batches(tuple(span), scoring.shift, theta, loss, rule, part, run, batch_size)
    return theta, int(random.integers(2**63))
