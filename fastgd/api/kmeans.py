"""`kmeans`: clusters of rows."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastgd.api import display, saving, unlabelled
from fastgd.api.prediction import Predictor, squeezed
from fastgd.api.theta import refuse_non_finite_theta
from fastgd.api.types import Data, PerRow, ReadOptions, TableOptions
from fastgd.data.arrays import as_numbers
from fastgd.data.batch import Batch
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.schema import Schema
from fastgd.errors import ConvergenceWarning, interruptible
from fastgd.kernels.storage import read_only
from fastgd.objective.clusters import Centres
from fastgd.options import check_count
from fastgd.solvers.driver import run_quietly
from fastgd.solvers.kmeans import lloyd, plus_plus

#: The most numbers in all centres. Each thread holds a few copies.
MOST_NUMBERS = 50_000_000
#: Kernels hold a row's label in float32, which counts this far.
MOST_CLUSTERS = 1 << 24


class _Labeller(Predictor):
    """Its theta is the shifted centres, after a column that is not used."""

    def empty(self) -> np.ndarray:
        return np.empty(0, np.int32)

    def complete_rows(self, batch: Batch) -> np.ndarray:
        centres = Centres(self.theta[:, 1:], self.shift)
        return centres.labels(self.check(batch)) if batch.rows else self.empty()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Clusters(display.Printed):
    """What `kmeans` returns.

    Attributes:
        centres: (k, features)
        sizes: (k,): each cluster's rows, or their weight.
        cost, history: The mean squared distance from a row to its centre; and that at each step.
        status: "converged", when no row changes its cluster any more; or "max_steps".
    """

    centres: np.ndarray
    sizes: np.ndarray
    cost: float
    history: np.ndarray
    status: str
    schema: Schema | None
    shift: np.ndarray | None

    def predict(self, X: Data, **table: Unpack[ReadOptions]) -> np.ndarray:
        """(rows,): the place of each row's nearest centre, for X of (rows, features)."""
        shifted = np.pad(
            self.centres - (0.0 if self.shift is None else self.shift), [(0, 0), (1, 0)]
        )
        shift = None if self.shift is None else read_only(self.shift)
        return unlabelled.map_rows(_Labeller(shifted, shift, squeezed), self.schema, X, table)

    def _table(self) -> display.Table:
        return display.Table(
            f"Clusters: cost {self.cost:.6g}, {self.status} after {len(self.history) - 1} steps",
            ["size", *unlabelled.column_names(self.schema, self.centres.shape[1])],
            list(map(str, range(len(self.sizes)))),
            np.column_stack([self.sizes, self.centres]),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the clusters as JSON, which `load` reads back exactly."""
        saving.write(path, vars(self), "clusters")

    @classmethod
    def _restore(cls, content: dict[str, Any], loss: Any) -> Clusters:
        count, features = (centres := saving.numbers(content, "centres", (None, None))).shape
        return cls(
            centres,
            saving.numbers(content, "sizes", (count,)),
            float(saving.numbers(content, "cost", ())),
            saving.numbers(content, "history", (None,)),
            saving.typed(content["status"], str, "status"),
            content["schema"] and saving.schema_from(content["schema"]),
            saving.numbers(content, "shift", (features,), optional=True),
        )


@interruptible
def cluster(
    data: Chunk,
    k: int,
    start: Any,
    seed: int,
    max_steps: int,
    table: Mapping[str, Any],
    tol: float = 0.0,
) -> Clusters:
    """`kmeans` without its warnings, and with `tol` as for `lloyd`."""
    for name, value, least in ("k", k, 1), ("seed", seed, 0), ("max_steps", max_steps, 0):
        check_count(value, name, least, optional=False)
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        design = unlabelled.open_numbers(data, table, stack, "kmeans")
        if k > MOST_CLUSTERS:
            raise ValueError(f"k is limited to {MOST_CLUSTERS:,}")
        if k * design.features > MOST_NUMBERS:
            raise ValueError(f"kmeans is limited to {MOST_NUMBERS:,} clusters × features")
        if start is None:
            values = plus_plus(design, k, seed)
        else:
            refuse_non_finite_theta(start, "start")
            values = as_numbers(start, "start").astype(float)
            values = values[:, None] if values.ndim == 1 == design.features else values
            if values.shape != (k, design.features):
                raise ValueError(
                    f"start has shape {values.shape}, but needs {(k, design.features)}"
                )
            values = values - design.shifts
        point, stop, history, _ = run_quietly(lloyd(design, values, tol), max_steps)
    centres = point.theta + design.shifts
    return Clusters(
        centres, point.gradient, point.cost, history, stop.status, design.schema, design.shift
    )


def kmeans(
    X: Data,
    k: int,
    weights: PerRow = None,
    start: ArrayLike | None = None,
    seed: int = 0,
    max_steps: int = 300,
    **table: Unpack[TableOptions],
) -> Clusters:
    """Find k centres that the rows are near, by Lloyd's steps. Each step is one pass.

    Args:
        X: (rows, features), of any numeric kind that `fit` takes. Distances are in its own units.
        weights: (rows,), or the name of a column.
        start: (k, features). By default k-means++ draws it, with `seed`, from a sample of the rows.
    """
    clusters = cluster(Chunk(X, weights=weights), k, start, seed, max_steps, table)
    if clusters.status != "converged":
        message = (
            f"rows were still changing their clusters after {max_steps} steps: raise max_steps"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    elif empty := k - np.count_nonzero(clusters.sizes):
        message = f"X has fewer different rows than k={k}, so {empty} of the clusters are empty"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return clusters
