"""Absorbed factors with clustered errors, from the frame to the slopes and their errors."""

import functools
import itertools

import numpy as np

import fastgd as fg
from bench import peers, tables
from bench.harness import Contest
from bench.races.common import Goal, Race, close_to

PANELS = Goal("Absorbed factors, with clustered errors", least=2)
GRAPHS = {
    "workers and years": ["worker", "year"],
    "and firms at random": ["worker", "firm", "year"],
    "and firms in a ring": ["worker", "firm", "year"],
}
_YEARS = 10


def panel(rows, graph, loss, shuffled, seed=0):
    """Ten years of each worker. In a ring, a tenth of the rows are at a firm near their own."""
    import pandas as pd

    random, workers, firms = np.random.default_rng(seed), rows // _YEARS, max(2, rows // 200)
    worker, year = np.divmod(np.arange(workers * _YEARS), _YEARS)
    firm = random.integers(0, firms, len(worker))
    if "ring" in graph:
        moves = random.integers(-3, 4, len(worker)) * (random.random(len(worker)) < 0.1)
        firm = (random.integers(0, firms, workers)[worker] + moves) % firms
    effects = random.normal(0, 0.5, workers)[worker] + random.normal(0, 0.2, _YEARS)[year]
    effects += random.normal(0, 0.3, firms)[firm] * ("firm" in GRAPHS[graph])
    x1, x2 = random.standard_normal((2, len(worker))) + 0.5 * effects
    y = tables.draw_target(loss, 0.3 * x1 - 0.2 * x2 + effects, random)
    frame = pd.DataFrame({"y": y, "x1": x1, "x2": x2, "worker": worker, "firm": firm, "year": year})
    return frame.take(random.permutation(len(frame))).reset_index(drop=True) if shuffled else frame


def ours(frame, absorbed, loss):
    model = fg.fit(frame, "y", loss, features=["x1", "x2"], absorb=absorbed)
    return model.coef, fg.summary(model, frame, cluster="worker").standard_errors[1:]


def _peer(package, frame, absorbed, loss):
    fit = package.feols if loss == "squared" else package.fepois
    formula, options = f"y ~ x1 + x2 | {' + '.join(absorbed)}", {"copy_data": False, "lean": True}
    result = fit(formula, frame, vcov={"CRV1": "worker"}, store_data=False, **options)
    return np.asarray(result.coef()), np.asarray(result.se())


def panel_contest(rows, graph, loss, shuffled, _, seed=0):
    arguments = panel(rows, graph, loss, shuffled, seed), GRAPHS[graph], loss
    rivals = {
        name: functools.partial(_peer, package, *arguments)
        for name in ("fereg", "pyfixest")
        if (package := peers.installed(name))
    }
    check = close_to(ours(*arguments), 1e-5)
    return Contest(functools.partial(ours, *arguments), rivals, check, patience=120)


def races(full):
    if not (full and peers.installed("fereg")):
        return
    sizes, losses = (2_000_000, 20_000_000), ("squared", "poisson")
    for rows, loss, graph, shuffled in itertools.product(sizes, losses, GRAPHS, (False, True)):
        name = f"{rows:,} rows, {loss}, {graph}, {'shuffled' if shuffled else 'sorted'}"
        yield Race(PANELS, name, functools.partial(panel_contest, rows, graph, loss, shuffled))
