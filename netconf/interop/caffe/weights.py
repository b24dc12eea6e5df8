"""Reads and writes `.caffemodel` files, binary and HDF5, and the blobs in them."""

import math
import mmap
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.errors import InputError
from netconf.config.schema import message_class
from netconf.config.tree import quote
from netconf.data.whole_file import whole_file
from netconf.interop.caffe.hdf5_values import stored_values
from netconf.interop.caffe.wire import DELIMITED, field_start, fields
from netconf.layers.layer import Layer
from netconf.layers.linear import Convolution
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.plan.tensor import Shape
from netconf.train.checkpoint import Weights, first_bytes

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

# Field numbers, in NetParameter and then in BlobProto.
_LAYER, _V1_LAYER = 100, 2
_DATA, _DOUBLE_DATA, _DIFFS = 5, 8, (6, 9)
# For each version of the layer's message: the numbers of its name and its blobs. V1 holds V0 in its field 1.
_V0, _V1, _CURRENT = (1, 50), (4, 6), (1, 7)
_LEGACY_AXES = ("num", "channels", "height", "width")
_MOST_BYTES = 2**31 - 1  # protobuf's limit for a message

# There is no signature. A net starts with its name, an input or a layer; unlike in text, control codes follow.
_NET_START = re.compile(rb"[\x0a\x1a].*[\x00-\x08\x0e-\x1a]|\x12|\xa2\x06", re.DOTALL)

SavedLayer: TypeAlias = tuple[str, dict[int, np.ndarray]]  # its name, and its blobs by position


class Source(NamedTuple):
    """A blob to be saved. Its values are fetched as they are written, so that memory holds one at a time."""

    shape: Shape
    values: Callable[[], np.ndarray]
    shared: bool = False  # whether an earlier layer has it too


def blob_array(blob: Any) -> np.ndarray:
    """A BlobProto's values, read-only. A DecodeError means that they do not fill its shape."""
    return _decode_blob(memoryview(blob.SerializeToString()))


def array_blob(array: np.ndarray) -> Any:
    return message_class("caffe.BlobProto").FromString(_blob_start(np.shape(array)) + _floats(array).tobytes())


def is_caffemodel(path: Path) -> bool:
    start = first_bytes(path, 512)
    if start.startswith(HDF5_SIGNATURE):
        return hdf5_kind(path) in ("weights", "damaged")
    return bool(_NET_START.match(start))


def hdf5_kind(path: Path) -> str:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            return "weights" if isinstance(file.get("data"), h5py.Group) else "state" if "history" in file else "other"
    except (OSError, RuntimeError, KeyError):
        return "damaged"


class Caffemodel(Weights):
    """Its arrays are named `<layer>/<position>`. Those of a binary file are views of the mapped file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.is_hdf5 = first_bytes(path, len(HDF5_SIGNATURE)) == HDF5_SIGNATURE
        try:
            saved = _hdf5_layers(path) if self.is_hdf5 else _binary_layers(path)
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
            _write_binary(file, net, layers)
            if file.tell() > _MOST_BYTES:
                raise OSError("a binary caffemodel holds at most 2 GiB")


def _binary_layers(path: Path) -> list[SavedLayer]:
    with path.open("rb") as file:
        net = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    versions = {_LAYER: _CURRENT, _V1_LAYER: _V1}
    return [_decode_layer(each.payload, versions[each.number]) for each in fields(net) if each.number in versions]


def _decode_layer(message: memoryview, version: tuple[int, int]) -> SavedLayer:
    (name_field, blobs_field), name, blobs = version, "", []
    for field in fields(message):
        if version == _V1 and field.number == 1:
            return _decode_layer(field.payload, _V0)
        if field.number == name_field:
            name = str(field.payload, "utf-8", "replace")
        elif field.number == blobs_field:
            blobs.append(field.payload)
    try:
        return name, dict(enumerate(map(_decode_blob, blobs)))
    except DecodeError as error:
        raise DecodeError(f"layer {quote(name)}: {error}") from None


def _decode_blob(message: memoryview) -> np.ndarray:
    kind, payloads, rest = message_class("caffe.BlobProto"), {}, bytearray()
    for field in fields(message):
        if field.number not in (_DATA, _DOUBLE_DATA, *_DIFFS):
            rest += field.encoded
        elif field.wire_type == DELIMITED and field.number not in payloads:
            payloads[field.number] = field.payload
        else:  # the values come one by one, or in pieces; protobuf packs them
            (blob := kind.FromString(bytes(message))).DiscardUnknownFields()
            return blob_array(blob)
    head = kind.FromString(bytes(rest))
    is_legacy = any(map(head.HasField, _LEGACY_AXES))
    shape = tuple(getattr(head, axis) for axis in _LEGACY_AXES) if is_legacy else tuple(head.shape.dim)
    doubles = payloads.get(_DOUBLE_DATA)
    try:
        values = np.frombuffer(doubles, "<f8") if doubles else np.frombuffer(payloads.get(_DATA, b""), "<f4")
        if min(shape, default=0) >= 0:
            return values.reshape(shape)
    except ValueError:
        pass
    raise DecodeError(f"a blob's values do not fill its shape {shape[:8]}")


def _hdf5_layers(path: Path) -> list[SavedLayer]:
    import h5py

    layers: dict[str, dict[int, np.ndarray]] = {}

    def visit(name: str, item: object) -> None:  # a layer's name may hold slashes, and then its groups nest
        if isinstance(item, h5py.Dataset):
            layer, _, position = name.rpartition("/")
            layers.setdefault(layer, {})[int(position)] = np.asarray(stored_values(item), np.float32)

    with h5py.File(path, "r") as file:
        file["data"].visititems(visit)
    return list(layers.items())


def _write_hdf5(file: BinaryIO, layers: Sequence[tuple[str, list[Source]]]) -> None:
    import h5py

    with h5py.File(file, "w") as root:
        data = root.create_group("data")
        for name, sources in numbered(layers).items():
            group = data.require_group(name)
            for position, source in enumerate(sources):
                if not source.shared:
                    group[str(position)] = _floats(source.values()).reshape(source.shape)


def _write_binary(file: BinaryIO, net: str, layers: Sequence[tuple[str, list[Source]]]) -> None:
    file.write(message_class("caffe.NetParameter")(name=net).SerializeToString())
    for name, sources in layers:
        head = message_class("caffe.LayerParameter")(name=name).SerializeToString()
        sizes = [4 * math.prod(source.shape) for source in sources]
        starts = [_blob_start(source.shape) for source in sources]
        starts = [field_start(_CURRENT[1], len(start) + size) + start for start, size in zip(starts, sizes)]
        file.write(field_start(_LAYER, len(head) + sum(map(len, starts)) + sum(sizes)) + head)
        for start, source in zip(starts, sources):
            file.write(start)
            file.write(_floats(source.values()).data)


def _blob_start(shape: Shape) -> bytes:
    """All of a BlobProto's encoding but the values, which end it."""
    head = message_class("caffe.BlobProto")(shape={"dim": shape})
    return head.SerializeToString() + field_start(_DATA, 4 * math.prod(shape))


def _floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, "<f4").reshape(-1)
