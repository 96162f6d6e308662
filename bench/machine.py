"""The machine: what it is, and the limits that it shows when measured."""

import functools
import importlib.metadata
import operator
import platform
import statistics
import time
from pathlib import Path

import numba
import numpy as np
import threadpoolctl
from llvmlite import binding

from fastgd.runtime.threads import fold, thread_count

_PACKAGES = """fastgd numpy numba scipy scikit-learn scikit-learn-intelex glum skglm jax statsmodels
    pandas polars pyarrow dask dask-ml fereg pyfixest glmstar polars-ds faiss-cpu python-picard"""


def describe():
    cpu, listing = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    if listing.exists():
        names = [line for line in listing.read_text().splitlines() if line.startswith("model name")]
        cpu = names[0].split(":")[1].strip() if names else cpu
    installed = {
        d.name.lower().replace("_", "-"): d.version for d in importlib.metadata.distributions()
    }
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    blas = sorted(pools, key=lambda pool: "numpy" not in pool["filepath"])[:1]  # not SciPy's
    return {
        "cpu": f"{cpu} ({binding.get_host_cpu_name()})",
        "threads": thread_count(),
        "blas": "".join(
            f"{p['internal_api']} {p['version']} ({p.get('architecture')} kernels)" for p in blas
        ),
        "versions": {"python": platform.python_version()}
        | {name: installed[name] for name in _PACKAGES.split() if name in installed},
    }


@numba.njit(nogil=True)
def _read(words):
    """Four streams at once, which keeps more of the memory system busy than one."""
    size = len(words) // 4
    a, b, c, d = words[:size], words[size:], words[2 * size :], words[3 * size :]
    total = 0
    for i in range(size):
        total ^= a[i] ^ b[i] ^ c[i] ^ d[i]
    return total


@functools.cache
def _words():
    return np.arange(50_000_000)


def read_seconds_per_byte():
    """One timing of all threads reading 400 MB, and doing nothing with it."""
    pieces = np.array_split(_words(), 8 * thread_count())
    _read(pieces[0][:64])
    began = time.perf_counter()
    fold(_read, pieces, operator.xor)
    return (time.perf_counter() - began) / _words().nbytes


def gigaflops():
    """NumPy's best on a large float64 product: the arithmetic limit in practice."""
    A, times = np.ones((1536, 1536)), []
    for _ in range(7):
        began = time.perf_counter()
        A @ A
        times.append(time.perf_counter() - began)
    time.sleep(0.2)
    return 2 * len(A) ** 3 / min(times) / 1e9


def limits():
    seconds = statistics.median(read_seconds_per_byte() for _ in range(21))
    return {"gb_per_s": 1e-9 / seconds, "gflop_per_s": gigaflops()}
