"""A regression for each group. Polars hangs in a fork, so these peers run in this process."""

import functools

import numpy as np

import fastgd as fg
from bench import peers
from bench.harness import Contest
from bench.races.common import Goal, Race, close_to

FRAMES = Goal("Groups in a frame", least=10)
ARRAYS = Goal("Equal, sorted groups in an array", least=2)


def batched_solve(X, y):
    """For X of (groups, rows, features): the normal equations of all groups at once."""
    ones = np.ones((len(X), 1, X.shape[1]))
    means, y_means = ones @ X / X.shape[1], y.mean(axis=1)
    gram = X.mT @ X - X.shape[1] * means.mT * means
    coefs = np.linalg.solve(gram, X.mT @ (y - y_means[:, None])[..., None])
    return np.column_stack([y_means - (means @ coefs).ravel(), coefs[..., 0]])


def _rows(groups, rows, features, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((groups, rows, features)) + 1
    y = (X @ random.standard_normal((groups, features, 1)))[..., 0]
    return X, y + random.standard_normal(y.shape), np.repeat(np.arange(groups), rows)


def _arrays(shape, _):
    X, y, keys = _rows(*shape)

    def ours():
        return fg.fit_groups(X.reshape(len(keys), -1), y.ravel(), keys).thetas

    peer = functools.partial(batched_solve, X, y)
    return Contest(ours, {"batched numpy.linalg.solve": peer}, close_to(peer(), 1e-7))


def frame_contest(shape, shuffled, seed=0):
    import polars as pl
    import polars_ds

    (X, y, keys), names = _rows(*shape, seed), [f"x{j}" for j in range(shape[2])]
    columns = dict(zip(names, X.reshape(len(keys), -1).T.copy(), strict=True))
    frame = pl.DataFrame(columns | {"y": y.ravel(), "key": keys})
    frame = frame.sample(fraction=1, shuffle=True, seed=0) if shuffled else frame

    def peer():
        fit = polars_ds.lin_reg(*names, target="y", add_bias=True).alias("theta")
        thetas = frame.group_by("key").agg(fit).sort("key")["theta"]
        return np.roll(thetas.list.to_array(1 + len(names)).to_numpy(), 1, axis=1)

    return Contest(
        lambda: fg.fit_groups(frame, "y", "key").thetas,
        {"polars-ds": peer},
        close_to(batched_solve(X, y), 1e-7),
        forked=False,
    )


def races(full):
    for shape in [(100_000, 50, 3), (1000, 2000, 30)] if full else [(20_000, 50, 3)]:
        name = "{:,} groups of {:,} × {}".format(*shape)
        yield Race(ARRAYS, name, functools.partial(_arrays, shape))
        for order in ("sorted", "shuffled") if full and peers.installed("polars_ds") else ():
            build = functools.partial(frame_contest, shape, order == "shuffled")
            yield Race(FRAMES, f"{name}, {order}", lambda _, build=build: build())
