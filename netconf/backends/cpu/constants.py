"""Finding the stages that depend only on what a plan never changes, such as packing weights for inference.

They run again only after something else has changed those values, and plans for other input shapes share their results.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from netconf.backends.cpu.emit.kernel import Argument, Shared, Stage
from netconf.plan.ops import Map, Op
from netconf.plan.tensor import Buffer


class Split(NamedTuple):
    constant: list[Stage]
    varying: list[list[Stage]]  # for each operation
    sources: set[Buffer]  # the persistent buffers that the constant stages read
    kept: dict[Buffer, Hashable]  # what they compute for the others, with a recipe that is equal for equal contents


def _buffers(stages: Sequence[Stage]) -> set[Buffer]:
    return {buffer for stage in stages for launch in stage for buffer in launch.buffers}


def split_off_constants(lowered: Sequence[tuple[Op, list[Stage]]], ops: Sequence[Op]) -> Split:
    """A map is constant as a whole. Of any other operation, so is a stage that only turns constants into scratch."""
    writers = Counter(buffer for op in ops for buffer in op.writes)
    planned = set(writers).union(*(op.reads for op in ops))  # with the scratch that varies, as that is met
    settled = {buffer for buffer in planned if buffer.persistent and not writers[buffer]}  # constant, so far
    constant: list[Stage] = []
    varying: list[list[Stage]] = []
    for op, stages in lowered:
        varying.append([])
        only_writer = all(writers[buffer] == 1 and not buffer.persistent for buffer in op.writes)
        if isinstance(op, Map) and op.reads and op.reads <= settled and only_writer:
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
    recipes = _recipes(constant)
    needed = _buffers([stage for stages in varying for stage in stages]).union(
        *(op.reads for op, _ in lowered if not isinstance(op, Map))
    )
    kept = {buffer: recipe for buffer, recipe in recipes.items() if buffer in needed}
    return Split(constant, varying, {buffer for buffer in _buffers(constant) if buffer.persistent}, kept)


def _recipes(stages: Sequence[Stage]) -> dict[Buffer, Hashable]:
    """For each buffer, the first stage that has it, in terms of the recipes of that stage's other buffers."""
    recipes: dict[Buffer, Hashable] = {}

    def described(argument: Argument) -> Hashable:
        match argument:
            case Shared(buffer) | (Buffer() as buffer):
                return buffer if buffer.persistent else recipes.get(buffer, buffer.size)
            case np.ndarray():
                return argument.tobytes()
        return argument

    for stage in stages:
        launches = [step.launch for work in stage for step in work.steps]
        work = frozenset((i, each.variant, *map(described, each.arguments)) for i, each in enumerate(launches))
        for place, buffer in enumerate(buffer for each in launches for buffer in each.buffers):
            if not buffer.persistent:
                recipes.setdefault(buffer, (work, place))
    return recipes
