"""A bounded uniform sample of rows that arrive in batches, on one machine or on many."""

from typing import Any, NamedTuple

import numpy as np

from fastgd.data.batch import Batch, stack
from fastgd.data.sources.source import Survey
from fastgd.data.targets import labels_in, merge_labels


class Draw(NamedTuple):
    """Every row has a random key from 0 to 1. These are all the rows with keys below `rate`."""

    rate: float
    most: int
    batches: list[Batch]
    keys: list[np.ndarray]
    rows: int
    labels: set[Any]


def draw(quota: int, most: int, labels: bool, batch: Batch, index: int) -> Draw:
    """Up to `quota` rows of the batch numbered `index`, towards a sample of `most`."""
    found = labels_in(batch) if labels else set()
    if not most:
        return Draw(0.0, 0, [], [], 0, found)
    random, count = np.random.default_rng(index), min(quota, batch.rows)
    rows = np.sort(random.choice(batch.rows, count, replace=False))
    rate = count / batch.rows
    return Draw(rate, most, [batch.take(rows)], [random.random(count) * rate], count, found)


def _thinned(both: Draw) -> Draw:
    keys = np.concatenate(both.keys)
    rate = both.rate
    if len(keys) > both.most:
        rate = min(rate, float(np.partition(keys, both.most)[both.most]))
    pairs = zip(both.batches, both.keys, strict=True)
    kept = [b if (k < rate).all() else b.take(np.flatnonzero(k < rate)) for b, k in pairs]
    keys = keys[keys < rate]
    return Draw(rate, both.most, [stack(kept)], [keys], len(keys), both.labels)


def merge_draws(first: Draw, second: Draw) -> Draw:
    both = Draw(
        min(first.rate, second.rate),
        first.most,
        first.batches + second.batches,
        first.keys + second.keys,
        first.rows + second.rows,
        merge_labels(first.labels, second.labels),
    )
    return _thinned(both) if both.rows > 2 * both.most or len(both.batches) > 256 else both


def as_survey(drawn: Draw) -> Survey:
    return Survey(_thinned(drawn).batches[0] if drawn.most else None, drawn.labels)
