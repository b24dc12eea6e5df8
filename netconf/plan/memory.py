"""Placing a plan's buffers in one arena, where those with disjoint lifetimes share memory."""

import bisect
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from netconf.plan.ops import Map, Op
from netconf.plan.tensor import Buffer

ALIGNMENT = 256  # bytes; also the least gap after a buffer, since a vector load may run past its end


class Usage(NamedTuple):
    """The buffers that one stage of a run touches, and which outputs may overwrite which inputs as it goes."""

    buffers: Sequence[Buffer]
    overwrites: Mapping[Buffer, Sequence[Buffer]] = {}


class Placement(NamedTuple):
    offsets: dict[Buffer, int]
    nbytes: int


def padded_size(buffer: Buffer) -> int:
    return -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT + ALIGNMENT


def overwritable(op: Op) -> dict[Buffer, list[Buffer]]:
    """For each output of a map, the inputs that it reads only at the very place that it writes."""
    if not isinstance(op, Map):
        return {}
    return {
        store.buffer: [
            load.value
            for load in op.loads
            if load.args == store.target.args
            and (load.value.size, load.value.dtype) == (store.buffer.size, store.buffer.dtype)
            and load.value not in op.writes
            and len(op.accesses(load.value)) == 1
        ]
        for store in op.stores
        if not store.summed and len(op.accesses(store.buffer)) == 1
    }


class _Arena:
    def __init__(self) -> None:
        self.nbytes = 0
        self._gaps: list[tuple[int, int]] = []  # (start, end), in order

    def take(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        if fitting:
            start, end = min(fitting, key=lambda gap: gap[1] - gap[0])
            self._gaps.remove((start, end))
            if start + size < end:
                bisect.insort(self._gaps, (start + size, end))
            return start
        start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.nbytes else self.nbytes
        self.nbytes = start + size
        return start

    def release(self, start: int, end: int) -> None:
        i = bisect.bisect(self._gaps, (start, end))
        if i < len(self._gaps) and self._gaps[i][0] == end:
            end = self._gaps.pop(i)[1]
        if i and self._gaps[i - 1][1] == start:
            start = self._gaps.pop(i - 1)[0]
        bisect.insort(self._gaps, (start, end))


def place(stages: Sequence[Usage], inputs: set[Buffer], results: set[Buffer]) -> Placement:
    """Inputs last through the whole run, and results from when they are written. Persistent buffers lie elsewhere."""
    last_use = {buffer: i for i, stage in enumerate(stages) for buffer in stage.buffers}
    last_use |= dict.fromkeys(inputs | results, len(stages))
    arena = _Arena()
    offsets = {buffer: arena.take(padded_size(buffer)) for buffer in sorted(inputs, key=padded_size)}
    for i, stage in enumerate(stages):
        used = [buffer for buffer in dict.fromkeys(stage.buffers) if not buffer.persistent]
        ending = [buffer for buffer in used if last_use[buffer] == i]
        for buffer in used:
            if buffer in offsets:
                continue
            if donors := [old for old in stage.overwrites.get(buffer, ()) if old in ending and old in offsets]:
                ending.remove(donors[0])
                offsets[buffer] = offsets[donors[0]]
            else:
                offsets[buffer] = arena.take(padded_size(buffer))
        for buffer in ending:
            arena.release(offsets[buffer], offsets[buffer] + padded_size(buffer))
    return Placement(offsets, arena.nbytes)


def arena_bytes(ops: Sequence[Op], inputs: set[Buffer], results: set[Buffer], in_place: bool = True) -> int:
    """The memory that running `ops` takes, apart from persistent buffers and a back end's own scratch."""
    stages = [Usage(sorted(op.reads | op.writes, key=padded_size), overwritable(op) if in_place else {}) for op in ops]
    return place(stages, inputs, results).nbytes


def persistent_buffers(ops: Sequence[Op]) -> set[Buffer]:
    return {buffer for op in ops for buffer in op.reads | op.writes if buffer.persistent}


def persistent_bytes(ops: Sequence[Op], present: Container[Buffer] = ()) -> int:
    return sum(buffer.nbytes for buffer in persistent_buffers(ops) if buffer not in present)
