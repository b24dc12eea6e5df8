"""Reading a window's geometry from the settings of a convolution or a pooling layer."""

import math
from typing import Any

from netconf.layers.layer import Layer
from netconf.plan.tensor import Shape
from netconf.plan.window import Window

_SPATIAL_SHAPES = "(N, C, W), (N, C, H, W) or (N, C, D, H, W)"


def expect_spatial_source(layer: Layer) -> None:
    layer.expect_rank(3, 5, _SPATIAL_SHAPES)


def split_at_axis(layer: Layer) -> tuple[Shape, Shape]:
    """The source's shape before the axis that the settings name, and from it on."""
    shape, dim = layer.x.shape, layer.conf.axis
    if abs(dim) > len(shape):
        raise layer.conf.error(f"expected an axis of the shape {shape}, found {dim}", "axis")
    return shape[:dim], shape[dim:]


def split_at_channels(layer: Layer) -> tuple[Shape, Shape]:
    """The batch's shape, and a sample's: (C, ...), with one to three spatial axes."""
    if layer.conf.axis == 1:
        expect_spatial_source(layer)
    batch, sample = split_at_axis(layer)
    if not 2 <= len(sample) <= 4:
        raise layer.source_error(f"1 to 3 spatial axes after axis {layer.conf.axis}")
    return batch, sample


def read_window(layer: Layer, sizes: Shape, dilated: bool = True) -> Window:
    """`sizes` are those of the source's spatial axes."""
    rank = len(sizes)
    kernel, stride, pad = (
        per_axis(layer, field, rank) or _from_x_and_y(layer, field, rank) for field in ("kernel", "stride", "pad")
    )
    window = Window(kernel, stride, pad, (dilated and per_axis(layer, "dilation", rank)) or (1,) * rank)
    padded = (*layer.x.shape[:-rank], *(max(n + 2 * p, s, r) for n, p, s, r in zip(sizes, pad, stride, window.reach)))
    if math.prod(padded) > layer.largest_blob:
        raise layer.conf.error(
            f"the padded source is too large: expected at most {layer.largest_blob:,} values, found {padded}"
        )
    return window


def whole_window(sizes: Shape) -> Window:
    return Window(sizes, sizes, (0,) * len(sizes), (1,) * len(sizes))


def per_axis(layer: Layer, field: str, rank: int) -> tuple[Any, ...]:
    """A setting that is written once for all spatial axes, or once for each. Empty if it is not written."""
    values = tuple(getattr(layer.conf, field))
    if len(values) not in (0, 1, rank):
        text = f"expected one value, or one for each of the {rank} spatial axes of {layer.x.shape}, found {len(values)}"
        raise layer.conf.error(text, field)
    return values * rank if len(values) == 1 else values


def _from_x_and_y(layer: Layer, field: str, rank: int) -> Shape:
    names = f"{field}_y", f"{field}_x"
    if rank == 2:
        return tuple(getattr(layer.conf, name) for name in names)
    for name in filter(layer.conf.has, names):
        raise layer.conf.error(
            f"expected 2 spatial axes, but the source has shape {layer.x.shape}; write {field}", name
        )
    return (getattr(layer.conf, names[0]),) * rank


def count_windows(layer: Layer, window: Window, convention: str = "VALID") -> Shape:
    counts, sizes = [], layer.x.shape[-len(window.kernel) :]
    for size, reach, stride, pad in zip(sizes, window.reach, window.stride, window.pad):
        room = size + 2 * pad - reach
        count = 1 + (room // stride if convention == "VALID" else -(-room // stride))
        if convention == "CEIL_INSIDE" and any(window.pad) and (count - 1) * stride >= size + pad:
            count -= 1
        counts.append(count)
    if min(counts) < 1:
        found = f"{layer.sources[0].name!r} has shape {layer.x.shape} and the padding is {window.pad}"
        raise layer.conf.error(f"expected a source that the window {window.reach} fits in, but {found}", "kernel")
    return tuple(counts)
