"""The types in public signatures."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, TypedDict

from numpy.typing import ArrayLike

from fastgd.data.sources.chunks import Chunks
from fastgd.losses.loss import Loss


class Shaped(Protocol):
    """A sparse matrix, a data frame or a Dask collection, whose packages need not be installed."""

    @property
    def shape(self) -> tuple[object, ...]: ...


type Path = str | os.PathLike[str]
type Records = Mapping[str, object] | Sequence[Mapping[str, object]]
type MatrixLike = ArrayLike | Shaped
type Data = MatrixLike | Records | Chunks | Path | Sequence[Path]
#: A value for each row, one for all, or the name or place of a column.
type PerRow = ArrayLike | Shaped | None
type LossLike = (
    Literal[
        "squared", "logistic", "binomial", "probit", "cloglog", "squared_hinge", "poisson", "gamma"
    ]
    | Loss
)
#: A number, one for each feature, or a mapping from columns or terms to numbers.
type Strength = ArrayLike | Mapping[str, float]
type Columns = str | int | Sequence[str | int]


class ReadOptions(TypedDict, total=False):
    """How a table is read for a model that is already fitted."""

    missing: Literal["error", "drop", "fill"]
    unknown: Literal["error", "zero"]
    exposure: PerRow
    separator: str
    decimal: str
    thousands: str
    encoding: str
    header: bool
    skip_rows: int
    na_values: str | float | Sequence[str | float]


class TableOptions(ReadOptions, total=False):
    """The same, and which columns are features."""

    features: Columns
    exclude: Columns
    categorical: Columns
    absorb: Columns
    base: Mapping[str, object]
    formula: str
    min_count: int
    class_weight: Literal["balanced"] | Mapping[object, float]
