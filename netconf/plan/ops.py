"""The operations that a back end implements: maps over index spaces, products, convolutions and host calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from netconf.plan.expr import Expr, Kind, Operand, Term, cast, in_order, walk
from netconf.plan.tensor import Buffer, Tensor
from netconf.plan.window import Window

PARTS = ("forward", "backward", "update")


class Origin(NamedTuple):
    """Who recorded an operation, for timings."""

    layer: str = ""
    part: str = "forward"  # one of PARTS


@dataclass(frozen=True, eq=False)
class Op:
    origin: Origin = field(default=Origin(), kw_only=True)

    @property
    def reads(self) -> frozenset[Buffer]:
        raise NotImplementedError

    @property
    def writes(self) -> frozenset[Buffer]:
        raise NotImplementedError

    @property
    def flops(self) -> int:
        """Multiplications and additions in products and convolutions; the rest is not counted."""
        return 0


class Store(NamedTuple):
    """`target`, a load, takes `value`. A `summed` target takes the sum along the axes that it does not vary with."""

    target: Expr
    value: Expr
    summed: bool = False

    @property
    def buffer(self) -> Buffer:
        return self.target.value

    @property
    def address(self) -> Expr:
        return self.target.args[0]


@dataclass(frozen=True, eq=False)
class Map(Op):
    """At each point of `axes`, in any order: computes the values of all stores, and then stores them.

    No point reads what another writes. All summed stores vary with the same axes.
    """

    axes: tuple[Expr, ...]
    stores: tuple[Store, ...]

    @staticmethod
    def assigning(*pairs: tuple[Operand, Term]) -> Map:
        """The map that gives each target its value."""
        targets = [target.as_expr() for target, _ in pairs]
        stores = tuple(Store(target, cast(value, target.kind)) for target, (_, value) in zip(targets, pairs))
        axes = targets[0].axes
        if any(target.axes != axes or not value.axes <= axes for target, value, _ in stores):
            raise ValueError("a value varies along an axis that its target lacks")
        return Map(in_order(axes), stores)

    @staticmethod
    def summing(target: Operand, value: Term, over: tuple[Expr, ...]) -> Map:
        store = Store(target.as_expr(), cast(value, Kind.FLOAT), summed=any(a.size > 1 for a in over))
        return Map(in_order(store.target.axes | {a for a in over if a.size > 1}), (store,))

    @cached_property
    def loads(self) -> list[Expr]:
        return [node for node in self.nodes if node.op == "load"]

    @cached_property
    def nodes(self) -> list[Expr]:
        """All that is computed at a point, the targets' addresses included."""
        return walk(expr for store in self.stores for expr in (store.value, store.address))

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        return frozenset(load.value for load in self.loads)

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset(store.buffer for store in self.stores)

    def accesses(self, buffer: Buffer) -> set[Expr]:
        """The distinct ways in which the map reads or writes `buffer`."""
        return {node for node in (*self.loads, *(store.target for store in self.stores)) if node.value is buffer}

    def rewritten(self, rewrite: Callable[[Expr], Expr], axes: tuple[Expr, ...]) -> Map:
        stores = tuple(Store(rewrite(target), rewrite(value), summed) for target, value, summed in self.stores)
        return replace(self, axes=axes, stores=stores)


@dataclass(frozen=True, eq=False)
class MatMul(Op):
    """out = a @ b. `out` is row-major; `a` and `b` are each row-major or transposed."""

    out: Tensor
    a: Tensor
    b: Tensor

    @property
    def reads(self) -> frozenset[Buffer]:
        return frozenset((self.a.buffer, self.b.buffer))

    @property
    def writes(self) -> frozenset[Buffer]:
        return frozenset((self.out.buffer,))

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.a.shape[1]


@dataclass(frozen=True, eq=False)
class Convolution(Op):
    """One of the three products that tie y = correlate(x, w) together; `result` names the tensor that it writes.

    For "x" and "w", `y` holds the output's gradient and the result is a gradient too. The tensors are gapless and
    channels-last: x (N, C, ...), w (F, C / groups, ...) and y (N, F, ...).
    """

    result: Literal["y", "x", "w"]
    x: Tensor
    w: Tensor
    y: Tensor
    window: Window

    @property
    def groups(self) -> int:
        return self.x.shape[1] // self.w.shape[1]

    @property
    def reads(self) -> frozenset[Buffer]:
        return frozenset(getattr(self, name).buffer for name in "xwy" if name != self.result)

    @property
    def writes(self) -> frozenset[Buffer]:
        return frozenset((getattr(self, self.result).buffer,))

    @property
    def flops(self) -> int:
        return 2 * self.y.size * math.prod(self.w.shape[1:])


@dataclass(frozen=True, eq=False)
class HostCall(Op):
    """Python code, which takes an array for each of `inputs` and returns one for each of `outputs`."""

    function: Callable[..., Sequence[np.ndarray]]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def reads(self) -> frozenset[Buffer]:
        return frozenset(tensor.buffer for tensor in self.inputs)

    @property
    def writes(self) -> frozenset[Buffer]:
        return frozenset(tensor.buffer for tensor in self.outputs)

    @property
    def buffers(self) -> list[Buffer]:
        return [tensor.buffer for tensor in (*self.inputs, *self.outputs)]
