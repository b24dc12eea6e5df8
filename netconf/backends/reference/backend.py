"""Runs each operation as it was recorded: nothing is fused, and no buffers share memory."""

import time

import numpy as np

from netconf.backends.backend import Backend, Program
from netconf.backends.host import HostMemory, HostProgram, check_memory
from netconf.backends.reference.convolution import convolve
from netconf.backends.reference.maps import run_map
from netconf.plan.memory import persistent_bytes
from netconf.plan.ops import Convolution, HostCall, Map, MatMul, Op, Origin
from netconf.plan.plan import Plan
from netconf.plan.prune import inputs_of, prune
from netconf.plan.tensor import Buffer, Tensor


class ReferenceBackend(HostMemory, Backend):
    name = "reference"
    description = "the reference back end"

    def __init__(self, float_type: type[np.floating] = np.float32) -> None:
        self.float_type = float_type
        self._arrays: dict[Buffer, np.ndarray] = {}

    def allocate(self, buffer: Buffer) -> np.ndarray:
        if buffer.dtype == "float32":
            return np.full(buffer.size, np.nan, self.float_type)  # so that reading what was never written shows
        return np.zeros(buffer.size, buffer.dtype)

    def array(self, buffer: Buffer) -> np.ndarray:
        if buffer not in self._arrays and buffer.fill:
            buffer.fill(memory := self.allocate(buffer))
            self._arrays[buffer] = memory
        return self._arrays[buffer]

    def compile(self, plan: Plan) -> Program:
        return ReferenceProgram(self, plan)


class ReferenceProgram(HostProgram):
    def __init__(self, backend: ReferenceBackend, plan: Plan) -> None:
        self._backend, self._ops = backend, prune(plan.ops, plan.results)
        self.inputs = inputs_of(self._ops, plan.results)
        buffers = self.inputs.union(*(op.reads | op.writes for op in self._ops))
        check_memory(sum(buffer.nbytes for buffer in buffers), fixed=persistent_bytes(self._ops))
        self._arrays = {buffer: backend.allocate(buffer) for buffer in buffers if not buffer.persistent}

    def array(self, buffer: Buffer) -> np.ndarray:
        return self._backend.array(buffer) if buffer.persistent else self._arrays[buffer]

    def run(self) -> None:
        self.profile()

    def profile(self) -> list[tuple[Origin, float]]:
        times = []
        for op in self._ops:
            start = time.perf_counter()
            with np.errstate(all="ignore"):  # both sides of a `where` are computed
                self._execute(op)
            times.append((op.origin, time.perf_counter() - start))
        return times

    def _view(self, tensor: Tensor) -> np.ndarray:
        return tensor.view(self.array(tensor.buffer))

    def _execute(self, op: Op) -> None:
        match op:
            case Map():
                run_map(op, self.array, self._backend.float_type)
            case MatMul():
                self.write(op.out, self._view(op.a) @ self._view(op.b))
            case Convolution():
                convolve(op, self._view(op.x), self._view(op.w), self._view(op.y))
            case HostCall():
                self.call_host(op)
            case _:
                raise NotImplementedError(op)
