"""A net's parameters as a `.caffemodel` file, binary or HDF5."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.errors import InputError
from netconf.config.paths import first_bytes
from netconf.data.whole_file import whole_file
from netconf.interop.caffe.binary_model import SavedLayer, read_layers, write_layers
from netconf.interop.caffe.blobs import Source, floats
from netconf.interop.caffe.hdf5 import hdf5_kind, import_h5py, is_hdf5, read_arrays
from netconf.layers.layer import Layer
from netconf.layers.linear import Convolution
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.plan.tensor import Shape
from netconf.train.checkpoint import Weights

# There is no signature. A net starts with its name, an input or a layer; unlike in text, control codes follow.
_NET_START = re.compile(rb"[\x0a\x1a].*[\x00-\x08\x0e-\x1a]|\x12|\xa2\x06", re.DOTALL)


def is_caffemodel(path: Path) -> bool:
    if is_hdf5(path):
        return hdf5_kind(path) in ("weights", "damaged")
    return bool(_NET_START.match(first_bytes(path, 512)))


class Caffemodel(Weights):
    """Its arrays are named `<layer>/<position>`. Those of a binary file are views of the mapped file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.is_hdf5 = is_hdf5(path)
        try:
            saved = _hdf5_layers(path) if self.is_hdf5 else list(read_layers(path))
        except (DecodeError, OSError, ValueError, RuntimeError, KeyError, TypeError) as error:
            text = "expected a whole caffemodel, found a damaged or cut-off one"
            raise InputError(f"{self.name}: {text} ({error})") from None
        self.layers: dict[str, dict] = {name: {} for name, _ in saved}
        self.layers |= numbered((name, blobs) for name, blobs in saved if blobs)
        self.names = {f"{name}/{position}" for name, blobs in self.layers.items() for position in blobs}

    def array(self, name: str) -> np.ndarray:
        layer, _, position = name.rpartition("/")
        return self.layers[layer][int(position)]


def numbered(named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Caffe lets layers share a name. The second is `name#2` here."""
    result: dict[str, Any] = {}
    counts: dict[str, int] = {}
    for name, value in named:
        key = name
        while key in result:
            counts[name] = counts.get(name, 1) + 1
            key = f"{name}#{counts[name]}"
        result[key] = value
    return result


def with_caffe_names(graph: Graph) -> list[tuple[str, Layer]]:
    """The layers that have parameters. `name#2` is Caffe's `name` again if it stands beside a layer of that name."""
    names = {spec.name for spec in graph.job.neuralnet.layer}

    def caffe_name(name: str) -> str:
        stem, _, count = name.rpartition("#")
        return stem if count.isdecimal() and stem in names else name

    return [(caffe_name(layer.spec.name), layer) for layer in layers_with_params(graph)]


def caffe_shape(layer: Layer, param: Param) -> Shape:
    """A native convolution shows each filter as one row."""
    return param.layout if isinstance(layer, Convolution) and len(param.shape) == 2 else param.shape


def layers_with_params(graph: Graph) -> list[Layer]:
    """One for each layer that the job writes, however often it is unrolled."""
    return list({layer.spec.name: layer for layer in graph.layers if layer.params}.values())


def sources_of(layer: Layer) -> list[Source]:
    def source(param: Param) -> Source:
        return Source(caffe_shape(layer, param), lambda: param.value, param.owner.layer.name != param.layer.name)

    return [source(param) for param in layer.params]


def write_caffemodel(path: Path, graph: Graph, hdf5: bool = False) -> None:
    """Saves each layer's parameters as they are. The file appears whole or not at all."""
    layers = [(name, sources_of(layer)) for name, layer in with_caffe_names(graph)]
    write_blobs(path, graph.job.name, layers, hdf5)


def write_blobs(path: Path, net: str, layers: Sequence[tuple[str, list[Source]]], hdf5: bool = False) -> None:
    with whole_file(path) as file:
        if hdf5:
            _write_hdf5(file, layers)
        else:
            write_layers(file, net, layers)


def _hdf5_layers(path: Path) -> list[SavedLayer]:
    layers: dict[str, dict[int, np.ndarray]] = {}
    for name, array in read_arrays(path, "data").items():
        layer, _, position = name.rpartition("/")  # a layer's name may hold slashes, and then its groups nest
        layers.setdefault(layer, {})[int(position)] = array.astype(np.float32, copy=False)
    return list(layers.items())


def _write_hdf5(file: BinaryIO, layers: Sequence[tuple[str, list[Source]]]) -> None:
    with import_h5py().File(file, "w") as root:
        data = root.create_group("data")
        for name, sources in numbered(layers).items():
            group = data.require_group(name)
            for position, source in enumerate(sources):
                if not source.shared:
                    group[str(position)] = floats(source.values()).reshape(source.shape)
