"""Layers that move values: other shapes and orders, parts, joins and resizing."""

import math

import numpy as np

from netconf.interop.inference import Inexpressible
from netconf.interop.onnx.builder import Builder
from netconf.interop.onnx.layers.registry import translate
from netconf.layers.axes import chosen_axis
from netconf.layers.dropout import Dropout
from netconf.layers.dynamic import Filter
from netconf.layers.joins import Concate, Slice
from netconf.layers.passthrough import Identity
from netconf.layers.patches import Im2col
from netconf.layers.resizing import Interp
from netconf.layers.shapes import Crop, Permute, Reshaping, ShuffleChannel, Tile
from netconf.net.naming import Detach


@translate.register(Identity)
@translate.register(Detach)
@translate.register(Reshaping)
def same_values(layer: Identity | Detach | Reshaping, onnx: Builder) -> list[str]:
    return [onnx.read(layer.sources[0], onnx.shape(output)) for output in layer.outputs]


@translate.register
def dropout(layer: Dropout, onnx: Builder) -> str:
    if layer.active:
        raise Inexpressible("netconf's random draws")
    return onnx.read(layer.sources[0])


@translate.register
def concatenation(layer: Concate, onnx: Builder) -> str:
    return onnx.add("Concat", *map(onnx.read, layer.sources), axis=chosen_axis(layer, "concate_dim"))


@translate.register
def parts(layer: Slice, onnx: Builder) -> list[str]:
    dim = chosen_axis(layer, "slice_dim")
    lengths = onnx.sizes([onnx.shape(output)[dim] for output in layer.outputs])
    return onnx.add_several("Split", len(layer.outputs), onnx.read(layer.sources[0]), lengths, axis=dim)


@translate.register
def permutation(layer: Permute, onnx: Builder) -> str:
    order = list(dict.fromkeys([*layer.conf.order, *range(layer.x.rank)]))
    return onnx.add("Transpose", onnx.read(layer.sources[0]), perm=order)


@translate.register
def crop(layer: Crop, onnx: Builder) -> str:
    dims, sizes = range(chosen_axis(layer), layer.x.rank), onnx.shape(layer.outputs[0])
    starts = np.resize(layer.conf.offset or [0], len(dims)).tolist()
    return onnx.slice(onnx.read(layer.sources[0]), dims, starts, [at + sizes[dim] for at, dim in zip(starts, dims)])


@translate.register
def shuffle(layer: ShuffleChannel, onnx: Builder) -> str:
    order = np.arange(layer.x.shape[1]).reshape(layer.conf.group, -1).T.ravel()
    return onnx.add("Gather", onnx.read(layer.sources[0]), order, axis=1)


@translate.register
def tile(layer: Tile, onnx: Builder) -> str:
    return onnx.add("Tile", onnx.read(layer.sources[0]), [new // old for new, old in zip(layer.y.shape, layer.x.shape)])


@translate.register
def patches(layer: Im2col, onnx: Builder) -> str:
    """Gathers from each plane, with a 0 after it that stands for the padding."""
    rank = len(layer.window.kernel)
    sizes, grid = layer.x.shape[-rank:], np.indices((*layer.window.kernel, *layer.y.shape[-rank:]))
    under = [o * s - p + t * d for t, o, _, s, p, d in zip(grid[:rank], grid[rank:], *layer.window)]
    is_inside = np.all([(index >= 0) & (index < size) for index, size in zip(under, sizes)], axis=0)
    places = np.where(is_inside, np.ravel_multi_index(under, sizes, mode="clip"), math.prod(sizes))
    planes = onnx.add("Pad", onnx.rows(layer.sources[0], -rank), [0, 0, 0, 1])
    return onnx.reshape(onnx.add("Gather", planes, places, axis=1), onnx.shape(layer.outputs[0]))


@translate.register
def interpolation(layer: Interp, onnx: Builder) -> str:
    x, conf, sizes = onnx.read(layer.sources[0]), layer.conf, layer.x.shape[2:]
    if conf.crop_begin or conf.crop_end:
        x = onnx.slice(x, range(2, layer.x.rank), [conf.crop_begin] * len(sizes), [n - conf.crop_end for n in sizes])
    shape = onnx.sizes(onnx.shape(layer.outputs[0]))
    return onnx.add("Resize", x, "", "", shape, mode="linear", coordinate_transformation_mode="align_corners")


@translate.register
def filtering(layer: Filter, onnx: Builder) -> list[str]:
    *filtered, selector = layer.sources
    is_kept = onnx.cast(onnx.read(selector, onnx.shape(selector)[:1]), bool)
    return [onnx.add("Compress", onnx.read(source), is_kept, axis=0) for source in filtered]
