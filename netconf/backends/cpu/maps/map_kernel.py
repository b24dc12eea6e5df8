"""The kernel of a map: loops over one task's box of the index space, one axis lying along the vector's lanes."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from netconf.backends.cpu.emit import maths
from netconf.backends.cpu.emit.builder import Builder, Variable
from netconf.backends.cpu.emit.values import F32, I1, I32, I64, Pointer, Value
from netconf.backends.cpu.maps.listing import Access, Listing, Node, Slot, Write

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "max": Value.at_least, "min": Value.at_most,
    "lt": operator.lt, "le": operator.le, "eq": Value.equals, "and": operator.and_, "xor": operator.xor,
    "exp": maths.exp, "log": maths.log, "tanh": maths.tanh, "erf": maths.erf,
    "abs": lambda x: x.apply("fabs"), "sqrt": lambda x: x.apply("sqrt"),
    "where": lambda condition, chosen, otherwise: chosen.only(condition, otherwise),
}  # fmt: skip
_ELEMENTS = {"float": F32, "index": I64, "bits": I32, "bool": I1}


def run_map(k: Builder, task: Value, *arguments: Any, listing: Listing) -> None:
    Emitter(k, listing, arguments).emit(task)


def _as_kind(value: Value, kind: str) -> Value:
    return value.to(I32 if kind == "index" and value.lanes > 1 else _ELEMENTS[kind])


@dataclass(frozen=True)
class Scope:
    """What is known at one depth of the loops."""

    values: dict[int, Value]
    first_lane: Value | None = None  # the vector axis's index in lane 0
    mask: Value | None = None  # the lanes in use, unless all are


class Emitter:
    def __init__(self, k: Builder, listing: Listing, arguments: Sequence[Any]) -> None:
        self.k, self.listing, self.nodes, self.arguments = k, listing, listing.nodes, arguments
        self.lanes = k.lanes if any(loop.axis == listing.vector for loop in listing.loops) else 1  # of what is written
        self.box: dict[int, tuple[Value, Value]] = {}

    def resolve(self, number: Any) -> Any:
        return self.arguments[number.position] if isinstance(number, Slot) else number

    def emit(self, task: Value) -> None:
        loops, writes = self.listing.loops, self.listing.writes
        # The summed axes are the slowest digits of a task's number, and together they number its partial sums.
        for loop in reversed([loop for loop in loops if not loop.summed]):
            task = self.take_block(loop.axis, loop.block, task)
        self.part = task
        for loop in reversed([loop for loop in loops if loop.summed]):
            task = self.take_block(loop.axis, loop.block, task)

        outside = self.compute_known(Scope({}), len(self.nodes))
        if sums := [write for write in writes if write.summed]:
            for scope in self.nest([loop.axis for loop in loops if not loop.summed], outside, len(self.nodes)):
                for write in sums:
                    zero = self.k.constant(0, F32).spread(self.lanes)
                    self.pointer(write.access, write.address, scope).store(zero)
        for scope in self.nest([loop.axis for loop in loops], outside, len(self.nodes)):
            for write in writes:
                self.write(write, scope)

    def take_block(self, axis: int, slot: Slot | None, task: Value) -> Value:
        """Reads the task's block of `axis` off the last digit of its number, and returns the other digits."""
        if slot is None:
            return task
        size, block = self.resolve(self.nodes[axis].value), self.resolve(slot)
        count = (size + block - 1) // block
        start = task % count * block
        self.box[axis] = start, (start + block).at_most(size)
        return task // count

    def nest(self, axes: Sequence[int], outer: Scope, before: int) -> Iterator[Scope]:
        """Loops over `axes`. Each of the first `before` nodes is computed as far out as it can be."""
        if not axes:
            yield outer
            return
        for scope in self.loop(axes[0], outer):
            yield from self.nest(axes[1:], self.compute_known(scope, before), before)

    def loop(self, axis: int, outer: Scope) -> Iterator[Scope]:
        start, stop = self.box.get(axis) or (0, self.resolve(self.nodes[axis].value))
        if axis != self.listing.vector:
            for i in self.k.range(start, stop):
                yield replace(outer, values=outer.values | {axis: i})
            return
        for first, mask in self.vectors(start, stop):
            yield Scope(outer.values | {axis: first + self.k.lane_numbers()}, first, mask)

    def vectors(self, start: Value | int, stop: Value | int) -> Iterator[tuple[Value, Value | None]]:
        k = self.k
        if isinstance(stop, int):
            for first in range(0, stop, k.lanes):
                yield k.constant(first), k.first_lanes(stop - first) if stop - first < k.lanes else None
            return
        whole = stop - stop % k.lanes
        for i in k.range(start, whole, k.lanes):
            yield i, None
        if self.listing.ragged:
            with k.when(whole < stop):
                yield whole, k.first_lanes(stop - whole)

    def compute_known(self, scope: Scope, before: int) -> Scope:
        for i, node in enumerate(self.nodes[:before]):
            if i not in scope.values and all(axis in scope.values for axis in node.axes):
                scope.values[i] = self.reduce(i, scope) if node.op == "reduce" else self.compute(node, scope)
        return scope

    def compute(self, node: Node, scope: Scope) -> Value:
        args = [scope.values[arg] for arg in node.args]
        match node.op:
            case "constant" if isinstance(node.value, Slot):
                return _as_kind(self.resolve(node.value), node.kind)
            case "constant":
                return self.k.constant(node.value, _ELEMENTS[node.kind])
            case "part":
                return self.part
            case "linear":
                return self.linear(node, args)
            case "floordiv":
                return args[0] // node.value
            case "shift":
                return args[0] >> node.value
            case "cast":
                return _as_kind(args[0], node.kind)
            case "load":
                return _as_kind(self.load(node, scope), node.kind)
        return _FUNCTIONS[node.op](*args)

    def linear(self, node: Node, atoms: Sequence[Value]) -> Value:
        coefficients, offset = node.value
        terms = sorted((atom * self.resolve(c) for atom, c in zip(atoms, coefficients)), key=lambda term: term.lanes)
        return sum(terms, self.k.index(self.resolve(offset)))

    def address(self, access: Access, address: int, scope: Scope) -> Value:
        """Lane 0's address, or every lane's where they are scattered."""
        node = self.nodes[address]
        if access.scattered or self.listing.vector not in node.axes:
            return scope.values[address]
        assert scope.first_lane
        if node.op == "axis":
            return scope.first_lane
        return self.linear(node, [scope.first_lane if a == self.listing.vector else scope.values[a] for a in node.args])

    def pointer(self, access: Access, address: int, scope: Scope) -> Pointer:
        return self.resolve(access.buffer) + self.address(access, address, scope)

    def lanes_in_use(self, scope: Scope) -> Value:
        return scope.mask or self.k.first_lanes(self.k.lanes)

    def load(self, node: Node, scope: Scope) -> Value:
        buffer, address = self.resolve(node.value.buffer), self.address(node.value, node.args[0], scope)
        guard = scope.values[node.args[1]] if node.args[1:] else None
        if node.value.scattered:
            mask = self.lanes_in_use(scope)
            return buffer.gather(address.only(mask & guard if guard else mask, 0))
        if self.listing.vector not in node.axes:
            return (buffer + (address.only(guard, 0) if guard else address)).load()
        if self.listing.vector not in self.nodes[node.args[0]].axes:  # only the guard varies
            assert guard
            return (buffer + address.only(guard.fold(Value.at_most), 0)).load().spread(self.k.lanes)
        if guard and guard.lanes > 1:
            return (buffer + address).load(self.k.lanes, guard)
        return (buffer + (address.only(guard, 0) if guard else address)).load(self.k.lanes)

    def reduce(self, position: int, outer: Scope) -> Value:
        node = self.nodes[position]
        (body, *axes), (name, neutral) = node.args, node.value
        across_lanes = self.listing.vector in axes
        lanes = self.k.lanes if across_lanes or self.listing.vector in node.axes else 1
        total = Variable(self.k.constant(neutral, _ELEMENTS[node.kind]).spread(lanes))
        # Noting NaNs apart keeps them without lengthening the chain from one term to the next.
        ordered = Variable(self.k.constant(1, I1).spread(lanes)) if name != "add" and node.kind == "float" else None
        for scope in self.nest(sorted(axes, key=lambda axis: axis == self.listing.vector), outer, body + 1):
            value = scope.values[body]
            if across_lanes and scope.mask:
                value = value.only(scope.mask, neutral)
            total.value = _FUNCTIONS[name](total.value, value)
            if ordered:
                ordered.value &= value.equals(value)
        result = total.value.fold(_FUNCTIONS[name]) if across_lanes else total.value
        if ordered:
            result = result.only(ordered.value.fold(operator.and_) if across_lanes else ordered.value, math.nan)
        return _as_kind(result, node.kind)

    def write(self, write: Write, scope: Scope) -> None:
        pointer = self.pointer(write.access, write.address, scope)
        value = scope.values[write.value].spread(self.lanes).to(pointer.element)
        if write.summed:  # partial sums are padded to whole vectors
            pointer.store(pointer.load(value.lanes) + (value.only(scope.mask, 0) if scope.mask else value))
        else:
            pointer.store(value, self.lanes_in_use(scope) if write.access.scattered else scope.mask)
