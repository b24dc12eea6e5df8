"""From a plan to launches: the shared passes, then what only a GPU needs."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from netconf.backends.cuda.blas import Blas
from netconf.backends.cuda.convolution import Convolver
from netconf.backends.cuda.device import Device
from netconf.backends.cuda.launch import Launch
from netconf.backends.cuda.nccl import Transfers
from netconf.backends.cuda.precision import with_bfloat16_products
from netconf.backends.cuda.reductions import spread
from netconf.backends.cuda.source import BLOCK, write_kernel, write_module
from netconf.plan.fuse import optimise
from netconf.plan.loops import as_loops
from netconf.plan.ops import Convolution, HostCall, Map, MatMul, Op
from netconf.plan.plan import Plan
from netconf.plan.prune import prune
from netconf.plan.tensor import Buffer

_MOST_POINTERS = 4000  # a kernel's parameters may take 32 kB


def gpu_ops(plan: Plan, precision: str) -> list[Op]:
    ops = prune(plan.ops, plan.results)
    if precision == "BF16":
        ops = list(with_bfloat16_products(ops))
    ops = optimise(ops, plan.results)
    spread_out = [each for op in ops for each in (spread(op) if isinstance(op, Map) else [op])]
    return optimise(spread_out, plan.results)  # the last step of a sum joins the formulas that use it


def group_maps(ops: Iterable[Op]) -> Iterator[Op | list[Map]]:
    """Neighbouring maps that do not depend on each other share a kernel. The whole update is such a group."""
    group: list[Map] = []
    reads: set[Buffer] = set()
    writes: set[Buffer] = set()
    for op in ops:
        independent = writes.isdisjoint(op.reads | op.writes) and reads.isdisjoint(op.writes)
        fits = len(reads) + len(writes) + len(op.reads) + len(op.writes) <= _MOST_POINTERS
        if group and not (isinstance(op, Map) and independent and fits and op.origin.part == group[0].origin.part):
            yield group
            group, reads, writes = [], set(), set()
        if isinstance(op, Map):
            group.append(as_loops(op))
            reads |= op.reads
            writes |= op.writes
        else:
            yield op
    if group:
        yield group


class Lowerer:
    def __init__(self, device: Device, precision: str, deterministic: bool) -> None:
        self._device, self._precision, self._deterministic = device, precision, deterministic
        self._transfers = Transfers(device)

    @functools.cached_property
    def _blas(self) -> Blas:
        return Blas(self._device, tf32=self._precision == "TF32")

    @functools.cached_property
    def _convolver(self) -> Convolver:
        return Convolver(self._device, self._precision, self._deterministic)

    def lower(self, ops: Sequence[Op]) -> list[Launch | HostCall]:
        items = list(group_maps(ops))
        kernels = {i: write_kernel(item) for i, item in enumerate(items) if isinstance(item, list)}
        source, names = write_module(kernel.text for kernel in kernels.values())
        module = self._device.load_module(source) if kernels else None
        steps: list[Launch | HostCall] = []
        for i, item in enumerate(items):
            match item:
                case list() if module:
                    text, buffers, blocks = kernels[i]
                    enqueue = functools.partial(self._enqueue_kernel, module.get_function(names[text]), blocks)
                    steps.append(Launch(item[0].origin, buffers, enqueue))
                case MatMul():
                    steps.append(self._blas.lower(item))
                case Convolution():
                    steps.append(self._convolver.lower(item))
                case HostCall():
                    steps.append(item)
                case _:
                    raise NotImplementedError(item)
        return list(self._transfers.lower(steps))

    def _enqueue_kernel(self, function: Any, blocks: int, *addresses: int) -> None:
        function((blocks,), (BLOCK,), tuple(map(np.uint64, addresses)), stream=self._device.stream)
