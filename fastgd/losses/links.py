"""Links: how a score becomes the mean response."""

import math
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
    #: The score above which the second of two classes is the likelier.
    threshold: float = 0.0
    #: For two classes, the chance of the first, if that is not the inverse of the negated score.
    complement: Callable[[np.ndarray], np.ndarray] | None = None


def _unchanged(scores: np.ndarray) -> np.ndarray:
    return scores


def _exponential(scores: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(scores, out=scores))


def _logistic(scores: np.ndarray) -> np.ndarray:
    odds_against = _exponential(np.negative(scores, out=scores))
    odds_against += 1.0
    return np.asarray(np.reciprocal(odds_against, out=odds_against))


def _normal(scores: np.ndarray) -> np.ndarray:
    from scipy import special

    return np.asarray(special.ndtr(scores))


def _some_event(scores: np.ndarray) -> np.ndarray:
    return np.asarray(-np.expm1(-_exponential(scores)))


def _no_event(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-_exponential(scores)))


LINKS = {
    "identity": Link(_unchanged, in_units_of_y=True),
    "log": Link(_exponential, has_exposure=True),
    "logit": Link(_logistic, gives_probabilities=True),
    "probit": Link(_normal, gives_probabilities=True),
    "cloglog": Link(_some_event, False, True, False, math.log(math.log(2)), _no_event),
}
