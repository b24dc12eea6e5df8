"""The loop that each thread runs through a whole plan, without returning to Python.

A thread first takes its own share of a stage's tasks, so that it tends to meet the same samples in each stage, and then
what others have left. It waits only for tasks that have begun, so a thread that is late or absent delays nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from netconf.backends.cpu.emit.builder import Builder, Variable
from netconf.backends.cpu.emit.values import I32, Pointer, Value

TASK_FIELDS, STEP_FIELDS = 3, 6
_SPINS_BEFORE_YIELDING = 4096
_LINGERING_YIELDS = 1000  # a few hundred microseconds
_FLUSH_DENORMALS = 0x8040  # x86's flags for them; some CPUs take a hundred times longer over such numbers


def work(
    k: Builder, me: Value, tasks: Pointer, steps: Pointer, bounds: Pointer, stages: Value,
    counters: Pointer, pitch: Value, threads: Value, yield_cpu: Value, runs_begun: Pointer, run: Value,
    *, is_x86: bool,
) -> None:  # fmt: skip
    """`tasks` and `steps` are those of a `TaskTable`, and `bounds` has the task at which each stage starts.

    Each thread's row of `counters` counts what is claimed of its share of each stage; the last counts what is done.
    `runs_begun` counts the runs of the whole process, of which this is number `run`.
    """
    with k.when(me < 1):
        runs_begun.fetch_and_add(k.index(1))
    with _flushing_denormals(k, is_x86):
        for stage in k.range(0, stages):
            count, finished = bounds[stage + 1] - bounds[stage], Variable(k.index(0))
            for turn in k.range(0, threads):
                owner = (me + turn) % threads
                first, end = ((count * each + threads - 1) // threads for each in (owner, owner + 1))
                for i in _claims(k, counters + owner * pitch + stage, end - first):
                    _run_task(k, me, tasks + (bounds[stage] + first + i) * TASK_FIELDS, steps)
                    finished.value += 1
            _wait_for_all(k, counters + threads * pitch + stage, finished.value, count, yield_cpu)
    with k.when(me > 0):
        _linger(k, runs_begun, run, yield_cpu)


def _claims(k: Builder, claimed: Pointer, count: Value) -> Iterator[Value]:
    """Looking first spares the owner's cache line once nothing is left."""
    for _ in k.while_(lambda: claimed.fetch() < count):
        with k.when((i := claimed.fetch_and_add(k.index(1))) < count):
            yield i


def _run_task(k: Builder, me: Value, task: Pointer, steps: Pointer) -> None:
    for s in k.range(task[0], task[1]):
        kernel, arguments, apart, first, stride, length = (steps[s * STEP_FIELDS + i] for i in range(STEP_FIELDS))
        for i in k.range(0, length):
            kernel.call(arguments + me * apart, first + task[2] * stride + i)


def _wait_for_all(k: Builder, done: Pointer, finished: Value, count: Value, yield_cpu: Value) -> None:
    with k.when(finished > 0):
        done.fetch_and_add(finished)
    for spins in k.while_(lambda: done.fetch() < count):
        with k.when(spins > _SPINS_BEFORE_YIELDING):
            yield_cpu.call()


def _linger(k: Builder, runs_begun: Pointer, run: Value, yield_cpu: Value) -> None:
    """Waits a little for the next run. Back in Python, a helper would hold up the caller, and then need waking."""
    left = Variable(k.index(_LINGERING_YIELDS))
    for _ in k.while_(lambda: (runs_begun.fetch() <= run) & (left.value > 0)):
        yield_cpu.call()
        left.value -= 1


@contextmanager
def _flushing_denormals(k: Builder, is_x86: bool) -> Iterator[None]:
    if not is_x86:
        yield
        return
    before, during = k.array(1, I32), k.array(1, I32)
    before.pass_to("llvm.x86.sse.stmxcsr")
    during.store(before.load() | _FLUSH_DENORMALS)
    during.pass_to("llvm.x86.sse.ldmxcsr")
    yield
    before.pass_to("llvm.x86.sse.ldmxcsr")
