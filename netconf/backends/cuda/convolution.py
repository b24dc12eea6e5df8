"""Convolutions through cuDNN's graph API. The quickest of its plans is found by timing, and the choice is cached."""

import contextlib
import functools
import itertools
import math
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from netconf.backends.backend import OutOfMemory
from netconf.backends.cache import cache_folder, cached, digest
from netconf.backends.cuda.device import Device
from netconf.backends.cuda.launch import Launch
from netconf.config.errors import RunError
from netconf.plan.ops import Convolution
from netconf.plan.tensor import Buffer, Shape, Tensor
from netconf.plan.window import Window

_PLANS_TIMED, _TIMED_RUNS = 10, 5


class Problem(NamedTuple):
    """All that decides a graph."""

    result: str
    shapes: tuple[Shape, ...]  # of x, w and y
    window: Window
    dtype: str

    @staticmethod
    def of(op: Convolution) -> "Problem":
        shapes, window = tuple(tensor.shape for tensor in (op.x, op.w, op.y)), op.window
        if len(window.kernel) == 1:  # cuDNN wants two spatial axes at least
            shapes = tuple((n, c, 1, width) for n, c, width in shapes)
            window = Window((1, *window.kernel), (1, *window.stride), (0, *window.pad), (1, *window.dilation))
        return Problem(op.result, shapes, window, op.x.buffer.dtype)


class _Plan(NamedTuple):
    graph: Any
    tensors: tuple[Any, ...]  # cuDNN's x, w and y
    number: int
    workspace_bytes: int


def _build_graph(cudnn: Any, handle: Any, problem: Problem) -> tuple[Any, tuple[Any, ...]]:
    single, window = cudnn.data_type.FLOAT, problem.window
    stored = cudnn.data_type.BFLOAT16 if problem.dtype == "bfloat16" else single
    graph = cudnn.pygraph(io_data_type=stored, intermediate_data_type=single, compute_data_type=single, handle=handle)
    layouts = {name: Tensor.new(shape) for name, shape in zip("xwy", problem.shapes)}
    out = layouts.pop(problem.result)
    t = {name: graph.tensor(dim=list(each.shape), stride=list(each.strides)) for name, each in layouts.items()}
    geometry = {"padding": list(window.pad), "stride": list(window.stride), "dilation": list(window.dilation)}
    if problem.result == "y":
        t["y"] = graph.conv_fprop(image=t["x"], weight=t["w"], **geometry)
    elif problem.result == "x":
        t["x"] = graph.conv_dgrad(loss=t["y"], filter=t["w"], **geometry)
    else:
        t["w"] = graph.conv_wgrad(image=t["x"], loss=t["y"], **geometry)
    t[problem.result].set_output(True).set_dim(list(out.shape)).set_stride(list(out.strides)).set_data_type(stored)
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    return graph, tuple(t[name] for name in "xwy")


class Convolver:
    def __init__(self, device: Device, precision: str, deterministic: bool) -> None:
        self._device, self._cudnn, self._deterministic = device, device.libraries.cudnn, deterministic
        self._handle = self._cudnn.create_handle()
        weakref.finalize(self, self._cudnn.destroy_handle, self._handle).atexit = False
        self._cudnn.set_stream(handle=self._handle, stream=device.stream.ptr)
        self._barred = ["NONDETERMINISTIC"] * deterministic
        if precision == "FLOAT32":  # left alone, cuDNN rounds float32 to TF32
            self._barred += ["TENSOR_CORE", "DOWN_CONVERT_INPUTS"]
        self._plans: dict[Problem, _Plan] = {}

    def lower(self, op: Convolution) -> Launch:
        if (problem := Problem.of(op)) not in self._plans:
            with self._blaming(op):
                self._plans[problem] = self._choose(problem)
        plan, tensors = self._plans[problem], (op.x, op.w, op.y)

        def enqueue(workspace: int, *bases: int) -> None:
            with self._blaming(op):
                self._execute(
                    plan, workspace, *(base + t.offset * t.buffer.itemsize for base, t in zip(bases, tensors))
                )

        return Launch(op.origin, (Buffer(plan.workspace_bytes, "uint8"), *(t.buffer for t in tensors)), enqueue)

    @contextlib.contextmanager
    def _blaming(self, op: Convolution) -> Iterator[None]:
        try:
            yield
        except (self._cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
            raise RunError(f"layer {op.origin.layer!r}: cuDNN cannot run it ({error}); use --device cpu") from None

    def _execute(self, plan: _Plan, workspace: int, *addresses: int) -> None:
        plan.graph.execute_plan_at_index(
            dict(zip(plan.tensors, addresses)), workspace, plan.number, handle=self._handle
        )

    def _choose(self, problem: Problem) -> _Plan:
        graph, tensors = _build_graph(self._cudnn, self._handle, problem)
        if self._barred:
            graph.deselect_numeric_notes([getattr(self._cudnn.numerical_note, note) for note in self._barred])
        graph.check_support()
        numbers = range(graph.get_execution_plan_count())
        if self._deterministic:  # timings vary, and so would the choice
            return self._first(self._usable(graph, tensors, numbers))

        def tune() -> bytes:
            candidates = itertools.islice(self._usable(graph, tensors, numbers), _PLANS_TIMED)
            timed = sorted(((self._seconds(problem, plan), plan) for plan in candidates), key=lambda pair: pair[0])
            best = self._first(plan for seconds, plan in timed if seconds < math.inf)
            return graph.get_plan_name_at_index(best.number).encode()

        key = digest(problem, self._barred, self._device.name, self._cudnn.backend_version())
        name = None
        with contextlib.suppress(OutOfMemory):  # then cuDNN's own first choice serves, and none is cached
            name = cached(cache_folder() / "cuda" / f"{key}.plan", tune).decode()
        preferred_first = sorted(numbers, key=lambda number: graph.get_plan_name_at_index(number) != name)
        return self._first(self._usable(graph, tensors, preferred_first))

    def _first(self, plans: Iterator[_Plan]) -> _Plan:
        if (plan := next(plans, None)) is None:
            raise RuntimeError("none of its plans works")
        return plan

    def _usable(self, graph: Any, tensors: tuple[Any, ...], numbers: Iterable[int]) -> Iterator[_Plan]:
        for number in numbers:
            try:
                graph.build_plan_at_index(number)
                nbytes = graph.get_workspace_size_plan_at_index(number)
            except (self._cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError):
                continue
            if nbytes <= self._device.workspace_limit:
                yield _Plan(graph, tensors, number, nbytes)

    def _seconds(self, problem: Problem, plan: _Plan) -> float:
        sizes = [plan.workspace_bytes, *(Buffer(math.prod(shape), problem.dtype).nbytes for shape in problem.shapes)]
        memories = [self._device.allocate(size) for size in sizes]
        for memory, size in zip(memories, sizes):
            self._device.clear(memory.ptr, size)
        run = functools.partial(self._execute, plan, *(memory.ptr for memory in memories))
        try:
            return min(self._device.seconds(run) for _ in range(_TIMED_RUNS))
        except (self._cudnn.cudnnGraphNotSupportedError, RuntimeError):
            return math.inf
