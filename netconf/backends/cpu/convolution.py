"""Lowering the three passes of a convolution to products."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netconf.backends.cpu.depthwise import is_depthwise, lower_depthwise
from netconf.backends.cpu.epilogue import Epilogue
from netconf.backends.cpu.kernel import Stage, offsets
from netconf.backends.cpu.maps import assign
from netconf.backends.cpu.packing import Packed
from netconf.backends.cpu.product import Product, panels_across, tile_cost
from netconf.backends.cpu.target import Target
from netconf.plan.ops import Convolution
from netconf.plan.tensor import Shape, Tensor, dense_strides

_TRANSPOSE_COST = 2.0  # of one float, in vector multiplies


def lower_convolution(target: Target, op: Convolution, epilogue: Epilogue | None) -> Iterator[Stage]:
    if is_depthwise(op):
        return lower_depthwise(target, op)
    if op.result == "w":
        return _weight_gradient(target, op)
    weights, taps = op.w.split(0, op.groups), range(3, op.w.rank + 1)  # (group, filter, channel, *taps)
    if op.result == "y":
        return _correlate(target, op, op.y, op.x, weights.permute(0, *taps, 2, 1), epilogue)
    return _correlate(target, op, op.x, op.y, weights.permute(0, *taps, 1, 2), epilogue)


class _Band(NamedTuple):
    """Positions along one axis that use the same taps. Tap t of position i reads starts[i] + steps[t]."""

    positions: np.ndarray
    starts: np.ndarray
    taps: np.ndarray
    steps: np.ndarray


@functools.lru_cache(256)
def _bands(
    forward: bool, size: int, source_size: int, kernel: int, stride: int, pad: int, dilation: int
) -> list[_Band]:
    position, tap = np.ogrid[:size, :kernel]
    if forward:
        source, remainder = position * stride - pad + tap * dilation, np.zeros(1)
    else:
        source, remainder = np.divmod(position + pad - tap * dilation, stride)
    patterns, band_of = np.unique(
        (remainder == 0) & (source >= 0) & (source < source_size), axis=0, return_inverse=True
    )
    bands = []
    for i, pattern in enumerate(patterns):
        positions, taps = np.flatnonzero(band_of == i), np.flatnonzero(pattern)
        starts = source[positions, pattern.argmax()]
        bands.append(_Band(positions, starts, taps, source[positions[0], taps] - starts[0]))
    return bands


def _correlate(
    target: Target, op: Convolution, out: Tensor, source: Tensor, weights: Tensor, epilogue: Epilogue | None
) -> Iterator[Stage]:
    """The forward pass or the input's gradient: `weights` has the axes (group, *taps, source channel, out channel).

    Each region whose positions use the same taps is a product of its own. So no padding is stored or multiplied, and
    a strided convolution's gradient needs no scattering.
    """
    packed, channels = Packed(target, weights), weights.shape[-2]
    yield from packed.stages()
    panels = packed.panels(a_group_stride=channels)
    tap_strides = [stride * channels * packed.width for stride in _row_major_strides(op.window.kernel)]
    axes = [_bands(op.result == "y", *each) for each in zip(out.shape[2:], source.shape[2:], *op.window)]
    batch, stage = out.shape[0], []
    for region in itertools.product(*axes):
        positions, starts, taps, steps = zip(*region)
        stage += Product(
            c=out.buffer,
            c_rows=offsets((batch, out.strides[0]), *map(np.multiply, positions, out.strides[2:])),
            a=source.buffer,
            a_rows=offsets((batch, source.strides[0]), *map(np.multiply, starts, source.strides[2:])) + source.offset,
            a_depth=offsets(*map(np.multiply, steps, source.strides[2:]), (channels, 1)),
            b=packed.buffer,
            b_depth=offsets(*map(np.multiply, taps, tap_strides), (channels, packed.width)),
            panels=panels,
            epilogue=epilogue,
        ).launches(target)
    yield stage


def _row_major_strides(shape: Shape) -> Shape:
    return dense_strides(shape, range(len(shape)))


def _weight_gradient(target: Target, op: Convolution) -> Iterator[Stage]:
    """A sum over all pixels. The vectors lie along the patch or along the filters, whichever fills them better."""
    x, dy, (kernel, stride, pad, dilation) = op.x, op.y, op.window
    if any(pad):
        x = Tensor.new((*x.shape[:2], *(n + 2 * p for n, p in zip(x.shape[2:], pad))))
        n, c, *place = x.axes
        yield from assign(target, x, op.x.get([n, c, *(i - p for i, p in zip(place, pad))]))

    groups, filters, channels = op.groups, op.w.shape[0] // op.groups, op.w.shape[1]
    patch_size = channels * math.prod(kernel)
    slides = [(n, s * step) for n, s, step in zip(dy.shape[2:], stride, x.strides[2:])]
    patches = offsets((x.shape[0], x.strides[0]), *slides) + x.offset
    pixels = offsets((len(patches), dy.shape[1])) + dy.offset
    patch = offsets(*((k, d * step) for k, d, step in zip(kernel, dilation, x.strides[2:])), (channels, 1))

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
        c_rows, a_rows = offsets((filters, patch_size)), offsets((filters, 1))
        yield from Product(op.w.buffer, c_rows, dy.buffer, a_rows, pixels, x.buffer, patches, along_patch).stages(
            target
        )
    else:
        turned = Tensor.row_major((patch_size, op.w.shape[0]))
        c_rows = offsets((patch_size, op.w.shape[0]))
        yield from Product(turned.buffer, c_rows, x.buffer, patch, patches, dy.buffer, pixels, along_filters).stages(
            target
        )
        yield from assign(target, op.w.as_matrix(), turned.T)
