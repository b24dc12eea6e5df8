import logging
from pathlib import Path

import numpy as np
import pytest

from netconf.config.schema import message_class
from netconf.interop.caffe.blobs import array_blob, blob_array
from netconf.interop.caffe.weights import write_caffemodel
from netconf.layers import param
from tests.jobs import input_layer, open_net, open_trainer, problems_of, write_job, write_net

NET = message_class("caffe.NetParameter")
LAYERS = """
layer { name: "conv" type: kConvolution convolution_conf { num_filters: 2 kernel: [3, 1] } }
layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: 3 } }
"""
FILTERS = np.arange(12, dtype=np.float32).reshape(2, 2, 3, 1)
MATRIX = np.arange(24, dtype=np.float32).reshape(3, 8)
SAVED = {"conv": [FILTERS, -np.ones(2)], "fc": [MATRIX, np.ones(3)]}


@pytest.fixture(autouse=True)
def net_file():
    write_net(input_layer("data", 1, 2, 4, 2) + LAYERS)


def save(message, path="weights"):
    Path(path).write_bytes(message if isinstance(message, bytes) else message.SerializeToString())
    return path


def model(layers):
    return NET(
        name="net", layer=[{"name": name, "blobs": list(map(array_blob, blobs))} for name, blobs in layers.items()]
    )


def legacy_blob(array, field="data"):
    sizes = dict(zip(["num", "channels", "height", "width"], (1,) * (4 - array.ndim) + array.shape))
    return sizes | {field: array.ravel().tolist()}


def old_model(field):
    return NET(
        layers=[{"name": name, "blobs": [legacy_blob(a, field) for a in blobs]} for name, blobs in SAVED.items()]
    )


def values(net):
    return {name: each.value.ravel().tolist() for name, each in net.params.items()}


@pytest.mark.parametrize("message", [model(SAVED), old_model("data"), old_model("double_data")], ids=range(3))
def test_each_encoding_loads_by_layer_name_and_position(message):
    net = open_net(weights=save(message))
    np.testing.assert_array_equal(net.params["conv.weight"].value, FILTERS.reshape(2, 6))
    np.testing.assert_array_equal(net.params["fc.weight"].value, MATRIX)
    np.testing.assert_array_equal(net.params["conv.bias"].value, [-1, -1])


def test_values_may_come_one_by_one():
    blob = b"\x3a\x03\x0a\x01\x03" + b"".join(b"\x2d" + np.float32(value).tobytes() for value in (4, 5, 6))
    layer = model({"fc": [MATRIX]}).layer[0].SerializeToString() + b"\x3a" + bytes([len(blob)]) + blob
    assert 128 <= len(layer) < 256
    net = open_net(weights=save(b"\xa2\x06" + bytes([len(layer), 1]) + layer))
    assert values(net)["fc.bias"] == [4, 5, 6]


@pytest.mark.parametrize("array", [MATRIX, MATRIX.T, np.float32(2)])
def test_a_blob_keeps_its_shape_and_values(array):
    np.testing.assert_array_equal(blob_array(array_blob(array)), array, strict=True)


def test_protobuf_reads_what_is_saved():
    write_caffemodel(Path("saved"), open_net(weights=save(model(SAVED)))._graph)
    assert NET.FromString(Path("saved").read_bytes()).layer == model(SAVED).layer


@pytest.mark.parametrize("hdf5", [False, True])
def test_shared_parameters_survive_saving(hdf5):
    h5py = pytest.importorskip("h5py") if hdf5 else None
    square = 'layer {{ name: "{}" type: kInnerProduct innerproduct_conf {{ num_output: 2 }} param {{ {} }} }}'
    write_net(input_layer("data", 1, 2) + square.format("a/1", 'name: "w"') + square.format("b", 'share_from: "w"'))
    net = open_net(overrides=["seed=5"])
    net.params["b.bias"].value = [1, 2]
    write_caffemodel(Path("saved"), net._graph, hdf5)
    assert values(open_net(weights="saved")) == values(net)
    if hdf5:
        with h5py.File("saved") as file:
            assert list(file["data/a/1"]) == ["0", "1"] and list(file["data/b"]) == ["1"]
    else:
        assert [len(layer.blobs) for layer in NET.FromString(Path("saved").read_bytes()).layer] == [2, 2]


def test_no_values_are_drawn_for_what_is_loaded(monkeypatch):
    monkeypatch.setattr(param, "initial_values", lambda *_: pytest.fail("values were drawn"))
    assert values(open_net(weights=save(model(SAVED))))["fc.bias"] == [1, 1, 1]


def test_the_report_names_what_is_loaded_fresh_and_unused(caplog):
    with caplog.at_level(logging.INFO, "netconf"):
        open_net(weights=save(model({"conv": SAVED["conv"], "relu": [], "fc8": SAVED["fc"]})))
    assert caplog.messages == [
        "Loaded 1 of 2 layers from weights: 'conv'",
        "These saved weights go unused: 'fc8'",
        "These start afresh: 'fc'",
    ]


@pytest.mark.parametrize(
    ("blobs", "message"),
    [
        ([FILTERS.reshape(2, 2, 1, 3), np.ones(2)], "expected shape (2, 2, 3, 1), found (2, 2, 1, 3) in weights"),
        ([FILTERS], "expected 2 blobs [(2, 2, 3, 1), (2,)], found 1 blob [(2, 2, 3, 1)] in weights"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused(blobs, message):
    (problem,) = problems_of(open_net, weights=save(model(SAVED | {"conv": blobs})))
    assert message in problem and "--fresh" not in problem  # which only a trainer has


def test_a_fresh_layer_is_not_loaded():
    write_job('layer { name: "bias" type: kPReLU }')
    net = open_trainer(weights=save(model({"bias": [np.ones(1)], "fc": [MATRIX]})), fresh=["fc"]).net
    assert values(net)["bias.weight"] == [1] and values(net)["fc.bias"] == [0, 0, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (model({"other": [MATRIX]}), "has no layer of this net: expected any of 'conv', 'fc', found 'other'"),
        (b'\nname: "net"\nlayer { top: "data" }', "found a prototxt"),
        (message_class("caffe.SolverState")(iter=500, learned_net="x.caffemodel"), "found a Caffe solverstate"),
        (array_blob(MATRIX), "found a Caffe binaryproto"),
        (message_class("caffe.BlobProto")(**legacy_blob(MATRIX)), "found a Caffe binaryproto"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "found a Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html>", "found an HTML page"),
        (b"", "found an empty"),
        (model(SAVED).SerializeToString()[:-5], "cut-off one (at least 5 bytes are missing)"),
        (NET(layer=[{"name": "fc", "blobs": [{"shape": {"dim": [-1]}, "data": [1]}]}]), "do not fill its shape (-1,)"),
    ],
    ids=range(10),
)
def test_the_wrong_file_is_named(content, message):
    assert message in problems_of(open_net, weights=save(content))[0]
