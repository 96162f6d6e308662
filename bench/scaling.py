"""How large fits speed up with threads: python -m bench.scaling

The share that only one thread can use is measured on one thread, so it holds for any count of
cores. It is at least the time outside passes that have several spans. It is at most that and all of
the passes' time outside kernels, which counts NumPy's loops as if they held the GIL.
"""

import functools
import statistics
import sys
import time
import timeit

import numpy as np
from numba.core.dispatcher import Dispatcher

import fastgd as fg
from bench import report, tables
from bench.problems import Spec, make
from fastgd.runtime.threads import fold, thread_count


def _jobs():
    data = make(Spec(4_000_000, 50, "squared", "raw"))
    yield "matvec (the read)", functools.partial(fg.matvec, data.X, np.ones(50))
    yield str(data.spec), data.fit
    yield (
        "k-means of those, k = 64",
        functools.partial(fg.kmeans, data.X, 64, start=data.X[:64], max_steps=3),
    )
    for spec in (
        Spec(4_000_000, 50, "logistic", "raw"),
        Spec(20_000_000, 4, "poisson", "raw"),
        Spec(1_000_000, 50, "logistic", "raw", l2=1e-6, outputs=10),
        Spec(3_000_000, 50_000, "logistic", layout="sparse", l2=1e-6),
    ):
        yield str(spec), make(spec).fit
    frame = tables.synthetic(10_000_000, "poisson")
    yield "poisson 10,000,000 × (4 + 10 factors)", functools.partial(fg.fit, frame, "Y", "poisson")


def _seconds(job, threads):
    with fg.threads(threads):
        job()
        time.sleep(0.2)
        return statistics.median(timeit.repeat(job, number=1, repeat=3))


class _Clock:
    """Times the passes that threads could share, and the kernels in them."""

    def __init__(self):
        self.shared = self.in_kernels = self._began = self._called = 0.0
        self._folds = []

    def enter(self, *_):
        several = len(sys._getframe(1).f_locals["items"]) > 1
        self._began = self._began if any(self._folds) else time.perf_counter()
        self._folds.append(several)

    def leave(self, *_):
        if self._folds.pop() and not any(self._folds):
            self.shared += time.perf_counter() - self._began

    def call(self, _, __, function, ___):
        if isinstance(function, Dispatcher):
            self._called = time.perf_counter()

    def returned(self, _, __, function, ___):
        if isinstance(function, Dispatcher) and any(self._folds):
            self.in_kernels += time.perf_counter() - self._called


def serial_share(job):
    """The least and the most of its time that only one thread can use."""
    monitoring, events, clock = sys.monitoring, sys.monitoring.events, _Clock()
    monitoring.use_tool_id(tool := monitoring.PROFILER_ID, "scaling")
    watched = events.PY_START, events.PY_RETURN, events.CALL, events.C_RETURN
    for event, callback in zip(
        watched, (clock.enter, clock.leave, clock.call, clock.returned), strict=True
    ):
        monitoring.register_callback(tool, event, callback)
    monitoring.set_local_events(tool, fold.__code__, events.PY_START | events.PY_RETURN)
    monitoring.set_events(tool, events.CALL)
    try:
        with fg.threads(1):
            total = timeit.timeit(job, number=1)
    finally:
        monitoring.free_tool_id(tool)
    return 1 - clock.shared / total, 1 - clock.in_kernels / total


def main():
    most = thread_count()
    counts, rows = sorted({1, most, *(2**own for own in range(most.bit_length()))}), []
    for name, job in _jobs():
        times = [_seconds(job, count) for count in counts]
        shares = np.median([serial_share(job) for _ in range(3)], axis=0)
        gains = [f"{times[0] / own:.1f}×" for own in times[1:]]
        rows.append([name, report.duration(times[0]), *gains, "{:.1%} to {:.1%}".format(*shares)])
    print(report.table(["Work", "1 thread", *map(str, counts[1:]), "Serial share"], rows))


if __name__ == "__main__":
    main()
