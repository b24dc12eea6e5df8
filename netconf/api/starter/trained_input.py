"""What a trained net expects of its input, as far as its files tell."""

import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netconf.api.data.survey import Fields, rounded
from netconf.api.starter.pretrained import Pretrained
from netconf.config.errors import InputError
from netconf.config.paths import exists
from netconf.config.schema import message_class
from netconf.data.formats import open_source
from netconf.data.readers.npz import is_npy, open_npy
from netconf.data.stored import quoted, reading
from netconf.interop.caffe.blobs import blob_array
from netconf.interop.caffe.weights import Caffemodel
from netconf.interop.caffe.wire import DELIMITED, fields
from netconf.plan.tensor import Shape

_KEPT = ("mean_value", "std_value", "scale")
_TRANSFORM_BY_LAYER = {100: 100, 2: 36}  # the numbers of `transform_param` in a net's `layer` and `layers`
_IMAGENET_MEANS = [104, 117, 123]  # blue, green and red, as Caffe's own models round them
_IMAGENET_SIDE = 200


def expected_shape(net: Pretrained) -> Shape | None:
    """Of one record. None if only the net's own data, which is not here, would tell."""
    store = net.entry.store_conf
    if shape := net.entry.input_conf.shape[1:] or store.shape:
        return tuple(shape)
    if store.crop_size:
        return expected_channels(net), store.crop_size, store.crop_size
    with suppress(InputError):
        return open_source(store, "test").shape
    return None


def expected_channels(net: Pretrained) -> int:
    first = next((spec for spec in net.body if spec.type == "kConvolution"), None)
    for file in net.weights:
        if first and isinstance(file, Caffemodel) and (blobs := file.layers.get(first.name)):
            return blobs[0].shape[1]
    return net.entry.store_conf.channels or 3


def expected_scaling(net: Pretrained, shape: Shape) -> tuple[Fields | None, str]:
    """The fields that scale the input, or None if nothing tells them, and a sentence on where they are from."""
    store, is_caffes = net.entry.store_conf, net.job.foreign is not None
    if net.entry.type != "kInput":
        scaling = {field: getattr(store, field) for field in _KEPT if store.has(field)}
        files = {field: getattr(store, f"{field}_file") for field in ("mean", "std") if store.has(f"{field}_file")}
    elif transform := _saved_transform(net):
        scaling = {field: getattr(transform, field) for field in ("mean_value", "scale")}
        scaling = {field: value for field, value in scaling.items() if value not in ([], 1)}
        files = {"mean": transform.mean_file} if transform.mean_file else {}
    else:
        return _assumed({}, shape, is_caffes, "The net does not say how its input was scaled")
    for field, name in files.items():
        folders = [Path(), net.job.path.parent]
        places = [*(folder / name for folder in folders), folders[1] / Path(name).name]
        if not (path := next(filter(exists, places), None)):
            return _assumed(scaling, shape, is_caffes, f"The net's {field} file {quoted(Path(name))} is not here")
        scaling[f"{field}_value"] = rounded(_channel_means(path, shape[0]))
    return scaling, "The scaling is the trained net's own" + ", averaged over each channel" * bool(files) + "."


def expected_decoding(net: Pretrained) -> Fields:
    store = net.entry.store_conf
    is_bgr = store.channel_order == "BGR" or net.job.foreign
    return {
        "channel_order": "BGR" if is_bgr else None,
        "interpolation": store.interpolation if store.has("interpolation") else None,
    }


def _assumed(known: Fields, shape: Shape, is_caffes: bool, reason: str) -> tuple[Fields | None, str]:
    if is_caffes and shape[0] == 3 and min(shape[1:]) >= _IMAGENET_SIDE:
        note = f"{reason}, so the means are ImageNet's. Correct them if need be."
        return known | {"mean_value": _IMAGENET_MEANS}, note
    return None, f"{reason}, so the scaling is measured on your data. Write the true one if you know it."


def _saved_transform(net: Pretrained) -> Any:
    """A snapshot keeps the settings of the data layer that trained it, which a deploy net leaves out."""
    for file in net.weights:
        if isinstance(file, Caffemodel) and not file.is_hdf5:
            with file.path.open("rb") as opened:
                content = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
            for layer in (each for each in fields(content) if each.number in _TRANSFORM_BY_LAYER):
                for field in fields(layer.payload):
                    if (field.number, field.wire_type) == (_TRANSFORM_BY_LAYER[layer.number], DELIMITED):
                        with suppress(DecodeError):
                            return message_class("caffe.TransformationParameter").FromString(bytes(field.payload))
    return None


def _channel_means(path: Path, channels: int) -> np.ndarray:
    try:
        with reading(quoted(path)):
            is_numpys = is_npy(path)
            blob = None if is_numpys else message_class("caffe.BlobProto").FromString(path.read_bytes())
        values = open_npy(path).read() if is_numpys else blob_array(blob)
        return values.reshape(channels, -1).mean(axis=1, dtype=np.float64)
    except (DecodeError, ValueError):
        raise InputError(f"{quoted(path)}: expected an npy file or a binaryproto of {channels} channels") from None
