"""Weights for a classifier's classes."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastgd.data.batch import Batch
from fastgd.data.sources.source import Source, add_sums
from fastgd.data.tables.levels import Levels, level_name
from fastgd.errors import listing


def _totals(count: int, batch: Batch) -> np.ndarray:
    return np.bincount(batch.labels, batch.weights, count).astype(float)


def class_factors(wanted: Any, classes: np.ndarray | None, source: Source) -> np.ndarray | None:
    """Each class's factor. "balanced" takes a pass, and gives every class the same total."""
    if wanted is None or classes is None:
        return None
    if isinstance(wanted, str) and wanted == "balanced":
        totals = source.reduce(functools.partial(_totals, len(classes)), add_sums)
        return np.asarray(
            np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
        )
    if not isinstance(wanted, Mapping):
        raise ValueError(
            f'class_weight must be "balanced", or map classes to weights; not {wanted!r}'
        )
    levels = Levels(
        tuple(str(level_name(own)) for own in classes.tolist()), False, classes.dtype.kind in "iuf"
    )
    factors = np.ones(len(classes))
    for (label, factor), place in zip(wanted.items(), levels.codes(wanted), strict=True):
        if place < 0:
            raise ValueError(
                f"class_weight names {label!r}, but the classes are {listing(classes.tolist())}"
            )
        if not 0 <= factor < np.inf:
            raise ValueError(f"a class's weight must be finite and at least 0, not {factor}")
        factors[place] = factor
    return factors


def with_class_weights(factors: np.ndarray, batch: Batch) -> Batch:
    return batch.weighted(factors[batch.labels])
