"""Kernels, and launches of them.

A kernel is a Python function `(builder, task, *arguments, **options)` that emits the code for one task. Arguments are
passed as it runs, so sizes and strides need no new compilation; options are fixed when it is compiled.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netconf.plan.tensor import Buffer


class Shared(NamedTuple):
    """A buffer whose memory another argument may reach too. All others promise LLVM that none does."""

    buffer: Buffer


class Local(Buffer):
    """Scratch memory of which each thread has its own. It lasts for one task of a chain."""


Argument: TypeAlias = Buffer | Shared | np.ndarray | int | float


class Variant(NamedTuple):
    """All that decides a kernel's machine code, apart from the target."""

    emit: Callable[..., None]
    signature: tuple[str, ...]
    options: tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Launch:
    variant: Variant
    tasks: int
    arguments: tuple[Argument, ...]
    overwrites: Mapping[Buffer, Sequence[Buffer]] = field(default_factory=dict)

    @property
    def buffers(self) -> list[Buffer]:
        unwrapped = (argument.buffer if isinstance(argument, Shared) else argument for argument in self.arguments)
        return [argument for argument in unwrapped if type(argument) is Buffer]

    @property
    def steps(self) -> Sequence["Step"]:
        return [Step(self, first=0, stride=1, length=1)]


class Step(NamedTuple):
    """Task i of a chain runs `length` tasks of the launch, from number `first + i * stride`."""

    launch: Launch
    first: int
    stride: int
    length: int


@dataclass(frozen=True)
class Chain:
    """Each task runs all the steps in order on one thread, so what they pass on stays in its cache."""

    tasks: int
    steps: Sequence[Step]

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for step in self.steps for buffer in step.launch.buffers]


Stage: TypeAlias = Sequence[Launch | Chain]  # its tasks run in any order, and all end before the next stage starts


def _type_of(argument: Argument) -> str:
    if isinstance(argument, Shared):
        return f"shared {argument.buffer.dtype}"
    if isinstance(argument, Buffer | np.ndarray):
        return f"own {argument.dtype}"
    return "float" if isinstance(argument, float) else "index"


def launch(emit: Callable[..., None], tasks: int, *arguments: Argument, **options: Any) -> Launch:
    return Launch(Variant(emit, tuple(map(_type_of, arguments)), tuple(options.items())), tasks, arguments)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_block(size: int, most: int, multiple: int = 1) -> int:
    """The length of nearly equal blocks of about `most` at most that cover `size`."""
    blocks = ceil_div(size, max(most, multiple))
    return ceil_div(size, max(blocks, 1) * multiple) * multiple or multiple


def offsets(*axes: tuple[int, int] | np.ndarray) -> np.ndarray:
    """The index table of nested loops, outermost first. Each is (count, stride), or its own table."""
    table = np.zeros(1, np.int32)
    for axis in axes:
        steps = np.arange(axis[0]) * axis[1] if isinstance(axis, tuple) else axis
        table = (table[:, None] + steps.astype(np.int32)).ravel()
    return table
