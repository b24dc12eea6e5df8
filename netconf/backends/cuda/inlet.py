"""How a program's inputs reach the GPU: from pinned memory, on a second stream, while the step before still runs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netconf.backends.cuda.device import Device
from netconf.plan.memory import padded_size
from netconf.plan.tensor import Buffer, Tensor

SLOTS = 3  # steps that the host may be ahead


class _Slot:
    def __init__(self, device: Device, nbytes: int) -> None:
        self.pinned, self.staged = device.allocate_pinned(nbytes), device.allocate(nbytes)
        self.arrived: Any = device.cuda.Event(disable_timing=True)
        self.used: Any = device.cuda.Event(disable_timing=True)


def _inlet_bytes(offsets: Mapping[Buffer, int]) -> int:
    return max((start + padded_size(buffer) for buffer, start in offsets.items()), default=0)


class Inlet:
    """The inputs lie together at the start of the arena, at `offsets`. Each slot has the same layout."""

    def __init__(self, device: Device, arena: int, offsets: Mapping[Buffer, int]) -> None:
        self._device, self._arena, self._offsets = device, arena, offsets
        self._slots = [_Slot(device, _inlet_bytes(offsets)) for _ in range(SLOTS)]
        self._written: set[Buffer] = set()

    def write(self, tensor: Tensor, values: np.ndarray) -> None:
        slot, buffer = self._slots[0], tensor.buffer
        if not self._written:
            slot.used.synchronize()
        start = self._offsets[buffer]
        tensor.view(slot.pinned[start : start + buffer.nbytes].view(buffer.dtype))[...] = values
        self._written.add(buffer)

    def _spans(self) -> Iterator[tuple[int, int]]:
        """What was written, as few (start, bytes) as possible: nearly always one."""
        ends: dict[int, int] = {}
        for buffer in sorted(self._written, key=self._offsets.__getitem__):
            start = self._offsets[buffer]
            ends[start + padded_size(buffer)] = ends.pop(start, start)
        return ((start, end - start) for end, start in ends.items())

    def send(self) -> None:
        """Puts what was written in place, ahead of whatever is next on the main stream."""
        if not self._written:
            return
        device, slot, spans = self._device, self._slots.pop(0), list(self._spans())
        self._slots.append(slot)
        self._written.clear()
        for start, nbytes in spans:
            device.copy(
                slot.staged.ptr + start, slot.pinned.ctypes.data + start, nbytes, "HostToDevice", device.copy_stream
            )
        slot.arrived.record(device.copy_stream)
        device.stream.wait_event(slot.arrived)
        for start, nbytes in spans:
            device.copy(self._arena + start, slot.staged.ptr + start, nbytes, "DeviceToDevice", device.stream)
        slot.used.record(device.stream)
