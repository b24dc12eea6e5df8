"""The kernels that take tiles into Winograd's domain and back, one vector of channels at a time.

There, a tile's values lie in planes that are `step` apart. A task takes `block` items, each a row of its table.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from netconf.backends.cpu.emit.builder import Builder
from netconf.backends.cpu.emit.values import Pointer, Value
from netconf.backends.cpu.maps.listing import Listing
from netconf.backends.cpu.products.epilogue_kernel import Finisher
from netconf.backends.cpu.winograd.minimal_filters import Matrix, apply_along_axes
from netconf.backends.cpu.winograd.tiling import ABSENT


def _items(k: Builder, task: Value, table: Pointer, block: Value, count: Value, fields: int) -> Iterator[list[Value]]:
    for i in k.range(task * block, (task * block + block).at_most(count)):
        yield [table[i * fields + field] for field in range(fields)]


def _size_before(matrices: Sequence[Matrix]) -> int:
    return math.prod(len(matrix[0]) for matrix in matrices)


def _from_planes(k: Builder, first: Pointer, step: Value, matrices: Sequence[Matrix]) -> list[Value]:
    return apply_along_axes(matrices, [(first + step * i).load(k.lanes) for i in range(_size_before(matrices))])


def tiles_to_planes(
    k: Builder, task: Value, table: Pointer, block: Value, count: Value, channels: Value,
    planes: Pointer, step: Value, points: Pointer, image: Pointer, *, matrices: tuple[Matrix, ...], fetched: int,
) -> None:  # fmt: skip
    """An item is a tile's start and pattern, and its place in a plane. Rows of planes are padded to whole vectors."""
    zeros = k.array(k.lanes)
    zeros.store(k.zeros())
    for start, pattern, place, ahead in _items(k, task, table, block, count, 4):
        for c in k.range(0, channels, k.lanes):
            for i in range(fetched):
                (image + ahead * channels + c * fetched + i * k.lanes).prefetch()
            corner, values = image + start * channels + c, []
            for i in range(_size_before(matrices)):
                offset = points[pattern + i]
                values.append((corner + offset).only(offset > ABSENT, zeros).load(k.lanes))
            for i, value in enumerate(apply_along_axes(matrices, values)):
                (planes + place + c + step * i).store(value)


def planes_to_tiles(
    k: Builder, task: Value, table: Pointer, block: Value, count: Value, channels: Value,
    planes: Pointer, step: Value, points: Pointer, *outputs: Any,
    matrices: tuple[Matrix, ...], ragged: bool, epilogue: Listing, fetched: int,
) -> None:  # fmt: skip
    """The items are as above, and the epilogue does the storing."""
    finisher, size = Finisher(k, epilogue, outputs, task), math.prod(map(len, matrices))
    kept = k.array(size * k.lanes)

    def results(start: Value, pattern: Value) -> Iterator[tuple[Value, Value]]:
        for i in k.range(0, k.index(size)):
            with k.when(points[pattern + i] > ABSENT):
                yield start + points[pattern + i], (kept + i * k.lanes).load(k.lanes)

    for start, pattern, place, ahead in _items(k, task, table, block, count, 4):
        for c in k.range(0, channels, k.lanes):
            finisher.prefetch((ahead + i for i in k.range(0, fetched)), [c])
            for i, value in enumerate(_from_planes(k, planes + place + c, step, matrices)):
                (kept + i * k.lanes).store(value)
            finisher.finish(c, k.first_lanes(channels - c) if ragged else None, results(start, pattern))


def convert_planes(
    k: Builder, task: Value, table: Pointer, block: Value, count: Value, length: Value,
    out: Pointer, out_step: Value, source: Pointer, source_step: Value, *, matrices: tuple[Matrix, ...], ragged: bool,
) -> None:  # fmt: skip
    """Between a kernel's taps and planes. An item is where a run of `length` floats starts, in `out` and `source`."""
    for out_start, source_start in _items(k, task, table, block, count, 2):
        for c in k.range(0, length, k.lanes):
            mask = k.first_lanes(length - c) if ragged else None
            for i, value in enumerate(_from_planes(k, source + source_start + c, source_step, matrices)):
                (out + out_start + c + out_step * i).store(value, mask)
