"""Giving buffers their memory. Each has slack after it, because a kernel's last vector load may run past its end."""

from collections.abc import Iterable, Sequence

import numpy as np

from netconf.backends.cpu.emit.kernel import Local
from netconf.backends.host import check_memory
from netconf.plan.memory import ALIGNMENT, Usage, padded_size, place
from netconf.plan.tensor import Buffer

_HUGE_PAGE = 2**21


class Allocator:
    """All memory that kernels write comes from here."""

    def block(self, nbytes: int) -> np.ndarray:
        """Aligned bytes. Nothing relies on what they hold."""
        # NumPy asks the system for huge pages, which cover only the aligned part of an array.
        alignment = _HUGE_PAGE if nbytes >= _HUGE_PAGE else ALIGNMENT
        memory = np.zeros(nbytes + 2 * alignment, np.uint8)
        return memory[-memory.ctypes.data % alignment :][:nbytes]

    def alone(self, buffer: Buffer) -> np.ndarray:
        return _within(self.block(padded_size(buffer)), 0, buffer)

    def arena(self, stages: Sequence[Usage], inputs: set[Buffer], results: set[Buffer]) -> dict[Buffer, np.ndarray]:
        """For the buffers of one run, which share memory where their lifetimes allow it."""
        offsets, nbytes = place(stages, inputs, results)
        check_memory(nbytes, fixed=0)
        block = self.block(nbytes)
        return {buffer: _within(block, start, buffer) for buffer, start in offsets.items()}

    def scratch(self, chains: Iterable[Sequence[Local]]) -> dict[Local, np.ndarray]:
        """One thread's memory for the local buffers of each chain. It runs one chain at a time, so they overlap."""
        offsets, nbytes = {}, 0
        for buffers in chains:
            end = 0
            for buffer in buffers:
                offsets[buffer], end = end, end + padded_size(buffer)
            nbytes = max(nbytes, end)
        block = self.block(nbytes)
        return {buffer: _within(block, start, buffer) for buffer, start in offsets.items()}


def _within(block: np.ndarray, start: int, buffer: Buffer) -> np.ndarray:
    return block[start : start + buffer.nbytes].view(buffer.dtype)
