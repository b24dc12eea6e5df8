"""Reads the mean image of SINGA's kRGBImage layer: a file that is one message, SINGA's or Caffe's."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.errors import InputError
from netconf.config.schema import message_class
from netconf.data.stored import quoted, reading, shape_text


def read_mean_image(path: Path, shape: tuple[int, ...] = ()) -> np.ndarray:
    """Without `shape`, it has the one that the file states."""
    with reading(quoted(path)):
        values, stated = _floats(path.read_bytes())
    if not values.size:
        raise InputError(f"{quoted(path)} is not a mean image: expected one RecordProto, or Caffe's binaryproto")
    shape = shape or (stated if math.prod(stated) == values.size else square_image_shape(values.size))
    if values.size != math.prod(shape):
        expected = f"{math.prod(shape):,} values ({shape_text(shape)})"
        raise InputError(f"{quoted(path)} does not fit the images: expected {expected}, found {values.size:,}")
    if not np.isfinite(values).all():
        raise InputError(f"{quoted(path)}: expected finite values, found {values[~np.isfinite(values)][0]}")
    return values.reshape(shape)


def square_image_shape(size: int) -> tuple[int, ...]:
    channels = 1 if math.isqrt(size) ** 2 == size else 3
    return channels, *[math.isqrt(size // channels)] * 2


def _floats(content: bytes) -> tuple[np.ndarray, tuple[int, ...]]:
    for kind in ("RecordProto", "CaffeBlob"):  # their floats have different field numbers, so only one finds any
        with suppress(DecodeError):
            if (message := message_class(kind).FromString(content)).data:
                shape = message.shape if kind == "RecordProto" else (message.channels, message.height, message.width)
                return np.asarray(message.data, np.float32), tuple(shape)
    return np.empty(0, np.float32), ()
