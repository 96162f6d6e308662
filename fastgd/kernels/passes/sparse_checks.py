"""What has to be known of a sparse matrix's indices before any kernel trusts them."""

from typing import Any

import numpy as np

from fastgd.runtime.jit import kernel


@kernel
def index_faults(X: Any) -> tuple[bool, bool]:
    """Whether any column index is out of range, and whether any row repeats one."""
    indices = X.indices[X.starts[0] : X.starts[X.rows]]
    largest, falls = indices.dtype.type(0), 0
    for entry in range(indices.size):
        largest = max(largest, indices[entry])
    if indices.size and largest >= X.columns:
        return True, False
    later = indices[1:]
    for entry in range(later.size):
        falls += later[entry] <= indices[entry]
    for row in range(1, X.rows):  # a fall is no fault where a row begins
        start = np.intp(X.starts[row])
        if X.starts[0] < start < X.starts[row + 1]:
            falls -= X.indices[start] <= X.indices[start - 1]
    if falls:
        last_row = np.full(X.columns, -1)
        for row in range(X.rows):
            for entry in range(X.starts[row], X.starts[row + 1]):
                if last_row[X.indices[entry]] == row:
                    return False, True
                last_row[X.indices[entry]] = row
    return False, False
