"""Writing files in SINGA's formats."""

import struct
from pathlib import Path

import numpy as np

from netconf.config.schema import message_class


def write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)
    return str(path)


def write_singa_checkpoint(path, arrays, version=1):
    message = message_class("BlobProtos")(name=list(arrays), version=[version] * len(arrays))
    for array in map(np.asarray, arrays.values()):
        message.blob.add(shape=array.shape, data=array.ravel().tolist())
    return write_file(path, message.SerializeToString())


def record(values, label=None):
    content = {"pixel": values.tobytes()} if values.dtype == np.uint8 else {"data": values.ravel().tolist()}
    return message_class("RecordProto")(shape=values.shape, label=label, **content)


def write_kvfile(path, messages):
    parts = [part for i, message in enumerate(messages) for part in (b"%d" % i, message.SerializeToString())]
    return write_file(path, b"".join(struct.pack("<Q", len(part)) + part for part in parts))
