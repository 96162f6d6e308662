"""Links: how a score becomes the mean response."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Link(NamedTuple):
    #: The mean at each score. It may overwrite the scores.
    inverse: Callable[[np.ndarray], np.ndarray]
    #: Whether scores are in y's own units. If not they are logarithms, for which 1 is a long way.
    in_units_of_y: bool = False
    gives_probabilities: bool = False
    #: Whether an offset is the logarithm of an exposure.
    has_exposure: bool = False


def _unchanged(scores: np.ndarray) -> np.ndarray:
    return scores


def _exponential(scores: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(scores, out=scores))


def _logistic(scores: np.ndarray) -> np.ndarray:
    odds_against = _exponential(np.negative(scores, out=scores))
    odds_against += 1.0
    return np.asarray(np.reciprocal(odds_against, out=odds_against))


LINKS = {
    "identity": Link(_unchanged, in_units_of_y=True),
    "log": Link(_exponential, has_exposure=True),
    "logit": Link(_logistic, gives_probabilities=True),
}
