"""The instruction set that kernels are made for, and the register tiles that suit it."""

import os
from typing import NamedTuple

from llvmlite import binding

LEAST_CORES = 8  # so that up to this many threads, their number changes no bit of a result


class Instructions(NamedTuple):
    """The part of a target that a kernel's machine code depends on."""

    cpu: str
    features: str
    lanes: int


class Target(NamedTuple):
    cpu: str
    features: str
    lanes: int  # floats in a vector
    tile_rows: tuple[int, ...]  # of a product's tile that is one, two, ... vectors wide
    even_tile_rows: tuple[int, ...]  # likewise, where the rows need no address registers
    cached_floats: int  # what stays in a core's own cache from one task to the next
    cores: int = LEAST_CORES  # that work is divided for

    def task_size(self, total: float, most: int) -> int:
        """One task's share of some work. `most` dwarfs the cost of claiming a task; an eighth of it will do."""
        return int(min(max(total / (2 * self.cores), most / 8), most))

    @property
    def instructions(self) -> Instructions:
        return Instructions(self.cpu, self.features, self.lanes)

    @property
    def widest(self) -> int:
        """The columns of the widest tile."""
        return len(self.tile_rows) * self.lanes


# A tile's sums, one row of its right operand and one broadcast value must all fit in the registers.
SHAPES = {
    "AVX-512": (16, (10, 10, 8, 6), (16, 12, 8, 6), 2**17),
    "AVX2": (8, (10, 6), (12, 6), 2**16),
    "NEON": (4, (10, 10, 7, 5), (16, 12, 6, 4), 2**17),
    "SSE": (4, (10, 5), (12, 4), 2**16),
}


def instruction_set(features: str) -> str:
    for feature, name in (("+avx512f", "AVX-512"), ("+avx", "AVX2"), ("+sse2", "SSE")):
        if feature in features.split(","):
            return name
    return "NEON" if binding.get_process_triple().startswith(("aarch64", "arm64")) else "SSE"


def host_target() -> Target:
    """This machine, unless NUMBA_CPU_NAME and NUMBA_CPU_FEATURES name a narrower one, as they do for Numba."""
    features = os.environ.get("NUMBA_CPU_FEATURES", binding.get_host_cpu_features().flatten())
    cpu = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
    return Target(cpu, features, *SHAPES[instruction_set(features)])
