"""Lowers a plan's operations to stages of kernel launches, places their buffers, and binds it all into one table."""

import functools
import itertools
import time
import weakref
from collections.abc import Callable, Container, Hashable

import numpy as np

from netconf.backends.backend import Backend, Program
from netconf.backends.cpu.constants import split_off_constants
from netconf.backends.cpu.epilogue import join_epilogues
from netconf.backends.cpu.kernel import Launch, Stage
from netconf.backends.cpu.lowering import lower_ops
from netconf.backends.cpu.narrow import widen_narrow_gradients
from netconf.backends.cpu.portions import InPortions, in_portions
from netconf.backends.cpu.target import LEAST_CORES, Target, host_target, instruction_set
from netconf.backends.cpu.task_table import TaskTable, aligned
from netconf.backends.host import HostMemory, HostProgram, check_memory, usable_cores
from netconf.plan.fuse import optimise
from netconf.plan.memory import Usage, arena_bytes, padded_size, persistent_bytes, place
from netconf.plan.ops import HostCall, Op, Origin
from netconf.plan.plan import Plan
from netconf.plan.prune import inputs_of
from netconf.plan.tensor import Buffer, Tensor


def _usage(op: Op | None, stage: Stage, elsewhere: Container[Buffer]) -> Usage:
    buffers = [buffer for work in stage for buffer in work.buffers]
    if isinstance(op, HostCall | InPortions):
        buffers = sorted(op.reads | op.writes, key=padded_size)
    overwrites = stage[0].overwrites if len(stage) == 1 and isinstance(stage[0], Launch) else {}
    return Usage([buffer for buffer in buffers if buffer not in elsewhere], overwrites)


def _memory_for(buffer: Buffer) -> np.ndarray:
    return aligned(padded_size(buffer))[: buffer.nbytes].view(buffer.dtype)


class CpuBackend(HostMemory, Backend):
    name = "cpu"

    def __init__(self, threads: int | None = None, target: Target | None = None) -> None:
        self.threads = threads or usable_cores()
        self.target = (target or host_target())._replace(cores=max(self.threads, LEAST_CORES))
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
            buffer.fill(memory := _memory_for(buffer))
            self._arrays[buffer] = memory
        return self._arrays[buffer]

    def compile(self, plan: Plan) -> Program:
        ops = optimise(widen_narrow_gradients(plan.ops, self.target), plan.results)
        inputs = inputs_of(ops, plan.results)
        fixed = persistent_bytes(ops, present=self._arrays)
        ops = in_portions(ops, plan.results, self.target)
        check_memory(fixed + arena_bytes(ops, inputs, plan.results), fixed)  # before any index table is made
        return CpuProgram(self, ops, inputs, plan.results)


class CpuProgram(HostProgram):
    def __init__(self, backend: CpuBackend, ops: list[Op], inputs: set[Buffer], results: set[Buffer]) -> None:
        self._backend, self.inputs = backend, inputs
        ops, self._deferred = join_epilogues(ops, results)
        results = results.difference(self._deferred).union(*(product.reads for product in self._deferred.values()))
        joined = list(lower_ops(backend.target, ops))
        constant, lowered, self.sources, kept = split_off_constants(joined, ops)
        self._persistent_writes = {buffer for op in ops for buffer in op.writes if buffer.persistent}
        self._stages = [*constant, *itertools.chain(*lowered)]  # also keeps the index tables alive
        self._ops = [op for op, _ in joined]
        self._starts = list(itertools.accumulate(map(len, lowered), initial=len(constant)))  # of each operation
        self._in_python = {
            start: self._python_part(op)
            for op, start in zip(self._ops, self._starts)
            if isinstance(op, HostCall | InPortions)
        }

        usages = [_usage(op, stage, kept) for op, stages in zip(self._ops, lowered) for stage in stages]
        offsets, nbytes = place([*(_usage(None, stage, kept) for stage in constant), *usages], inputs, results)
        check_memory(nbytes, fixed=0)
        arena = aligned(nbytes)
        self._arrays = {b: arena[start : start + b.nbytes].view(b.dtype) for b, start in offsets.items()}
        self._hold_constants(kept)
        self._table = TaskTable(self._stages, backend.target, backend.threads, self.array)

    def _python_part(self, op: HostCall | InPortions) -> Callable[[], None]:
        if isinstance(op, HostCall):
            return functools.partial(self.call_host, op)
        return functools.partial(
            self._run_portions, op, CpuProgram(self._backend, op.ops, set(op.inputs), set(op.outputs))
        )

    def _run_portions(self, op: InPortions, body: "CpuProgram") -> None:
        def portion(whole: Buffer, inner: Buffer, number: int) -> np.ndarray:
            return self.array(whole).reshape(-1, inner.size)[number % (whole.size // inner.size)]

        for number in range(op.count):
            for inner, whole in op.inputs.items():
                body.array(inner)[:] = portion(whole, inner, number)
            body.run()
            for inner, whole in op.outputs.items():
                portion(whole, inner, number)[:] = body.array(inner)

    def _hold_constants(self, recipes: dict[Buffer, Hashable]) -> None:
        known = {recipe: array for program in self._backend.fresh for recipe, array in program.constants.items()}
        missing = {recipe: buffer for buffer, recipe in recipes.items() if recipe not in known}
        check_memory(nbytes := sum(buffer.nbytes for buffer in missing.values()), fixed=nbytes)
        known |= {recipe: _memory_for(buffer) for recipe, buffer in missing.items()}
        self.constants: dict[Hashable, np.ndarray] = {recipe: known[recipe] for recipe in recipes.values()}
        self._arrays |= {buffer: known[recipe] for buffer, recipe in recipes.items()}

    def array(self, buffer: Buffer) -> np.ndarray:
        return self._backend.array(buffer) if buffer.persistent else self._arrays[buffer]

    def read(self, tensor: Tensor) -> np.ndarray:
        if product := self._deferred.get(tensor.buffer):
            return tensor.view(self.read(product.a) @ self.read(product.b)).copy()
        return super().read(tensor)

    def _refresh(self) -> None:
        if self.sources and self not in self._backend.fresh:
            self._table.run(0, self._starts[0])
            self._backend.fresh.add(self)
        self._backend.note_changes(self._persistent_writes)

    def run(self) -> None:
        self._refresh()
        first = self._starts[0]
        for stage, call in self._in_python.items():
            self._table.run(first, stage)
            call()
            first = stage
        self._table.run(first, len(self._stages))

    def profile(self) -> list[tuple[Origin, float]]:
        self._refresh()
        times = []
        for op, (first, end) in zip(self._ops, itertools.pairwise(self._starts)):
            start = time.perf_counter()
            if isinstance(op, HostCall | InPortions):
                self._in_python[first]()
            else:
                self._table.run(first, end)
            times.append((op.origin, time.perf_counter() - start))
        return times
