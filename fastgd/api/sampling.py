"""How many rows a fit's sample gets, from what the solver needs and what a copy costs."""

from fastgd.data.batch import Batch
from fastgd.solvers.plan import MOST_CHEAP
from fastgd.solvers.proof import PROMISED

#: From this many features on, a sample's metric and fused passes beat the whole Gram matrix.
_SAMPLED_SQUARES = 600
#: The most cells in a sample that has to be a copy.
_COPIED_CELLS = 6 << 20
#: A sample has at least so many rows, and this share of all rows up to the second count. A stream's
#: size is not known when it is drawn, so it gets the third, from which on data in memory is
#: sampled.
_FEWEST_ROWS, _USUAL_SHARE, _USUAL_ROWS, _MANY_ROWS = 4096, 1 / 32, 16_384, 32_768


def sample_rows(size: int, outputs: int, squared: bool, batch: Batch | None, smooth: bool) -> int:
    """How many rows to sample. `size` is for one output; `batch` is all rows, if in memory."""
    dense = batch is None or not batch.X.is_sparse
    if squared and not (batch and dense and smooth and size > _SAMPLED_SQUARES):
        return 0
    parameters = size * (1 if squared else outputs)
    count = max(
        min(max(_FEWEST_ROWS, int(batch.rows * _USUAL_SHARE)), _USUAL_ROWS)
        if batch
        else _MANY_ROWS,
        (128 if squared else 64) * size,
        24 * parameters,
    )
    if batch:
        # Each pass divides the gap by count / parameters, and the proof costs rows / count more.
        for passes in (4, 3):
            enough = 1.3 * (parameters**passes * batch.rows / PROMISED) ** (1 / (passes + 1))
            count = max(count, int(enough)) if enough < batch.rows / 16 else count
        count = min(count, batch.rows // (2 if squared else 4)) if batch.rows >= _MANY_ROWS else 0
    if dense and not (batch and batch.X.row_major):
        count = min(count, _COPIED_CELLS // size)
    return (
        count if count >= (40 if squared else 10) * parameters and parameters <= MOST_CHEAP else 0
    )
