"""What the back ends that compute in this process's own memory share."""

import contextlib
import os
from abc import abstractmethod
from pathlib import Path

import numpy as np

from netconf.backends.backend import Memory, OutOfMemory, Program
from netconf.plan.collectives import Collective
from netconf.plan.ops import HostCall
from netconf.plan.tensor import Buffer, Tensor

_CGROUP = Path("/sys/fs/cgroup")
_SURELY_FREE = 64 * 2**20  # not worth asking the system about


class HostMemory(Memory):
    @abstractmethod
    def array(self, buffer: Buffer) -> np.ndarray:
        """The buffer's memory, flat."""

    def read(self, tensor: Tensor) -> np.ndarray:
        return tensor.view(self.array(tensor.buffer)).copy()

    def write(self, tensor: Tensor, values: np.ndarray) -> None:
        tensor.view(self.array(tensor.buffer))[...] = values


class HostProgram(HostMemory, Program):
    def call_host(self, op: HostCall) -> None:
        """A collective works on the program's own memory."""
        if not isinstance(op, Collective):
            super().call_host(op)
            return
        result = self.array(op.result.buffer)
        if op.starts:
            op.team.start(op.pattern, self.array(op.source.buffer), result)
        if op.finishes:
            op.team.finish(result)


def _limit(*files: str) -> list[int]:
    """The numbers in those of the container's files that can be read; none if they set no limit."""
    words = []
    for name in files:
        with contextlib.suppress(OSError):
            words += (_CGROUP / name).read_text().split()
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def usable_cores() -> int:
    """The cores that this process may run on, capped by its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    match _limit("cpu.max") or _limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        case [quota, period]:
            return max(1, min(cores, round(quota / period)))
    return cores


def check_memory(needed: int, fixed: int) -> None:
    """Refuses what would end in swapping, or in the process being killed."""
    if needed < _SURELY_FREE:
        return
    import psutil

    room = [
        limit - psutil.Process().memory_info().rss for limit in _limit("memory.max", "memory/memory.limit_in_bytes")
    ]
    available = max(min([psutil.virtual_memory().available, *room]), 0)
    if needed > available:
        raise OutOfMemory(needed, available, fixed)
