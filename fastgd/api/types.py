"""The types in public signatures."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from fastgd.data.sources.chunks import Chunks
from fastgd.losses.loss import Loss


class Shaped(Protocol):
    """A sparse matrix, a data frame or a Dask collection, whose packages need not be installed."""

    @property
    def shape(self) -> tuple[object, ...]: ...


Path: TypeAlias = str | os.PathLike[str]
Records: TypeAlias = Mapping[str, object] | Sequence[Mapping[str, object]]
MatrixLike: TypeAlias = ArrayLike | Shaped
Data: TypeAlias = MatrixLike | Records | Chunks | Path | Sequence[Path]
#: A value for each row, one for all, or the name or place of a column.
PerRow: TypeAlias = ArrayLike | Shaped | None
LossLike: TypeAlias = Literal["squared", "logistic", "binomial", "poisson", "gamma"] | Loss
Columns: TypeAlias = str | int | Sequence[str | int]


class ReadOptions(TypedDict, total=False):
    """How a table is read for a model that is already fitted."""

    missing: Literal["error", "drop"]
    unknown: Literal["error", "zero"]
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
    base: Mapping[str, object]
