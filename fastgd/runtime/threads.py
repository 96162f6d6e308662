"""Sharing work out. It is split by its shape and added in order, so threads never change bits."""

import contextlib
import functools
import math
import operator
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from pathlib import Path
from typing import Any, TypeVar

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
#: How many items each thread may be ahead of the merging. The caller merges between its own items.
_LEAD_PER_THREAD = 4


@functools.cache
def _container_quota(root: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that the control group may use. Version 2 has one file, and version 1 has two."""
    first = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    for folder, names in (".", ("cpu.max",)), ("cpu", first), ("cpu,cpuacct", first):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(
                int, " ".join((root / folder / n).read_text() for n in names).split()
            )
            if quota > 0:
                return math.ceil(quota / period)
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


class _OrderedFold[Item, Result]:
    """Threads claim items one by one, and the caller merges the results in the items' order.

    They share only queues, and no lock that Ctrl-C could leave held.
    """

    def __init__(self, task: Callable[[Item], Result], items: Sequence[Item], helpers: int) -> None:
        self.task, self.items, self.helpers = task, items, helpers
        #: The places of items that may be claimed, and then None for each helper.
        self.open: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self.done: queue.SimpleQueue[tuple[int, Any, BaseException | None]] = queue.SimpleQueue()
        self.opened, self.finished, self.busy = 0, np.zeros(1, np.int64), list[None]()
        self.abandoned = False

    def open_up_to(self, count: int) -> None:
        for index in range(self.opened, min(count, len(self.items) + self.helpers)):
            self.open.put(index if index < len(self.items) else None)
        self.opened = count

    def help(self) -> None:
        while (index := self.open.get()) is not None:
            self.busy.append(None)
            try:
                if not self.abandoned:
                    self.done.put((index, self.task(self.items[index]), None))
            except BaseException as error:
                self.done.put((index, None, error))
            self.busy.pop()
            self.finished[0] += 1

    def _next_result(self) -> tuple[int, Any, BaseException | None]:
        """A helper's if there is one, or else the caller's own, or else a helper's to wait for."""
        seen = self.finished.item()
        if self.done.empty():
            with contextlib.suppress(queue.Empty):
                if (index := self.open.get_nowait()) is not None:
                    return index, self.task(self.items[index]), None
                self.open.put(None)  # it was meant for a helper
            linger(self.finished, seen)
        return self.done.get()

    def results(self, lead: int) -> Iterator[Result]:
        """In order. At most `lead` wait for a slower thread, which bounds memory."""
        waiting: dict[int, Result] = {}
        for wanted in range(len(self.items)):
            self.open_up_to(wanted + lead)
            while wanted not in waiting:
                index, waiting[index], error = self._next_result()
                if error:
                    raise error
            yield waiting.pop(wanted)

    def abandon(self) -> None:
        """Send the helpers away, and wait for those that still use the caller's memory."""
        self.abandoned = True
        for _ in range(self.helpers):
            self.open.put(None)
        while self.busy:
            time.sleep(0.001)


def fold[Item, Result](
    task: Callable[[Item], Result], items: Sequence[Item], merge: Callable[[Result, Result], Result]
) -> Result:
    """Run `task` on each of `items` (at least one), and merge the results from left to right."""
    if len(items) == 1 or (count := min(thread_count(), len(items))) == 1:
        return functools.reduce(merge, map(task, items))
    job, lead = _OrderedFold(task, items, count - 1), _LEAD_PER_THREAD * count
    try:
        job.open_up_to(lead)
        # A copy of the context carries NumPy's error state to the helpers.
        crew().offer([functools.partial(copy_context().run, job.help) for _ in range(count - 1)])
        return functools.reduce(merge, job.results(lead))
    except BaseException:
        job.abandon()
        raise


def for_each[Item](task: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Run `task` on each of `items`, for its effect."""
    if items:
        fold(task, items, lambda *_: None)
