"""The layers of a binary caffemodel: read without copying their values, and written one blob at a time."""

import math
import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.schema import message_class
from netconf.config.tree import quote
from netconf.interop.caffe.blobs import Source, blob_start, decode_blob, floats
from netconf.interop.caffe.wire import field_start, fields

_LAYER, _V1_LAYER = 100, 2  # NetParameter's field numbers
# For each version of the layer's message: the numbers of its name and its blobs. V1 holds V0 in its field 1.
_V0, _V1, _CURRENT = (1, 50), (4, 6), (1, 7)
_MOST_BYTES = 2**31 - 1  # protobuf's limit for a message
MOST_ITEMS = 200_000  # layers and blobs. An empty one takes far more memory than it does in the file.

SavedLayer: TypeAlias = tuple[str, dict[int, np.ndarray]]  # its name, and its blobs by position


def read_layers(path: Path) -> Iterator[SavedLayer]:
    with path.open("rb") as file:
        net = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    versions, room = {_LAYER: _CURRENT, _V1_LAYER: _V1}, MOST_ITEMS
    for layer in (each for each in fields(net) if each.number in versions):
        name, blobs = _split_layer(layer.payload, versions[layer.number])
        if (room := room - 1 - len(blobs)) < 0:
            raise DecodeError(f"it has over {MOST_ITEMS:,} layers and blobs")
        try:
            yield name, dict(enumerate(map(decode_blob, blobs)))
        except DecodeError as error:
            raise DecodeError(f"layer {quote(name)}: {error}") from None


def _split_layer(message: memoryview, version: tuple[int, int]) -> tuple[str, list[memoryview]]:
    """Its name, and its blobs as they are encoded."""
    name_field, blobs_field = version
    name, blobs = "", list[memoryview]()
    for field in fields(message):
        if version == _V1 and field.number == 1:
            return _split_layer(field.payload, _V0)
        if field.number == name_field:
            name = str(field.payload, "utf-8", "replace")
        elif field.number == blobs_field and len(blobs) < MOST_ITEMS:
            blobs.append(field.payload)
    return name, blobs


def write_layers(file: BinaryIO, net: str, layers: Sequence[tuple[str, list[Source]]]) -> None:
    file.write(message_class("caffe.NetParameter")(name=net).SerializeToString())
    for name, sources in layers:
        head = message_class("caffe.LayerParameter")(name=name).SerializeToString()
        sizes = [4 * math.prod(source.shape) for source in sources]
        starts = [blob_start(source.shape) for source in sources]
        starts = [field_start(_CURRENT[1], len(start) + size) + start for start, size in zip(starts, sizes)]
        file.write(field_start(_LAYER, len(head) + sum(map(len, starts)) + sum(sizes)) + head)
        for start, source in zip(starts, sources):
            file.write(start)
            file.write(floats(source.values()).data)
    if file.tell() > _MOST_BYTES:
        raise OSError("a binary caffemodel holds at most 2 GiB")
