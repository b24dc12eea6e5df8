"""Dropping what nothing wanted depends on: this is how unneeded gradients and blobs go."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from netconf.plan.ops import Map, Op
from netconf.plan.tensor import Buffer


def prune(ops: Sequence[Op], results: Iterable[Buffer]) -> list[Op]:
    wanted, kept = set(results), []
    for op in reversed(ops):
        useful = {buffer for buffer in op.writes if buffer in wanted or buffer.persistent}
        if not useful:
            continue
        if isinstance(op, Map) and useful != op.writes:
            op = replace(op, stores=tuple(store for store in op.stores if store.buffer in useful))
        wanted |= op.reads
        kept.append(op)
    return kept[::-1]


def inputs_of(ops: Sequence[Op], results: Iterable[Buffer]) -> set[Buffer]:
    """The buffers that have to be fed before a run: used, but neither computed nor persistent."""
    used = set(results).union(*(op.reads for op in ops))
    return {buffer for buffer in used.difference(*(op.writes for op in ops)) if not buffer.persistent}
