"""Lowers a plan's operations to stages of kernel launches, places their buffers, and binds it all into one table."""

import itertools
import time
import weakref
from collections.abc import Container, Hashable, Iterator, Sequence

import numpy as np

from netconf.backends.backend import Backend, Program
from netconf.backends.cpu.allocator import Allocator
from netconf.backends.cpu.constants import split_off_constants
from netconf.backends.cpu.emit.kernel import Launch, Stage
from netconf.backends.cpu.emit.target import LEAST_CORES, Target, host_target, instruction_set
from netconf.backends.cpu.lowering import lower_ops
from netconf.backends.cpu.portions import InPortions, in_portions
from netconf.backends.cpu.products.epilogue import join_epilogues
from netconf.backends.cpu.products.narrow import widen_narrow_gradients
from netconf.backends.cpu.task_table import TaskTable
from netconf.backends.host import HostMemory, HostProgram, check_memory, usable_cores
from netconf.backends.parallel import on_threads
from netconf.config.errors import InputError
from netconf.plan.fuse import optimise
from netconf.plan.memory import Usage, arena_bytes, padded_size, persistent_buffers
from netconf.plan.ops import HostCall, Op, Origin
from netconf.plan.plan import Plan
from netconf.plan.prune import inputs_of
from netconf.plan.tensor import MAX_ELEMENTS, Buffer, Tensor

_WORTH_A_THREAD = 2**17  # values to fill; drawing a large net's weights takes as long as planning it


def _usage(op: Op | None, stage: Stage, elsewhere: Container[Buffer]) -> Usage:
    """What a stage needs of the arena."""
    buffers = [buffer for work in stage for buffer in work.buffers]
    if isinstance(op, HostCall | InPortions):
        buffers = sorted(op.reads | op.writes, key=padded_size)
    overwrites = stage[0].overwrites if len(stage) == 1 and isinstance(stage[0], Launch) else {}
    return Usage([buffer for buffer in buffers if buffer not in elsewhere], overwrites)


def _check_index_range(op: Op, stages: Sequence[Stage]) -> None:
    """A copy that is packed into whole vectors can pass the limit that the blob itself keeps to."""
    size = max((buffer.size for stage in stages for work in stage for buffer in work.buffers), default=0)
    if size > MAX_ELEMENTS:
        need = f"a working copy of {size:,} values, but the limit is {MAX_ELEMENTS:,}"
        raise InputError(f"layer {op.origin.layer!r} needs {need}; use a smaller batch or layer")


class CpuBackend(HostMemory, Backend):
    name = "cpu"
    allocator = Allocator()

    def __init__(self, threads: int | None = None, target: Target | None = None) -> None:
        self.threads = threads or usable_cores()
        self.target = (target or host_target())._replace(cores=max(self.threads, LEAST_CORES))
        count = f"{self.threads} thread{'s' * (self.threads > 1)}"
        self.description = f"the CPU ({instruction_set(self.target.features)}, {count})"
        self._arrays: dict[Buffer, np.ndarray] = {}
        self.fresh: weakref.WeakSet[CpuProgram] = weakref.WeakSet()  # whose constant stages need not run again

    def note_changes(self, buffers: set[Buffer]) -> None:
        """Programs that keep work on these persistent buffers will do it again."""
        if buffers and self.fresh:
            self.fresh -= {program for program in self.fresh if not program.sources.isdisjoint(buffers)}

    def write(self, tensor: Tensor, values: np.ndarray) -> None:
        self.note_changes({tensor.buffer})
        super().write(tensor, values)

    def array(self, buffer: Buffer) -> np.ndarray:
        if buffer not in self._arrays and buffer.fill:
            buffer.fill(memory := self.allocator.together([buffer])[buffer])
            self._arrays[buffer] = memory
        return self._arrays[buffer]

    def optimised(self, plan: Plan) -> list[Op]:
        return optimise(widen_narrow_gradients(plan.ops, self.target), plan.results)

    def compile(self, plan: Plan) -> Program:
        ops = self.optimised(plan)
        inputs = inputs_of(ops, plan.results)
        unfilled = persistent_buffers(ops).difference(self._arrays)
        fixed = sum(buffer.nbytes for buffer in unfilled)
        ops = in_portions(ops, plan.results, self.target)
        check_memory(fixed + arena_bytes(ops, inputs, plan.results), fixed)  # before any index table is made
        on_threads(self.array, [buffer for buffer in unfilled if buffer.size >= _WORTH_A_THREAD], self.threads)
        return CpuProgram(self, ops, inputs, plan.results)


class CpuProgram(HostProgram):
    """One list of stages: first the constant ones, which run only when their `sources` have changed, then the rest."""

    def __init__(self, backend: CpuBackend, ops: list[Op], inputs: set[Buffer], results: set[Buffer]) -> None:
        self._backend, self.inputs = backend, inputs
        ops, self._deferred = join_epilogues(ops, results)
        results = results.difference(self._deferred).union(*(product.reads for product in self._deferred.values()))
        joined = list(lower_ops(backend.target, ops))
        for op, stages in joined:
            _check_index_range(op, stages)
        constant, lowered, self.sources, kept = split_off_constants(joined, ops)
        self._persistent_writes = {buffer for op in ops for buffer in op.writes if buffer.persistent}
        self._stages = [*constant, *itertools.chain(*lowered)]  # also keeps the index tables alive
        self._ops = [op for op, _ in joined]
        self._starts = list(itertools.accumulate(map(len, lowered), initial=len(constant)))  # of each operation
        self._bodies = {
            op: CpuProgram(backend, op.ops, set(op.inputs), set(op.outputs)) for op in ops if isinstance(op, InPortions)
        }
        self._in_python = {
            start: op for op, start in zip(self._ops, self._starts) if isinstance(op, HostCall | InPortions)
        }

        usages = [_usage(None, stage, kept) for stage in constant]
        usages += [_usage(op, stage, kept) for op, stages in zip(self._ops, lowered) for stage in stages]
        self._arrays = backend.allocator.arena(usages, inputs, results)
        self._hold_constants(kept)
        self._table = TaskTable(self._stages, backend.target, backend.threads, self.array, backend.allocator)

    def _each_portion(self, op: InPortions) -> Iterator["CpuProgram"]:
        """Gives the body to run, with each portion's inputs in turn, and then collects its outputs."""
        body = self._bodies[op]

        def portion(whole: Buffer, inner: Buffer, number: int) -> np.ndarray:
            return self.array(whole).reshape(-1, inner.size)[number % (whole.size // inner.size)]

        for number in range(op.count):
            for inner, whole in op.inputs.items():
                body.array(inner)[:] = portion(whole, inner, number)
            yield body
            for inner, whole in op.outputs.items():
                portion(whole, inner, number)[:] = body.array(inner)

    def _hold_constants(self, recipes: dict[Buffer, Hashable]) -> None:
        """They lie outside the arena, in the same memory as any other program's that have the same recipe."""
        known = {recipe: array for program in self._backend.fresh for recipe, array in program.constants.items()}
        missing = {recipe: buffer for buffer, recipe in recipes.items() if recipe not in known}
        arrays = self._backend.allocator.together(list(missing.values()))
        known |= {recipe: arrays[buffer] for recipe, buffer in missing.items()}
        self.constants: dict[Hashable, np.ndarray] = {recipe: known[recipe] for recipe in recipes.values()}
        self._arrays |= {buffer: known[recipe] for buffer, recipe in recipes.items()}

    def array(self, buffer: Buffer) -> np.ndarray:
        return self._backend.array(buffer) if buffer.persistent else self._arrays[buffer]

    def read(self, tensor: Tensor) -> np.ndarray:
        if product := self._deferred.get(tensor.buffer):  # not by NumPy, whose threads would spin beside the next steps
            again = CpuProgram(self._backend, [product], set(product.reads), {tensor.buffer})
            for buffer in product.reads:
                again.array(buffer)[:] = self.array(buffer)
            again.run()
            return again.read(tensor)
        return super().read(tensor)

    def _refresh(self) -> None:
        """Brings the constants up to date, and announces what this run will change."""
        if self.sources and self not in self._backend.fresh:
            self._table.run(0, self._starts[0])
            self._backend.fresh.add(self)
        self._backend.note_changes(self._persistent_writes)

    def run(self) -> None:
        self._refresh()
        first = self._starts[0]
        for stage, op in self._in_python.items():
            self._table.run(first, stage)
            if isinstance(op, HostCall):
                self.call_host(op)
            else:
                for body in self._each_portion(op):
                    body.run()
            first = stage
        self._table.run(first, len(self._stages))

    def profile(self) -> list[tuple[Origin, float]]:
        self._refresh()
        times = []
        for op, (first, end) in zip(self._ops, itertools.pairwise(self._starts)):
            if isinstance(op, InPortions):
                portions = [body.profile() for body in self._each_portion(op)]
                times += [(alike[0][0], sum(seconds for _, seconds in alike)) for alike in zip(*portions)]
                continue
            start = time.perf_counter()
            if isinstance(op, HostCall):
                self.call_host(op)
            else:
                self._table.run(first, end)
            times.append((op.origin, time.perf_counter() - start))
        return times
