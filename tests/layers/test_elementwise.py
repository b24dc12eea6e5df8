"""Beyond the table, for pointwise layers, rearrangements and losses: options, ties, several outputs, faults."""

import numpy as np
import pytest

import netconf
from netconf.plan.fuse import optimise
from tests.support import jobs
from tests.support.checks import assert_close, check_agreement, check_expected, check_layer_gradients
from tests.support.elementwise_cases import OPTION_CASES
from tests.support.jobs import JUDGE, open_layer
from tests.support.net_cases import NetCase
from tests.support.plans import training_plan


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("draw", OPTION_CASES)
def test_option(draw, seed):
    case = draw(np.random.default_rng(seed))
    check_expected(case, JUDGE)
    check_layer_gradients(case)
    check_agreement(case, "reference" if seed else "cpu")


def test_the_second_source_wins_a_tie_and_then_the_earliest():
    net = open_layer("kEltwise", *[(1, 3)] * 3, conf="eltwise_conf { operation: MAX }")
    net.forward({"x0": [[1, 1, 0]], "x1": [[1, 0, 0]], "x2": [[1, 1, 1]]})
    found = net.backward({"y": np.ones((1, 3))})
    assert [found[f"x{i}"].tolist() for i in range(3)] == [[[0, 1, 0]], [[1, 0, 0]], [[0, 0, 1]]]


def test_a_scale_between_normalisation_and_relu_adds_no_forward_pass():
    def forward_operations(*middle):
        layers = [jobs.layer(type, type) for type in ("kBatchNorm", *middle, "kReLU")]
        text = jobs.job(
            jobs.inputs(x=(4, 8, 5, 5)), *layers, jobs.layer("y", "kMSELoss", ["kReLU", "x"]), settings="updater {}"
        )
        plan = training_plan(NetCase(text, [{"x": np.ones((4, 8, 5, 5))}]))
        return sum(op.origin.part == "forward" for op in optimise(plan.ops, plan.results))

    assert forward_operations("kScale") == forward_operations()


def test_slice_points():
    net = open_layer("kSlice", (1, 5), conf="slice_conf { slice_dim: -1 slice_point: [1, 4] }")
    parts = net.forward({"x0": [[0, 1, 2, 3, 4]]})
    assert [part.tolist() for part in parts.values()] == [[[0]], [[1, 2, 3]], [[4]]]


def test_accuracy_for_each_class():
    net = open_layer("kAccuracy", (3, 3), (3,), conf='outputs: ["all", "each"]')
    found = net.forward({"x0": np.eye(3), "x1": [0, 0, 2]})
    assert found["each"].tolist() == [0.5, 0, 1]


def test_only_the_ignored_label_may_lie_outside_the_classes():
    net = open_layer("kSoftmaxLoss", (2, 3), (2,), conf="softmaxloss_conf { ignore_label: 255 }")
    assert net.forward({"x0": np.zeros((2, 3)), "x1": [1, 255]})["y"] == pytest.approx(np.log(3))
    with pytest.raises(netconf.InputError, match="found 254 at position 1"):
        net.forward({"x0": np.zeros((2, 3)), "x1": [1, 254]})


def test_a_parameter_is_a_blob_that_learns():
    layers = (
        jobs.layer("p", "kParameter", conf="parameter_conf { shape: [1, 2, 3] }"),
        jobs.layer("y", "kEltwise", "px"),
    )
    net, values = jobs.open_net(jobs.job(jobs.inputs(x=(1, 2, 3)), *layers)), np.arange(6.0).reshape(1, 2, 3)
    net.params["p.weight"].value = values
    assert_close(net.forward({"x": values})["y"], 2 * values)
    net.backward({"y": -values})
    assert_close(net.params["p.weight"].gradient, -values)


def test_a_silenced_blob_is_not_an_output():
    layers = jobs.layer("a", "kAbs", ["x"]), jobs.layer("b", "kTanh", ["x"]), jobs.layer("quiet", "kSilence", ["b"])
    assert list(jobs.open_net(jobs.job(jobs.inputs(x=(1, 2)), *layers)).forward({"x": [[1, 2]]})) == ["a"]


@pytest.mark.parametrize(
    ("type", "shapes", "conf", "message"),
    [
        ("kClip", [(2, 3)], "clip_conf { min: 1 max: 0 }", "at least min"),
        ("kLog", [(2, 3)], "log_conf { base: 1 }", "other than 1"),
        ("kScale", [(2, 3), (2,)], "", r"matches \(2, 3\) from axis 1"),
        ("kBias", [(2, 3)], "bias_conf { num_axes: 2 }", "at most the 1 axes"),
        ("kAxpy", [(2, 4), (2, 3, 5), (2, 3, 5)], "", "one value for each channel"),
        ("kReshape", [(2, 3)], "reshape_conf { shape: [4, -1] }", "for the 6 values"),
        ("kReshape", [(2, 3)], "reshape_conf { shape: [-1, -1] }", "at most one -1"),
        ("kReshape", [(2, 3)], "reshape_conf { shape: [2, 3, 0] }", "past its last axis"),
        ("kReshape", [(2, 3)], "reshape_conf { axis: -4 }", "expected -3 to 2"),
        ("kFlatten", [(2, 3)], "flatten_conf { end_axis: 0 }", "or a later one"),
        ("kPermute", [(2, 3)], "permute_conf { order: [1, 1] }", "different axes"),
        ("kCrop", [(1, 1, 4), (1, 1, 3)], "crop_conf { offset: 2 }", "fits in axis 2"),
        ("kShuffleChannel", [(2, 3)], "shuffle_conf { group: 2 }", "divisor of the 3 channels"),
        ("kTile", [(2, 3)], "tile_conf { axis: -3 tiles: 2 }", r"an axis of the shape \(2, 3\)"),
        ("kSlice", [(2, 3)], "slice_conf { slice_dim: 1 slice_point: 3 }", "rising positions below 3"),
        ("kSoftmaxLoss", [(2, 3, 4), (2,)], "softmaxloss_conf { axis: 1 }", "8 labels, one for each position"),
        ("kInfogainLoss", [(2, 3), (2,)], "", "3 by 3 values"),
    ],
)
def test_fault(type, shapes, conf, message):
    with pytest.raises(netconf.InputError, match=message):
        open_layer(type, *shapes, conf=conf)
