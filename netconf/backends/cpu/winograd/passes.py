"""All three passes of a convolution by Winograd's method: transform tiles, multiply plane by plane, transform back.

The transforms mix the values of a tile, so one that is infinite or NaN may make NaN of all that tile's results.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from netconf.backends.cpu.emit.kernel import Chain, Launch, Stage, Step, ceil_div, offsets
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.products.epilogue import storing
from netconf.backends.cpu.products.epilogue_kernel import ending_of
from netconf.backends.cpu.products.packing import Packed
from netconf.backends.cpu.products.product import Product
from netconf.backends.cpu.products.stages import Result, add_parts
from netconf.backends.cpu.products.tile_kernel import Panel
from netconf.backends.cpu.products.tiles import panels_across
from netconf.backends.cpu.winograd.blocks import Blocks, Planes, Runs, choose_blocks, convert, new_planes
from netconf.backends.cpu.winograd.minimal_filters import Matrix, transposed
from netconf.backends.cpu.winograd.tiling import Tiling
from netconf.plan.ops import Convolution
from netconf.plan.tensor import Buffer, Tensor


def _whole(launches: Sequence[Launch]) -> list[Step]:
    """The steps by which each task of a chain runs all the tasks of these launches."""
    return [Step(each, first=0, stride=0, length=each.tasks) for each in launches]


def correlate(target: Target, op: Convolution, tiling: Tiling, packed: Packed, result: Result) -> Iterator[Stage]:
    """The forward pass, or the input's gradient, which is the same with the kernel reversed."""
    source, pad, columns = op.x, op.window.pad, result.matrix.shape[1]
    from_inputs, from_weights, to_outputs = zip(*tiling.filters)
    if op.result == "x":
        source, pad = op.y, tuple(reach - 1 - p for reach, p in zip(op.window.reach, pad))
        from_weights = tuple(tuple(row[::-1] for row in matrix) for matrix in from_weights)
    weights, converting = _weights_in_planes(target, packed, from_weights)
    yield [converting]

    blocks = choose_blocks(target, tiling, op)
    inputs, outputs = tiling.inputs(blocks.tiles, source.shape[2:], pad), tiling.outputs(blocks.tiles)
    rounds = [range(blocks.count)] if blocks.chained else [range(i, i + 1) for i in range(blocks.count)]
    parts = len(rounds[0]) * ceil_div(blocks.size, blocks.tiles_in_a_task(columns))
    ending = ending_of(target, result.epilogue or storing(result.matrix), result.matrix, parts)
    yield from ending.before
    for numbers in rounds:
        x, y = blocks.planes(blocks.size, source.shape[1]), blocks.planes(blocks.size, columns)
        there = blocks.to_planes(numbers, source, inputs, x, from_inputs)
        products = _mixing_channels(blocks, packed, x, weights, y).launches(target)
        back = blocks.to_tiles(numbers, y, outputs, ending, to_outputs)
        if blocks.chained:
            yield [Chain(blocks.count, [*there.steps, *_whole(products), *back.steps])]
        else:
            yield from ([there], products, [back])
    yield from ending.after


def _weights_in_planes(target: Target, packed: Packed, matrices: Sequence[Matrix]) -> tuple[Planes, Launch]:
    """Each plane holds all the panels, one after another."""
    depth, width = packed.depth[-1], packed.width
    starts = offsets(np.array([panel.b for panel in packed.panels()]), (depth, width))
    planes = new_planes(target, math.prod(map(len, matrices)), len(starts) * width // target.lanes, target.lanes)
    taps, out = (
        Runs(packed.buffer, starts, depth * width),
        Runs(planes.buffer, offsets((len(starts), width)), planes.step),
    )
    return planes, convert(target, matrices, width, source=taps, out=out)


def _mixing_channels(blocks: Blocks, packed: Packed, x: Planes, weights: Planes, y: Planes) -> Product:
    """y = x @ weights in each plane, with a row for each tile."""
    depth, width = packed.depth[-1], packed.width
    panels = packed.panels(a_group_stride=depth)
    return Product(
        a=x.buffer,
        a_rows=offsets((blocks.size, x.pitch)),
        a_depth=offsets((depth, 1)),
        b=weights.buffer,
        b_depth=offsets((depth, width)),
        c=y.buffer,
        c_rows=offsets((blocks.size, y.pitch)),
        panels=[
            Panel(plane * x.step + a, plane * weights.step + i * depth * width, plane * y.step + c, used)
            for plane in range(blocks.tiling.planes)
            for i, (a, _, c, used) in enumerate(panels)
        ],
        is_even=True,
    )


def weight_gradient(target: Target, op: Convolution, tiling: Tiling) -> Iterator[Stage]:
    """Sums the products of both sides' tiles in planes, which then become taps. Each chain sums a part."""
    filters, channels, taps = op.w.shape[0], op.w.shape[1], math.prod(op.window.kernel)
    from_inputs, from_weights, to_outputs = zip(*tiling.filters)
    blocks, parts = _blocks_in_parts(target, tiling, op)
    inputs, outputs = tiling.inputs(blocks.tiles, op.x.shape[2:], op.window.pad), tiling.outputs(blocks.tiles)

    x, dy = (blocks.planes(blocks.size, each.shape[1]) for each in (op.x, op.y))
    sums = blocks.planes(filters, channels)
    product = _summing_tiles(blocks, op.groups, x, dy, sums)
    starting, adding = product.launches(target), replace(product, adds=True).launches(target)

    def to_planes(numbers: range) -> list[Launch]:
        return [
            blocks.to_planes(numbers, op.x, inputs, x, from_inputs),
            blocks.to_planes(numbers, op.y, outputs, dy, list(map(transposed, to_outputs))),
        ]

    def to_taps(buffer: Buffer, runs_in_a_task: int = 0) -> Launch:
        source = Runs(sums.buffer, offsets((parts, 0), (filters, sums.pitch)), sums.step)
        out = Runs(buffer, offsets((parts * filters, taps * channels)), channels)
        matrices = list(map(transposed, from_weights))
        return convert(target, matrices, channels, source=source, out=out, runs_in_a_task=runs_in_a_task)

    if not blocks.chained:
        for i in range(blocks.count):
            yield from (to_planes(range(i, i + 1)), adding if i else starting)
        yield [to_taps(op.w.buffer)]
        return
    partial, transforms, steps = Tensor.row_major((parts, op.w.size)), to_planes(range(blocks.count)), []
    for i in range(blocks_in_a_part := blocks.count // parts):
        steps += [Step(each, first=i, stride=blocks_in_a_part, length=1) for each in transforms]
        steps += _whole(adding if i else starting)
    yield [Chain(parts, [*steps, *to_taps(partial.buffer, filters).steps])]
    yield from add_parts(target, op.w.buffer, partial)


def _blocks_in_parts(target: Target, tiling: Tiling, op: Convolution) -> tuple[Blocks, int]:
    """The blocks, and the count of equal parts that they form. Empty blocks fill up the last part."""
    filters, channels = op.w.shape[:2]
    blocks = choose_blocks(target, tiling, op, can_chain=tiling.planes * filters * channels <= 2 * target.cached_floats)
    if not blocks.chained:
        return blocks, 1
    worth_converting = min(ceil_div(2 * channels, blocks.size), blocks.count // target.cores)
    length = max(ceil_div(blocks.count, 4 * target.cores), worth_converting)
    parts = ceil_div(blocks.count, length)
    return replace(blocks, count=parts * length), parts


def _summing_tiles(blocks: Blocks, groups: int, x: Planes, dy: Planes, sums: Planes) -> Product:
    """sums = dy.T @ x in each plane, for each group."""
    filters, channels = dy.columns // groups, sums.columns
    panels = []
    for plane, group in np.ndindex(blocks.tiling.planes, groups):
        a, b = plane * dy.step + group * filters, plane * x.step + group * channels
        panels += panels_across(blocks.target, channels, a, b, c=plane * sums.step + group * filters * sums.pitch)
    return Product(
        a=dy.buffer,
        a_rows=offsets((filters, 1)),
        a_depth=offsets((blocks.size, dy.pitch)),
        b=x.buffer,
        b_depth=offsets((blocks.size, x.pitch)),
        c=sums.buffer,
        c_rows=offsets((filters, sums.pitch)),
        panels=panels,
        is_even=True,
    )
