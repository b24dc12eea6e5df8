"""Which of a caffemodel's blobs go to which parameters: layers by name, and their blobs by position."""

import itertools
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from netconf.config.errors import InputError, Problems
from netconf.config.section import Section
from netconf.config.tree import printable
from netconf.interop.caffe.weights import Caffemodel, caffe_shape, numbered, with_caffe_names
from netconf.layers.layer import Layer
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.plan.tensor import Shape

SCALE_SUFFIX = "_scale"  # names the Scale layer that, with a BatchNorm, makes up one kBatchNorm
FRESH_ADVICE = "; to start this layer afresh, use --fresh"
_BATCH_NORM_ROLES = ["weight", "bias", "running_mean", "running_var"]


def misfit(layer: Section, text: str) -> InputError:
    return layer.error(f"{text}{FRESH_ADVICE} {printable(layer.name)}")


def by_saved_name(graph: Graph) -> dict[str, Layer]:
    return numbered(with_caffe_names(graph))


def is_whole_batch_norm(layer: Layer) -> bool:
    """Whether it does the work of two of Caffe's layers."""
    return [param.role.name for param in layer.params] == _BATCH_NORM_ROLES


def match_layers(graph: Graph, file: Caffemodel, fresh: Collection[str]) -> tuple[dict[Param, np.ndarray], list[str]]:
    """The values for each parameter that the file supplies, and the names of the saved layers that go unused."""
    arrays: dict[Param, np.ndarray] = {}
    unused, problems = dict.fromkeys(name for name, blobs in file.layers.items() if blobs), Problems()
    for name, layer in by_saved_name(graph).items():
        if name not in file.layers or layer.spec.name in fresh:
            continue
        blobs, scale = file.layers[name], file.layers.get(name + SCALE_SUFFIX, {})
        unused.pop(name, None)
        if is_whole_batch_norm(layer) and (joined := _joined_batch_norm(blobs, scale)):
            blobs = joined
            unused.pop(name + SCALE_SUFFIX)
        with problems.collect():
            _check_fit(layer, blobs, file)
            for position, array in blobs.items():
                if (owner := layer.params[position].owner).layer.name not in fresh:
                    arrays[owner] = array.reshape(owner.shape)
    problems.raise_any()
    return arrays, list(unused)


def _joined_batch_norm(sums: Mapping[int, np.ndarray], scale: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
    if sorted(sums) != [0, 1, 2] or sorted(scale) != [0, 1] or sums[2].size != 1:
        return {}
    factor = 1 / count if (count := sums[2].item()) else 0
    return dict(enumerate([scale[0], scale[1], sums[0] * factor, sums[1] * factor]))


def _check_fit(layer: Layer, blobs: Mapping[int, np.ndarray], file: Caffemodel) -> None:
    shapes = [caffe_shape(layer, param) for param in layer.params]
    # HDF5 keeps a shared parameter under its owner only.
    needed = {i for i, param in enumerate(layer.params) if not file.is_hdf5 or param.owner.name == param.name}
    if not needed <= blobs.keys() <= set(range(len(shapes))):
        found = _described([array.shape for array in blobs.values()])
        raise misfit(layer.spec, f"expected {_described(shapes)}, found {found} in {file.name}")
    for position, array in blobs.items():
        if _unpadded(array.shape) != _unpadded(shapes[position]):
            text = f"expected shape {shapes[position]}, found {array.shape} in {file.name}"
            raise misfit(layer.spec, f"parameter {layer.params[position].name!r}: {text}")


def _unpadded(shape: Iterable[int]) -> Shape:
    """Old files pad every shape to four axes, with ones on the left."""
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))


def _described(shapes: list[Shape]) -> str:
    return f"{len(shapes)} blob{'s' * (len(shapes) != 1)}" + f" [{', '.join(map(str, shapes[:8]))}]" * bool(shapes)
