import gzip
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from netconf.config.errors import InputError
from netconf.config.job import parse_job
from netconf.config.schema import message_class
from netconf.data.formats import open_source, shuffles
from netconf.data.statistics import read_statistic

IMAGES = np.random.default_rng(0).integers(256, size=(5, 4, 6), dtype=np.uint8)
LABELS = np.array([3, 0, 1, 2, 0], np.uint8)
IDX_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
SAMPLES = {
    "idx": 'path: "images" label_path: "labels"',
    "gzipped": 'path: "images.gz" label_path: "labels"',
    "npz": 'path: "set.npz"',
    "kvfile": 'path: "set.kv"',
    "textfile": 'path: "set.txt"',
}


def idx_bytes(array, shape=None):
    shape = shape or array.shape
    header = struct.pack(f">HBB{len(shape)}I", 0, IDX_CODES[array.dtype.str[1:]], len(shape), *shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def kv_bytes(*records):
    values = [r if isinstance(r, bytes) else message_class("RecordProto")(**r).SerializeToString() for r in records]
    return b"".join(struct.pack("<Q", len(part)) + part for value in values for part in (b"key", value))


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    """The same records in every format, in the working directory."""
    monkeypatch.chdir(tmp_path)
    Path("images").write_bytes(idx_bytes(IMAGES))
    Path("images.gz").write_bytes(gzip.compress(idx_bytes(IMAGES), mtime=0))
    Path("labels").write_bytes(idx_bytes(LABELS))
    np.savez_compressed("set.npz", data=IMAGES, label=LABELS)
    records = [{"shape": x.shape, "pixel": x.tobytes(), "label": int(y)} for x, y in zip(IMAGES, LABELS)]
    Path("set.kv").write_bytes(kv_bytes(*records))
    np.savetxt("set.txt", np.column_stack([LABELS, IMAGES.reshape(5, -1)]), fmt="%d", delimiter=",")


def store(fields):
    text = f'neuralnet {{ layer {{ name: "data" type: kRecordInput store_conf {{ {fields} }} }} }}'
    return parse_job(text, Path("job.conf")).conf.neuralnet.layer[0].store_conf


def load(fields, phase="train"):
    source = open_source(store(fields), phase)
    source.load()
    return source


def load_bytes(content, fields=""):
    Path("file").write_bytes(content)
    return load(f'path: "file" {fields}')


def load_arrays(fields="", **arrays):
    np.savez("file.npz", **arrays)
    return load(f'path: "file.npz" {fields}')


def records_of(source):
    return source.read(np.arange(source.count))


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_format_is_detected_and_read(sample):
    section = store(f"{SAMPLES[sample]} shape: [1, 4, 6]")
    source = open_source(section, "train")
    assert (source.count, source.shape, source.label_shape, source.class_names) == (5, (1, 4, 6), (), None)
    assert source.dtype == (np.float32 if sample == "textfile" else np.uint8)
    assert source.labels.dtype == np.float32 and source.labels.tolist() == LABELS.tolist()
    records = source.read(np.array([4, 0, 4]))
    assert records.dtype == source.dtype and records.flags.c_contiguous
    np.testing.assert_array_equal(records, IMAGES[[4, 0, 4], None])
    assert shuffles(section, source) == (sample not in ("kvfile", "textfile"))
    assert shuffles(store("shuffle: true"), source) and not shuffles(store("shuffle: false"), source)


@pytest.mark.parametrize("name", ["images", "images.gz", "set.npz", "set.kv", "set.txt"])
def test_random_damage_is_an_input_error_or_still_a_source(name):
    random, content, refused = np.random.default_rng(1), Path(name).read_bytes(), 0
    for _ in range(60):
        damaged = bytearray(content[: random.integers(1, len(content))] if random.random() < 0.3 else content)
        damaged[random.integers(len(damaged))] ^= random.integers(1, 256)
        try:
            assert np.isfinite(records_of(load_bytes(damaged))).all()
        except InputError as error:
            assert "file'" in str(error)
            refused += 1
    assert refused


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "f4", "f8"])
def test_idx_element_types_become_float32(dtype):
    records = records_of(load_bytes(idx_bytes(np.array([[-100, 7]], dtype))))
    assert records.dtype == np.float32 and records.tolist() == [[-100, 7]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "no known format"),
        (b"\x89HDF\r\n\x1a\n\0", "cannot read .* as an HDF5 file"),
        (b"\x93NUMPY\x01\0", "not in NumPy's npy format"),
        (idx_bytes(IMAGES)[:9], "expected a header of 16 bytes, found 9"),
        (idx_bytes(IMAGES)[:-1], "cut off: expected 120 bytes .* found 119"),
        (idx_bytes(IMAGES) + b"\0", "trailing bytes: expected 120 bytes .* found 121"),
        (idx_bytes(IMAGES[:0]), "no records"),
        (gzip.compress(b"1,2,3\n"), "not an idx file"),
        (gzip.compress(idx_bytes(IMAGES))[:-20], "cut off"),
        (gzip.compress(idx_bytes(IMAGES))[:-8] + bytes(8), "damaged"),
        (gzip.compress(idx_bytes(IMAGES)[:-1]), "cut off: expected 120 bytes .* found 119"),
        (gzip.compress(idx_bytes(IMAGES) + b"\0"), "trailing bytes"),
        (gzip.compress(idx_bytes(IMAGES, shape=(2**31, 2**31, 6))), "found only .* compressed bytes"),
        (kv_bytes({"pixel": b"ab"}, {"pixel": b"cd"})[:-1], "cut off .* the value of record 1"),
        (kv_bytes({"pixel": b"ab"}) + b"\0", "cut off .* the key of record 1"),
        (kv_bytes({"pixel": b"ab"}, b"\xff"), "record 1 .* expected a RecordProto"),
        (kv_bytes({"pixel": b"ab"}, b""), "record 1 .* expected 2 values of uint8, found 0"),
        (kv_bytes({"pixel": b"ab"}, {"data": [0.5, 1]}), "record 1 .* found 2 of float32"),
        (kv_bytes({"data": [1]}, {"data": [np.nan]}), "record 1 .* found nan"),
        (b"\n \n", "is empty"),
        (b"label,a,b\n1,2,3\n", "line 1 .* found 'label'; a textfile has no header"),
        (b"\nMy data, 2024\n1,2,3\n", "line 2 .* no header or title"),
        (b",a,b\n1,2,3\n", "line 1 .* no header"),
        (b"1;2e-3;3\n", "line 1 .* needs separator: ';'"),
        (b"1\t2\t3\n", r"needs separator: '\\t'"),
        (b'"1","2"\n', "no quoting"),
        (b"1,2,3\n\n1,2\n", "line 3 .* expected 3 columns, as on line 1, found 2"),
        (b"1,2,3\n1,,3\n", "line 2 .* column 2: .* an empty field"),
        (b"1,2,3\n1,2,inf\n", "line 2 .* column 3: .* found 'inf'"),
        (b"1,2,3\n0.5,2,3\n", "line 2 .* integer label .* has_label: false"),
        (b"caf\xe9\n1,2\n", "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "file",
)
def test_a_bad_file_is_named_with_its_fault(content, message):
    if "HDF5" in message:
        pytest.importorskip("h5py")
    with pytest.raises(InputError, match=message) as caught:
        load_bytes(content, 'backend: "textfile"' if "line" in message else "")
    assert "file'" in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("batchsize: 1", "a path or a dataset"),
        ('path: "labels" label_path: "images"', "swapped"),
        ('path: "images" has_label: true', "expected labels"),
        ('path: "images" label_path: "labels" has_label: false', "label_path has no effect"),
        ('path: "images" shape: [5, 5]', r"expected 25 values in a record, found 24 \(4 x 6\)"),
        ('path: "images" separator: ";"', "separator has no effect"),
        ('path: "images" backend: "kvfile"', "expected backend 'kvfile' .* looks like 'idx'"),
        ('path: "images" backend: "kvfil"', "did you mean 'kvfile'"),
        ('path: "images" backend: "cifar"', "not in CIFAR's binary format"),
        ('path: "."', "holds no images"),
        ('path: "set.npz" label_path: "labels"', "label_path has no effect"),
        ('path: "set.txt" separator: ""', "expected a separator"),
        ('path: "images" dataset: "fashion-mnist-mini"', "path has no effect"),
        ('dataset: "fashion-mnist-mimi"', "did you mean 'fashion-mnist-mini'"),
    ],
)
def test_a_bad_store_is_refused_on_opening_with_its_place(fields, message):
    with pytest.raises(InputError, match=f"job.conf:1.*{message}"):
        open_source(store(fields), "train")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES, "y": LABELS}, "no array 'data'.* found 'x', 'y'"),
        ({"data": IMAGES, "labels": LABELS}, "no array 'label'.* found 'data', 'labels'"),
        ({"data": IMAGES, "label": LABELS[:4]}, "expected 5 labels.* found 4"),
        ({"data": np.array([None])}, "never unpickled"),
        ({"data": np.array([1j])}, "not numeric"),
        ({"data": IMAGES, "label": np.array(list("abcde"))}, "array 'label' .* not numeric"),
        ({"data": np.float32(1)}, "no records"),
        ({"data": np.array([[0, 1], [2, 1e300]])}, r"record 1 .* found 1e\+300"),
        ({"data": IMAGES, "label": np.array([0, 0, 0, -np.inf, 0])}, "label 3 .* found -inf"),
    ],
)
def test_bad_npz_arrays(arrays, message):
    with pytest.raises(InputError, match=message):
        load_arrays(**arrays)


@pytest.mark.parametrize("data", [np.asfortranarray(IMAGES), IMAGES.astype(">f8"), IMAGES > 9, IMAGES.astype("f2")])
def test_npz_layouts_and_types(data):
    np.testing.assert_array_equal(records_of(load_arrays(data=data)), data[:, None])


@pytest.mark.parametrize(("stored", "shape"), [((5, 1), (5,)), ((5, 3), (5, 3)), ((5, 4, 6), (5, 4, 6))])
def test_label_shapes(stored, shape):
    assert load_arrays(data=IMAGES, label=np.ones(stored)).labels.shape == shape


@pytest.mark.parametrize(
    ("stored", "fields", "shape"),
    [
        ((), "", (1,)),
        ((7,), "", (7,)),
        ((8, 3), "", (1, 8, 3)),
        ((3, 8, 3), "", (3, 8, 3)),
        ((8, 8, 1), "", (1, 8, 8)),
        ((8, 8, 1), "shape: [1, 8, 8]", (1, 8, 8)),
        ((8, 8, 3), "shape: [8, 8, 3]", (8, 8, 3)),
        ((8, 8, 3), "shape: 192", (192,)),
        ((192,), "shape: [3, 8, 8]", (3, 8, 8)),
    ],
)
def test_record_shapes(stored, fields, shape):
    assert records_of(load_arrays(fields, data=np.zeros((2, *stored)))).shape == (2, *shape)


@pytest.mark.parametrize(
    ("stored", "fields"), [((8, 8, 3), ""), ((8, 8, 3), "shape: [3, 8, 8]"), ((9, 2), "shape: [2, 9]")]
)
def test_channels_last_is_never_scrambled(stored, fields):
    with pytest.raises(InputError, match="channels-last"):
        load_arrays(fields, data=np.zeros((2, *stored)))


def test_more_data_than_memory_opens_but_does_not_load(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=100))
    source = open_source(store('path: "images.gz"'), "train")
    with pytest.raises(InputError, match="does not fit in memory"):
        source.load()


def test_a_kvfile_folder_with_floats_and_no_labels():
    Path("shard.dat").write_bytes(kv_bytes({"data": [0.5, -1], "pixel": b"xy"}, {"pixel": b"\x01\x02"}))
    source = load('path: "."')
    assert records_of(source).tolist() == [[0.5, -1], [1, 2]] and source.labels is None


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        (b"\xef\xbb\xbf1,2.5,3 \r\n\xc2\xa0\r\n,,\r\n0, -4,5e0", ""),
        (b"1 2.5 3 \n 0 -4 5\n", 'separator: " "'),
        (b"1:2.5 3 \n0:-4 5\n", 'separator: ": "'),
    ],
)
def test_textfiles_as_people_save_them(content, fields):
    source = load_bytes(content, fields)
    assert records_of(source).tolist() == [[2.5, 3], [-4, 5]] and source.labels.tolist() == [1, 0]


def test_a_decimal_comma_is_named():
    with pytest.raises(InputError, match="found '2,5'; write decimals with a point"):
        load_bytes(b"1;2,5\n", 'separator: ";"')


@pytest.mark.parametrize(("name", "shape"), [("set.txt", (25,)), ("set.kv", (1, 4, 6)), ("set.npz", (1, 4, 6))])
def test_without_labels(name, shape):
    source = load(f'path: "{name}" has_label: false')
    assert (source.shape, source.labels, source.label_shape) == (shape, None, None)


def test_the_default_backend_replaces_detection():
    with pytest.raises(InputError, match="expected backend 'textfile'"):
        open_source(store('path: "set.kv"'), "train", default_backend="textfile")


def test_the_fingerprint_follows_the_content_and_not_the_format():
    fingerprint = load(SAMPLES["idx"]).fingerprint
    assert load(SAMPLES["kvfile"]).fingerprint == fingerprint
    assert load_arrays(data=IMAGES[::-1], label=LABELS).fingerprint != fingerprint
    assert load_arrays(data=IMAGES, label=LABELS[::-1]).fingerprint != fingerprint


@pytest.mark.parametrize(("sample", "name"), [("idx", "mean.npy"), ("kvfile", "mean.kv"), ("textfile", "mean.txt")])
def test_statistics_follow_the_source_format(sample, name):
    mean = np.arange(24, dtype=np.float32) / 2
    np.save("mean.npy", mean.reshape(4, 6).astype(np.float64))
    Path("mean.kv").write_bytes(kv_bytes({"data": mean.tolist()}, {"data": [9] * 24}))
    np.savetxt("mean.txt", [mean, mean + 1], delimiter=",")
    section = store(f'{SAMPLES[sample]} shape: [1, 4, 6] mean_file: "{name}" std_file: "{name}"')
    source = open_source(section, "train")
    np.testing.assert_array_equal(
        read_statistic(section, "mean_file", source.backend, source.shape), mean.reshape(1, 4, 6), strict=True
    )
    with pytest.raises(InputError, match="no zeros, found one at element 0"):
        read_statistic(section, "std_file", source.backend, source.shape)


@pytest.mark.parametrize(("name", "message"), [("short.npy", "expected 24 values .* found 3"), ("set.kv", "npy")])
def test_a_bad_statistic(name, message):
    np.save("short.npy", np.ones(3))
    with pytest.raises(InputError, match=message):
        read_statistic(store(f'mean_file: "{name}"'), "mean_file", "idx", (1, 4, 6))


@pytest.mark.parametrize(("phase", "each"), [("train", 500), ("validation", 100), ("test", 100)])
def test_the_bundled_set_is_balanced_and_mixed(phase, each):
    source = load('dataset: "fashion-mnist-mini"', phase)
    assert (source.shape, source.dtype, source.class_names[9]) == ((1, 28, 28), np.uint8, "Ankle boot")
    assert np.bincount(source.labels.astype(int)).tolist() == [each] * 10
    assert len(set(source.labels[:50])) == 10
