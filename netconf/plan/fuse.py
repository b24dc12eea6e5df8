"""Fusing maps over the same index space, so that values pass between them in registers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from netconf.plan.expr import PART, substitution, walk
from netconf.plan.ops import Map, Op, Store
from netconf.plan.prune import prune
from netconf.plan.recompute import recompute
from netconf.plan.tensor import Buffer

_LOOK_BACK = 24  # operations that a map may move ahead of; keeps the pass linear
_MAX_NODES = 250  # past this a kernel runs out of registers and is slow to compile


def optimise(ops: Iterable[Op], results: set[Buffer]) -> list[Op]:
    """The operations as the fast back ends run them."""
    return prune(list(recompute(prune(fuse(prune(list(ops), results)), results))), results)


def fuse(ops: Sequence[Op]) -> list[Op]:
    fused: list[Op] = []
    for op in ops:
        if not (isinstance(op, Map) and _join_earlier(fused, op)):
            fused.append(op)
    return fused


def depends(later: Op, earlier: Op) -> bool:
    return bool(later.reads & earlier.writes or later.writes & earlier.reads or later.writes & earlier.writes)


def _join_earlier(ops: list[Op], later: Map) -> bool:
    for i in reversed(range(max(len(ops) - _LOOK_BACK, 0), len(ops))):
        earlier = ops[i]
        if isinstance(earlier, Map) and _worth_joining(earlier, later) and _can_join(earlier, later):
            ops[i] = _join(earlier, later)
            return True
        if depends(later, earlier):
            break
    return False


def _worth_joining(earlier: Map, later: Map) -> bool:
    """Whether a pass over memory is saved."""
    if (earlier.origin.part == "update") != (later.origin.part == "update"):
        return False  # the updates stay together, for a GPU to run as one kernel
    if earlier.axes != later.axes or len(earlier.nodes) + len(later.nodes) > _MAX_NODES:
        return False
    if any(store.summed and PART in walk([store.address]) for op in (earlier, later) for store in op.stores):
        return False  # a back end has already divided it among threads
    touched = {*earlier.loads, *(store.target for store in earlier.stores)}
    return any(load in touched and len(load.axes) >= len(later.axes) for load in later.loads)


def _can_join(earlier: Map, later: Map) -> bool:
    sums = [store for store in (*earlier.stores, *later.stores) if store.summed]
    if len({store.target.axes for store in sums}) > 1:
        return False
    shared = (earlier.writes & (later.reads | later.writes)) | (later.writes & earlier.reads)
    if any(store.buffer in shared for store in sums):
        return False
    if any(node.op == "load" and node.value in shared for node in walk(store.address for store in later.stores)):
        return False
    return all(len(earlier.accesses(buffer) | later.accesses(buffer)) == 1 for buffer in shared)


def _join(earlier: Map, later: Map) -> Map:
    forward = substitution({store.target: store.value for store in earlier.stores})
    stores = {store.target: store for store in earlier.stores}
    stores |= {target: Store(target, forward(value), summed) for target, value, summed in later.stores}
    return replace(earlier, stores=tuple(stores.values()))
