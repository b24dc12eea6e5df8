"""Caffe's data layers, from their prototxt to their batches."""

from pathlib import Path

import numpy as np
import pytest

import netconf
from tests.support.record_files import encoded_datum, png, write_hdf5, write_lmdb

IMAGES = np.random.default_rng(0).integers(256, size=(4, 3, 5, 5), dtype=np.uint8)
ROWS = 'type: "HDF5Data" top: ["x", "y", "z"] hdf5_data_param { source: "list" batch_size: 4 shuffle: true }'
MEMORY = 'type: "MemoryData" top: ["x", "y"] memory_data_param { batch_size: 2 channels: 1 height: 3 width: 4 }'


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_net(*layers):
    Path("net.prototxt").write_text("".join(f'layer {{ name: "l{i}" {text} }}\n' for i, text in enumerate(layers)))
    return "net.prototxt"


def open_net(*layers):
    return netconf.Net.from_file(write_net(*layers), device="reference")


def write_rows():
    pytest.importorskip("h5py")
    for name, rows in {"a.h5": np.arange(5), "b.h5": np.arange(5, 8)}.items():
        write_hdf5(name, x=rows, y=rows[:, None] * [1.0, 2.0], z=-rows[:, None])
    Path("list").write_text("a.h5\nb.h5\n")


@pytest.mark.parametrize(
    "source",
    [
        'type: "Data" data_param { source: "db" backend: LMDB batch_size: 4 rand_skip: 3 scale: 9 }',
        'type: "ImageData" image_data_param { source: "list" root_folder: "image-" batch_size: 4 }',
    ],
)
def test_images_are_bgr_in_file_order_and_transformed(source):
    write_lmdb("db", map(encoded_datum, IMAGES, range(4)))
    for i, image in enumerate(IMAGES):
        Path(f"image-{i}").write_bytes(png(image))
    Path("list").write_text("".join(f"{i} {i}\n" for i in range(4)))
    net = open_net(source + ' top: ["x", "y"] transform_param { mean_value: [2, 4, 6] scale: 0.5 crop_size: 2 }')
    batch = net.forward(outputs=["x", "y"])
    np.testing.assert_array_equal(batch["x"], IMAGES[:, ::-1, 1:3, 1:3] / 2 - [[[1]], [[2]], [[3]]])
    assert batch["y"].tolist() == [0, 1, 2, 3]


def test_the_tops_of_hdf5_data_are_shuffled_alike():
    write_rows()
    net = open_net(ROWS)
    x, y, z = map(np.concatenate, zip(*(net.forward(outputs=["x", "y", "z"]).values() for _ in range(4))))
    assert x.tolist() != list(range(8)) * 2
    np.testing.assert_array_equal(np.hstack([y, z]), x[:, None] * [1, 2, -1])


def test_hdf5_output_adds_each_batch_and_replaces_only_its_own_file():
    def run(file):
        output = f'type: "HDF5Output" bottom: ["y", "x"] hdf5_output_param {{ file_name: "{file}" }}'
        path = write_net(ROWS, output)
        netconf.Trainer.from_file(path, "reference", overrides=["test_steps=2"]).test()

    write_rows()
    run("out.h5")
    run("out.h5")
    with pytest.importorskip("h5py").File("out.h5") as file:
        assert sorted(file["label"]) == list(range(8))
        np.testing.assert_array_equal(file["data"], file["label"][()][:, None] * [1, 2])
    with pytest.raises(netconf.InputError, match="exists, and is no earlier output"):
        run("a.h5")


@pytest.mark.parametrize(("transform", "is_noted"), [("scale: 1 mirror: false", False), ("scale: 2", True)])
def test_memory_data_is_fed_as_it_is(transform, is_noted, caplog):
    caplog.set_level("INFO", "netconf")
    net = open_net(f"{MEMORY} transform_param {{ {transform} }}")
    assert net.shapes == {"x": (2, 1, 3, 4), "y": (2,)}
    assert (net.forward({"x": np.ones((2, 1, 3, 4))}, ["x"])["x"] == 1).all()
    assert ("net.prototxt:1: transform_param has no effect" in caplog.text) == is_noted


def test_dummy_data_draws_its_random_tops_in_each_pass():
    fillers = ["value: 3", 'type: "uniform" min: -3 max: -1', 'type: "gaussian" mean: 5 std: 2', 'type: "xavier"']
    conf = "num: 100 channels: 4 height: 5 width: 5" + "".join(f" data_filler {{ {each} }}" for each in fillers)
    net = open_net(f'type: "DummyData" top: ["a", "b", "c", "d"] dummy_data_param {{ {conf} }}')
    first, second = (net.forward(outputs=list("abcd")) for _ in range(2))
    moments = [(each.mean(), each.std()) for each in first.values()]
    np.testing.assert_allclose(moments, [(3, 0), (-2, 3**-0.5), (5, 2), (0, 0.1)], rtol=0.03, atol=0.005)
    assert [np.array_equal(first[name], second[name]) for name in "abcd"] == [True, False, False, False]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (ROWS + " transform_param { }", "HDF5Data does not transform"),
        (ROWS, "'z' of 'a.h5': expected 2 rows, as 'x' has, found 1"),
        ('type: "Data" top: "x" data_param { source: "db" }', "needs data_param { batch_size"),
        ('type: "Data" top: "x" data_param { source: "db" batch_size: 1 }', "expected backend 'leveldb' .* 'lmdb'"),
        ('type: "ImageData" top: "x" image_data_param { source: "list" new_width: 3 }', "both new_height and"),
        ('type: "DummyData" top: "x" dummy_data_param { shape { } data_filler { type: "bilinear" } }', "'bilinear'"),
    ],
)
def test_a_fault_is_located(layer, message):
    write_hdf5("a.h5", x=[1, 2], y=[1, 2], z=[1])
    Path("list").write_text("a.h5")
    write_lmdb("db", [])
    with pytest.raises(netconf.InputError, match=f"net.prototxt:1.*{message}"):
        open_net(layer)
