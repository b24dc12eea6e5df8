"""Giving buffers their memory. Each has slack after it, because a kernel's last vector load may run past its end."""

import itertools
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

    def together(self, buffers: Sequence[Buffer]) -> dict[Buffer, np.ndarray]:
        """For buffers that outlast a run, and whose size no smaller batch would change."""
        *starts, nbytes = _end_to_end(buffers)
        check_memory(nbytes, fixed=nbytes)
        return _views(self.block(nbytes), dict(zip(buffers, starts)))

    def arena(self, stages: Sequence[Usage], inputs: set[Buffer], results: set[Buffer]) -> dict[Buffer, np.ndarray]:
        """For the buffers of one run, which share memory where their lifetimes allow it."""
        offsets, nbytes = place(stages, inputs, results)
        check_memory(nbytes, fixed=0)
        return _views(self.block(nbytes), offsets)

    def scratch(self, chains: Iterable[Sequence[Local]]) -> dict[Buffer, np.ndarray]:
        """One thread's memory for the local buffers of each chain. It runs one chain at a time, so they overlap."""
        offsets: dict[Buffer, int] = {}
        nbytes = 0
        for buffers in chains:
            *starts, end = _end_to_end(buffers)
            offsets.update(zip(buffers, starts))
            nbytes = max(nbytes, end)
        return _views(self.block(nbytes), offsets)


def _end_to_end(buffers: Sequence[Buffer]) -> Iterable[int]:
    """Where each starts, and then where the last ends."""
    return itertools.accumulate(map(padded_size, buffers), initial=0)


def _views(block: np.ndarray, offsets: dict[Buffer, int]) -> dict[Buffer, np.ndarray]:
    return {buffer: block[start : start + buffer.nbytes].view(buffer.dtype) for buffer, start in offsets.items()}
