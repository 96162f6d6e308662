"""Sharing work out. It is split by its shape and added in order, so threads never change bits."""

import contextlib
import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from fastgd.runtime.crew import MOST_THREADS, crew, linger

Item = TypeVar("Item")
Result = TypeVar("Result")

# joblib and Dask set these in their workers to share the cores out.
# They are read once, as OpenMP does: a local Dask cluster leaves them set in its client too.
_HOST_LIMITS = [
    int(limit)
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
    if (limit := os.environ.get(name, "").split(",")[0]).isdecimal() and int(limit) > 0
]
_local = threading.local()


@functools.cache
def _container_quota() -> int:
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):
        return MOST_THREADS


def thread_count() -> int:
    """How many threads work started from the calling thread may use."""
    if chosen := getattr(_local, "count", None):
        return chosen
    if asked := os.environ.get("FASTGD_NUM_THREADS", "").strip():
        if not asked.isdecimal() or int(asked) < 1:
            raise ValueError(f"FASTGD_NUM_THREADS must be a positive whole number, not {asked!r}")
        return min(int(asked), MOST_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _container_quota(), *_HOST_LIMITS)


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Use `count` threads for the calling thread's work inside the `with` block."""
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"threads takes a whole number, not {count!r}")
    if count < 1:
        raise ValueError(f"threads needs a count of at least 1, not {count}")
    before = getattr(_local, "count", None)
    _local.count = min(operator.index(count), MOST_THREADS)
    try:
        yield
    finally:
        _local.count = before


class _OrderedFold(Generic[Item, Result]):
    """Threads claim items one by one; results are merged strictly in the items' order."""

    def __init__(
        self,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        merge: Callable[[Result, Result], Result],
        lead: int,
    ) -> None:
        self.task, self.items, self.merge = task, items, merge
        self.lead = lead  # how many results may wait for a slower thread: this bounds memory
        self.claimed = self.merged = 0
        self.waiting: dict[int, Result] = {}
        self.total: Any = None
        self.error: BaseException | None = None
        self.workers = np.zeros(1, np.int64)
        self.changed = threading.Condition(threading.Lock())

    def _claim(self) -> int | None:
        with self.changed:
            while self.claimed - self.merged >= self.lead and self.error is None:
                self.changed.wait()
            if self.error is not None or self.claimed == len(self.items):
                return None
            self.claimed += 1
            return self.claimed - 1

    def work(self) -> None:
        with self.changed:
            self.workers[0] += 1
        try:
            while (index := self._claim()) is not None:
                result = self.task(self.items[index])
                with self.changed:
                    self.waiting[index] = result
                    while self.merged in self.waiting:
                        result = self.waiting.pop(self.merged)
                        self.total = self.merge(self.total, result) if self.merged else result
                        self.merged += 1
                    self.changed.notify_all()
        except BaseException as error:
            self.error = (
                error if self.error is None or isinstance(error, KeyboardInterrupt) else self.error
            )
        finally:
            with self.changed:
                self.workers[0] -= 1
                self.changed.notify_all()

    def result(self) -> Result:
        """Wait for the other threads' last items."""
        if others := self.workers.item():
            linger(self.workers, others)
        with self.changed:
            self.changed.wait_for(lambda: not self.workers[0])
        if self.error is not None:
            raise self.error
        return self.total  # type: ignore[no-any-return]


def fold(
    task: Callable[[Item], Result], items: Sequence[Item], merge: Callable[[Result, Result], Result]
) -> Result:
    """Run `task` on each of `items` (at least one), and merge the results from left to right."""
    if len(items) == 1 or (count := min(thread_count(), len(items))) == 1:
        return functools.reduce(merge, map(task, items))
    job = _OrderedFold(task, items, merge, lead=3 * count)
    # A copy of the context carries NumPy's error state to the helpers.
    crew().offer([functools.partial(copy_context().run, job.work) for _ in range(count - 1)])
    job.work()
    return job.result()


def for_each(task: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Run `task` on each of `items`, for its effect."""
    if items:
        fold(task, items, lambda *_: None)
