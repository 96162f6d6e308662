"""A linear fit from a file, beside Polars. That hangs in a fork, so it runs in this process."""

import functools
import tempfile
from pathlib import Path

import numpy as np

import fastgd as fg
from bench import peers
from bench.problems import Spec, make
from bench.races.common import Goal, Race, fit_contest
from bench.races.sources import columns_of

FITS = Goal("Linear fit from a file", least=2)
READS = Goal("Linear fit from a file, beside only reading it", least=1 / 1.25)


def write(data, kind, stack):
    import polars as pl

    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / f"rows.{kind}"
    getattr(pl.DataFrame(columns_of(data) | {"y": data.y}), f"write_{kind}")(path)
    return path


def read(path):
    import polars as pl

    return getattr(pl, f"read_{path.suffix[1:]}")(path)


def _normal_equations(path):
    """One product of [X | y] with itself holds both sides."""
    cells = read(path).to_numpy()
    means = np.ones(len(cells)) @ cells / len(cells)
    gram = cells.T @ cells / len(cells) - np.outer(means, means)
    coef = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
    return np.append(means[-1] - means[:-1] @ coef, coef)


def _race(goal, kind, stack):
    data = make(Spec(2_000_000, 20, "squared", "raw"))
    path, theta = write(data, kind, stack), data.fit().theta

    def only_read():
        read(path)
        return theta  # there is no answer to check

    rivals = {"Polars and normal equations": functools.partial(_normal_equations, path)}
    rivals = rivals if goal is FITS else {"Polars, only reading": only_read}
    return fit_contest(data, functools.partial(fg.fit, path, "y"), rivals, forked=False)


def races(full):
    if full and peers.installed("polars") and peers.installed("pyarrow"):
        for goal in FITS, READS:
            for kind in "parquet", "csv":
                yield Race(goal, f"{kind}, 2,000,000 × 20", functools.partial(_race, goal, kind))
