"""Finding the stages that depend only on what a plan never changes, such as packing weights for inference.

They run again only after something else has changed those values.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from netconf.backends.cpu.kernel import Stage
from netconf.plan.ops import Map, Op
from netconf.plan.tensor import Buffer


class Split(NamedTuple):
    constant: list[Stage]
    varying: list[list[Stage]]  # for each operation
    sources: set[Buffer]  # the persistent buffers that the constant stages read
    kept: set[Buffer]  # what they compute for the others


def _buffers(stages: Sequence[Stage]) -> set[Buffer]:
    return {buffer for stage in stages for launch in stage for buffer in launch.buffers}


def split_off_constants(lowered: Sequence[tuple[Op, list[Stage]]], ops: Sequence[Op]) -> Split:
    writers = Counter(buffer for op in ops for buffer in op.writes)
    planned = set(writers).union(*(op.reads for op in ops))  # the rest is scratch, which one stage writes
    settled = {buffer for buffer in planned if buffer.persistent and not writers[buffer]}
    constant: list[Stage] = []
    varying: list[list[Stage]] = []
    for op, stages in lowered:
        varying.append([])
        if (
            isinstance(op, Map)
            and op.reads
            and op.reads <= settled
            and all(writers[b] == 1 and not b.persistent for b in op.writes)
        ):
            settled |= op.writes
            constant += stages
            continue
        for stage in stages:
            used = _buffers([stage])
            if used & settled and planned.isdisjoint(used - settled):
                settled |= used
                constant.append(stage)
            else:
                planned |= used
                varying[-1].append(stage)
    touched = _buffers(constant)
    needed = _buffers([stage for stages in varying for stage in stages]).union(
        *(op.reads for op, _ in lowered if not isinstance(op, Map))
    )
    return Split(
        constant, varying, {b for b in touched if b.persistent}, {b for b in touched & needed if not b.persistent}
    )
