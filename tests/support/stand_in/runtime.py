"""`cupy.cuda` on the host.

Work on a stream is put off until something waits for it, so a missing wait gives stale numbers. New memory holds NaNs
between guard bands. A capture freezes its arguments, and any allocation or synchronisation inside it fails.
"""

import ctypes
import itertools
import time
import weakref
from collections import Counter, deque
from types import SimpleNamespace

import numpy as np

from tests.support.stand_in.kernels import Module

GUARD = 256


class Misuse(AssertionError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Allocation:
    def __init__(self, size):
        self.raw = np.full(size + 3 * GUARD, 0xFF, np.uint8)
        self.start = GUARD + -self.raw.ctypes.data % GUARD
        self.ptr, self.size = self.raw.ctypes.data + self.start, size

    def check_guards(self):
        if (self.raw[: self.start] != 0xFF).any() or (self.raw[self.start + self.size :] != 0xFF).any():
            raise Misuse("something wrote outside its memory")


class Stream:
    def __init__(self, gpu, non_blocking=False):
        self.gpu, self.non_blocking, self.ptr = gpu, non_blocking, next(gpu.numbers)
        self.queue, self.enqueued, self.captured = deque(), 0, None
        gpu.streams[self.ptr] = self

    def enqueue(self, work):
        if self.captured is not None:
            self.captured.append(work)
        else:
            self.queue.append(work)
            self.enqueued += 1

    def run_until(self, count):
        while self.enqueued - len(self.queue) < count:
            self.queue.popleft()()

    def synchronize(self):
        self.gpu.outside_capture("synchronisation")
        self.run_until(self.enqueued)
        for allocation in list(self.gpu.device_memory):
            allocation.check_guards()

    def wait_event(self, event):
        if event.captured is not None:
            self._join_capture(event)
            return
        self.gpu.outside_capture("a wait for another stream")
        stream, count = event.stream, event.count
        self.enqueue(lambda: stream.run_until(count))

    def _join_capture(self, event):
        """A stream that waits for a captured event is captured too, until the first stream has waited for it."""
        if event.captured is not event.stream.captured:
            raise Misuse("a wait for an event of an earlier capture")
        if self.captured is None:
            self.gpu.forks.add(self)
        elif self not in self.gpu.forks:
            self.gpu.forks.remove(event.stream)
            event.stream.captured = None
        self.captured = event.captured

    def begin_capture(self):
        if not self.non_blocking:
            raise Misuse("only a non-blocking stream may capture")
        self.captured = []

    def end_capture(self):
        if self.gpu.forks:
            raise Misuse("a capture ends before another stream has joined it again")
        work, self.captured = self.captured, None

        def launch(stream):
            self.gpu.counts["graph launches"] += 1
            for each in work:
                stream.enqueue(each)

        return SimpleNamespace(launch=launch)


class Event:
    def __init__(self, gpu, disable_timing=False):
        self.gpu, self.timed, self.stream, self.count = gpu, not disable_timing, None, 0
        self.captured = None

    def record(self, stream):
        self.stream, self.captured = stream, stream.captured
        if self.captured is not None and not self.timed:
            return
        self.gpu.outside_capture("an event")
        stream.enqueue(lambda: setattr(self, "time", time.perf_counter()))
        self.count = stream.enqueued

    def synchronize(self):
        self.gpu.outside_capture("synchronisation")
        if self.stream:
            self.stream.run_until(self.count)


class Gpu:
    """Plays the module `cupy.cuda`, and its `runtime` and `driver`."""

    CUDARuntimeError = CUDADriverError = CUDARuntimeError
    memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3

    def __init__(self, memory=2**31, devices=1, capability=(9, 0)):
        self.runtime = self.driver = self
        self.current, self.capability = None, capability
        self.forks = set()
        self.capacity, self.devices, self.numbers, self.counts = memory, devices, itertools.count(2**40), Counter()
        self.streams, self.device_memory, self.pinned_memory = {}, weakref.WeakSet(), weakref.WeakSet()

    def outside_capture(self, what):
        if any(stream.captured is not None for stream in self.streams.values()):
            raise Misuse(f"{what} inside a capture")
        self.counts[what] += 1

    def enqueue(self, stream_ptr, work):
        stream = self.streams[stream_ptr]
        if stream.captured is None:
            self.outside_capture("a launch")
        stream.enqueue(work)

    @staticmethod
    def holds(allocations, address, nbytes):
        return any(each.ptr <= address and address + nbytes <= each.ptr + each.size for each in allocations)

    def check_device(self, address, nbytes=1, alignment=1):
        if type(address) is not int or address % alignment or not self.holds(self.device_memory, address, nbytes):
            raise Misuse(f"{nbytes} bytes at {address!r} are not device memory aligned to {alignment}")

    def array(self, address, dtype, shape, strides, alignment=1):
        """A view of device memory, with strides in elements."""
        size = np.dtype(dtype).itemsize
        nbytes = size * (1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)))
        self.check_device(address, nbytes, max(alignment, size))
        window = (ctypes.c_uint8 * nbytes).from_address(address)
        return np.ndarray(shape, dtype, window, 0, [stride * size for stride in strides])

    def ctxGetCurrent(self):
        return self.current is not None

    def getDevice(self):
        return self.current or 0

    def setDevice(self, number):
        self.current = number
        self.counts[f"use of device {number}"] += 1

    def Stream(self, non_blocking=False):
        return Stream(self, non_blocking)

    def Event(self, disable_timing=False):
        return Event(self, disable_timing)

    def Module(self):
        self.outside_capture("loading a module")
        return Module(self)

    def Memory(self, size):
        if size > self.memGetInfo()[0]:
            raise CUDARuntimeError(2)
        return self._allocate(self.device_memory, size)

    def PinnedMemory(self, size):
        return self._allocate(self.pinned_memory, size)

    def _allocate(self, allocations, size):
        self.outside_capture("allocation")
        allocations.add(allocation := Allocation(size))
        return _Handle(self, allocation)

    def get_elapsed_time(self, start, end):
        if not (start.timed and end.timed):
            raise Misuse("these events keep no time")
        return 1000 * (end.time - start.time)

    def deviceGetPCIBusId(self, number):
        return f"0000:{number:02x}:00.0"

    def getDeviceCount(self):
        return self.devices

    def getDeviceProperties(self, number):
        return {"name": b"stand-in", "major": self.capability[0], "minor": self.capability[1]}

    def memGetInfo(self):
        return self.capacity - sum(each.size for each in self.device_memory), self.capacity

    def memsetAsync(self, ptr, value, size, stream):
        self.check_device(ptr, size)
        self.enqueue(stream, lambda: ctypes.memset(ptr, value, size))

    def memcpyAsync(self, dst, src, size, kind, stream):
        self.outside_capture({1: "copy to the device", 2: "copy to the host", 3: "copy on the device"}[kind])
        for address, on_device in ((dst, kind != self.memcpyDeviceToHost), (src, kind != self.memcpyHostToDevice)):
            if on_device != self.holds(self.device_memory, address, size):
                raise Misuse(f"a copy of kind {kind} has the wrong sort of memory")
        if kind == self.memcpyHostToDevice:
            self.counts[
                "bytes from pinned memory" if self.holds(self.pinned_memory, src, size) else "bytes from pages"
            ] += size
        self.enqueue(stream, lambda: ctypes.memmove(dst, src, size))


class _Handle:
    """Like cudaFree, dropping it first waits for all work."""

    def __init__(self, gpu, allocation):
        self.gpu, self.allocation, self.ptr = gpu, allocation, allocation.ptr

    def __del__(self):
        for stream in self.gpu.streams.values():
            stream.run_until(stream.enqueued)
