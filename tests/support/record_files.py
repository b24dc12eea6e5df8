"""Writing records in SINGA's and Caffe's formats."""

import struct

import numpy as np

from netconf.config.schema import message_class


def serialised(kind, **fields):
    return message_class(kind)(**fields).SerializeToString()


def write_shard(folder, images, labels):
    """A folder for kShardData."""
    records = ({"shape": x.shape, "pixel": x.tobytes(), "label": int(y)} for x, y in zip(images, labels))
    parts = (part for record in records for part in (b"key", serialised("Record", image=record)))
    folder.mkdir()
    (folder / "shard.dat").write_bytes(b"".join(struct.pack("<Q", len(part)) + part for part in parts))


def datum(image, label):
    values = {"data": image.tobytes()} if image.dtype == np.uint8 else {"float_data": image.ravel().tolist()}
    sizes = dict(zip(["channels", "height", "width"], image.shape))
    return serialised("CaffeDatum", label=int(label), **sizes, **values)


def write_lmdb(folder, values):
    import lmdb

    with lmdb.open(str(folder)) as database, database.begin(write=True) as transaction:
        for number, value in enumerate(values):
            transaction.put(b"%08d" % number, value)
