"""Caffe's BlobProto, in which its binary files hold an array."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.schema import message_class
from netconf.interop.caffe.wire import DELIMITED, field_start, fields
from netconf.plan.tensor import Shape

_DATA, _DOUBLE_DATA, _DIFFS = 5, 8, (6, 9)  # field numbers
_LEGACY_AXES = ("num", "channels", "height", "width")


class Source(NamedTuple):
    """A blob to be saved. Its values are fetched as they are written, so that memory holds one at a time."""

    shape: Shape
    values: Callable[[], np.ndarray]
    shared: bool = False  # whether an earlier layer has it too


def blob_array(blob: Any) -> np.ndarray:
    """A BlobProto's values, read-only. A DecodeError means that they do not fill its shape."""
    return decode_blob(memoryview(blob.SerializeToString()))


def array_blob(array: np.ndarray) -> Any:
    return message_class("caffe.BlobProto").FromString(blob_start(np.shape(array)) + floats(array).tobytes())


def decode_blob(message: memoryview) -> np.ndarray:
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


def blob_start(shape: Shape) -> bytes:
    """All of a BlobProto's encoding but the values, which end it."""
    head = message_class("caffe.BlobProto")(shape={"dim": shape})
    return head.SerializeToString() + field_start(_DATA, 4 * math.prod(shape))


def floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, "<f4").reshape(-1)
