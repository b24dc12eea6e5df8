"""Running the scheduler on the caller's thread and on helpers. Its machine code runs without the interpreter's lock."""

import ctypes
import functools
import os
import platform
import threading
from queue import SimpleQueue

import numpy as np

from netconf.backends.cpu.emit.compiler import address_of
from netconf.backends.cpu.emit.kernel import Variant
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.scheduler import work

_YIELD_CPU = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
_TABLE, _NUMBER = "shared int64", "index"
_VARIANT = Variant(
    work,
    (_TABLE, _TABLE, _TABLE, _NUMBER, _TABLE, _NUMBER, _NUMBER, _NUMBER, _TABLE, _NUMBER),
    (("is_x86", platform.machine() in ("x86_64", "AMD64")),),
)
_GAP = 16  # before each row of counters, so that no two share a cache line
_runs_begun = np.zeros(1, np.int64)


class Scheduler:
    def __init__(self, target: Target, threads: int, tasks: np.ndarray, steps: np.ndarray, bounds: np.ndarray) -> None:
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address_of(_VARIANT, target))
        self._threads, self._tables = threads, (tasks, steps, bounds, _runs_begun)
        self._addresses = [table.ctypes.data for table in self._tables]

    def run(self, first: int, end: int) -> None:
        """Runs these stages. Each run has counters of its own, in which a helper that comes too late finds no work."""
        (tasks, steps, bounds, runs_begun), threads, pitch = self._addresses, self._threads, end - first + _GAP
        words = (ctypes.c_int64 * (_GAP + (threads + 1) * pitch))()  # the arguments, and then the counters
        counters = ctypes.addressof(words) + 8 * _GAP
        stages, this_run = (bounds + 8 * first, end - first), (runs_begun, _runs_begun.item() + 1)
        words[: len(_VARIANT.signature)] = [tasks, steps, *stages, counters, pitch, threads, _YIELD_CPU, *this_run]
        for me in range(1, threads):
            _helper(os.getpid(), me).put((self, words))
        self._work(words, 0)


@functools.cache
def _helper(process: int, me: int) -> SimpleQueue:
    """The queue of thread number `me`. A forked child has none of its parent's threads, and starts its own."""
    runs: SimpleQueue[tuple[Scheduler, ctypes.Array]] = SimpleQueue()

    def join(scheduler: Scheduler, words: ctypes.Array) -> None:
        scheduler._work(words, me)

    def serve() -> None:
        while True:
            join(*runs.get())

    threading.Thread(target=serve, name=f"netconf-cpu-{me}", daemon=True).start()
    return runs
