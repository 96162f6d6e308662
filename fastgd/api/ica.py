"""`ica`: separating mixed signals."""

import contextlib
import dataclasses
import os
import warnings
from typing import Any, Unpack

import numpy as np

from fastgd.api import display, saving, unlabelled
from fastgd.api.prediction import Predictor
from fastgd.api.types import Data, ReadOptions, TableOptions
from fastgd.data.sources.source import Chunk
from fastgd.data.tables.schema import Schema
from fastgd.errors import ConvergenceWarning, interruptible
from fastgd.kernels.storage import read_only
from fastgd.options import check_count
from fastgd.solvers import ica as solver
from fastgd.solvers.plan import MOST_ROOMY


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sources(display.Printed):
    """What `ica` returns. Each source has a variance of 1, and the loudest comes first.

    Attributes:
        unmixing: (components, features): the sources are (X − mean) @ unmixing.T.
        mixing: (features, components): how much of each source each column has.
        mean: (features,)
        status: "converged" or "max_steps".
    """

    unmixing: np.ndarray
    mixing: np.ndarray
    mean: np.ndarray
    status: str
    schema: Schema | None

    def transform(self, X: Data, **table: Unpack[ReadOptions]) -> np.ndarray:
        """(rows, components), for X of (rows, features)."""
        predictor = Predictor(
            np.pad(self.unmixing, [(0, 0), (1, 0)]), read_only(self.mean), np.asarray
        )
        return unlabelled.map_rows(predictor, self.schema, X, table)

    def _table(self) -> display.Table:
        return display.Table(
            f"fastgd.Sources: {self.status}; how much of each source each column has",
            [f"source {at}" for at in range(len(self.unmixing))],
            unlabelled.column_names(self.schema, len(self.mean)),
            self.mixing,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the sources as JSON, which `load` reads back exactly."""
        saving.write(path, vars(self), "sources")

    @classmethod
    def _restore(cls, content: dict[str, Any], loss: Any) -> Sources:
        count, features = (unmixing := saving.numbers(content, "unmixing", (None, None))).shape
        return cls(
            unmixing,
            saving.numbers(content, "mixing", (features, count)),
            saving.numbers(content, "mean", (features,)),
            saving.typed(content["status"], str, "status"),
            content["schema"] and saving.schema_from(content["schema"]),
        )


@interruptible
def ica(
    X: Data, components: int | None = None, seed: int = 0, **table: Unpack[TableOptions]
) -> Sources:
    """Find independent sources whose mixtures are the columns of X.

    Their tails may be heavier or lighter than the normal's. Two normal ones cannot be told apart.

    Args:
        X: (rows, features), of any dense numeric kind that `fit` takes. Rows are moments.
        components: How many sources. By default it is X's rank.
    """
    check_count(components, "components", 1)
    check_count(seed, "seed", 0, optional=False)
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        design = unlabelled.open_numbers(Chunk(X), table, stack, "ica")
        if design.sparse or design.features > MOST_ROOMY:
            raise ValueError(f"ica takes dense data, of up to {MOST_ROOMY:,} columns")
        means, covariance = solver.moments(design)
        unmixing, converged = solver.unmix(
            design, means, solver.whitening(covariance, components), seed
        )
    if not converged:
        message = "ica has not converged: some sources may be too near the normal to be separated"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    mixing = covariance @ unmixing.T
    order = np.argsort(-(mixing**2).sum(axis=0), kind="stable")
    signs = np.sign(mixing[np.abs(mixing).argmax(axis=0), np.arange(len(order))])
    unmixing, mixing = (unmixing * signs[:, None])[order], (mixing * signs)[:, order]
    return Sources(
        unmixing,
        mixing,
        means + design.shifts,
        "converged" if converged else "max_steps",
        design.schema,
    )
