"""Lowers a plan's operations to stages of kernel launches, places their buffers, and binds it all into one table."""

import itertools
import time
import weakref

import numpy as np

from netconf.backends.backend import Backend, Program
from netconf.backends.cpu.compiler import address_of
from netconf.backends.cpu.constants import split_off_constants
from netconf.backends.cpu.kernel import Argument, Launch, Shared, Stage
from netconf.backends.cpu.lowering import lower_ops
from netconf.backends.cpu.narrow import widen_narrow_gradients
from netconf.backends.cpu.target import Target, host_target, instruction_set
from netconf.backends.cpu.threads import run_tasks
from netconf.backends.host import HostMemory, HostProgram, check_memory, usable_cores
from netconf.plan.fuse import optimise
from netconf.plan.memory import ALIGNMENT, Usage, arena_bytes, padded_size, persistent_bytes, place
from netconf.plan.ops import HostCall, Op, Origin
from netconf.plan.plan import Plan
from netconf.plan.prune import inputs_of
from netconf.plan.tensor import Buffer, Tensor


def _aligned(nbytes: int) -> np.ndarray:
    memory = np.zeros(nbytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:nbytes]


def _usage(op: Op | None, stage: Stage) -> Usage:
    if isinstance(op, HostCall):
        return Usage(op.buffers)
    buffers = [buffer for launch in stage for buffer in launch.buffers]
    return Usage(buffers, stage[0].overwrites if len(stage) == 1 else {})


class CpuBackend(HostMemory, Backend):
    name = "cpu"

    def __init__(self, threads: int | None = None, target: Target | None = None) -> None:
        self.threads, self.target = threads or usable_cores(), target or host_target()
        count = f"{self.threads} thread{'s' * (self.threads > 1)}"
        self.description = f"the CPU ({instruction_set(self.target.features)}, {count})"
        self._arrays: dict[Buffer, np.ndarray] = {}
        self.fresh: weakref.WeakSet[CpuProgram] = weakref.WeakSet()  # whose constant stages need not run again

    def note_changes(self, buffers: set[Buffer]) -> None:
        if self.fresh:
            self.fresh -= {program for program in self.fresh if not program.sources.isdisjoint(buffers)}

    def write(self, tensor: Tensor, values: np.ndarray) -> None:
        self.note_changes({tensor.buffer})
        super().write(tensor, values)

    def array(self, buffer: Buffer) -> np.ndarray:
        if buffer not in self._arrays and buffer.fill:
            check_memory(buffer.nbytes, fixed=buffer.nbytes)
            buffer.fill(memory := _aligned(padded_size(buffer))[: buffer.nbytes].view(buffer.dtype))
            self._arrays[buffer] = memory
        return self._arrays[buffer]

    def compile(self, plan: Plan) -> Program:
        ops = optimise(widen_narrow_gradients(plan.ops, self.target), plan.results)
        inputs = inputs_of(ops, plan.results)
        fixed = persistent_bytes(ops, present=self._arrays)
        check_memory(fixed + arena_bytes(ops, inputs, plan.results), fixed)  # before any index table is made
        return CpuProgram(self, ops, inputs, plan.results)


class CpuProgram(HostProgram):
    def __init__(self, backend: CpuBackend, ops: list[Op], inputs: set[Buffer], results: set[Buffer]) -> None:
        self._backend, self.inputs = backend, inputs
        joined = list(lower_ops(backend.target, ops, results))
        constant, lowered, self.sources, kept = split_off_constants(joined, ops)
        self._persistent_writes = {buffer for op in ops for buffer in op.writes if buffer.persistent}
        self._stages = [*constant, *itertools.chain(*lowered)]  # also keeps the index tables alive
        self._ops = [op for op, _ in joined]
        self._starts = list(
            itertools.accumulate(map(len, lowered), initial=len(constant))
        )  # each operation's first stage
        self._host_calls = [(op, start) for op, start in zip(self._ops, self._starts) if isinstance(op, HostCall)]

        usages = [_usage(op, stage) for op, stages in zip(self._ops, lowered) for stage in stages]
        offsets, nbytes = place([*(_usage(None, stage) for stage in constant), *usages], inputs, results | kept)
        check_memory(nbytes, fixed=0)
        arena = _aligned(nbytes)
        self._arrays = {b: arena[start : start + b.nbytes].view(b.dtype) for b, start in offsets.items()}

        launches = [launch for stage in self._stages for launch in stage]
        self._arguments = [np.array([self._word(a) for a in launch.arguments], np.int64) for launch in launches]
        self._tasks = np.concatenate([np.empty((0, 3), np.int64), *map(self._task_rows, launches, self._arguments)])
        self._bounds = np.cumsum([0, *(sum(launch.tasks for launch in stage) for stage in self._stages)])
        threads = min(backend.threads, np.diff(self._bounds).max(initial=1))
        self._counters = np.zeros((threads + 1, len(self._stages) + 16), np.int64)  # rows share no cache line

    def array(self, buffer: Buffer) -> np.ndarray:
        return self._backend.array(buffer) if buffer.persistent else self._arrays[buffer]

    def _word(self, argument: Argument) -> int:
        match argument:
            case Shared(buffer) | (Buffer() as buffer):
                return self.array(buffer).ctypes.data
            case np.ndarray():
                return argument.ctypes.data
            case float():
                with np.errstate(over="ignore"):
                    return int(np.float32(argument).view(np.uint32))
        return argument

    def _task_rows(self, launch: Launch, arguments: np.ndarray) -> np.ndarray:
        rows = np.empty((launch.tasks, 3), np.int64)
        rows[:, :2] = address_of(launch.variant, self._backend.target), arguments.ctypes.data
        rows[:, 2] = np.arange(launch.tasks)
        return rows

    def _run_stages(self, first: int, end: int) -> None:
        run_tasks(self._tasks, self._bounds[first : end + 1], self._counters)

    def _refresh(self) -> None:
        if self.sources and self not in self._backend.fresh:
            self._run_stages(0, self._starts[0])
            self._backend.fresh.add(self)
        self._backend.note_changes(self._persistent_writes)

    def run(self) -> None:
        self._refresh()
        first = self._starts[0]
        for op, stage in self._host_calls:
            self._run_stages(first, stage)
            self.call_host(op)
            first = stage
        self._run_stages(first, len(self._stages))

    def profile(self) -> list[tuple[Origin, float]]:
        self._refresh()
        times = []
        for op, (first, end) in zip(self._ops, itertools.pairwise(self._starts)):
            start = time.perf_counter()
            if isinstance(op, HostCall):
                self.call_host(op)
            else:
                self._run_stages(first, end)
            times.append((op.origin, time.perf_counter() - start))
        return times
