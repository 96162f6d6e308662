"""Fit millions of generated rows, beside NumPy: python -m bench.demo [ROWS]"""

import statistics
import sys
import time

import numpy as np

import fastgd as fg
from bench.peers import normal_equations
from bench.problems import Spec, make


def _timed(function):
    time.sleep(0.2)  # BLAS's threads spin for a while
    times = []
    for _ in range(3):
        began, result = time.perf_counter(), function()
        times.append(time.perf_counter() - began)
    return np.ravel(result), statistics.median(times)


def main(rows=5_000_000):
    print(f"Generating {int(rows):,} rows of 8 correlated, unscaled features ...")
    data = make(Spec(int(rows), 8, columns="raw"))
    print("Fitting; the first run also compiles the kernels ...\n")
    model = fg.fit(data.X, data.y)
    results = {
        "fastgd": _timed(lambda: fg.fit(data.X, data.y).theta),
        "NumPy X.T @ X": _timed(lambda: normal_equations(data, centre=False)),
        "NumPy lstsq": _timed(
            lambda: np.linalg.lstsq(np.c_[np.ones(len(data.y)), data.X], data.y)[0]
        ),
    }
    print(f"{'':12}" + "".join(f"{name:>18}" for name in results))
    for index, name in enumerate(model.parameter_names()):
        print(f"{name:12}" + "".join(f"{theta[index]:18.9g}" for theta, _ in results.values()))
    print(f"{'time':12}" + "".join(f"{seconds * 1e3:15.0f} ms" for _, seconds in results.values()))
    print(f"{'passes':12}{model.passes:18}")


if __name__ == "__main__":
    main(*sys.argv[1:])
