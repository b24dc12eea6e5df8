"""A short pointwise map after a convolution, such as its bias and ReLU, applied while the sums are in registers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from netconf.backends.cpu.depthwise import is_depthwise
from netconf.backends.cpu.kernel import Argument
from netconf.backends.cpu.listing import GIVEN, Listing, list_map
from netconf.backends.cpu.maths import SLOW_FUNCTIONS
from netconf.plan.expr import axis, substitution
from netconf.plan.ops import Convolution, Map, Op
from netconf.plan.tensor import MAX_ELEMENTS, Buffer, Tensor

_MOST_NODES = 16  # the formula is repeated for each vector of a tile
_SLOW = {"reduce", *SLOW_FUNCTIONS}
_ROW, _CHANNEL = axis(0, MAX_ELEMENTS), axis(1, MAX_ELEMENTS)  # a pixel's offset, and the place within it


class Epilogue(NamedTuple):
    listing: Listing
    arguments: list[Argument]


def with_epilogues(ops: Sequence[Op], results: set[Buffer], lanes: int) -> Iterator[tuple[Op, Epilogue | None]]:
    """A convolution that takes in the map after it writes that map's target instead of its own."""
    readers = Counter([*results, *(buffer for op in ops for buffer in op.reads)])
    taken = None
    for op, following in zip(ops, [*ops[1:], None]):
        if op is taken:
            continue
        if isinstance(op, Convolution) and op.result != "w" and not is_depthwise(op) and isinstance(following, Map):
            out: Tensor = getattr(op, op.result)
            if readers[out.buffer] == 1 and _follows_pointwise(following, out):
                taken, final = following, replace(out, buffer=following.stores[0].buffer)
                yield replace(op, **{op.result: final}), _epilogue(following, out, lanes)  # type: ignore[arg-type]
                continue
        yield op, None


def _follows_pointwise(op: Map, out: Tensor) -> bool:
    """Whether `op` makes one new tensor like `out` from it, other such tensors, and values for each channel."""
    store, place = op.stores[0], out.address(out.axes)
    if op.stores[1:] or store.summed or store.address is not place or len(op.nodes) - out.rank > _MOST_NODES:
        return False
    if store.buffer.dtype != "float32" or store.buffer in op.reads or op.accesses(out.buffer) != {out.as_expr()}:
        return False
    addressed = all(load.args in ((place,), out.axes[1:2]) or not load.axes for load in op.loads)
    formulas = [node for node in op.nodes if node.op not in ("load", "axis") and node is not place]
    plain = all(
        node.op not in _SLOW and not any(arg is place or arg.op == "axis" for arg in node.args) for node in formulas
    )
    return addressed and plain


def _epilogue(op: Map, out: Tensor, lanes: int) -> Epilogue:
    place = out.address(out.axes)
    replacements = {out.axes[1]: _CHANNEL} | {place: _ROW + _CHANNEL, out.as_expr(): GIVEN}
    return Epilogue(*list_map(op.rewritten(substitution(replacements), (_ROW, _CHANNEL)), _CHANNEL, {}, lanes))
