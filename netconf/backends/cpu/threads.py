"""Compiling the scheduler, and calling it safely whichever threading layer Numba finds."""

import contextlib
import ctypes
import functools
import os
import sysconfig
from collections.abc import Callable
from pathlib import Path

import numpy as np

from netconf.backends.cpu import scheduler
from netconf.backends.cpu.numba_cache import compile_with_numba
from netconf.locks import Lock

_SIGNATURE = "void(int64[:, ::1], int64[:, ::1], int64[::1], int64[:, ::1], int64)"
_YIELD_CPU = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
_lock = Lock()  # one layer aborts when two threads call it


@functools.cache
def _compiled(parallel: bool) -> Callable[..., None]:
    with contextlib.suppress(OSError):  # the quickest layer; pip puts it where Numba does not look
        ctypes.CDLL(str(Path(sysconfig.get_path("data"), "lib", "libtbb.so.12")))
    function = scheduler.run_together if parallel else scheduler.run_alone
    return compile_with_numba(function, _SIGNATURE, parallel=parallel, nogil=True, error_model="numpy")


@functools.cache
def _owner_of_pool() -> int:
    """The process that first used the threads. They do not exist in its forked children."""
    return os.getpid()


def run_tasks(tasks: np.ndarray, steps: np.ndarray, bounds: np.ndarray, counters: np.ndarray) -> None:
    counters.fill(0)
    if len(counters) > 2 and _owner_of_pool() == os.getpid():
        with _lock:
            _compiled(True)(tasks, steps, bounds, counters, _YIELD_CPU)
    else:
        with _lock:
            run = _compiled(False)
        run(tasks, steps, bounds, counters, _YIELD_CPU)
