"""The sweep's real and realistic draws. Each gives its name, interface, megabytes and contest."""

import numpy as np

from bench import tables
from bench.problems import Spec, log_uniform
from bench.races import categories, fits, formulas, groups, more_losses, panels, paths


def _count(random, low, high):
    return round(log_uniform(random, low, high))


def _table(random, name, frame, loss, l1, l2):
    container = str(random.choice(tables.CONTAINERS))
    contest = categories.table_contest(lambda: frame, loss, l1, l2, container, None)
    name = f"{name}: {loss} {len(frame):,} × {frame.shape[1] - 1} l1={l1} l2={l2}"
    return name, container, 8e-6 * frame.size, contest


def _real(random, seed):
    return _table(random, *tables.as_it_comes(random), 0, 1e-4)


def _skewed(random, seed):
    levels = [_count(random, 2, 1000) for _ in range(random.integers(1, 7))]
    loss = str(random.choice(["squared", "logistic", "poisson", "gamma"]))
    frame = tables.synthetic(_count(random, 2e4, 2e6), loss, levels, random.integers(1, 9), seed)
    penalty = (1e-4, 0) if random.random() < 0.25 else (0, 1e-4)
    return _table(random, f"{sum(levels):,} skewed levels", frame, loss, *penalty)


def _text(random, seed):
    rows, words, C = _count(random, 2e3, 1e5), _count(random, 5e3, 1e5), _count(random, 1, 30)
    contest = fits.text_contest(rows, words, C, None, seed)
    return f"l1 logistic on tf-idf {rows:,} × {words:,}, C = {C}", "array", 720e-6 * rows, contest


def _panel(random, seed):
    rows, graph = _count(random, 1e5, 3e6), str(random.choice(list(panels.GRAPHS)))
    loss, shuffled = str(random.choice(["squared", "poisson"])), random.random() < 0.5
    contest = panels.panel_contest(rows, graph, loss, shuffled, None, seed)
    return f"panel: {loss} {rows:,} rows, {graph}", "frame", 48e-6 * rows, contest


def _path(random, seed):
    cells, features = log_uniform(random, 2e5, 1e7), _count(random, 10, 5000)
    loss, ratio = str(random.choice(["squared", "logistic"])), float(random.random() < 0.75)
    spec = Spec(max(200, round(cells / features)), features, loss, "raw", seed=seed)
    folded = random.random() < 0.5
    contest = paths.path_contest(paths.standardised(spec), ratio, folded)
    name = f"{'five folds' if folded else 'path'}: {spec}, l1_ratio={ratio:g}"
    return name, "array", 8e-6 * spec.rows * features, contest


def _groups(random, seed):
    count, features = _count(random, 100, 50_000), _count(random, 1, 20)
    rows = max(5 * features, round(log_uniform(random, 1e5, 3e6) / count))
    contest = groups.frame_contest((count, rows, features), random.random() < 0.5, seed)
    return (
        f"{count:,} groups of {rows:,} × {features}",
        "frame",
        8e-6 * count * rows * features,
        contest,
    )


def _formula(random, seed):
    rows, loss = _count(random, 2e4, 1e6), str(random.choice(["squared", "logistic", "poisson"]))
    return (
        f"formula: {loss} {rows:,} rows",
        "frame",
        45e-6 * rows,
        formulas.formula_contest(rows, loss, seed),
    )


def _loss(random, seed):
    kind, rows = str(random.choice(list(more_losses.KINDS))), _count(random, 1e4, 1e6)
    contest = more_losses.loss_contest(kind, rows, features := _count(random, 3, 40), seed)
    return f"{kind} {rows:,} × {features}", "array", 8e-6 * rows * features, contest


#: How often each kind is drawn.
_ODDS = {_real: 7, _skewed: 3, _text: 2, _panel: 2, _path: 2, _groups: 1, _formula: 1, _loss: 2}


def draw(seed):
    random, odds = np.random.default_rng([seed, 5]), np.array(list(_ODDS.values()))
    return random.choice(list(_ODDS), p=odds / odds.sum())(random, seed)
