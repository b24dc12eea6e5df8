"""Lowering a convolution's forward pass, and the gradient of its input, to products."""

import math
from collections.abc import Iterator
from dataclasses import replace

from netconf.backends.cpu.emit.kernel import Stage, offsets
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.maps.tasks import assign
from netconf.backends.cpu.products.packing import Packed
from netconf.backends.cpu.products.product import Product
from netconf.backends.cpu.products.regions import regions
from netconf.backends.cpu.products.stages import Result, lower_products
from netconf.backends.cpu.winograd import passes as winograd
from netconf.backends.cpu.winograd.tiling import choose_tiling
from netconf.plan.ops import Convolution
from netconf.plan.tensor import Tensor

_LEAST_BORDER_PIXELS = 32  # in each side's region, which reads all the weights again


def is_depthwise(op: Convolution) -> bool:
    return op.groups == op.w.shape[0] == op.x.shape[1] > 1


def with_stored_padding(target: Target, op: Convolution) -> tuple[Convolution, list[Stage]]:
    """The same convolution of a padded copy of the input, and the stages that make it."""
    pad = op.window.pad
    if not any(pad):
        return op, []
    x = Tensor.new((*op.x.shape[:2], *(n + 2 * p for n, p in zip(op.x.shape[2:], pad))))
    n, c, *place = x.axes
    stages = list(assign(target, x, op.x.get([n, c, *(i - p for i, p in zip(place, pad))])))
    return replace(op, x=x, window=op.window._replace(pad=(0,) * len(pad))), stages


def lower_convolution(target: Target, op: Convolution, result: Result) -> Iterator[Stage]:
    """Each region is a product of its own, so a strided convolution's gradient needs no scattering."""
    forward, lanewise = op.result == "y", is_depthwise(op)
    weights, taps = op.w.split(0, 1 if lanewise else op.groups), range(3, op.w.rank + 1)
    # From (group, filter, channel, *taps) to (group, *taps, source channel, result channel):
    packed = Packed(target, weights.permute(0, *taps, *((2, 1) if forward or lanewise else (1, 2))))
    yield from packed.stages()
    if tiling := choose_tiling(target, op):
        yield from winograd.correlate(target, op, tiling, packed, result)
        return
    if forward and not lanewise and op.y.shape[0] * math.prod(op.y.shape[3:]) < _LEAST_BORDER_PIXELS and op.y.rank > 3:
        op, padding = with_stored_padding(target, op)
        yield from padding

    out, source = (op.y, op.x) if forward else (op.x, op.y)
    channels, width = packed.depth[-1], packed.width
    panels = [each._replace(a=each.c) if lanewise else each for each in packed.panels(a_group_stride=channels)]
    products = [
        Product(
            a=source.buffer,
            a_rows=region.starts,
            a_depth=offsets(region.steps, (channels, 1)),
            b=packed.buffer,
            b_depth=offsets(region.taps * channels * width, (channels, width)),
            c=out.buffer,
            c_rows=region.positions,
            panels=panels,
            lanewise=lanewise,
        )
        for region in regions(out, source, op.window, forward)
    ]
    yield from lower_products(target, products, result)
