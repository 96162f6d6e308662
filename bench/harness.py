"""Running one contest: check every answer, then time fastgd and its peers turn and turn about.

Each peer lives in a forked process, which is stopped between its turns. So its idle threads take
nothing from the others, and one that takes far too long can be killed.
"""

import contextlib
import dataclasses
import multiprocessing
import os
import signal
import statistics
import time
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

from bench import machine

#: A turn repeats a call until it has taken this long.
_TURN_SECONDS = 0.02
#: A call that is slower than this needs no warming up, and fewer rounds.
_SLOW_SECONDS = 0.5


@dataclasses.dataclass
class Contest:
    ours: Callable[[], Any]
    #: Best first, as far as is known. A list is one peer at ever tighter tolerances.
    peers: dict[str, Any]
    #: What is wrong with a result, or None. `check_ours` may be stricter.
    check: Callable[[Any], str | None]
    check_ours: Callable[[Any], str | None] | None = None
    #: The bytes that have to be read, and the arithmetic that has to be done, if known.
    bytes: int = 0
    flops: float = 0
    #: Peers that hold sockets or threads cannot be forked.
    forked: bool = True
    #: The most seconds for the first peer. Later ones get little more than the best so far.
    patience: float = 40
    #: The peak memory of fastgd's call, where that is not made in this process.
    peak_bytes: Callable[[], int] | None = None


def _repeated(function, calls):
    began = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - began) / calls


def _calls_for(seconds):
    return max(1, int(_TURN_SECONDS / seconds))


class _Peer:
    def __init__(self, function, check):
        self.function, self.check, self.times = function, check, []

    def answer(self, request):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if request == "check":
                began = time.perf_counter()
                try:
                    result = self.function()
                except Exception as error:
                    return 0.0, f"failed: {type(error).__name__}"
                self.seconds = time.perf_counter() - began
                return self.seconds, self.check(result)
            if self.seconds < _SLOW_SECONDS:
                self.seconds = _repeated(self.function, 1)
            return _repeated(self.function, _calls_for(self.seconds))

    def ask(self, request, timeout=None):
        answer = self.answer(request)
        time.sleep(0.15)  # BLAS's threads spin for a while
        return answer

    def close(self):
        pass


class _ForkedPeer(_Peer):
    def __init__(self, function, check):
        super().__init__(function, check)
        context = multiprocessing.get_context("fork")
        self.pipe, own = context.Pipe()
        self.process = context.Process(target=self._serve, args=(own,))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of threads; ours are idle, and made anew after a fork
            self.process.start()
        own.close()

    def _serve(self, pipe):
        self.pipe.close()
        with contextlib.suppress(EOFError):
            while True:
                request = pipe.recv()
                try:
                    answer = self.answer(request)
                except Exception as error:  # the check's, since the peer's own are caught
                    answer = error
                pipe.send(answer)

    def ask(self, request, timeout=None):
        os.kill(self.process.pid, signal.SIGCONT)
        self.pipe.send(request)
        try:
            answer = (
                self.pipe.recv() if self.pipe.poll(timeout) else (timeout, f"over {timeout:.3g} s")
            )
        except EOFError:
            return 0.0, "failed: crashed"
        os.kill(self.process.pid, signal.SIGSTOP)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self):
        self.process.kill()
        self.process.join()


class Heat:
    """A contest under way. The caller times `turn`, and calls `before_turn` before each."""

    def __init__(self, contest, stack):
        self.contest, self.reads, self.notes, self.entrants = contest, [], {}, {}
        began, answer = time.perf_counter(), contest.ours()
        self.seconds = time.perf_counter() - began
        if fault := (contest.check_ours or contest.check)(answer):
            raise AssertionError(f"fastgd's answer is wrong: {fault}")
        del answer
        time.sleep(0.12)  # the check may have woken BLAS's threads
        if not contest.peak_bytes:
            tracemalloc.start()
            self.seconds = _repeated(contest.ours, 1)
            self.peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        if self.seconds < _SLOW_SECONDS:
            self.seconds = _repeated(contest.ours, 3)
        self.patience = contest.patience
        self.calls = _calls_for(self.seconds)
        for name, ladder in contest.peers.items():
            self._screen(name, ladder if isinstance(ladder, list) else [ladder], stack)
        for name, peer in list(self.entrants.items()):
            if peer.times[0] > 1.5 * self._best():
                self.notes[name] = f"{peer.times[0]:.3g} s"
                self.entrants.pop(name).close()

    def _best(self):
        return min((peer.times[0] for peer in self.entrants.values()), default=None)

    def _screen(self, name, ladder, stack):
        for function in ladder:
            peer = (_ForkedPeer if self.contest.forked else _Peer)(function, self.contest.check)
            stack.callback(peer.close)
            best = self._best()
            patience = min(1.3 * best + 0.7, self.contest.patience) if best else self.patience
            seconds, fault = peer.ask("check", patience)
            if not fault:
                peer.times.append(seconds if seconds > 4 * _SLOW_SECONDS else peer.ask("time"))
                self.entrants[name] = peer
                self.notes.pop(name, None)
                return
            peer.close()
            self.notes[name] = fault
            if fault.startswith("over"):  # the likeliest peers come first
                self.patience = max(self.patience / 4, 2 * self.seconds, 0.5)
            if fault.startswith(("over", "failed")) or (best and seconds > 1.3 * best + 0.3):
                return

    def rounds(self, usual):
        return usual if self.seconds < _SLOW_SECONDS else 3 if self.seconds < 4 else 1

    def before_turn(self):
        for peer in self.entrants.values():
            if sum(peer.times) < 2.5:
                peer.times.append(peer.ask("time"))
        if self.seconds < _SLOW_SECONDS:
            self.contest.ours()
        if self.contest.bytes:
            self.reads.append(min(machine.read_seconds_per_byte() for _ in range(2)))

    def turn(self):
        _repeated(self.contest.ours, self.calls)

    def result(self, turn_seconds):
        seconds, contest = turn_seconds / self.calls, self.contest
        medians = {name: statistics.median(peer.times) for name, peer in self.entrants.items()}
        fastest = min(medians, key=medians.get, default=None)
        return {
            "seconds": seconds,
            "peer": fastest,
            "peer_seconds": medians.get(fastest),
            "ratio": medians[fastest] / seconds if fastest else None,
            "others": self.notes | {n: f"{s:.3g} s" for n, s in medians.items() if n != fastest},
            "gb_per_s": contest.bytes / seconds / 1e9 or None,
            "share_of_bandwidth": contest.bytes * statistics.median(self.reads) / seconds
            if self.reads
            else None,
            "gflop_per_s": contest.flops / seconds / 1e9 or None,
            "peak_mb": (contest.peak_bytes() if contest.peak_bytes else self.peak_bytes) / 1e6,
        }


def run(contest, rounds=5):
    """A whole contest, outside pytest."""
    with contextlib.ExitStack() as stack:
        heat, times = Heat(contest, stack), []
        for _ in range(heat.rounds(rounds)):
            heat.before_turn()
            times.append(_repeated(heat.turn, 1))
        return heat.result(statistics.median(times))
