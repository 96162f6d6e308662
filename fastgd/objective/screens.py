"""The slopes of all columns, at points that use only some of them."""

import numpy as np

from fastgd.data.matrices.products import column_sums
from fastgd.objective.curvature import Curvature
from fastgd.objective.problem import Problem


def slopes_of_all(whole: Problem, part: Problem, thetas: np.ndarray) -> np.ndarray:
    """The data's gradient of `whole` at (cases, outputs, size) thetas of `part`, both in memory.

    Scores come from the few columns, so all of X is only multiplied once.
    """
    span = part.design.head.span(0, part.source.size.rows)
    slopes = np.concatenate([Curvature.at(part.scoring, own, 0.0, span).slopes for own in thetas])
    slopes /= whole.source.size.weight
    whole.source.meter.passes += 1
    sums = column_sums(whole.design.head.X, slopes, whole.design.shift)
    return np.column_stack([slopes.sum(axis=1) * whole.intercept, sums]).reshape(-1, *whole.shape)
