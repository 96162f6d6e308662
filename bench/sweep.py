"""Race problems drawn from a seed against their fastest accurate peer, and list the worst first."""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import functools
import io
import json
import statistics
import sys
import time
import warnings

import numpy as np

import fastgd as fg
from bench import harness, machine, peers, problems, realistic, report
from bench.races import sources
from bench.races.common import close_to, fit_contest
from fastgd import cli

_INTERFACES = {
    "array": 0.45,
    "frame": 0.15,
    "file": 0.1,
    "dask": 0.04,
    "estimator": 0.1,
    "command": 0.05,
    "predict": 0.11,
}
_ESTIMATORS = ("squared", "logistic", "poisson", "gamma", "tweedie")


#: A fit that takes longer than this is listed as unfinished, since a race would repeat it.
_LONGEST_SECONDS = 60


class Unfinished(Exception):
    pass


def draw(seed, most_cells):
    """A problem that has one optimum, and an interface that can take it."""
    spec = problems.draw(seed, (100, 50_000_000), (1, 20_000), most_cells)
    thin = spec.rows < (200 if spec.layout == "sparse" else 20) * spec.features * spec.outputs
    if thin and not (spec.l1 or spec.l2):
        spec = dataclasses.replace(spec, l2=1e-2)
    interface = np.random.default_rng([seed, 3]).choice(
        list(_INTERFACES), p=list(_INTERFACES.values())
    )
    tabular = (
        spec.layout != "sparse"
        and spec.features <= 1000
        and (spec.outputs == 1 or spec.loss == "logistic")
    )
    suits = {
        "estimator": spec.loss in _ESTIMATORS[:2] or (spec.loss in _ESTIMATORS and not spec.l1),
        "dask": tabular
        and spec.loss in _ESTIMATORS[:3]
        and spec.outputs == 1
        and not spec.weighted
        and spec.rows > 10_000,
        "frame": tabular,
        "file": tabular and not spec.weighted,
        "command": tabular and not spec.weighted and spec.outputs == 1,
    }
    return spec, str(interface) if suits.get(interface, True) else "array"


def _estimator(data):
    spec, models = data.spec, fg.sklearn
    total, strength = spec.rows if data.weights is None else data.weights.sum(), spec.l1 + spec.l2
    if spec.loss == "logistic":
        return models.LogisticRegression(alpha=strength * total, l1_ratio=spec.l1 / (strength or 1))
    if spec.loss == "squared":
        return (
            models.ElasticNet(strength, l1_ratio=spec.l1 / strength)
            if spec.l1
            else models.Ridge(spec.l2 * total)
        )
    return models.TweedieRegressor(
        power={"poisson": 1, "gamma": 2}.get(spec.loss, problems.TWEEDIE_POWER), alpha=spec.l2
    )


def _command(data, path):
    spec = data.spec
    own = {
        "tweedie": f"--power={problems.TWEEDIE_POWER}",
        "huber": f"--delta={problems.HUBER_DELTA}",
    }
    arguments = [
        "fit",
        str(path),
        "--target=y",
        f"--loss={spec.loss}",
        f"--l1={spec.l1}",
        f"--l2={spec.l2}",
        "--json",
    ]
    with contextlib.redirect_stdout(io.StringIO()) as out:
        cli.main(arguments + ([own[spec.loss]] if spec.loss in own else []))
    found = json.loads(out.getvalue())
    return np.array([found["intercept"], *found["coef"].values()])


def _predicting(data):
    """Beside scikit-learn's `predict`, which like fastgd's refuses a NaN."""
    from sklearn import linear_model as models

    model = data.fit()
    kind = {"logistic": models.LogisticRegression, "squared": models.Ridge, "huber": models.Ridge}
    peer = kind.get(data.spec.loss, models.PoissonRegressor)()
    peer.coef_, peer.intercept_, peer.classes_ = model.coef.T, model.intercept, model.classes
    if data.spec.loss == "logistic":
        peer.coef_ = np.atleast_2d(peer.coef_)
    elif data.spec.loss == "binomial":
        peer = models.LogisticRegression()
        peer.coef_, peer.intercept_, peer.classes_ = model.coef[None], model.intercept, np.arange(2)
    elif data.spec.loss not in kind:
        peer._base_loss = peer._get_loss()
    method = "predict_proba" if data.spec.loss in ("logistic", "binomial") else "predict"
    ours, theirs = (functools.partial(getattr(each, method), data.X) for each in (model, peer))
    return harness.Contest(ours, {"scikit-learn": theirs}, close_to(theirs(), 1e-6))


def _on_dask(data, stack):
    client = sources.local_client(stack)
    X, y = (sources.on_workers(client, values, 4) for values in (data.X, data.y))

    began = time.perf_counter()
    client.compute([X, y], sync=True)
    # The peers need the rows in one process. They are charged the time that gathering just took.
    gathering = functools.partial(time.sleep, time.perf_counter() - began)
    rivals = sources.after(gathering, "gathering and", peers.all_peers(data))
    return fit_contest(data, functools.partial(fg.fit, X, y, **data.options), rivals)


def contest(spec, interface, stack):
    import pandas as pd

    data, deadline = problems.make(spec), time.monotonic() + _LONGEST_SECONDS
    if data.fit(callback=lambda _: time.monotonic() > deadline).status == "callback":
        raise Unfinished
    if interface == "predict":
        return _predicting(data)
    if interface == "dask":
        return _on_dask(data, stack)
    ours, rivals = data.fit, peers.all_peers(data)
    if interface == "estimator":
        ours = functools.partial(peers.fitted, data, functools.partial(_estimator, data))
    elif interface == "frame":
        frame = pd.DataFrame(sources.columns_of(data))
        ours = functools.partial(fg.fit, frame, data.y, **data.options)
        rivals = sources.after(lambda: setattr(data, "X", frame.to_numpy()), "to_numpy and", rivals)
    elif interface in ("file", "command"):
        path = sources.write_parquet(data, stack)
        ours = functools.partial(fg.fit, path, "y", **data.options)
        ours = functools.partial(_command, data, path) if interface == "command" else ours
        rivals = sources.after(
            functools.partial(sources.read_into, data, path), "pandas and", rivals
        )
    return fit_contest(data, ours, rivals)


def _synthetic(seed, most_cells, stack):
    """As `realistic.draw`. The contest is None if fastgd does not finish."""
    spec, interface = draw(seed, most_cells)
    cells = spec.rows * (
        min(spec.stored, spec.features) * 1.5 if spec.layout == "sparse" else spec.features
    )
    try:
        own = contest(spec, interface, stack)
    except Unfinished:
        own = None
    return str(spec), interface, cells * np.dtype(spec.dtype).itemsize / 1e6, own


def race(seed, most_cells, patience):
    """One row of the report. Odd seeds are real or realistic."""
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore", fg.ConvergenceWarning)
        name, interface, mb, own = (
            realistic.draw(seed) if seed % 2 else _synthetic(seed, most_cells, stack)
        )
        row = {"problem": f"{name}, seed {seed}", "interface": interface, "mb": mb}
        if own is None:
            return row | {"seconds": None, "peer": None, "ratio": None}
        own.patience, own.peak_bytes = patience, int  # memory is not measured
        return row | harness.run(own, rounds=3)


def markdown(rows, seed):
    raced = sorted((row for row in rows if row["ratio"]), key=lambda row: row["ratio"])
    large = [row for row in raced if row["mb"] > 10 and row["interface"] != "predict"]
    cells = [
        [
            row["problem"],
            row["interface"],
            f"{row['mb']:.3g}",
            report.duration(row["seconds"]) or f"unfinished after {_LONGEST_SECONDS} s",
            row["peer"] or ("none reached the optimum in time" if row["seconds"] else "not raced"),
            f"{row['ratio']:.2f}×" if row["ratio"] else "",
        ]
        for row in [*raced, *(row for row in rows if not row["ratio"])]
    ]
    return (
        f"# Sweep, seed {seed}\n\n{report.describe(machine.describe() | machine.limits())}\n\n"
        f"Of {len(rows)} problems, fastgd left {sum(not row['seconds'] for row in rows)} "
        f"unfinished, and {len(raced)} had an accurate peer. Their geometric mean is "
        f"{statistics.geometric_mean(row['ratio'] for row in raced):.1f}×; "
        f"{sum(row['ratio'] < 1 for row in raced)} are below 1×; and "
        f"{sum(row['ratio'] < 2 for row in large)} of the {len(large)} "
        "fits on over 10 MB are below 2×.\n\n"
        + report.table(
            ["Problem", "Interface", "MB", "fastgd", "Fastest accurate peer", "Ratio"], cells
        )
        + "\n"
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--most-cells", type=float, default=1.5e8, help="the largest problem")
    parser.add_argument("--patience", type=float, default=30, help="seconds for a peer")
    arguments, rows = parser.parse_args(), []
    # A fresh process for each, since some peers' threads would hang the next draw's forked peers.
    pool = concurrent.futures.ProcessPoolExecutor(1, max_tasks_per_child=1)
    for seed in range(1000 * arguments.seed, 1000 * arguments.seed + arguments.count):
        rows.append(
            row := pool.submit(race, seed, arguments.most_cells, arguments.patience).result()
        )
        print(
            f"{len(rows)}. {row['problem']}, {row['interface']}: "
            f"{report.duration(row['seconds'])}, {row['ratio'] or 0:.2f}× {row['peer']}",
            file=sys.stderr,
            flush=True,
        )
    pool.shutdown()
    print(markdown(rows, arguments.seed), end="")


if __name__ == "__main__":
    main()
