"""Putting rows into groups, by the names of columns or by arrays of labels."""

import dataclasses
from typing import Any

import numpy as np

from fastgd.data.arrays import as_array
from fastgd.data.recognise import as_frame, refuse_reordered
from fastgd.data.sources.source import Chunk, Memory, Source
from fastgd.data.tables.encoding import key_matrix
from fastgd.data.tables.levels import Levels
from fastgd.data.tables.roles import key_levels
from fastgd.data.tables.schema import Schema
from fastgd.objective.problem import Problem

#: A longer list of texts is taken for the rows' own labels.
_MOST_NAMES = 8


class Keys:
    """`given` is None, names, or arrays. `option` is what the user called it."""

    def __init__(self, given: Any, option: str, X: Any = None) -> None:
        self._option, ways = option, [] if given is None else [given]
        if isinstance(given, list | tuple) and given:
            named = all(isinstance(own, str) for own in given) and len(set(given)) == len(given)
            ways = (
                list(given) if (named and len(given) <= _MOST_NAMES) or np.ndim(given[0]) else ways
            )
        elif np.ndim(given) == 2:
            ways = list(as_array(given, option).T)
        self.count, self.names = len(ways), [own for own in ways if isinstance(own, str)]
        self._arrays = [] if self.names else ways
        for own in self._arrays:
            refuse_reordered(X, **{option: own})

    def frame(self, rows: int) -> Any:
        """The arrays, as a table."""
        columns = {
            f"{self._option} {at + 1}" if self.count > 1 else self._option: as_array(
                own, self._option
            )
            for at, own in enumerate(self._arrays)
        }
        if any(own.shape != (rows,) for own in columns.values()):
            shapes = " and ".join(str(own.shape) for own in columns.values())
            raise ValueError(f"{self._option} has shape {shapes}, but X has {rows} rows")
        return as_frame(columns)

    def attach_to(self, source: Source, schema: Schema | None) -> tuple[Source, dict[str, Levels]]:
        """The source with `Batch.keys`, and their levels. It was opened with the `names`."""
        if not self._arrays:
            return source, schema.keys if schema else {}
        if not source.in_memory:
            raise TypeError(
                f"{self._option} cannot be given apart from streamed rows: name its column"
            )
        batch = source.piece  # type: ignore[attr-defined]
        frame = self.frame(batch.rows + batch.dropped)
        levels = key_levels(Memory(Chunk(frame)), frame, frame.names.all, False)
        keys = key_matrix(levels, frame, batch.kept)
        return source.transformed(lambda own: dataclasses.replace(own, keys=keys)), levels

    def attach(self, problem: Problem) -> tuple[Problem, dict[str, Levels]]:
        source, levels = self.attach_to(problem.source, problem.design.schema)
        return problem.on(problem.design.reading(source)), levels
