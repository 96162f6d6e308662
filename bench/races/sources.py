"""Fits of data frames, files and Dask collections."""

import dataclasses
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import fastgd as fg
from bench import peers
from bench.problems import Spec, make
from bench.races.common import Goal, Race, fit_contest

FRAMES = Goal("Data frame, beside fastgd on the array", least=1 / 1.3)
STREAMED = Goal("Logistic fit from Parquet: the process's memory", most_mb=1000)
CLUSTER = Goal("Logistic fit on two Dask workers", least=5)

_FIT_AND_MEASURE = """
import json, re, sys, fastgd
theta = fastgd.fit(sys.argv[1], "y", "logistic").theta.tolist()
print(json.dumps([theta, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]]))
"""


def columns_of(data):
    return {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(data.X.T)}


def write_parquet(data, stack):
    import pyarrow as pa
    from pyarrow import parquet

    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "rows.parquet"
    for start in range(0, data.spec.rows, 2**17):
        rows = slice(start, start + 2**17)
        table = pa.table(
            columns_of(dataclasses.replace(data, X=data.X[rows])) | {"y": data.y[rows]}
        )
        if not start:
            writer = parquet.ParquetWriter(path, table.schema, use_dictionary=False)
        writer.write_table(table)
    writer.close()
    return path


def read_into(data, path):
    import pandas as pd

    frame = pd.read_parquet(path)
    data.y, data.X = frame.pop("y").to_numpy(), frame.to_numpy()


def after(prepare, label, rivals):
    """The peers, each timed together with `prepare`, which puts the arrays into their data."""

    def timed(function):
        prepare()
        return function()

    ladders = {name: own if isinstance(own, list) else [own] for name, own in rivals.items()}
    return {
        f"{label} {name}": [functools.partial(timed, f) for f in own]
        for name, own in ladders.items()
    }


def _frame(library, loss, _):
    data = make(Spec(1_000_000, 50, loss, "raw"))
    frame = library.DataFrame(columns_of(data) | {"y": data.y})
    ours = functools.partial(fg.fit, frame, "y", loss)
    return fit_contest(data, ours, {"fastgd on the array": data.fit}, forked=False)


def _streamed(rows, stack):
    data = make(Spec(rows, 50, "logistic", "raw"))
    path, peaks = write_parquet(data, stack), []

    def ours():
        command = [sys.executable, "-c", _FIT_AND_MEASURE, str(path)]
        theta, kilobytes = json.loads(
            subprocess.run(command, check=True, capture_output=True).stdout
        )
        peaks.append(int(kilobytes) * 1024)
        return np.array(theta)

    return fit_contest(data, ours, {}, peak_bytes=lambda: max(peaks))


def local_client(stack):
    from distributed import Client

    # Dask leaves its workers' thread limits in this process's variables, for later subprocesses.
    stack.enter_context(mock.patch.dict(os.environ))
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "memory_limit": 0,
        "silence_logs": 50,
    }
    return stack.enter_context(Client(n_workers=2, threads_per_worker=1, **options))


def on_workers(client, values, partitions):
    import dask.array as da
    from distributed import wait

    parts = np.array_split(values, partitions)
    workers = list(client.nthreads())
    futures = [
        client.scatter(part, workers=[workers[i % 2]], direct=True, hash=False)
        for i, part in enumerate(parts)
    ]
    pairs = zip(futures, parts, strict=True)
    whole = da.concatenate(
        [da.from_delayed(f, part.shape, part.dtype) for f, part in pairs]
    ).persist()
    wait(whole)
    return whole


def _cluster(rows, stack):
    from dask_ml.linear_model import LogisticRegression

    client, data = local_client(stack), make(Spec(rows, 50, "logistic"))
    X, y = (on_workers(client, values, max(4, rows // 625_000)) for values in (data.X, data.y))

    def peer(solver, tol):
        return peers.theta_of(LogisticRegression(solver=solver, C=1e12, tol=tol).fit(X, y))

    def ours():
        model = fg.fit(X, y, "logistic")
        assert model.passes + 1 <= 10  # one more round looks at the first rows
        return model

    rivals = {
        f"dask-ml {s}": [functools.partial(peer, s, tol) for tol in (1e-2, 1e-4)]
        for s in ("lbfgs", "newton")
    }
    return fit_contest(data, ours, rivals, forked=False)


def races(full):
    if not full:
        return
    for name in ("pandas", "polars"):
        for loss in ("squared", "logistic") if (library := peers.installed(name)) else ():
            yield Race(
                FRAMES, f"{name}, {loss} 1,000,000 × 50", functools.partial(_frame, library, loss)
            )
    if peers.installed("pyarrow"):
        for rows in (1_000_000, 10_000_000) if sys.platform == "linux" else ():
            yield Race(STREAMED, f"{rows:,} × 50", functools.partial(_streamed, rows))
    for rows in (1_000_000, 10_000_000) if peers.installed("dask_ml") else ():
        yield Race(CLUSTER, f"{rows:,} × 50", functools.partial(_cluster, rows))
