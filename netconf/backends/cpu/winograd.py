"""All three passes of a convolution by Winograd's method: transform tiles, multiply plane by plane, transform back.

Where a block of tiles fits in a core's cache, one task takes it through all of that as a chain. Otherwise the threads
share each step of a larger block.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from netconf.backends.cpu.epilogue import storing
from netconf.backends.cpu.epilogue_kernel import ending_of
from netconf.backends.cpu.kernel import Chain, Launch, Local, Stage, Step, ceil_div, even_block, launch, offsets
from netconf.backends.cpu.minimal_filters import Matrix, transposed
from netconf.backends.cpu.packing import Packed
from netconf.backends.cpu.product import Product, Result, add_parts, panels_across
from netconf.backends.cpu.product_kernel import Panel
from netconf.backends.cpu.target import Target
from netconf.backends.cpu.tiling import Tiles, Tiling
from netconf.backends.cpu.winograd_kernels import convert_planes, planes_to_tiles, tiles_to_planes
from netconf.plan.ops import Convolution
from netconf.plan.tensor import Buffer, Tensor

_TASK_FLOATS = 2**14  # that one task of a transform writes
_SHARED_FLOATS_PER_CORE, _LEAST_SHARED_TILES = 2**16, 72  # in the planes of a block that the threads share
_LEAST_CHAINED_TILES = 24


class _Planes(NamedTuple):
    """Matrices that are `step` apart, with rows that are `pitch` apart."""

    buffer: Buffer
    pitch: int
    step: int


def _planes(target: Target, count: int, rows: int, columns: int, kind: type[Buffer] = Buffer) -> _Planes:
    """Odd numbers of vectors keep rows, and planes, off each other's sets in the cache."""
    vectors = ceil_div(columns, target.lanes)
    vectors |= vectors > len(target.tile_rows)
    step = (rows * vectors | 1) * target.lanes
    return _Planes(kind(count * step), vectors * target.lanes, step)


def _items_in_a_task(target: Target, count: int, floats: int) -> int:
    return even_block(count, target.task_size(count * floats, _TASK_FLOATS) // floats)


@dataclass(frozen=True)
class _Blocks:
    """The tiles in `count` blocks of `size`; the last few tiles may be empty."""

    count: int
    size: int
    chained: bool
    target: Target

    @property
    def scratch(self) -> type[Buffer]:
        return Local if self.chained else Buffer

    @property
    def tiles(self) -> int:
        return self.count * self.size

    def task_size(self, planes: int, channels: int) -> int:
        return self.size if self.chained else _items_in_a_task(self.target, self.size, planes * channels)

    def launch(
        self, kernel: Callable[..., None], numbers: range, tiles: Tiles, channels: int, planes: _Planes,
        *arguments: Any, **options: Any,
    ) -> Launch:  # fmt: skip
        """A transform of the blocks with these numbers. In a chain, each is one task."""
        chosen = slice(numbers.start * self.size, numbers.stop * self.size)
        places = offsets((len(numbers), 0), (self.size, planes.pitch))
        table = np.column_stack([tiles.starts[chosen], tiles.patterns[chosen], places, tiles.ahead[chosen]])
        block = self.task_size(planes.buffer.size // planes.step, channels)
        common = table, block, len(table), channels, planes.buffer, planes.step, tiles.points
        return launch(kernel, ceil_div(len(table), block), *common, *arguments, **options)

    def to_planes(
        self, numbers: range, image: Tensor, tiles: Tiles, planes: _Planes, matrices: Sequence[Matrix]
    ) -> Launch:
        channels = image.shape[1]
        points = np.where(tiles.points < 0, tiles.points, tiles.points * channels + image.offset)
        tiles = tiles._replace(points=points)
        return self.launch(
            tiles_to_planes,
            numbers,
            tiles,
            channels,
            planes,
            image.buffer,
            matrices=tuple(matrices),
            fetched=tiles.fetched,
        )


def _blocks(target: Target, tiling: Tiling, op: Convolution, can_chain: bool = True) -> _Blocks:
    tile_floats = tiling.planes * sum(ceil_div(each.shape[1], target.lanes) for each in (op.x, op.y)) * target.lanes
    columns = op.w.shape[0] // op.groups if op.result == "y" else op.w.shape[1]
    rows = target.even_tile_rows[ceil_div(min(columns, target.widest), target.lanes) - 1]
    size = min(target.cached_floats // 2 // tile_floats, tiling.count // (2 * target.cores))
    size = ceil_div(max(size, _LEAST_CHAINED_TILES), rows) * rows
    chained = can_chain and size * tile_floats <= 2 * target.cached_floats and tiling.count >= target.cores * size
    if not chained:
        size = even_block(tiling.count, max(_SHARED_FLOATS_PER_CORE * target.cores // tile_floats, _LEAST_SHARED_TILES))
    return _Blocks(ceil_div(tiling.count, size), size, chained, target)


def _whole(launches: Sequence[Launch]) -> list[Step]:
    return [Step(each, first=0, stride=0, length=each.tasks) for each in launches]


def _convert(
    target: Target, matrices: Sequence[Matrix], length: int, out: tuple[Buffer, np.ndarray, int],
    source: tuple[Buffer, np.ndarray, int], block: int | None = None,
) -> Launch:  # fmt: skip
    """Each side is a buffer, where each run starts in it, and the step between its planes."""
    table = np.column_stack([out[1], source[1]])
    block = block or _items_in_a_task(target, len(table), length * math.prod(map(len, matrices)))
    arguments = table, block, len(table), length, out[0], out[2], source[0], source[2]
    ragged = length % target.lanes > 0
    return launch(convert_planes, ceil_div(len(table), block), *arguments, matrices=tuple(matrices), ragged=ragged)


def correlate(target: Target, op: Convolution, tiling: Tiling, packed: Packed, result: Result) -> Iterator[Stage]:
    """The forward pass, or the input's gradient, which is the same with the kernel reversed."""
    forward, (reach, pad) = op.result == "y", (op.window.reach, op.window.pad)
    source, columns = op.x if forward else op.y, result.matrix.shape[1]
    from_inputs, from_weights, to_outputs = zip(*tiling.filters)
    if not forward:
        from_weights = tuple(tuple(row[::-1] for row in matrix) for matrix in from_weights)
        pad = tuple(r - 1 - p for r, p in zip(reach, pad))

    depth, width, panels = packed.depth[-1], packed.width, packed.panels(a_group_stride=packed.depth[-1])
    weights = _planes(target, tiling.planes, len(panels) * depth * width // target.lanes, target.lanes)
    taps = packed.buffer, offsets(np.array([panel.b for panel in panels]), (depth, width)), depth * width
    yield [_convert(target, from_weights, width, (weights.buffer, offsets((len(taps[1]), width)), weights.step), taps)]

    blocks = _blocks(target, tiling, op)
    inputs, outputs = tiling.inputs(blocks.tiles, source.shape[2:], pad), tiling.outputs(blocks.tiles)
    rounds = [range(blocks.count)] if blocks.chained else [range(i, i + 1) for i in range(blocks.count)]
    parts = blocks.count if blocks.chained else ceil_div(blocks.size, blocks.task_size(tiling.planes, columns))
    ending = ending_of(target, result.epilogue or storing(result.matrix), result.matrix, parts)
    yield from ending.before
    for numbers in rounds:
        x, y = (_planes(target, tiling.planes, blocks.size, n, blocks.scratch) for n in (source.shape[1], columns))
        products = Product(
            y.buffer, offsets((blocks.size, y.pitch)), x.buffer, offsets((blocks.size, x.pitch)), offsets((depth, 1)),
            weights.buffer, offsets((depth, width)),
            [
                Panel(plane * x.step + a, plane * weights.step + i * depth * width, plane * y.step + c, used)
                for plane in range(tiling.planes)
                for i, (a, _, c, used) in enumerate(panels)
            ],
            is_even=True,
        ).launches(target)  # fmt: skip
        there = blocks.to_planes(numbers, source, inputs, x, from_inputs)
        options = {
            "matrices": to_outputs,
            "ragged": columns % target.lanes > 0,
            "epilogue": ending.listing,
            "fetched": outputs.fetched,
        }
        back = blocks.launch(planes_to_tiles, numbers, outputs, columns, y, *ending.arguments, **options)
        if blocks.chained:
            yield [Chain(blocks.count, [*there.steps, *_whole(products), *back.steps])]
        else:
            yield from ([there], products, [back])
    yield from ending.after


def weight_gradient(target: Target, op: Convolution, tiling: Tiling) -> Iterator[Stage]:
    """Sums the products of both sides' tiles in planes, which then become taps. Each chain sums a part."""
    filters, channels, taps = op.w.shape[0], op.w.shape[1], math.prod(op.window.kernel)
    from_inputs, from_weights, to_outputs = zip(*tiling.filters)
    blocks = _blocks(target, tiling, op, can_chain=tiling.planes * filters * channels <= 2 * target.cached_floats)
    length = ceil_div(blocks.count, 4 * target.cores) if blocks.chained else blocks.count
    length = max(length, min(ceil_div(2 * channels, blocks.size), blocks.count // target.cores))
    parts = ceil_div(blocks.count, length)
    blocks = replace(blocks, count=parts * length)
    inputs, outputs = tiling.inputs(blocks.tiles, op.x.shape[2:], op.window.pad), tiling.outputs(blocks.tiles)

    x, dy = (_planes(target, tiling.planes, blocks.size, each.shape[1], blocks.scratch) for each in (op.x, op.y))
    sums, rows = _planes(target, tiling.planes, filters, channels, blocks.scratch), filters // op.groups
    product = Product(
        sums.buffer, offsets((rows, sums.pitch)), dy.buffer, offsets((rows, 1)), offsets((blocks.size, dy.pitch)),
        x.buffer, offsets((blocks.size, x.pitch)),
        [
            panel
            for plane, g in np.ndindex(tiling.planes, op.groups)
            for panel in panels_across(
                target, channels, plane * dy.step + g * rows, plane * x.step + g * channels,
                plane * sums.step + g * rows * sums.pitch,
            )
        ],
        is_even=True,
    )  # fmt: skip
    starting, adding = product.launches(target), replace(product, adds=True).launches(target)

    def to_planes(numbers: range) -> list[Launch]:
        return [
            blocks.to_planes(numbers, op.x, inputs, x, from_inputs),
            blocks.to_planes(numbers, op.y, outputs, dy, list(map(transposed, to_outputs))),
        ]

    def to_taps(out: Buffer, block: int | None) -> Launch:
        source = sums.buffer, offsets((parts, 0), (filters, sums.pitch)), sums.step
        starts = offsets((parts * filters, taps * channels))
        return _convert(target, list(map(transposed, from_weights)), channels, (out, starts, channels), source, block)

    if not blocks.chained:
        for i in range(blocks.count):
            yield from (to_planes(range(i, i + 1)), adding if i else starting)
        yield [to_taps(op.w.buffer, None)]
        return
    partial, transforms, steps = Tensor.row_major((parts, op.w.size)), to_planes(range(blocks.count)), []
    for i in range(length):
        steps += [*(Step(each, i, length, 1) for each in transforms), *_whole(adding if i else starting)]
    yield [Chain(parts, [*steps, *to_taps(partial.buffer, filters).steps])]
    yield from add_parts(target, op.w.buffer, partial)
