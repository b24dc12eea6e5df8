"""Every row of the tables of layers and nets is exported and run by ONNX Runtime, or else refused."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import netconf
from netconf.layers.registry import layer_classes
from tests.jobs import open_net as open_file
from tests.support.checks import NET_TOLERANCE, assert_close, opened
from tests.support.jobs import fields, inputs, job, layer, open_layer, open_net
from tests.support.layer_cases import draw_layer, layer_seeds
from tests.support.net_cases import draw_net
from tests.support.onnx_files import exported, run
from tests.support.sequence_cases import WHOLE_NETS

SEEDS = int(os.environ.get("NETCONF_ONNX_SEEDS", 3))  # raise it after changing a translator
NOT_EXPORTED = {name for name, each in layer_classes().items() if each.is_loss or each.source_count == (0, 0)}
NOT_EXPORTED |= {"kAccuracy", "kLabel"}
NOT_EXPORTED -= {"kFill"}
GOLDEN = Path(__file__).parent.parent / "golden" / "caffe-layers"


def is_random(case, net):
    first = net.forward(case.feed, ["y"])["y"]
    return callable(case.expected) or not np.array_equal(first, net.forward(case.feed, ["y"])["y"], equal_nan=True)


@pytest.mark.parametrize(("type", "seed"), [each for each in layer_seeds(SEEDS) if each[0] not in NOT_EXPORTED])
def test_a_layer_gives_what_its_row_expects(type, seed):
    case = draw_layer(type, seed)
    with opened(case, "reference") as net:
        try:
            model = exported(net)
        except netconf.InputError as error:
            assert "layer 'y': ONNX cannot express netconf's random draws" in str(error)
            assert is_random(case, net)
            return
    if type != "kFill" and not net.layers["y"].mixes_samples:
        assert onnx.load_from_string(model).graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    y = run(model, case.feed)["y"]
    assert_close(y, case.expected(y) if callable(case.expected) else case.expected, case.job)


@pytest.mark.parametrize("seed", range(8 * SEEDS))
def test_pooling_in_the_test_phase(seed):
    case = replace(draw_layer("kPooling", seed), phase="test")
    with opened(case, "reference") as net:
        assert_close(run(exported(net), case.feed)["y"], net.forward(case.feed)["y"], case.job)


def assert_whole_net_agrees(case):
    net = open_net(case.job, phase="test")
    found = run(exported(net), case.feeds[0])
    expected = open_net(case.job, phase="test").forward(case.feeds[0], list(net.shapes))
    for name, values in found.items():
        if name not in expected:  # it stands for a loss
            scores = expected[net._graph.blobs[name].producer.sources[0].name].reshape(values.shape)
            expected[name] = (powers := np.exp(scores - scores.max(1, keepdims=True))) / powers.sum(1, keepdims=True)
        assert_close(values, expected[name], f"{case.job}\n{name}", NET_TOLERANCE)


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_a_random_net(seed):
    assert_whole_net_agrees(draw_net(seed))


@pytest.mark.parametrize("name", WHOLE_NETS)
def test_unrolled_nets_and_rbms(name):
    assert_whole_net_agrees(WHOLE_NETS[name])


@pytest.mark.parametrize(
    "name",
    sorted(
        p.parent.name for p in GOLDEN.glob("*/case.npz") if "loss" not in p.parent.name and p.parent.name != "v1_layers"
    ),
)
def test_a_small_caffe_net_gives_caffes_outputs(name):
    phase = json.loads((GOLDEN / name / "case.json").read_text())["phase"]
    net = open_file(GOLDEN / name / "net.prototxt", phase=phase, weights=list((GOLDEN / name).glob("*.caffemodel")))
    if name == "accuracy":
        with pytest.raises(netconf.InputError, match="nothing to export"):
            exported(net)
        return
    with np.load(GOLDEN / name / "case.npz") as case:
        found = run(exported(net), {key[3:]: case[key] for key in case if key.startswith("in/")})
        compared = [output for output in found if f"out/{output}" in case]
        assert compared
        for output in compared:
            assert_close(found[output], case[f"out/{output}"], output)


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_detections(seed):
    rng, priors, classes = np.random.default_rng(seed), 12, 3
    shared = bool(seed % 2)
    conf = {
        "num_classes": classes,
        "share_location": shared,
        "background": int(rng.integers(-1, classes)),
        "code": ["CORNER", "CENTER_SIZE", "CORNER_SIZE"][seed % 3],
        "variance_encoded": bool(rng.integers(2)),
        "min_score": [None, 0.3, 0.6, 50][seed % 4],
        "candidates": int(rng.choice([-1, 5, 100])),
        "keep": int(rng.choice([-1, 4, 100])),
    }
    corners = np.sort(rng.random((priors, 2, 2)), axis=1).ravel()
    feed = {
        "x0": rng.normal(0, 0.3, (3, priors * 4 * (1 if shared else classes))),
        "x1": rng.integers(10, size=(3, priors * classes)) / 8,  # with ties
        "x2": np.stack([corners, np.full(priors * 4, 0.2)])[None],
    }
    shapes = [array.shape for array in feed.values()]
    net = open_layer("kDetectionOutput", *shapes, conf=fields(detection_conf=conf), phase="test")
    assert_close(run(exported(net), feed)["y"], net.forward(feed)["y"])


def test_an_lstm_goes_on_from_the_state_that_it_is_given():
    net = open_layer("kLSTM", (2, 3, 4), (2, 3), conf="recurrent_conf { num_output: 5 }", phase="test")
    model, feed = exported(net), {"x0": np.random.default_rng(0).normal(size=(2, 7, 4)), "x1": np.ones((2, 7))}
    net._graph.restart()
    first = run(model, feed)
    second = run(model, feed | {"y.h_in": first["y.h_out"], "y.c_in": first["y.c_out"]})
    for found in (first, second):
        assert_close(found["y"], net.forward(feed)["y"])


def operators(*layers):
    model = onnx.load_from_string(exported(open_net(job(inputs(x=(2, 3, 6, 6)), *layers), phase="test")))
    return [node.op_type for node in model.graph.node if node.op_type != "Identity"]


@pytest.mark.parametrize(
    ("type", "conf", "expected"),
    [
        ("kReLU", "", ["Relu"]),
        ("kLeakyReLU", "", ["LeakyRelu"]),
        ("kPReLU", "", ["PRelu"]),
        ("kSigmoid", "", ["Sigmoid"]),
        ("kTanh", "", ["Tanh"]),
        ("kSiLU", "", ["Sigmoid", "Mul"]),
        ("kClip", "clip_conf { min: 0 max: 6 }", ["Clip"]),
        ("kLRN", "", ["LRN"]),
        ("kConvolution", "convolution_conf { num_filters: 2 kernel: 3 }", ["Conv"]),
        ("kInnerProduct", "innerproduct_conf { num_output: 2 }", ["Reshape", "Gemm"]),
        ("kPooling", "pooling_conf { kernel: 3 stride: 2 convention: CEIL_INSIDE }", ["MaxPool"]),
        ("kPooling", "pooling_conf { pool: AVG kernel: 3 stride: 2 convention: CEIL_INSIDE }", ["AveragePool"]),
        ("kPooling", "pooling_conf { pool: AVG kernel: 6 }", ["GlobalAveragePool"]),
    ],
)
def test_the_operators_are_those_that_runtimes_fuse(type, conf, expected):
    assert operators(layer("y", type, conf=conf)) == expected


def test_a_scale_joins_the_batch_normalisation_before_it():
    assert operators(layer("bn", "kBatchNorm"), layer("y", "kScale")) == ["BatchNormalization"]
