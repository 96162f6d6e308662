"""The short way from `fit` to a model, for small least squares on plain arrays.

Posing a problem takes several times as long as solving such a one. Nothing is refused here: all
that is not plainly in order goes the usual way, which names the fault.
"""

import math
from typing import Any

import numpy as np

from fastgd.api import theta as thetas
from fastgd.api.model import Model
from fastgd.data.batch import floats
from fastgd.data.matrices.matrix import in_place_storage
from fastgd.errors import interruptible
from fastgd.kernels.storage import read_only
from fastgd.losses.loss import NAMED
from fastgd.metrics import compiled
from fastgd.objective.centring import even_step, medians
from fastgd.solvers.driver import EXACT
from fastgd.solvers.plan import suits_compiled_squares


def _is_plain(values: Any, rows: int, most_dimensions: int) -> bool:
    plain = type(values) is np.ndarray and values.dtype.kind in "fiu"
    return plain and 0 < values.ndim <= most_dimensions and len(values) == rows > 0


@interruptible
def least_squares(X: Any, y: Any, weights: Any, l2: Any) -> Model | None:
    """The fit with an intercept, and otherwise the defaults; or None."""
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and _is_plain(y, len(X), 2)):
        return None
    (rows, features), outputs = X.shape, y.size // len(y)
    suited = (
        isinstance(l2, float | int)
        and 0 <= l2 < math.inf
        and (weights is None or _is_plain(weights, rows, 1))
        and suits_compiled_squares(rows, 1 + features, outputs)
    )
    if not (suited and (cells := in_place_storage(X))):
        return None
    try:
        shift = read_only(medians(X[:: even_step(X.shape)], "X"))
    except ValueError:  # perhaps only in rows that have no weight
        return None
    strengths = np.zeros((2, 1 + features))
    strengths[1, 1:] = l2
    targets = floats(y, 0, rows).reshape(outputs, rows), floats(weights, 0, rows)
    found, history, passes = compiled.squares(cells, *targets, X, shift, (strengths, True), None)
    if not (cost := float(history[1])) >= 0:
        return None
    return Model(
        loss=NAMED["squared"],
        theta=thetas.public(found[1], True),
        cost=cost,
        history=history,
        path=None,
        status=EXACT.status,
        gap=EXACT.gap,
        passes=passes,
        rows=rows,
        rows_dropped=0,
        classes=None,
        has_intercept=True,
        has_offset=False,
        penalised=bool(l2),
        schema=None,
        shift=shift,
        centred_intercept=found[0, :, 0],
    )
