"""Making y ready for a loss: finding and encoding labels, and checking ranges."""

import dataclasses
import math
from typing import Any

import numpy as np

from fastgd.data.arrays import as_numbers, bad_cell, first_true, refuse_non_finite
from fastgd.data.batch import Batch, floats
from fastgd.data.matrices.spans import split_rows
from fastgd.data.tables.levels import Levels, is_missing, level_name
from fastgd.errors import BadRow, listing
from fastgd.kernels.passes.centres import small_labels
from fastgd.losses.loss import Loss
from fastgd.runtime.threads import fold, for_each

#: Each class has its own coefficients and its own scratch space in every thread.
MOST_CLASSES = 10_000
LARGEST_LOGARITHM = math.log(np.finfo(float).max)


def _is_missing(label: Any) -> bool:
    return is_missing(label) or label in (math.inf, -math.inf)


def merge_labels(first: set[Any], second: set[Any]) -> set[Any]:
    labels = first | second
    if len(labels) > MOST_CLASSES:
        raise ValueError(
            f"y has more than {MOST_CLASSES:,} different values, the limit on classes. "
            'If it is continuous, use a regression loss such as "squared".'
        )
    return labels


def _distinct(y: np.ndarray) -> set[Any]:
    if y.dtype.kind not in "biuf":
        return set(y.tolist())
    if (found := small_labels(floats(y, 0, len(y)))) < 1 << 62:
        kind = {"b": bool, "f": float}.get(y.dtype.kind, int)
        return {kind(label) for label in range(found.bit_length()) if found >> label & 1}
    low, high = y.min(), y.max()
    if np.count_nonzero(y == low) + np.count_nonzero(y == high) >= len(y):
        return {low.item(), high.item()}
    return set(np.unique(y).tolist())


def labels_in(batch: Batch) -> set[Any]:
    """The different values of a batch's y."""
    y = batch.y
    assert y is not None
    if y.ndim > 1:
        raise ValueError(f"the logistic loss takes one column of labels, but y has shape {y.shape}")
    if y.dtype.kind not in "biufUSTO":
        raise TypeError(f"labels must be numbers, booleans or text, not {y.dtype}")
    if not len(y):
        return set()
    found = fold(lambda s: _distinct(y[s[0] : s[1]]), split_rows(len(y), 16), merge_labels)
    found = {label.item() if isinstance(label, np.generic) else label for label in found}
    if any(map(_is_missing, found)):
        refuse_non_finite(y, "y")
        row = next(row for row, label in enumerate(y.tolist()) if _is_missing(label))
        raise bad_cell("y", f"a missing label ({y[row]})", (row,))
    return merge_labels(found, set())


def sorted_classes(labels: Any, name: str = "y") -> np.ndarray:
    try:
        return np.array(sorted(set(labels)))
    except TypeError as error:
        raise TypeError(
            f"{name} mixes labels of different kinds: {listing(set(labels))}"
        ) from error


def classes_of(labels: set[Any], rows: int) -> np.ndarray:
    """The sorted classes, unless the labels look like something else."""
    classes = sorted_classes(labels)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {listing(labels)}; a classifier needs two or more")
    fractional = any(isinstance(label, float) and label % 1 for label in labels)
    if len(classes) > 2 and (fractional or len(classes) > max(20, rows / 2)):
        raise ValueError(
            f"y looks continuous, with {len(classes):,} different values in {rows:,} rows. Use "
            'loss="binomial" for proportions or "squared" for amounts, or state the classes=.'
        )
    return classes


def _places(classes: np.ndarray, batch: Batch) -> dict[Any, int]:
    """Each label's place among the classes. As with levels, its value decides and not its type."""
    assert batch.y is not None
    found, known = list(labels_in(batch)), classes.tolist()
    levels = Levels(
        tuple(str(level_name(own)) for own in known), False, classes.dtype.kind in "iuf"
    )
    places = dict(zip(found, levels.codes(found), strict=True))
    places |= {label: at for at, label in enumerate(known) if label in places}
    if min(places.values(), default=0) < 0:
        row, label = next(pair for pair in enumerate(batch.y.tolist()) if places[pair[1]] < 0)
        raise bad_cell("y", f"the label {label!r} (the classes are {listing(known)})", (row,))
    return places


def encode_labels(classes: np.ndarray, checked: bool, batch: Batch) -> Batch:
    """Replace each label by its place in `classes`. If `checked`, y has just these labels."""
    y = batch.y
    assert y is not None
    place = (
        {own: at for at, own in enumerate(classes.tolist())} if checked else _places(classes, batch)
    )
    if y.dtype.kind in "biuf" and all(label == at for label, at in place.items()):
        return batch
    codes = np.empty(len(y), np.min_scalar_type(len(classes)))
    positive = [label for label, at in place.items() if at]

    def encode(bounds: tuple[int, int]) -> None:
        rows = slice(*bounds)
        if len(classes) == 2 and len(positive) == 1:
            codes[rows] = y[rows] == positive[0]
        elif y.dtype.kind in "biuf":
            labels = sorted(place)
            codes[rows] = np.take([place[own] for own in labels], np.searchsorted(labels, y[rows]))
        else:
            codes[rows] = [place[label] for label in y[rows].tolist()]

    for_each(encode, split_rows(len(y), 16))
    return dataclasses.replace(batch, y=codes)


def check_range(loss: Loss, batch: Batch) -> Batch:
    """Make y numeric, and refuse values that the loss is not defined for."""
    try:
        y, (low, high) = as_numbers(batch.y, "y"), loss.y_range
    except TypeError as error:
        raise TypeError(f'{error}. For labels, use loss="logistic".') from None

    def inside(bounds: tuple[int, int]) -> bool:
        part = y[bounds[0] : bounds[1]]
        return low <= float(part.min()) and (high == math.inf or float(part.max()) <= high)

    bounded = low > -math.inf or high < math.inf
    if bounded and y.size and not fold(inside, split_rows(len(y), 8), min):
        refuse_non_finite(y, "y")
        outside = (y < np.float64(low)) | (y > np.float64(high))
        if (
            counted := outside if batch.weights is None else (outside.T & (batch.weights > 0)).T
        ).any():
            allowed = "above 0" if low == math.ulp(0.0) else f"at least {low:g}"
            allowed += f" and at most {high:g}" if high < math.inf else ""
            index = first_true(counted)
            raise bad_cell(f"the {loss!r} loss needs y {allowed}, but y", f"{y[index]}", index)
        y = np.where(outside, np.clip(1.0, low, high), y)  # rows without weight do not count
    return batch if y is batch.y else dataclasses.replace(batch, y=y)


def check_offset(loss: Loss, batch: Batch) -> Batch:
    """Refuse an exposure in place of its logarithm, where it cannot be the logarithm of a float."""
    offset = batch.offset
    if (
        loss.link_function.has_exposure
        and offset is not None
        and offset.max(initial=0) > LARGEST_LOGARITHM
    ):
        refuse_non_finite(offset, "offset")
        (row,) = first_true(offset > LARGEST_LOGARITHM)
        raise BadRow(
            f"the offset is {offset[row]:g} at {{row}}. It is added to the log of the mean, "
            "so give the logarithm of an exposure, and not the exposure itself",
            row,
        )
    return batch
