"""The cpu back end with guard bands round every buffer. Bands and fresh memory hold NaN, which spoils any result."""

import numpy as np

from netconf.backends.cpu.allocator import Allocator
from netconf.plan.memory import ALIGNMENT
from tests.support.targets import cpu

_POISON = 0xFF  # in every byte: NaN as a float, and -1 as an index
_BAND_BYTES = 16 * ALIGNMENT


class PoisonedAllocator(Allocator):
    """Buffers share memory as usual."""

    def block(self, nbytes):
        block = super().block(nbytes)
        block.fill(_POISON)
        return block


class GuardedAllocator(PoisonedAllocator):
    """No buffers share memory, and a band starts at the very end of each."""

    def __init__(self):
        self._bands = []

    def alone(self, buffer):
        before, memory, after = np.split(self.block(buffer.nbytes + 2 * _BAND_BYTES), [_BAND_BYTES, -_BAND_BYTES])
        self._bands += [(f"before {buffer}", before), (f"after {buffer}", after)]
        return memory.view(buffer.dtype)

    def together(self, buffers):
        return {buffer: self.alone(buffer) for buffer in buffers}

    def arena(self, stages, inputs, results):
        used = inputs.union(*(stage.buffers for stage in stages))
        return {buffer: self.alone(buffer) for buffer in used if not buffer.persistent}

    def scratch(self, chains):
        return {buffer: self.alone(buffer) for buffers in chains for buffer in buffers}

    def check(self):
        assert self._bands
        for place, band in self._bands:
            assert (band == _POISON).all(), f"a kernel wrote {place}"


def cpu_with(allocator, geometry="host", threads=None):
    backend = cpu(geometry, threads)
    backend.allocator = allocator
    return backend
