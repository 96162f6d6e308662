"""What terms learn from the rows that count: means, knots, and the order of day and month.

Each is exact, so it is the same however the rows are divided into chunks.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgd.data.frames.coded import as_list
from fastgd.data.sources.source import Chunk, Source, add_sums
from fastgd.data.tables.coding import numbers_of
from fastgd.data.tables.encoding import counted_rows, row_weights
from fastgd.data.tables.levels import MISSING_LEVEL
from fastgd.data.tables.schema import Schema
from fastgd.data.terms.dates import day_orders
from fastgd.data.terms.derived import Computed, Derived, derived
from fastgd.data.terms.nodes import DATE_PARTS, Node
from fastgd.kernels.storage import read_only

#: The source of some columns' rows.
type Read = Callable[[list[str]], Source]
#: A pass of the search for a stream's quantiles settles this many bits of each.
_DIGIT_BITS = 16


def _day_orders_in(columns: list[str], chunk: Chunk) -> list[tuple[str, bool]]:
    return [
        (name, own) for name in columns for own in day_orders(as_list(chunk.X.coded(name).values))
    ]


def with_day_orders(terms: dict[str, Node], read: Read) -> dict[str, Node]:
    """Each date's part, with whether its column has the day first, if that shows."""
    if not (columns := list({node[1]: None for node in terms.values() if node[0] in DATE_PARTS})):
        return terms
    found = set(read(columns).reduce(functools.partial(_day_orders_in, columns), operator.add))
    if mixed := [name for name in columns if {(name, True), (name, False)} <= found]:
        raise ValueError(
            f"column {mixed[0]!r} has dates with the day first, and with the month first"
        )
    return {
        name: (*node[:2], dict(found).get(node[1])) if node[0] in DATE_PARTS else node
        for name, node in terms.items()
    }


def _sums_of_present(schema: Schema, labels: bool, chunk: Chunk) -> np.ndarray:
    chunk = derived(schema, chunk)
    counted, sums = counted_rows(schema, labels, chunk), np.empty((len(schema.numeric), 3))
    weights = np.where(True if counted is None else counted, row_weights(schema, chunk), 0.0)
    for name, own in zip(schema.numeric, sums, strict=True):
        values = numbers_of(chunk.X, name)[:]
        present = weights * np.isfinite(values)
        total = np.einsum("i,i->", present, np.where(present > 0, values, 0.0))
        own[:] = total, present.sum(), np.count_nonzero(np.isnan(values) & (weights > 0))
    return sums


def with_means(schema: Schema, read: Read, labels: bool) -> Schema:
    """For `missing="fill"`: each number's mean, and an indicator for each with gaps."""
    if schema.missing != "fill" or not schema.numeric:
        return schema
    sums = read(schema.columns).reduce(
        functools.partial(_sums_of_present, schema, labels), add_sums
    )
    if empty := [name for name, own in zip(schema.numeric, sums, strict=True) if not own[1]]:
        raise ValueError(
            f"column {empty[0]!r} has no value to fill with: use exclude=[{empty[0]!r}]"
        )
    means = dict(zip(schema.numeric, (sums[:, 0] / sums[:, 1]).tolist(), strict=True))
    gappy = (name for name, own in zip(schema.numeric, sums, strict=True) if own[2])
    flags: dict[str, Node] = {f"{name}={MISSING_LEVEL}": ("missing", name) for name in gappy}
    return dataclasses.replace(
        schema, numeric=(*schema.numeric, *flags), means=means, terms=schema.terms | flags
    )


def _counted_values(schema: Schema, labels: bool, node: Node, chunk: Chunk) -> np.ndarray:
    chunk = chunk._replace(X=Derived(chunk.X, schema))
    values, counted = Computed(chunk.X, node)[:], counted_rows(schema, labels, chunk)
    finite = np.isfinite(values) & (True if counted is None else counted)
    return values if finite.all() else values[finite]  # the fit itself names a bad cell


def _ordered_bits(values: np.ndarray) -> np.ndarray:
    """Unsigned integers in the order of the floats."""
    bits = (values + 0.0).view(np.int64)
    return (bits ^ (bits >> 63 | np.int64(-(2**63)))).view(np.uint64)


def _digit_counts(
    values: Callable[..., Any], prefixes: list[int], shift: int, chunk: Chunk
) -> np.ndarray:
    leading = _ordered_bits(values(chunk)) >> np.uint64(shift)
    digits, above = (
        (leading & np.uint64(2**_DIGIT_BITS - 1)).astype(np.intp),
        leading >> np.uint64(_DIGIT_BITS),
    )
    return np.array(
        [np.bincount(digits[above == own], minlength=2**_DIGIT_BITS) for own in prefixes]
    )


def _extent(values: Callable[..., Any], chunk: Chunk) -> np.ndarray:
    own = values(chunk)
    return np.array([len(own), -own.min(initial=np.inf), own.max(initial=-np.inf)])


def _powers(
    values: Callable[..., Any], centre: float, scale: float, most: int, chunk: Chunk
) -> Any:
    t, sums = (values(chunk) - centre) * scale, np.empty(1 + most)
    power = np.ones(len(t))
    for at in range(1 + most):
        sums[at], power = power.sum(), power * t
    return sums


class Basis:
    """The basis functions of a term `name`, from the values of `node`."""

    def __init__(self, name: str, node: Node, schema: Schema, read: Read, labels: bool) -> None:
        self._name, self._node, self._source = name, node, read(schema.columns)
        self._values = functools.partial(_counted_values, schema, labels, node)
        count, low, self._high = self._source.reduce(
            functools.partial(_extent, self._values),
            lambda a, b: np.append(a[0] + b[0], np.maximum(a[1:], b[1:])),
        )
        self._count, self._low = int(count), -low
        if not self._low < self._high:
            raise ValueError(f"{name} needs a column that varies")

    def _order_statistics(self, ranks: np.ndarray) -> np.ndarray:
        """A stream's are found by their bits, a digit in each pass, in bounded memory."""
        if self._source.in_memory:
            return np.asarray(np.sort(self._values(self._source.first()))[ranks])
        prefixes, left = [0] * len(ranks), ranks.tolist()
        for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
            distinct = sorted(set(prefixes))
            task = functools.partial(_digit_counts, self._values, distinct, shift)
            totals = np.pad(self._source.reduce(task, add_sums).cumsum(axis=1), [(0, 0), (1, 0)])
            for at, prefix in enumerate(prefixes):
                below = totals[distinct.index(prefix)]
                digit = int(np.searchsorted(below, left[at], "right")) - 1
                prefixes[at], left[at] = prefix << _DIGIT_BITS | digit, left[at] - below[digit]
        bits = np.array(prefixes, np.uint64).view(np.int64)
        return np.asarray((bits ^ (~bits >> 63 | np.int64(-(2**63)))).view(np.float64))

    def _nodes(self, breaks: np.ndarray, tables: Any) -> list[Node]:
        return [
            ("piecewise", self._node, read_only(breaks), read_only(np.array(own))) for own in tables
        ]

    def splines(self, count: int, degree: int) -> list[Node]:
        """B-splines with knots at quantiles, less the first, as in R; straight beyond the ends."""
        from scipy.interpolate import BSpline

        places = np.linspace(0, self._count - 1, count - degree + 2)[1:-1]
        ends = np.concatenate([np.floor(places), np.ceil(places)]).astype(np.intp)
        below, above = np.split(self._order_statistics(ends) if len(ends) else places, 2)
        inner, (low, high) = below + (places % 1) * (above - below), (self._low, self._high)
        # Ties can put knots on top of each other or of an end, where they would add no function.
        breaks = np.unique([low, *inner, high])
        knots = (np.concatenate([[low] * degree, breaks, [high] * degree]) - low) / (high - low)
        spline = BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree)
        origins, powers = np.append(low, breaks), np.arange(degree, -1, -1)
        slopes = np.array([spline((origins - low) / (high - low), own) for own in powers]).T
        slopes /= np.cumprod(np.maximum(powers[::-1], 1))[::-1]
        slopes[:, [0, -1], :-2] = 0.0
        frame = np.column_stack([origins, np.full(len(origins), 1 / (high - low))])
        return self._nodes(breaks, (np.hstack([frame, own]) for own in slopes))

    def polynomials(self, degree: int) -> list[Node]:
        """Orthonormal over the rows, and to the ones, as in R."""
        centre, scale = (self._low + self._high) / 2, 2 / (self._high - self._low)
        sums = self._source.reduce(
            functools.partial(_powers, self._values, centre, scale, 2 * degree), add_sums
        )
        products = sums[np.add.outer(np.arange(1 + degree), np.arange(1 + degree))]
        if (
            np.linalg.matrix_rank(products / np.sqrt(np.outer(*[products.diagonal()] * 2)))
            <= degree
        ):
            raise ValueError(
                f"{self._name} has too high a degree for its column's different values"
            )
        rows = np.linalg.inv(np.linalg.cholesky(products))[1:, ::-1]
        return self._nodes(np.empty(0), ([[centre, scale, *own]] for own in rows))
