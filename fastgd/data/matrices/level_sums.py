"""Gram matrices of a `Table`, whose one-hot columns are never written out."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastgd.kernels.products import level_sums
from fastgd.kernels.storage import FIRST_LEVEL, LEVELS, Table, read_only, select_columns

#: Each span of each pass asks for the same arrangement, so those of up to so many levels are kept.
_MOST_REMEMBERED = 8192


class Arrangement(NamedTuple):
    """Where the sums of some of a table's columns go: see `kernels/products/level_sums.py`."""

    dense: np.ndarray
    #: The factors that have any of the columns, and how many of them get places in a row.
    order: np.ndarray
    crossed: int
    #: The table's row for each code, and the column of X for each of its rows but the first.
    places: np.ndarray
    levels: np.ndarray
    #: How many of those levels belong to the crossed factors.
    crossed_levels: int

    def record(self, extras: int = 0) -> int:
        """The length of a row's part for the dense columns, the extras and the ones."""
        return -(-(len(self.dense) + extras + 1) // 4) * 4

    def shape(self, extras: int = 0) -> tuple[int, int]:
        across = -(-(1 + self.crossed_levels) // 4) * 4 * bool(self.crossed)
        return 1 + len(self.levels), self.record(extras) + across


def arrange(
    dense: int, factors: np.ndarray, columns: np.ndarray | None = None, last: Any = None
) -> Arrangement:
    """For `columns`, by default all. The products between the `last` factors are left out.

    By default that is the largest factor alone, whose own block is diagonal.
    """
    if columns is None and last is None and factors[:, LEVELS].sum() <= _MOST_REMEMBERED:
        return _whole(dense, factors.tobytes())
    firsts = dense + factors[:, FIRST_LEVEL]
    ends = firsts + factors[:, LEVELS]
    columns = np.arange(ends.max(initial=dense)) if columns is None else columns
    bounds = zip(*(np.searchsorted(columns, own).tolist() for own in (firsts, ends)), strict=True)
    chosen = [columns[start:stop] for start, stop in bounds]
    order = sorted(
        (at for at, own in enumerate(chosen) if len(own)), key=lambda at: len(chosen[at])
    )
    last = order[-1:] if last is None else list(last)
    order = [at for at in order if at not in last] + last
    places, count = np.zeros(ends.max(initial=dense) - dense + len(factors), np.uint32), 1
    for factor in order:
        own = chosen[factor]
        places[own + (factor + 1 - dense)] = np.arange(count, count + len(own))
        count += len(own)
    return Arrangement(
        columns[: np.searchsorted(columns, dense)],
        read_only(np.array(order, np.intp)),
        len(order) - len(last),
        read_only(places),
        np.concatenate([columns[:0], *(chosen[at] for at in order)]),
        count - 1 - sum(len(chosen[at]) for at in last),
    )


@functools.lru_cache(8)
def _whole(dense: int, factors: bytes) -> Arrangement:
    layout = np.frombuffer(factors, np.intp).reshape(-1, 4)
    return arrange(dense, layout, np.arange(dense + layout[:, LEVELS].sum()))


def dense_part(X: Table, shift: Any, layout: Arrangement) -> tuple[Table, np.ndarray]:
    """X with only the arrangement's dense columns, and their shift."""
    own = np.zeros(len(layout.dense)) if shift is None else shift[layout.dense]
    if len(layout.dense) < X.dense.columns:
        X = X._replace(dense=select_columns(X.dense, layout.dense))
    return X, read_only(own)


def add_level_sums(
    X: Table, layout: Arrangement, operands: tuple[Any, ...], table: np.ndarray
) -> None:
    """X is a `dense_part`, and `operands` its shift, the weights, the extras and their centres."""
    if len(layout.order):
        level_sums.add_level_sums(X, *operands, layout.order, layout.crossed, layout.places, table)
