"""The loop that each thread runs, in Numba: a whole plan is one parallel call.

A thread first takes its own share of a stage's tasks, so that it tends to meet the same samples in each stage, and then
what others have left. It waits only for tasks that have begun, so a thread that is late or absent delays nothing.
"""

import numpy as np
from numba import prange
from numba.extending import register_jitable

from netconf.backends.cpu.intrinsics import FLUSH_DENORMALS, call_address, fetch, fetch_add, set_float_mode

_SPINS_BEFORE_YIELDING = 4096


@register_jitable
def _work(
    me: int, tasks: np.ndarray, steps: np.ndarray, bounds: np.ndarray, counters: np.ndarray, yield_cpu: int
) -> None:
    """`tasks` and `steps` are those of a `TaskTable`, and `bounds` has the task at which each stage starts.

    Each thread's row of `counters` counts what is claimed of its share of each stage; the last counts what is done.
    """
    threads = len(counters) - 1
    done = counters[threads]
    mode = set_float_mode(-1, FLUSH_DENORMALS)
    for stage in range(len(bounds) - 1):
        count, finished = bounds[stage + 1] - bounds[stage], 0
        for turn in range(threads):
            owner = (me + turn) % threads
            first, end = (count * owner + threads - 1) // threads, (count * (owner + 1) + threads - 1) // threads
            while first < end and fetch(counters[owner], stage) < end - first:
                i = first + fetch_add(counters[owner], stage, 1)
                if i < end:
                    row = bounds[stage] + i
                    for s in range(tasks[row, 0], tasks[row, 1]):
                        for number in range(steps[s, 5]):
                            task = steps[s, 3] + tasks[row, 2] * steps[s, 4] + number
                            call_address(steps[s, 0], steps[s, 1] + me * steps[s, 2], task)
                    finished += 1
        if finished:
            fetch_add(done, stage, finished)
        spins = 0
        while fetch(done, stage) < count:
            spins += 1
            if spins > _SPINS_BEFORE_YIELDING:
                call_address(yield_cpu, 0, 0)
    set_float_mode(0, mode)


def run_alone(tasks: np.ndarray, steps: np.ndarray, bounds: np.ndarray, counters: np.ndarray, yield_cpu: int) -> None:
    _work(0, tasks, steps, bounds, counters, yield_cpu)


def run_together(
    tasks: np.ndarray, steps: np.ndarray, bounds: np.ndarray, counters: np.ndarray, yield_cpu: int
) -> None:
    for me in prange(len(counters) - 1):
        _work(np.int64(me), tasks, steps, bounds, counters, yield_cpu)
