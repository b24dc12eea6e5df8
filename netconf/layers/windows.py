"""Reading a window's geometry from the settings of a convolution or a pooling layer."""

import math

from netconf.layers.layer import Layer
from netconf.plan.tensor import MAX_ELEMENTS, Shape
from netconf.plan.window import Window


def expect_spatial_source(layer: Layer) -> None:
    layer.expect_rank(3, 5, "(N, C, W), (N, C, H, W) or (N, C, D, H, W)")


def read_window(layer: Layer, dilated: bool = True) -> Window:
    expect_spatial_source(layer)
    kernel, stride, pad = (
        _per_axis(layer, field) or _from_x_and_y(layer, field) for field in ("kernel", "stride", "pad")
    )
    window = Window(kernel, stride, pad, (dilated and _per_axis(layer, "dilation")) or (1,) * len(kernel))
    padded = (
        *layer.x.shape[:2],
        *(max(n + 2 * p, s, r) for n, p, s, r in zip(layer.x.shape[2:], pad, stride, window.reach)),
    )
    if math.prod(padded) > MAX_ELEMENTS:
        raise layer.conf.error(
            f"the padded source is too large: expected at most {MAX_ELEMENTS:,} values, found {padded}"
        )
    return window


def _per_axis(layer: Layer, field: str) -> Shape:
    values, rank = tuple(getattr(layer.conf, field)), layer.x.rank - 2
    if len(values) not in (0, 1, rank):
        text = f"expected one value, or one for each of the {rank} spatial axes of {layer.x.shape}, found {len(values)}"
        raise layer.conf.error(text, field)
    return values * rank if len(values) == 1 else values


def _from_x_and_y(layer: Layer, field: str) -> Shape:
    names, rank = (f"{field}_y", f"{field}_x"), layer.x.rank - 2
    if rank == 2:
        return tuple(getattr(layer.conf, name) for name in names)
    for name in filter(layer.conf.has, names):
        raise layer.conf.error(
            f"expected 2 spatial axes, but the source has shape {layer.x.shape}; write {field}", name
        )
    return (getattr(layer.conf, names[0]),) * rank


def count_windows(layer: Layer, window: Window, convention: str = "VALID") -> Shape:
    counts = []
    for size, reach, stride, pad in zip(layer.x.shape[2:], window.reach, window.stride, window.pad):
        room = size + 2 * pad - reach
        count = 1 + (room // stride if convention == "VALID" else -(-room // stride))
        if convention == "CEIL_INSIDE" and any(window.pad) and (count - 1) * stride >= size + pad:
            count -= 1
        counts.append(count)
    if min(counts) < 1:
        found = f"{layer.sources[0].name!r} has shape {layer.x.shape} and the padding is {window.pad}"
        raise layer.conf.error(f"expected a source that the window {window.reach} fits in, but {found}", "kernel")
    return tuple(counts)
