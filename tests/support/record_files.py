"""Writing records in SINGA's and Caffe's formats."""

import io
import struct

import numpy as np
import pytest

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


def png(image):
    """The file of an image of (C, H, W)."""
    from PIL import Image

    Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def encoded_datum(image, label):
    return serialised("CaffeDatum", label=int(label), data=png(image), encoded=True)


def write_hdf5(path, compression=None, **arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression=compression)


def write_leveldb(folder, values):
    with pytest.importorskip("plyvel").DB(str(folder), create_if_missing=True) as database:
        for number, value in enumerate(values):
            database.put(b"%08d" % number, value)


def write_lmdb(folder, values):
    import lmdb

    with lmdb.open(str(folder)) as database, database.begin(write=True) as transaction:
        for number, value in enumerate(values):
            transaction.put(b"%08d" % number, value)
