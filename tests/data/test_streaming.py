"""Sources that are read a batch at a time, and the transformation of images."""

import sys
from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.data import stored
from netconf.data.images import resampling
from netconf.data.images.decoding import Decoding
from netconf.data.readers.lmdb import Lmdb
from tests.support import jobs
from tests.support.input_cases import nearest_crops
from tests.support.record_files import datum, encoded_datum, png, serialised, write_hdf5, write_leveldb, write_lmdb

IMAGES = np.random.default_rng(0).integers(256, size=(7, 3, 6, 5), dtype=np.uint8)
LABELS = np.arange(7)
UNEVEN = [IMAGES[0], IMAGES[1].transpose(0, 2, 1), IMAGES[2, :, :4, :3]]
LOSS = jobs.layer("fc", "kInnerProduct", ["data"], "innerproduct_conf { num_output: 6 }") + jobs.layer(
    "loss", "kSoftmaxLoss", ["fc", "label"]
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def large(monkeypatch):
    """Makes the sources here count as too large to load, though one HDF5 file does not."""
    monkeypatch.setattr(stored, "_SMALL_BYTES", 400)
    monkeypatch.setattr("netconf.data.images.source._KEPT_BYTES", 400)


def write_list(images, line="{} {}\n"):
    for i, image in enumerate(images):
        Path(f"an image {i}.png").write_bytes(png(image))
    Path("set").write_text("".join(line.format(f"an image {i}.png", i) for i in range(len(images))))


def write_files(compression=None):
    for name, part in {"a.h5": slice(4), "b.h5": slice(4, 7)}.items():
        write_hdf5(name, compression, data=IMAGES[part], label=LABELS[part, None])
    Path("set").write_text("a.h5 b.h5")


def write_npz(save):
    with Path("set").open("wb") as file:
        save(file, label=LABELS, data=IMAGES.astype(">f4"))


def write_npy():
    with Path("set").open("wb") as file:
        np.save(file, IMAGES)
    np.save("labels.npy", LABELS)


WRITERS = {
    "raw": (lambda: write_lmdb("set", map(datum, IMAGES, LABELS)), ""),
    "floats": (lambda: write_lmdb("set", map(datum, IMAGES * 1.0, LABELS)), ""),
    "encoded": (lambda: write_lmdb("set", map(encoded_datum, IMAGES, LABELS)), ""),
    "leveldb": (lambda: write_leveldb("set", map(datum, IMAGES, LABELS)), ""),
    "npz": (lambda: write_npz(np.savez), ""),
    "packed npz": (lambda: write_npz(np.savez_compressed), ""),
    "npy": (write_npy, 'label_path: "labels.npy"'),
    "list": (lambda: write_list(IMAGES), 'backend: "images"'),
    "hdf5": (write_files, 'backend: "hdf5"'),
    "packed hdf5": (lambda: write_files("gzip"), 'backend: "hdf5"'),
}


def written(kind):
    write, fields = WRITERS[kind]
    write()
    return fields


def open_data(fields, phase="test", batch=7, above="", device="reference"):
    conf = f'outputs: ["data", "label"] store_conf {{ path: "set" batchsize: {batch} {fields} }}'
    return jobs.open_net(jobs.job(jobs.layer("data", "kRecordInput", conf=conf), above), device, phase)


def next_batch(net):
    return list(net.forward(outputs=["data", "label"]).values())


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("shuffle", ["false", "true"])
@pytest.mark.parametrize("kind", WRITERS)
def test_records_keep_their_labels_and_wrap_round(kind, shuffle, size, request):
    if size == "large":
        request.getfixturevalue("large")
    net = open_data(f"{written(kind)} shuffle: {shuffle}", batch=3)
    data, labels = map(np.concatenate, zip(*(next_batch(net) for _ in range(7))))
    np.testing.assert_array_equal(data, IMAGES[labels.astype(int)])
    assert np.sort(labels.reshape(3, 7)).tolist() == [LABELS.tolist()] * 3
    assert (labels.tolist() == LABELS.tolist() * 3) == (shuffle == "false")
    assert net.layers["data"].source.streamed == (size == "large" or kind == "encoded")
    if "hdf5" in kind:
        assert all(np.count_nonzero(np.diff(epoch < 4)) == 1 for epoch in labels.reshape(3, 7))  # a file at a time


@pytest.mark.parametrize("backend", ["npz", "hdf5"])
def test_a_large_arrays_fingerprint_has_all_its_labels(backend, large):
    fingerprints = set()
    for last in (1, 2):
        arrays = {"data": np.zeros((100, 30), np.float32), "label": np.r_[np.zeros(99), last].astype(np.float32)}
        if backend == "npz":
            with Path("set").open("wb") as file:
                np.savez(file, **arrays)
        else:
            with pytest.importorskip("h5py").File("set", "w") as file:
                file.update(arrays)
        source = open_data("").layers["data"].source
        assert source.streamed
        fingerprints.add(source.fingerprint)
    assert len(fingerprints) == 2


def test_a_large_database_is_not_read_until_batches_are(large, monkeypatch):
    write_lmdb("set", [datum(IMAGES[0], 0)] * 999 + [b"\xff"])
    monkeypatch.setattr(Lmdb, "values", lambda self: iter(self.values_at([0])))
    layer = open_data("", above=LOSS).layers["data"]
    monkeypatch.setattr(layer.context.params.backend, "holds_data", lambda buffer: True)
    layer.load()
    assert layer.source.fingerprint.startswith("1000-")
    assert layer.stream.batch(np.array([998, 3]), 0).data.shape == (2, 3, 6, 5)


@pytest.mark.parametrize(("kind", "place"), [("raw", "record 6 of"), ("hdf5", "record 6 of"), ("list", "position 6")])
def test_a_label_out_of_range_is_refused(large, kind, place):
    with pytest.raises(netconf.InputError, match="from 0 to 5, as layer 'loss' has 6 classes, found 6") as caught:
        open_data(written(kind), above=LOSS).forward()
    assert place in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "mean", "device"),
    [
        ("raw", "file", "cpu"),
        ("raw", "values", "resident"),
        ("encoded", "values", "reference"),
        ("list", "file", "cpu"),
    ],
)
@pytest.mark.parametrize("phase", ["train", "test"])
def test_mean_scale_crop_and_mirror(kind, mean, device, phase, monkeypatch):
    Path("mean").write_bytes(serialised("CaffeBlob", data=IMAGES[3].ravel()))
    fields, whole = {
        "file": ('mean_file: "mean"', IMAGES * 0.5 - IMAGES[3] * 0.5),
        "values": ("mean_value: [2, 4, 6]", IMAGES * 0.5 - [[[1]], [[2]], [[3]]]),
    }[mean]
    fields += f" {written(kind)} shuffle: false scale: 0.5 crop_size: 3 mirror: true"
    net = open_data(fields, phase, batch=70, device=device.replace("resident", "cpu"))
    monkeypatch.setattr(net.layers["data"].context.params.backend, "holds_data", lambda buffer: device == "resident")
    data, _ = next_batch(net)
    allowed = np.tile(whole if phase == "train" else whole[:, :, 1:4, 1:4], (10, 1, 1, 1))
    np.testing.assert_array_equal(data, nearest_crops(allowed, True, data))
    variety = len(np.unique(data[::7], axis=0))
    assert variety > 4 if phase == "train" else variety == 2


@pytest.mark.parametrize("record", [datum, encoded_datum])
def test_images_of_several_sizes_need_a_crop(record):
    write_lmdb("set", map(record, UNEVEN, LABELS))
    centres = [UNEVEN[0][:, 1:4, 1:4], UNEVEN[1][:, 1:4, 1:4], UNEVEN[2][:, :3]]
    np.testing.assert_array_equal(next_batch(open_data("crop_size: 3", batch=3))[0], centres)
    with pytest.raises(netconf.InputError, match=r"record 1 .* expected 3 x 6 x 5.* found 3 x 5 x 6"):
        next_batch(open_data(""))
    with pytest.raises(netconf.InputError, match=r"record 2 .* at least the crop's 4 x 4, found 4 x 3"):
        next_batch(open_data("crop_size: 4"))


def test_a_resumed_stream_has_the_same_crops():
    batches = open_data(f"{written('list')} crop_size: 2", "train").layers["data"].batches
    _, second = batches.next(), batches.next()
    batches.position = 7
    np.testing.assert_array_equal(batches.next().data, second.data)


def test_colours():
    colour, grey = png(np.array([200, 100, 10], np.uint8).reshape(3, 1, 1)), png(np.full((1, 1, 1), 7, np.uint8))
    assert Decoding(bgr=True).pixels(colour, "").ravel().tolist() == [10, 100, 200]
    assert Decoding(1).pixels(colour, "").ravel().tolist() == [119]
    assert Decoding().pixels(grey, "").ravel().tolist() == [7]
    assert Decoding(3, bgr=True).pixels(grey, "").ravel().tolist() == [7, 7, 7]


def test_resizing_has_half_pixel_centres_and_rounds_halves_up():
    pixels = IMAGES[0, :, :, :4].transpose(1, 2, 0)
    np.testing.assert_array_equal(
        resampling.resized_as_opencv(pixels, 3, 2), (pixels.reshape(3, 2, 2, 2, 3).sum((1, 3)) + 2) // 4
    )
    assert resampling.resized_as_opencv(np.array([[[0], [100]]], np.uint8), 1, 4).ravel().tolist() == [0, 25, 75, 100]


@pytest.mark.parametrize("line", ["{} {}\r\n", "{}\t{}  \n\n", "  {}   {}.0\n"])
def test_lists_as_people_write_them(line):
    write_list(IMAGES, line)
    assert next_batch(open_data('backend: "images"'))[1].tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("kind", "damage", "fields", "message"),
    [
        ("list", Path("an image 2.png").unlink, "", "line 3 of 'set': cannot find 'an image 2.png'"),
        (
            "list",
            lambda: Path("an image 2.png").write_text("<html>"),
            "",
            r"2.png' \(line 3 of 'set'\) is not an image",
        ),
        ("list", lambda: Path("an image 2.png").write_bytes(png(IMAGES[0])[:80]), "", "line 3 .* is a damaged image"),
        ("list", lambda: Path("set").write_text("a.png"), "", "line 1 .* a path and then a class"),
        ("list", None, "resize: 4", "expected a height and a width"),
        ("raw", None, "resize: [4, 4] resize_shorter: 4", "resize or resize_shorter, found both"),
        ("raw", None, "crop_size: 6", "at least 6 x 6, but 'set' holds 3 x 6 x 5"),
        ("raw", None, "crop_size: 2 shape: [3, 6, 5]", r"the shape of a crop, \[3, 2, 2\]"),
        ("hdf5", None, 'array: "x"', "'a.h5' has no array 'x': found 'data', 'label'"),
        ("hdf5", lambda: write_hdf5("b.h5", data=IMAGES, label=[1]), "", "'label' of 'b.h5': expected 7 rows"),
        ("hdf5", lambda: write_hdf5("b.h5", data=[1], label=[1]), "", "'b.h5': expected records of 3 x 6 x 5"),
        ("hdf5", lambda: write_hdf5("b.h5", data=IMAGES[:1], label=[[np.nan]]), "", "row 0 .* 'b.h5'.* found nan"),
        ("hdf5", lambda: Path("b.h5").write_text("text"), "", "cannot read 'b.h5' as an HDF5 file"),
    ],
)
def test_a_fault_is_named(kind, damage, fields, message):
    fields += " " + written(kind)
    if damage:
        damage()
    with pytest.raises(netconf.InputError, match=message):
        next_batch(open_data(fields))


def test_leveldb_says_how_to_install_its_library(monkeypatch):
    Path("set").mkdir()
    Path("set/CURRENT").touch()
    monkeypatch.setitem(sys.modules, "plyvel", None)
    with pytest.raises(netconf.InputError, match=r"needs plyvel: run pip install .*\[leveldb\]"):
        open_data("")
