import os
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np

from bench.problems import LOSSES, Spec, make

ROOT = Path(__file__).parent.parent
#: Every built-in loss, then three classes.
KINDS = [*((loss, 1) for loss in LOSSES), ("logistic", 3)]


def problem(loss="squared", outputs=1, rows=400, features=4, **more):
    return make(Spec(rows, features, loss, outputs=outputs, **{"columns": "raw", "seed": 1} | more))


def close(actual, expected, rtol=1e-9, atol=0.0):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def same_fit(model, expected, rtol=1e-6):
    assert model.converged
    close(model.cost, expected.cost, 1e-9)
    close(model.theta, expected.theta, rtol, atol=rtol * np.abs(expected.coef).mean())


def peak_bytes(data):
    data.fit()
    tracemalloc.start()
    assert data.fit().converged
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def start_python(code, cwd=ROOT, **variables):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=os.environ | variables, **pipes)


def output_of(process):
    try:
        out, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, out + errors
    return out.strip()


def run_python(code, **more):
    return output_of(start_python(code, **more))
