"""Buffers, and tensors as strided views of them. Neither holds data: a back end does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from netconf.plan.expr import TRUE, Expr, Kind, Operand, Term, axis, linear
from netconf.plan.functions import inside, where

Shape: TypeAlias = tuple[int, ...]
MAX_ELEMENTS = 2**31 - 1  # kernels index with 32 bits

_ELEMENTS = {  # what each reads as, and its bytes
    "float32": (Kind.FLOAT, 4),
    "bfloat16": (Kind.FLOAT, 2),
    "int32": (Kind.INDEX, 4),
    "uint8": (Kind.INDEX, 1),
    "uint32": (Kind.BITS, 4),
}


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory for `size` elements. With `fill`, which gives it its first contents, it outlasts a run of a plan."""

    size: int
    dtype: str = "float32"
    fill: Callable[[np.ndarray], None] | None = None

    @property
    def persistent(self) -> bool:
        return self.fill is not None

    @property
    def itemsize(self) -> int:
        return _ELEMENTS[self.dtype][1]

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def load(self, address: Expr, guard: Expr = TRUE) -> Expr:
        """The element at `address`. Where `guard` fails, nothing is read and the value means nothing."""
        return Expr.make("load", _ELEMENTS[self.dtype][0], (address,) if guard is TRUE else (address, guard), self)


def channels_last(rank: int) -> tuple[int, ...]:
    """The axes of (N, C, ...) in the order that they are stored."""
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], step = step, step * shape[dim]
    return tuple(strides)


@dataclass(frozen=True)
class Tensor(Operand):
    """A view in the job's axis order. In a formula it stands for its element at its own axes."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def new(shape: Sequence[int], dtype: str = "float32", order: Sequence[int] | None = None) -> Tensor:
        """A tensor in a buffer of its own, stored channels-last unless `order` lists its axes, slowest first."""
        shape = tuple(shape)
        strides = dense_strides(shape, channels_last(len(shape)) if order is None else order)
        return Tensor(Buffer(math.prod(shape), dtype), shape, strides)

    @staticmethod
    def row_major(shape: Sequence[int], dtype: str = "float32") -> Tensor:
        return Tensor.new(shape, dtype, range(len(shape)))

    def persistent(self, initial: Callable[[], np.ndarray | float] = lambda: 0) -> Tensor:
        """A tensor laid out like this one that keeps its values between runs. `initial` is called on first use."""

        def fill(memory: np.ndarray) -> None:
            self.view(memory)[...] = initial()

        return replace(self, buffer=replace(self.buffer, fill=fill))

    def twin(self) -> Tensor:
        """The same view of a fresh buffer."""
        return replace(self, buffer=Buffer(self.buffer.size, self.buffer.dtype))

    def view(self, memory: np.ndarray) -> np.ndarray:
        """This tensor as an array, given its buffer's memory."""
        strides = [stride * memory.itemsize for stride in self.strides]
        return np.ndarray(self.shape, memory.dtype, memory, self.offset * memory.itemsize, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def axes(self) -> tuple[Expr, ...]:
        return tuple(axis(position, size) for position, size in enumerate(self.shape))

    def is_stored(self, order: Sequence[int]) -> bool:
        """Whether the elements lie without gaps, their axes in this order."""
        wanted = dense_strides(self.shape, order)
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, wanted))

    def address(self, indices: Sequence[Term]) -> Expr:
        return linear(zip(indices, self.strides, strict=True), self.offset)

    @cached_property
    def _element(self) -> Expr:
        return self[self.axes]

    def as_expr(self) -> Expr:
        return self._element

    def __getitem__(self, indices: Term | tuple[Term, ...]) -> Expr:
        return self.buffer.load(self.address(indices if isinstance(indices, tuple) else (indices,)))

    def get(self, indices: Sequence[Term], outside: float = 0) -> Expr:
        """The element at `indices`, or `outside` where they fall beyond the tensor."""
        guard = inside(indices, self.shape)
        return where(guard, self.buffer.load(self.address(indices), guard), outside)

    def narrow(self, dim: int, start: int, length: int) -> Tensor:
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[dim])

    def pieces(self, dim: int, count: int) -> list[Tensor]:
        length = self.shape[dim] // count
        return [self.narrow(dim, i * length, length) for i in range(count)]

    def split(self, dim: int, parts: int) -> Tensor:
        """Axis `dim` as two: which of `parts` equal parts, and the place within it."""
        length, stride = self.shape[dim] // parts, self.strides[dim]
        shape = (*self.shape[:dim], parts, length, *self.shape[dim + 1 :])
        return replace(self, shape=shape, strides=(*self.strides[:dim], length * stride, *self.strides[dim:]))

    def permute(self, *dims: int) -> Tensor:
        return replace(self, shape=tuple(self.shape[d] for d in dims), strides=tuple(self.strides[d] for d in dims))

    @property
    def T(self) -> Tensor:
        return self.permute(1, 0)

    def recast(self, shape: Sequence[int], order: Sequence[int] | None = None) -> Tensor:
        """The same gapless memory seen with another shape, stored as by `Tensor.new`."""
        return replace(Tensor.new(shape, order=order), buffer=self.buffer, offset=self.offset)

    def as_matrix(self) -> Tensor:
        """One row for each index of the first axis, its elements in stored order."""
        return self.recast((self.shape[0], self.size // self.shape[0]))
