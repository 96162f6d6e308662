"""The rows that a model is fitted on, apart from any loss."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np

from fastgd.data.batch import Batch, as_matrix
from fastgd.data.sources.source import Memory, Source
from fastgd.data.tables.schema import Schema
from fastgd.kernels.storage import read_only
from fastgd.objective.centring import typical_rows


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    source: Source
    #: Rows that are at hand: all of them in memory, and otherwise the sample or the first ones.
    head: Batch
    intercept: bool
    #: What the kernels subtract from each column, so that off-centre columns keep their digits.
    shift: np.ndarray | None = None
    #: A uniform sample of the rows, if there are enough for one to pay.
    sample: Batch | None = None
    schema: Schema | None = None

    @property
    def features(self) -> int:
        return self.head.X.shape[1]

    @property
    def sparse(self) -> bool:
        return self.head.X.is_sparse

    @property
    def factors(self) -> np.ndarray | None:
        """As `Table.factors`, if the last columns are held as codes."""
        return self.head.X.factors

    @property
    def dense_columns(self) -> int:
        return self.head.X.dense_columns

    @property
    def absorbed(self) -> list[int]:
        """How many levels each absorbed factor has. They are the last columns."""
        return [len(own.names) for own in self.schema.absorbed.values()] if self.schema else []

    @property
    def absorbed_ranges(self) -> list[slice]:
        """Each one's place among all absorbed levels."""
        ends = itertools.accumulate(self.absorbed, initial=0)
        return [slice(*own) for own in itertools.pairwise(ends)]

    @property
    def row_bytes(self) -> float:
        return self.head.X.row_bytes

    @property
    def has_offset(self) -> bool:
        return self.head.offset is not None

    @functools.cached_property
    def shifts(self) -> np.ndarray:
        return read_only(np.zeros(self.features)) if self.shift is None else self.shift

    @functools.cached_property
    def typical(self) -> np.ndarray:
        """The places of a few typical rows in `head`."""
        return typical_rows(self.head)

    @functools.cached_property
    def offset_square(self) -> float:
        """That of the largest offset among the typical rows, or 0."""
        offset = self.head.offset
        return 0.0 if offset is None else float(np.abs(offset[self.typical]).max()) ** 2

    def some_targets(self, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """y, weights and offset of up to `most` rows that are at hand."""
        batch = self.sample or self.head
        return batch.targets_of(0, min(batch.rows, most))

    def on(self, batch: Batch) -> Design:
        """The same columns, with other rows."""
        return dataclasses.replace(self, source=Memory(batch), head=batch, sample=None)

    def shifted(self, shift: np.ndarray) -> Design:
        return dataclasses.replace(self, shift=read_only(shift) if shift.any() else None)

    def with_ones(self) -> Design:
        return dataclasses.replace(self, intercept=True)

    def of_columns(self, columns: np.ndarray) -> Design:
        """A copy of some columns of data in memory."""
        batch = dataclasses.replace(self.head, X=as_matrix(self.head.X.take_columns(columns)))
        shift = None if self.shift is None else read_only(self.shift[columns])
        return Design(Memory(batch), batch, self.intercept, shift)

    def reading(self, source: Source) -> Design:
        return dataclasses.replace(
            self, source=source, head=source.first() if source.in_memory else self.head
        )

    def transformed(self, function: Callable[[Batch], Batch]) -> Design:
        """For a function that leaves the columns and the weights as they are."""
        return self.reading(self.source.transformed(function))

    def reweighted(self, function: Callable[[Batch], Batch]) -> Design:
        """With the weights that `function` gives each batch, and no sample."""
        return dataclasses.replace(self.reading(self.source.reweighted(function)), sample=None)

    def sampled(self, count: int) -> Design:
        """With a sample of about `count` rows, if they are under half of all and have weight."""
        few = self.source.size.rows > 2 * count
        sample = self.source.survey(count, False).sample if few else None
        return dataclasses.replace(self, sample=sample if sample and sample.weight else None)
