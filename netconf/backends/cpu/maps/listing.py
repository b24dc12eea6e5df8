"""A map as plain data, with its buffers and most of its numbers taken out as arguments.

Maps that differ only in sizes and constants give equal listings, and so share one compiled kernel.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from netconf.backends.cpu.emit.kernel import Argument, Shared
from netconf.plan.expr import Expr, Kind
from netconf.plan.functions import neutral
from netconf.plan.loops import stride_along
from netconf.plan.memory import overwritable
from netconf.plan.ops import Map
from netconf.plan.tensor import Buffer

GIVEN = Expr.make("given", Kind.FLOAT)  # a value that another kernel has in a register
UNROLLED_VECTORS = 4
_UNROLLED_WINDOW = 7
_FIXED_NUMBERS = (0, 1, -1, 2, math.inf, -math.inf)


class Slot(NamedTuple):
    """The position of an argument."""

    position: int


class Node(NamedTuple):
    """An expression whose arguments and axes are positions in the listing."""

    op: str
    kind: str
    args: tuple[int, ...]
    axes: tuple[int, ...]
    value: Any


class Access(NamedTuple):
    buffer: Slot
    scattered: bool  # the lanes' addresses are neither the same nor consecutive


class Write(NamedTuple):
    access: Access
    address: int
    value: int
    summed: bool


class Loop(NamedTuple):
    axis: int
    block: Slot | None  # a task's share of the axis, unless that is all of it
    summed: bool


class Listing(NamedTuple):
    nodes: tuple[Node, ...]
    loops: tuple[Loop, ...]
    writes: tuple[Write, ...]
    vector: int | None  # the axis that lies along the lanes
    ragged: bool  # whether its last vector is partly empty


def list_map(op: Map, vector: Expr | None, blocks: Mapping[Expr, int], lanes: int) -> tuple[Listing, list[Argument]]:
    arguments: list[Argument] = []
    buffers: dict[Buffer, Slot] = {}
    shared = {buffer for new, old in overwritable(op).items() if old for buffer in (new, *old)}
    positions = {node: i for i, node in enumerate(dict.fromkeys([*op.axes, *op.nodes]))}

    def slot(argument: Argument) -> Slot:
        arguments.append(argument)
        return Slot(len(arguments) - 1)

    def number(value: float) -> Slot | float:
        return value if value in _FIXED_NUMBERS else slot(value)

    def access(load: Expr) -> Access:
        if load.value not in buffers:
            buffers[load.value] = slot(Shared(load.value) if load.value in shared else load.value)
        return Access(buffers[load.value], vector is not None and stride_along(load, vector) not in (0, 1))

    def value_of(node: Expr) -> Any:
        match node.op:
            case "constant":
                return number(node.value)
            case "axis":
                longest = UNROLLED_VECTORS * lanes if node is vector else _UNROLLED_WINDOW
                return slot(node.size) if node in blocks or node.size > longest else node.size
            case "linear":
                return tuple(map(number, node.value[0])), number(node.value[1])
            case "load":
                return access(node)
            case "reduce":
                return node.value, neutral(node)
        return node.value

    nodes = []
    for node in positions:
        args, axes = tuple(positions[a] for a in node.args), tuple(sorted(positions[a] for a in node.axes))
        nodes.append(Node(node.op, str(node.kind), args, axes, value_of(node)))
    writes = [Write(access(s.target), positions[s.address], positions[s.value], s.summed) for s in op.stores]
    kept = next((store.target.axes for store in op.stores if store.summed), frozenset(op.axes))
    loops = [Loop(positions[a], slot(blocks[a]) if a in blocks else None, a not in kept) for a in op.axes]
    along_lanes, ragged = (None, False) if vector is None else (positions[vector], vector.size % lanes > 0)
    return Listing(tuple(nodes), tuple(loops), tuple(writes), along_lanes, ragged), arguments
