"""An epilogue inside the kernel that computes its product's result."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from netconf.backends.cpu.emit.builder import Builder, Variable
from netconf.backends.cpu.emit.kernel import Argument, Stage, ceil_div
from netconf.backends.cpu.emit.maths import SLOW_FUNCTIONS
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.emit.values import Value
from netconf.backends.cpu.maps.listing import GIVEN, Listing, list_map
from netconf.backends.cpu.maps.map_kernel import Emitter, Scope
from netconf.backends.cpu.maps.tasks import assign, lower_map
from netconf.plan.expr import PART, Expr, axis, substitution
from netconf.plan.functions import sum_over, window_axes
from netconf.plan.ops import Map, Store
from netconf.plan.tensor import MAX_ELEMENTS, Tensor

_SHORT = 24  # nodes
_ROW, _COLUMN = axis(0, MAX_ELEMENTS), axis(1, MAX_ELEMENTS)  # so that one kernel serves all sizes


class Ending(NamedTuple):
    """What a kernel needs to run an epilogue, and the stages that clear and gather its partial sums."""

    listing: Listing
    arguments: list[Argument]
    before: list[Stage]
    after: list[Stage]
    is_short: bool  # it needs few registers, and running it twice on a row does no harm


def ending_of(target: Target, epilogue: Map, result: Tensor, parts: int) -> Ending:
    """Tasks that have the same columns add to different `parts` of a sum."""
    row, column = result.axes
    epilogue = _with_factors_joined(epilogue, row)
    sums = [store for store in epilogue.stores if store.summed]
    partial = Tensor.row_major((parts, len(sums), ceil_div(column.size, target.lanes) * target.lanes))
    rewrite = substitution({result.as_expr(): GIVEN, row: _ROW, column: _COLUMN})
    place = substitution({row: _ROW, column: _COLUMN})
    stores = [Store(place(each.target), rewrite(each.value)) for each in epilogue.stores if not each.summed]
    stores += [Store(partial[PART, i, _COLUMN], rewrite(each.value), summed=True) for i, each in enumerate(sums)]
    listing, arguments = list_map(replace(epilogue, axes=(_ROW, _COLUMN), stores=tuple(stores)), _COLUMN, {}, 1)
    if not sums:
        is_simple = all(node.op not in SLOW_FUNCTIONS for node in epilogue.nodes) and float not in map(type, arguments)
        is_repeatable = epilogue.writes.isdisjoint(epilogue.reads - {result.buffer})
        return Ending(listing, arguments, [], [], is_simple and is_repeatable and len(epilogue.nodes) <= _SHORT)
    every = window_axes([parts])
    totals = Map.assigning(*((each.target, sum_over(every, partial[*every, i, column])) for i, each in enumerate(sums)))
    return Ending(listing, arguments, list(assign(target, partial, 0)), list(lower_map(target, totals)), False)


def _with_factors_joined(epilogue: Map, row: Expr) -> Map:
    """(x a) b becomes x (a b) where all rows share a and b, as when a scale follows a normalisation."""
    joined = {}
    for node in epilogue.nodes:
        if node.op == "mul" and node.args[0].op == "mul":
            (x, a), b = node.args[0].args, node.args[1]
            if row in x.axes and row not in a.axes | b.axes:
                joined[node] = x * (a * b)
    return epilogue.rewritten(substitution(joined), epilogue.axes)


class Finisher:
    """Emits an epilogue for one vector of columns at a time."""

    def __init__(self, k: Builder, listing: Listing, arguments: Sequence[Any], part: Value) -> None:
        self._k, self._listing, self._emitter = k, listing, Emitter(k, listing, arguments)
        self._emitter.part = part
        self._row, self._column = (loop.axis for loop in listing.loops)
        self._given = [i for i, node in enumerate(listing.nodes) if node.op == "given"]
        self.row_loads = [node for node in listing.nodes if node.op == "load" and len(node.axes) == 2]

    def _scope(self, row: Value, column: Value, given: Value, mask: Value | None) -> Scope:
        known = {self._row: row, self._column: column + self._k.lane_numbers()} | dict.fromkeys(self._given, given)
        return self._emitter.compute_known(Scope(known, column, mask), len(self._listing.nodes))

    def prefetch(self, rows: Iterable[Value], columns: Sequence[Value]) -> None:
        """Asks for what it will read of this loop's rows, so that it arrives while the kernel multiplies."""
        streams = {(node.value, node.args[0]) for node in self.row_loads}
        streams |= {(write.access, write.address) for write in self._listing.writes if not write.summed}
        for row in rows if streams else ():
            for column in columns:
                scope = self._scope(row, column, self._k.zeros(), None)  # LLVM drops all but the addresses
                for access, address in sorted(streams):
                    self._emitter.pointer(access, address, scope).prefetch()

    def finish(self, column: Value, mask: Value | None, results: Iterable[tuple[Value, Value]]) -> None:
        """`results` is a loop that gives each row's number and its vector."""
        writes = self._listing.writes
        totals = {write: Variable(self._k.zeros()) for write in writes if write.summed}
        for row, given in results:
            scope = self._scope(row, column, given, mask)
            for write in writes:
                if write.summed:
                    totals[write].value += scope.values[write.value]
                else:
                    self._emitter.write(write, scope)
        for write, total in totals.items():
            scope = self._scope(self._k.index(0), column, self._k.zeros(), mask)
            pointer = self._emitter.pointer(write.access, write.address, scope)
            pointer.store(pointer.load(self._k.lanes) + total.value, mask)
