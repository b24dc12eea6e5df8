"""Joining a product and the map that reads its result, such as a bias and ReLU or an update.

The map then runs on each tile while that is in the nearest cache, and the result itself need not reach memory.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from netconf.plan.expr import ZERO, Expr, linear_form, points, substitution
from netconf.plan.loops import can_merge, stride_along
from netconf.plan.ops import Convolution, Map, MatMul, Op, Store
from netconf.plan.tensor import Buffer, Tensor

_MOST_NODES = 80  # in an epilogue


@dataclass(frozen=True, eq=False)
class Joined(Op):
    """The epilogue's axes are the rows and the columns of the product's result."""

    product: MatMul | Convolution
    epilogue: Map

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        return self.product.reads | (self.epilogue.reads - self.product.writes)

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return self.epilogue.writes


class Joining(NamedTuple):
    ops: list[Op]
    deferred: dict[Buffer, MatMul]  # results that are not stored, but computed again if anyone asks


def result_matrix(op: MatMul | Convolution) -> Tensor:
    """The result, with a row for each pixel."""
    out: Tensor = op.out if isinstance(op, MatMul) else getattr(op, op.result)
    return out.recast((out.size // out.shape[1], out.shape[1]))


def storing(matrix: Tensor) -> Map:
    """The epilogue that only stores the result."""
    return Map(matrix.axes, (Store(matrix.as_expr(), matrix.as_expr()),))


def join_epilogues(ops: Sequence[Op], results: set[Buffer]) -> Joining:
    """A product waits for its first reader, and the two become one operation.

    The result is stored too if anything else wants it, except a gradient that only the caller might ask for.
    """
    readers = Counter(buffer for op in ops for buffer in op.reads)
    writers = Counter(buffer for op in ops for buffer in op.writes)
    last_written = {buffer: i for i, op in enumerate(ops) for buffer in op.writes}
    joined: list[Op | None] = list(ops)
    deferred = {}
    for position, product, reader in _products_and_readers(ops):
        op, out = joined[reader], result_matrix(product)
        if not isinstance(op, Map) or writers[out.buffer] > 1 or not (epilogue := _over_rows_and_columns(op, out)):
            continue
        # Deferring needs the operands as the product saw them, after the run.
        can_defer = op.origin.part == "update" and all(
            not buffer.persistent and last_written.get(buffer, 0) <= position for buffer in product.reads
        )
        if readers[out.buffer] == 1 and out.buffer in results and can_defer and isinstance(product, MatMul):
            deferred[out.buffer] = product
        elif readers[out.buffer] > 1 or out.buffer in results:
            epilogue = replace(epilogue, stores=(*epilogue.stores, *storing(out).stores))
        joined[position], joined[reader] = None, Joined(product, epilogue, origin=product.origin)
    return Joining([op for op in joined if op], deferred)


def _products_and_readers(ops: Sequence[Op]) -> Iterator[tuple[int, MatMul | Convolution, int]]:
    """Each product that can wait for its first reader, with the positions of both.

    Waiting keeps its operands in memory, so it passes other products only if its result is the larger.
    """
    unread: dict[Buffer, tuple[int, MatMul | Convolution]] = {}
    written: dict[Buffer, int] = {}
    last_product = 0
    for i, op in enumerate(ops):
        written |= dict.fromkeys(op.writes, i)
        for position, product in sorted((unread.pop(b) for b in op.reads if b in unread), reverse=True):
            is_large = result_matrix(product).size > sum(buffer.size for buffer in product.reads)
            if (position == last_product or is_large) and all(written.get(b, 0) <= position for b in product.reads):
                yield position, product, i
        if isinstance(op, MatMul) or (isinstance(op, Convolution) and op.result != "w"):
            out, last_product = result_matrix(op), i
            if out.size == out.buffer.size and not out.buffer.persistent:
                unread[out.buffer] = i, op


def _over_rows_and_columns(op: Map, out: Tensor) -> Map | None:
    """`op` with the axes of `out`, if it reads each element once, and all else in rows too."""
    element, *others = op.accesses(out.buffer)
    strides = linear_form(element.args[0])[0]
    if others or len(op.nodes) > _MOST_NODES or strides.keys() != set(op.axes) or points(op.axes) != out.size:
        return None
    if any(node.op == "reduce" for node in op.nodes) or out.shape[1] == 1:
        return None
    # The map's slow axes merge into the row, and its fast ones into the column.
    axes = sorted(op.axes, key=lambda each: -strides[each])
    replacements: dict[Expr, Expr] = {}
    for new, within_row in zip(out.axes, (False, True)):
        run = [each for each in axes if (strides[each] < out.shape[1]) == within_row]
        if points(run) != new.size or not all(can_merge(op, *pair) for pair in itertools.pairwise(run)):
            return None
        replacements |= dict.fromkeys(run, ZERO) | dict.fromkeys(run[-1:], new)
    op = op.rewritten(substitution(replacements), out.axes)
    column = out.axes[1]
    in_rows = all(stride_along(load, column) in (0, 1) for load in op.loads) and all(
        stride_along(store.target, column) == 1 and store.buffer.dtype == "float32" for store in op.stores
    )
    return op if in_rows and op.accesses(out.buffer) == {out.as_expr()} else None
