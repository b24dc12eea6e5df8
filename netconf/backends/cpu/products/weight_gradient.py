"""Lowering the gradient of a convolution's weights, which is a sum over all pixels."""

import itertools
import math
from collections.abc import Iterator

from netconf.backends.cpu.emit.kernel import Stage, ceil_div, offsets
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.maps.tasks import assign
from netconf.backends.cpu.products.convolution import is_depthwise, with_stored_padding
from netconf.backends.cpu.products.product import Product
from netconf.backends.cpu.products.regions import regions
from netconf.backends.cpu.products.stages import add_parts, lower_product
from netconf.backends.cpu.products.tiles import panels_across, tile_cost
from netconf.backends.cpu.winograd import passes as winograd
from netconf.backends.cpu.winograd.tiling import choose_tiling
from netconf.plan.ops import Convolution
from netconf.plan.tensor import Tensor

_TRANSPOSE_COST = 2.0  # of one float, in vector multiplies
_PART_FLOATS, _MOST_PARTS = 2**15, 256  # of the output's gradient, for one part of a depthwise sum


def lower_weight_gradient(target: Target, op: Convolution) -> Iterator[Stage]:
    if is_depthwise(op):
        return _depthwise(target, op)
    if tiling := choose_tiling(target, op):
        return winograd.weight_gradient(target, op, tiling)
    return _direct(target, op)


def _direct(target: Target, op: Convolution) -> Iterator[Stage]:
    """The vectors lie along the patch or along the filters, whichever fills them better."""
    op, padding = with_stored_padding(target, op)
    yield from padding
    x, dy, (kernel, _, _, dilation) = op.x, op.y, op.window
    groups, filters, channels = op.groups, op.w.shape[0] // op.groups, op.w.shape[1]
    ((pixels, patches, _, steps),) = regions(dy, x, op.window, forward=True)
    patch, patch_size = offsets(steps, (channels, 1)), channels * math.prod(kernel)

    run = channels * kernel[-1] if groups == 1 and dilation[-1] == 1 else channels  # a patch's consecutive floats
    along_patch = [
        panel
        for g, i in itertools.product(range(groups), range(0, patch_size, run))
        for panel in panels_across(target, run, g * filters, g * channels + int(patch[i]), g * filters * patch_size + i)
    ]
    along_filters = [
        panel for g in range(groups) for panel in panels_across(target, filters, g * channels, g * filters, g * filters)
    ]
    transposing = _TRANSPOSE_COST * op.w.size / len(patches)
    if tile_cost(target, filters, along_patch) <= tile_cost(target, patch_size, along_filters) + transposing:
        product = Product(
            a=dy.buffer,
            a_rows=offsets((filters, 1)),
            a_depth=pixels,
            b=x.buffer,
            b_depth=patches,
            c=op.w.buffer,
            c_rows=offsets((filters, patch_size)),
            panels=along_patch,
        )
        yield from lower_product(target, product)
    else:
        turned = Tensor.row_major((patch_size, op.w.shape[0]))
        product = Product(
            a=x.buffer,
            a_rows=patch,
            a_depth=patches,
            b=dy.buffer,
            b_depth=pixels,
            c=turned.buffer,
            c_rows=offsets((patch_size, op.w.shape[0])),
            panels=along_filters,
        )
        yield from lower_product(target, product)
        yield from assign(target, op.w.as_matrix(), turned.T)


def _depthwise(target: Target, op: Convolution) -> Iterator[Stage]:
    """Each region adds to the taps that it uses, in parts of its own."""
    channels, turned = op.w.shape[0], Tensor.row_major(op.w.as_matrix().T.shape)
    used = [region for region in regions(op.y, op.x, op.window, forward=True) if len(region.taps)]
    counts = [min(ceil_div(len(each.starts) * channels, _PART_FLOATS), _MOST_PARTS) for each in used]
    partial = Tensor.row_major((max(sum(counts), 1), turned.size))
    panels = [panel._replace(a=panel.c) for panel in panels_across(target, channels)]
    yield from assign(target, partial, 0)
    stage = []
    for (pixels, patches, taps, steps), parts, first in zip(used, counts, itertools.accumulate(counts, initial=0)):
        product = Product(
            a=op.x.buffer,
            a_rows=steps,
            a_depth=patches,
            b=op.y.buffer,
            b_depth=pixels,
            c=partial.buffer,
            c_rows=taps * channels + first * turned.size,
            panels=panels,
            lanewise=True,
        )
        stage += product.launches_in_parts(target, parts, turned.size)
    yield stage
    yield from add_parts(target, turned.buffer, partial)
    yield from assign(target, op.w.as_matrix(), turned.T)
