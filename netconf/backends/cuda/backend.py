"""Everything that a step touches is allocated before it first runs, so the step can be replayed as one CUDA graph."""

import functools
import itertools
import logging
import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netconf.backends.backend import Backend, Memory, Program
from netconf.backends.cuda.blas import WORKSPACE_BYTES
from netconf.backends.cuda.device import Device
from netconf.backends.cuda.inlet import SLOTS, Inlet
from netconf.backends.cuda.launch import Launch
from netconf.backends.cuda.libraries import Libraries, load_libraries
from netconf.backends.cuda.lowering import Lowerer, gpu_ops
from netconf.plan.memory import Usage, arena_bytes, persistent_bytes, place
from netconf.plan.ops import HostCall, Origin
from netconf.plan.plan import Plan
from netconf.plan.prune import inputs_of
from netconf.plan.tensor import MAX_ELEMENTS, Buffer, Tensor

# Set once tools/gpu_check.py has passed on a GPU. It makes graph replay the default, and ends the warning.
HAS_RUN_ON_HARDWARE = False

_SHARE_FOR_DATA = 0.25  # of the free memory


class _DeviceMemory(Memory):
    device: Device

    @abstractmethod
    def address(self, buffer: Buffer) -> int: ...

    def _span(self, tensor: Tensor) -> tuple[int, np.ndarray, np.ndarray]:
        """The address of a tensor's first element, an array to hold all up to its last, and the tensor within that."""
        length = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides))
        span = np.empty(length, tensor.buffer.dtype)
        return self.address(tensor.buffer) + tensor.offset * span.itemsize, span, replace(tensor, offset=0).view(span)

    def read(self, tensor: Tensor) -> np.ndarray:
        with self.device.current():
            address, span, view = self._span(tensor)
            self.device.download(address, span)
        return view if view.flags.c_contiguous else view.copy()

    def write(self, tensor: Tensor, values: np.ndarray) -> None:
        with self.device.current():
            address, span, view = self._span(tensor)
            if span.size > view.size:
                self.device.download(address, span)
            view[...] = values
            self.device.upload(address, span)


class CudaBackend(_DeviceMemory, Backend):
    def __init__(
        self,
        number: int = 0,
        precision: str = "FLOAT32",
        deterministic: bool = False,
        replay: bool | None = None,
        libraries: Libraries | None = None,
    ) -> None:
        self.device, self.precision = Device(libraries or load_libraries(), number), precision
        chosen = os.environ.get("NETCONF_CUDA_GRAPHS")
        self.replay = replay if replay is not None else chosen != "0" if chosen else HAS_RUN_ON_HARDWARE
        self.name = f"cuda:{number}"
        self.description = (
            f"GPU {number} ({self.device.name}, {precision}, {'graph replay' if self.replay else 'eager launches'})"
        )
        if not HAS_RUN_ON_HARDWARE:
            self.description += "; the GPU back end has not yet run on hardware"
        self._lowerer = Lowerer(self.device, precision, deterministic)
        self._memories: dict[Buffer, Any] = {}
        self._host_layers: set[str] = set()

    def address(self, buffer: Buffer) -> int:
        if buffer not in self._memories and buffer.fill:
            memory = self.device.allocate(buffer.nbytes)
            buffer.fill(initial := np.zeros(buffer.size, buffer.dtype))
            self.device.upload(memory.ptr, initial)
            self._memories[buffer] = memory
        return self._memories[buffer].ptr

    def holds_data(self, buffer: Buffer) -> bool:
        with self.device.current():
            return buffer.size <= MAX_ELEMENTS and buffer.nbytes <= _SHARE_FOR_DATA * self.device.free_bytes()

    def compile(self, plan: Plan) -> Program:
        ops = gpu_ops(plan, self.precision)
        inputs, fixed = inputs_of(ops, plan.results), persistent_bytes(ops, present=self._memories)
        fixed += WORKSPACE_BYTES + self.device.workspace_limit
        in_numpy = {op.origin.layer for op in ops if type(op) is HostCall and op.origin.part != "update"}
        for layer in in_numpy - self._host_layers:
            logging.getLogger(__name__).info(
                "Layer %r runs in NumPy, so its arrays are copied to the host and back.", layer
            )
            self._host_layers.add(layer)
        with self.device.current():
            staging = SLOTS * sum(buffer.nbytes for buffer in inputs)
            self.device.check_room(fixed + staging + arena_bytes(ops, inputs, plan.results, in_place=False), fixed)
            return CudaProgram(self, self._lowerer.lower(ops), inputs, plan.results)


class _Segment:
    """Launches with no host work between them. The first run is eager, which lets the libraries set themselves up."""

    def __init__(self, device: Device, calls: Sequence[Callable[[], None]], replay: bool) -> None:
        self._device, self._calls, self._replay = device, calls, replay
        self._graph: Any = None

    def _launch_each(self) -> None:
        for call in self._calls:
            call()

    def __call__(self) -> None:
        if self._graph is not None:
            self._graph.launch(self._device.stream)
            return
        self._launch_each()
        if self._replay:
            self._graph = self._device.capture(self._launch_each)


class CudaProgram(_DeviceMemory, Program):
    def __init__(
        self, backend: CudaBackend, steps: Sequence[Launch | HostCall], inputs: set[Buffer], results: set[Buffer]
    ) -> None:
        self._backend, self.device, self.inputs, self._steps = backend, backend.device, inputs, steps
        self._offsets, nbytes = place([Usage(step.buffers) for step in steps], inputs, results)
        self._arena = self.device.allocate(nbytes)
        self._inlet = Inlet(self.device, self._arena.ptr, {buffer: self._offsets[buffer] for buffer in inputs})
        self._segments: list[_Segment | HostCall] = []
        for on_host, group in itertools.groupby(steps, lambda step: isinstance(step, HostCall)):
            members: list[Any] = list(group)
            self._segments += (
                members if on_host else [_Segment(self.device, [*map(self._bound, members)], backend.replay)]
            )

    def _bound(self, step: Any) -> Callable[[], None]:
        return functools.partial(step.enqueue, *map(self.address, step.buffers))

    def address(self, buffer: Buffer) -> int:
        return self._backend.address(buffer) if buffer.persistent else self._arena.ptr + self._offsets[buffer]

    def write(self, tensor: Tensor, values: np.ndarray) -> None:
        if tensor.buffer in self.inputs:
            with self.device.current():
                self._inlet.write(tensor, values)
        else:
            super().write(tensor, values)

    def run(self) -> None:
        with self.device.current():
            self._inlet.send()
            for segment in self._segments:
                if isinstance(segment, HostCall):
                    self.call_host(segment)
                else:
                    segment()

    def wait(self) -> None:
        with self.device.current():
            self.device.stream.synchronize()

    def profile(self) -> list[tuple[Origin, float]]:
        with self.device.current():
            self._inlet.send()
            calls = (
                functools.partial(self.call_host, s) if isinstance(s, HostCall) else self._bound(s) for s in self._steps
            )
            return [(step.origin, self.device.seconds(call)) for step, call in zip(self._steps, calls)]
