"""How large fits speed up with threads: python -m bench.scaling

The serial share is Amdahl's, from the time on one thread and on all. It includes the GIL, and also
any wait for memory, so the plain read of the same bytes is listed beside it.
"""

import functools
import statistics
import time
import timeit

import numpy as np

import fastgd as fg
from bench import report, tables
from bench.problems import Spec, make
from fastgd.runtime.threads import thread_count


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


def main():
    most = thread_count()
    counts, rows = sorted({1, most, *(2**own for own in range(most.bit_length()))}), []
    for name, job in _jobs():
        times = [_seconds(job, count) for count in counts]
        serial = (most * times[-1] / times[0] - 1) / max(1, most - 1)
        gains = [f"{times[0] / own:.1f}×" for own in times[1:]]
        rows.append([name, report.duration(times[0]), *gains, f"{serial:.0%}"])
    print(report.table(["Work", "1 thread", *map(str, counts[1:]), "Serial share"], rows))


if __name__ == "__main__":
    main()
