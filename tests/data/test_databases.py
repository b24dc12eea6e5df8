"""Caffe's LMDB databases, and the files of SINGA's deprecated layers."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from netconf.config.errors import InputError
from netconf.config.job import parse_job
from netconf.data.formats import open_source, shuffles
from netconf.data.readers.kvfile import open_kvfile
from netconf.data.readers.mean_image import read_mean_image
from tests.support.record_files import datum, encoded_datum, serialised, write_lmdb, write_shard

IMAGES = np.random.default_rng(0).integers(256, size=(513, 5, 2, 3), dtype=np.uint8)  # W could be taken for colours
LABELS = np.arange(len(IMAGES)) % 7


def store(path, fields=""):
    text = f'neuralnet {{ layer {{ name: "data" store_conf {{ path: "{path.as_posix()}" {fields} }} }} }}'
    return parse_job(text, Path("job.conf")).conf.neuralnet.layer[0].store_conf


def records_in(path, fields=""):
    source = open_source(store(path, fields), "train")
    return source.read(np.arange(source.count))


@pytest.mark.parametrize("images", [IMAGES, IMAGES[:256], IMAGES[:257].astype(np.float32) / 2])
def test_a_database_is_detected_and_read_in_order(tmp_path, images):
    write_lmdb(tmp_path, map(datum, images, LABELS))
    (tmp_path / "lock.mdb").unlink()
    source = open_source(store(tmp_path), "train")
    np.testing.assert_array_equal(source.read(np.arange(source.count)), images, strict=True)
    assert source.labels.tolist() == LABELS[: len(images)].tolist()
    assert not shuffles(store(tmp_path), source)
    assert [path.name for path in tmp_path.iterdir()] == ["data.mdb"]


def test_several_threads_may_read_one_database(tmp_path):
    write_lmdb(tmp_path, map(datum, IMAGES, LABELS))
    with ThreadPoolExecutor(4) as pool:
        assert all((records == IMAGES).all() for records in pool.map(records_in, [tmp_path] * 8))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], "is empty"),
        ([b"\xff"], "record 0 .* expected a CaffeDatum"),
        ([serialised("CaffeDatum", data=b"\x89PNG", encoded=True)], "record 0 .* is not an image"),
        ([datum(IMAGES[0], 0), datum(IMAGES[1].T, 0)], "record 1 .* expected 5 x 2 x 3, found 3 x 2 x 5"),
        ([datum(IMAGES[0], 0), datum(IMAGES[1, :1], 0)], "record 1 .* expected 30 values of uint8, found 6"),
    ],
)
def test_bad_records(tmp_path, values, message):
    write_lmdb(tmp_path, values)
    with pytest.raises(InputError, match=message):
        records_in(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-1000]), "is cut off: expected .* bytes in data.mdb"),
        (lambda file: file.write_bytes(b"text" * 10_000), "cannot read .* as an LMDB database"),
        (Path.unlink, "expected a folder that holds data.mdb"),
    ],
)
def test_a_damaged_database(tmp_path, damage, message):
    write_lmdb(tmp_path, map(datum, IMAGES, LABELS))
    damage(tmp_path / "data.mdb")
    with pytest.raises(InputError, match=message):
        records_in(tmp_path, 'backend: "lmdb"')


@pytest.mark.parametrize("sizes", [{"channels": -1}, {"channels": -1, "height": -5, "width": 6, "data": bytes(30)}])
def test_a_streamed_record_with_negative_sizes_is_refused(tmp_path, sizes):
    write_lmdb(tmp_path, [encoded_datum(IMAGES[0, :3], 0), serialised("CaffeDatum", **sizes)])
    with pytest.raises(InputError, match=r"record 1 of .* differs from the first"):
        records_in(tmp_path)


def test_a_shard_of_the_newer_records_is_named(tmp_path):
    value = serialised("RecordProto", pixel=b"ab", label=1)
    (tmp_path / "shard.dat").write_bytes(bytes(8) + len(value).to_bytes(8, "little") + value)
    with pytest.raises(InputError, match=r"record 0 .* is for kRecordInput"):
        open_kvfile(tmp_path, has_label=True, flat=False, kind="Record")


def test_a_shard_keeps_its_shapes_and_labels(tmp_path):
    write_shard(tmp_path / "shard", IMAGES, LABELS)
    records, labels = open_kvfile(tmp_path / "shard", has_label=True, flat=False, kind="Record")
    np.testing.assert_array_equal(records.read().reshape(records.shape), IMAGES, strict=True)
    assert labels.read().tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2,3,4\n", "is not a mean image"),
        (serialised("CaffeBlob", width=3, data=[1, 2, 3]), r"expected 4 values \(1 x 2 x 2\), found 3"),
        (serialised("RecordProto", data=[1, 2, 3, np.inf]), "expected finite values, found inf"),
    ],
)
def test_a_bad_mean_image(tmp_path, content, message):
    (tmp_path / "mean").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_mean_image(tmp_path / "mean", (1, 2, 2))
