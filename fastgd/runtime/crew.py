"""Helper threads that stay awake for a moment after a job, since the next pass usually follows.

Waking a thread from sleep takes as long as reading a few megabytes.
"""

import collections
import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastgd.runtime.jit import intrinsic, kernel

MOST_THREADS = 256
#: Turns of a loop that takes about 1.5 ns: a sixth of a millisecond, and a few microseconds.
_PATIENCE, _GRACE = 100_000, 2000


@intrinsic
def _peek(_: Any, counter: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.load_atomic(data, "acquire", 8)

    return types.int64(counter), emit


@kernel
def linger(counter: Any, seen: int) -> float:
    """Spin until `counter[0]` is not `seen`, or briefly. The result only keeps the loop slow.

    It then goes on a little, so that the other thread has let go of the GIL: to wait for that
    would be to sleep after all.
    """
    left, ballast = _PATIENCE, 0.0
    while left:
        ballast, left = 0.5 * ballast + 1.0, left - 1
        if left > _GRACE and _peek(counter) != seen:
            left = _GRACE
    return ballast


class _Crew:
    """Python's own pools refuse work once the main thread has returned, so these are daemons."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._asleep, self._started = list[None](), 0
        self._offers: collections.deque[Callable[[], None]] = collections.deque()
        self._bell, self._awake = np.zeros(1, np.int64), list[None]()
        linger(self._bell, -1)  # compiled now, so that no helper is caught at it by a fork

    def offer(self, jobs: list[Callable[[], None]]) -> None:
        """Each job runs at some time, maybe after the caller has done without it."""
        self._offers.extend(jobs)
        for _ in range(len(jobs) - len(self._awake)):
            self._wake()
        if not self._started:
            self._offers.clear()
        self._bell[0] += 1

    def _wake(self) -> None:
        try:
            self._asleep.pop()
        except IndexError:
            with contextlib.suppress(RuntimeError):  # without a thread, the caller works alone
                if self._started < MOST_THREADS:
                    threading.Thread(target=self._live, name="fastgd", daemon=True).start()
                    self._started += 1
        else:
            self._calls.put(None)

    def _live(self) -> None:
        while True:
            self._serve()
            self._asleep.append(None)
            self._calls.get()

    def _serve(self) -> None:
        while self._offers:
            try:
                job = self._offers.popleft()
            except IndexError:  # another helper was quicker
                return
            job()
            del job  # it holds the caller's data
            seen = self._bell.item()
            if not self._offers:
                self._awake.append(None)
                linger(self._bell, seen)
                self._awake.pop()


@functools.cache
def crew() -> _Crew:
    return _Crew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=crew.cache_clear)  # a child has none of its threads
