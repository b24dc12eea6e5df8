"""A team's transfers on its GPUs. Workers that share a card, which NCCL refuses, go through host memory."""

import functools
import socket
from collections.abc import Iterable, Iterator
from typing import Any

from netconf.backends.cuda.device import Device
from netconf.backends.cuda.launch import Launch
from netconf.config.errors import RunError
from netconf.plan.collectives import Collective
from netconf.plan.ops import HostCall, Origin
from netconf.plan.team import Team
from netconf.plan.tensor import Buffer


class _Communicator:
    def __init__(self, device: Device, team: Team) -> None:
        self._nccl = nccl = device.libraries.load_nccl()
        identity = bytes.fromhex(team.gather(None if team.rank else nccl.get_unique_id().hex())[0])
        self._handle = self._checked(nccl.NcclCommunicator, team.size, identity, team.rank)

    def _checked(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except self._nccl.NcclError as error:
            raise RunError(f"NCCL failed: {error}; NCCL_DEBUG=WARN may say why") from None

    def enqueue(self, op: Collective, stream: Any, source: int, result: int) -> None:
        nccl, handle = self._nccl, self._handle
        call, *operation = {
            "all_gather": (handle.allGather,),
            "all_reduce": (handle.allReduce, nccl.NCCL_SUM),
            "reduce_scatter": (handle.reduceScatter, nccl.NCCL_SUM),
        }[op.pattern]
        count = min(op.source.size, op.result.size)
        self._checked(call, source, result, count, nccl.NCCL_FLOAT32, *operation, stream.ptr)


class Transfers:
    """One that need not finish at once goes on a second stream, until the next step that cannot overlap with it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._communicator = functools.cache(self._connect)

    def _connect(self, team: Team) -> _Communicator | None:
        cards = team.gather(f"{socket.gethostname()} {self._device.bus_id()}")
        return _Communicator(self._device, team) if 1 < team.size == len(set(cards)) else None

    @functools.cached_property
    def _stream(self) -> Any:
        return self._device.cuda.Stream(non_blocking=True)

    def _ordering(self, first: Any, then: Any, origin: Origin, buffers: Iterable[Buffer] = ()) -> Launch:
        event = self._device.cuda.Event(disable_timing=True)

        def enqueue(*_: int) -> None:
            event.record(first)
            then.wait_event(event)

        return Launch(origin, list(buffers), enqueue)

    def lower(self, steps: Iterable[Launch | HostCall]) -> Iterator[Launch | HostCall]:
        main = self._device.stream
        in_flight: list[Buffer] = []
        for step in steps:
            communicator = self._communicator(step.team) if isinstance(step, Collective) else None
            overlaps = isinstance(step, Launch) or (isinstance(step, Collective) and not step.finishes)
            if in_flight and not overlaps:
                yield self._ordering(self._stream, main, step.origin, in_flight)
                in_flight = []
            if not isinstance(step, Collective) or (step.starts and not communicator):
                yield step
            elif step.starts and communicator:
                if overlaps:
                    yield self._ordering(main, self._stream, step.origin)
                    in_flight += step.buffers
                enqueue = functools.partial(communicator.enqueue, step, self._stream if overlaps else main)
                yield Launch(step.origin, step.buffers, enqueue)
