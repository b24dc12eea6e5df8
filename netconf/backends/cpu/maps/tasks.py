"""Lowering a map: which axis to vectorise, how to divide it into tasks, and how to gather its sums."""

import math
from collections.abc import Iterator
from dataclasses import replace

from netconf.backends.cpu.emit.kernel import Stage, ceil_div, even_block, launch
from netconf.backends.cpu.emit.maths import SLOW_FUNCTIONS
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.maps.listing import UNROLLED_VECTORS, list_map
from netconf.backends.cpu.maps.map_kernel import run_map
from netconf.backends.cpu.maps.transpose import as_transposition
from netconf.plan.expr import PART, Expr, Operand, Term, points
from netconf.plan.functions import sum_over, window_axes
from netconf.plan.loops import as_loops, stride_along
from netconf.plan.memory import overwritable
from netconf.plan.ops import Map, Store
from netconf.plan.tensor import Tensor

_TASK_INSTRUCTIONS = 24_000  # some microseconds
_MOST_PARTS, _LEAST_ADDS = 256, 16  # partial sums for one result, and terms in each


def assign(target: Target, tensor: Operand, value: Term) -> Iterator[Stage]:
    return lower_map(target, Map.assigning((tensor, value)))


def lower_map(target: Target, op: Map) -> Iterator[Stage]:
    op = as_loops(op)
    if transposition := as_transposition(op, target.lanes):
        yield [transposition]
        return
    candidates = [*reversed(op.axes), *(node for node in op.nodes if node.op == "axis" and node not in op.axes)]
    vector = min(candidates, key=lambda axis: _instructions(op, axis, target.lanes), default=None)
    op = replace(op, axes=tuple(sorted(op.axes, key=lambda axis: axis is vector)))
    blocks = _blocks(target, op, vector)
    op, gather = _with_partial_sums(op, vector, blocks, target.lanes)
    listing, arguments = list_map(op, vector, blocks, target.lanes)
    tasks = math.prod(ceil_div(axis.size, block) for axis, block in blocks.items())
    yield [replace(launch(run_map, tasks, *arguments, listing=listing), overwrites=overwritable(op))]
    if gather:
        yield from lower_map(target, gather)


def _instructions(op: Map, vector: Expr | None, lanes: int) -> float:
    """A rough count for the whole map, with `vector` along the lanes."""
    total = 0.0
    for node in (*op.nodes, *(store.target for store in op.stores)):
        if node.op in ("constant", "axis", "linear"):
            continue
        count = float(points(node.axes.union(op.axes, node.args[1:] if node.op == "reduce" else ())))
        if vector is not None and (vector in node.axes or vector in op.axes or vector in node.args):
            count *= ceil_div(vector.size, lanes) / vector.size
            if node.op == "load" and stride_along(node, vector) not in (0, 1):
                count *= 4 * lanes
            if node.op == "reduce" and vector in node.args:
                count += lanes * points(op.axes)
        total += count * (12 if node.op in SLOW_FUNCTIONS else 1)
    return total


def _blocks(target: Target, op: Map, vector: Expr | None) -> dict[Expr, int]:
    """How much of each axis one task takes: all of the inner ones, part of the next, and one index of the rest."""
    lanes, total = target.lanes, _instructions(op, vector, target.lanes)
    room = points(op.axes) * target.task_size(total, _TASK_INSTRUCTIONS) / total
    for store in op.stores:
        if store.summed:
            room = max(room, points(op.axes) / _MOST_PARTS, _LEAST_ADDS * points(store.target.axes))
    blocks = {}
    for each in reversed(op.axes):
        if each is not vector:
            blocks[each] = even_block(each.size, int(room))
        elif each.size > UNROLLED_VECTORS * lanes:
            blocks[each] = even_block(each.size, int(room), lanes)
        room /= each.size
    return blocks


def _with_partial_sums(op: Map, vector: Expr | None, blocks: dict[Expr, int], lanes: int) -> tuple[Map, Map | None]:
    """Points each sum at a row for each task, and gives the map that then adds those rows up."""
    stores, totals = [], []
    for store in op.stores:
        if not store.summed:
            stores.append(store)
            continue
        kept = [a for a in op.axes if a in store.target.axes]
        parts = math.prod(ceil_div(a.size, block) for a, block in blocks.items() if a not in kept)
        width = lanes if vector in op.axes and vector not in kept else 1  # a sum along the lanes keeps them apart
        sizes = [ceil_div(a.size, lanes) * lanes if a is vector else a.size for a in kept]
        partial = Tensor.row_major([parts, *sizes, width])
        stores.append(Store(partial[PART, *kept, 0], store.value, summed=True))
        part, lane = window_axes([parts, width])
        totals.append((store.target, sum_over([part, lane], partial[part, *kept, lane])))
    return replace(op, stores=tuple(stores)), Map.assigning(*totals) if totals else None
