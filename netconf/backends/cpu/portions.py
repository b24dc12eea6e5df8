"""Taking a batch through the first layers a few samples at a time, so that their large blobs stay in cache.

It applies where nothing later needs those blobs, which is inference.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from netconf.backends.cpu.emit.target import Target
from netconf.plan.expr import ZERO, Expr, axis, linear_form, substitution
from netconf.plan.ops import Convolution, Map, Op
from netconf.plan.tensor import Buffer

_FLOATS_PER_CORE = 2**19  # that an operation may touch, and still find in the shared cache
_LEAST_PIXELS = 700  # in a portion, for which a convolution reads all its weights
_WRITTEN_PER_COPIED = 5  # at least: floats that stay within a portion, for each that is copied out


@dataclass(frozen=True, eq=False)
class InPortions(Op):
    """Runs `ops` `count` times. Each of their inputs and outputs stands for a portion of a whole buffer, or for all."""

    ops: list[Op]
    count: int
    inputs: dict[Buffer, Buffer]
    outputs: dict[Buffer, Buffer]

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        return frozenset(self.inputs.values())

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset(self.outputs.values())


def in_portions(ops: list[Op], results: set[Buffer], target: Target) -> list[Op]:
    """The same operations, with the first few as one `InPortions` if that pays."""
    batch = next((op.x.shape[0] for op in ops if isinstance(op, Convolution)), 1)
    separable, sampled = _separable_start(ops, batch)
    size, end = _size_and_end(separable, sampled, batch, room=_FLOATS_PER_CORE * target.cores)
    run, rest = ops[:end], ops[end:]
    written = set().union(*(op.writes for op in run))
    leaving = written & results.union(*(op.reads | op.writes for op in rest))
    if size == batch or _WRITTEN_PER_COPIED * _floats(leaving) >= _floats(written):
        return ops
    entering = {buffer for op in run for buffer in op.reads - written if buffer in sampled or not buffer.persistent}
    inner = {buffer: Buffer(buffer.size // batch * size, buffer.dtype) for buffer in sampled}
    inputs, outputs = ({inner.get(buffer, buffer): buffer for buffer in each} for each in (entering, leaving))
    body = [_portion_of(op, batch, size, inner) for op in run]
    return [InPortions(body, batch // size, inputs, outputs, origin=run[0].origin), *rest]


def _floats(buffers: Iterable[Buffer]) -> int:
    return sum(buffer.size for buffer in buffers)


def _size_and_end(ops: Sequence[Op], sampled: set[Buffer], batch: int, room: int) -> tuple[int, int]:
    """The samples in a portion, and how many of `ops` take portions: up to the last that needs it, and its maps."""
    touched = [_floats(sampled & (op.reads | op.writes)) for op in ops]
    most = max(batch * room // max([*touched, 1]), 1)
    size = next(n for n in range(min(most, batch), 0, -1) if batch % n == 0)
    end = 0
    for i, op in enumerate(ops):
        if isinstance(op, Convolution) and op.y.size // op.y.shape[1] // batch * size < _LEAST_PIXELS:
            break
        if touched[i] > room or (end == i > 0 and isinstance(op, Map)):
            end = i + 1
    return size, end


def _separable_start(ops: Sequence[Op], batch: int) -> tuple[list[Op], set[Buffer]]:
    """The first operations, as far as they keep samples apart, and the buffers that hold a row for each sample."""
    run: list[Op] = []
    sampled: set[Buffer] = set()
    common: set[Buffer] = set()  # the same for all samples
    for op in ops if batch > 1 else ():
        rows = _rows_in(op, batch)
        if rows is None or any(buffer.persistent for buffer in op.writes):
            break
        others = (op.reads | op.writes) - rows
        if rows & common or others & sampled or (rows and not op.writes <= rows):
            break
        sampled, common = sampled | rows, common | others
        run.append(op)
    return run, sampled


def _rows_in(op: Op, batch: int) -> set[Buffer] | None:
    """The buffers of which each sample uses only its own row. None if the operation mixes samples."""
    if isinstance(op, Convolution):
        whole = all(each.shape[0] == batch and each.size == each.buffer.size for each in (op.x, op.y))
        return {op.x.buffer, op.y.buffer} if whole and op.result != "w" else None
    if not isinstance(op, Map):
        return None
    return _rows_in_map(op, n) if (n := axis(0, batch)) in op.axes else set()


def _rows_in_map(op: Map, n: Expr) -> set[Buffer] | None:
    """The sample's number `n` may only choose rows. A portion counts from 0, which would change a random draw, say."""
    accesses = [*op.loads, *(store.target for store in op.stores)]
    by_row = {each for each in accesses if linear_form(each.args[0])[0].get(n, 0) * n.size == each.value.size}
    rows, addresses = {each.value for each in by_row}, {each.args[0] for each in by_row}
    if any(store.summed or store.target not in by_row for store in op.stores):
        return None
    if any(each.value in rows and each not in by_row for each in accesses):
        return None
    used_otherwise = {store.value for store in op.stores}
    for node in op.nodes:
        if node not in addresses:
            used_otherwise.update(node.args[1:] if node in by_row else node.args)
    return rows if used_otherwise.isdisjoint({n, *addresses}) else None


def _portion_of(op: Op, batch: int, size: int, inner: dict[Buffer, Buffer]) -> Op:
    """`op` for `size` samples, on the `inner` buffers."""
    if isinstance(op, Convolution):
        x, y = (replace(each.narrow(0, 0, size), buffer=inner[each.buffer]) for each in (op.x, op.y))
        return replace(op, x=x, y=y)
    assert isinstance(op, Map)
    whole, portion = axis(0, batch), axis(0, size)
    if whole not in op.axes:
        return op
    replacements: dict[Expr, Expr] = {whole: portion if size > 1 else ZERO}
    for access in (*op.loads, *(store.target for store in op.stores)):
        if access.value in inner:
            replacements[access] = inner[access.value].load(*map(substitution(replacements), access.args))
    axes = tuple(portion if each is whole else each for each in op.axes if each is not whole or size > 1)
    return op.rewritten(substitution(replacements), axes)
