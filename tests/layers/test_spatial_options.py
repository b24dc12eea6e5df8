"""What a row of the layer table cannot show: further outputs, state between passes, draws, and rarer options."""

import numpy as np
import pytest

import netconf
from netconf.testing import check_gradients
from tests.support.checks import assert_close, check_expected, check_layer_gradients
from tests.support.draws import normal, uniform
from tests.support.jobs import JUDGE, inputs, job, job_file, layer, open_layer, open_net
from tests.support.layer_cases import Case

IMAGE = (2, 3, 6, 5)
STOCHASTIC = "pooling_conf { pool: STOCHASTIC kernel: 2 stride: 2 }"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_stochastic_pooling_draws_in_proportion_to_size(device):
    x = np.tile([[0.0, 1], [3, 6]], (4, 10, 10, 10))
    net = open_layer("kPooling", x.shape, conf=STOCHASTIC, device=device)
    y = net.forward({"x0": x})["y"]
    assert [np.mean(y == value) for value in (0, 1, 3, 6)] == pytest.approx([0, 0.1, 0.3, 0.6], abs=0.03)
    dx = net.backward({"y": np.ones_like(y)})["x0"]
    np.testing.assert_array_equal(dx, x == y.repeat(2, 2).repeat(2, 3))


def test_stochastic_pooling_gives_its_mean_outside_training(rng):
    x = uniform(rng, (2, 3, 4, 6), 0.1, 1)
    windows = x.reshape(2, 3, 2, 2, 3, 2)
    case = Case([x], (windows**2).sum((3, 5)) / windows.sum((3, 5)), STOCHASTIC, phase="test", type="kPooling")
    check_expected(case, JUDGE)
    check_layer_gradients(case)


def test_running_sums_weigh_each_batch(rng):
    x, sums = normal(rng, (9, 3)), [normal(rng, 3), uniform(rng, 3, 1, 2), np.array([2.0])]
    conf = "batchnorm_conf { affine: false running_sums: true momentum: 0.25 eps: 0.5 }"
    after = [0.75 * old + new for old, new in zip(sums, (x.mean(0), x.var(0, ddof=1), 1))]
    measured, recalled = (x - x.mean(0)) / np.sqrt(x.var(0) + 0.5), (x - sums[0] / 2) / np.sqrt(sums[1] / 2 + 0.5)
    check_expected(Case([x], measured, conf, sums, "train", after, type="kBatchNorm"), JUDGE)
    check_expected(Case([x], recalled, conf, sums, "test", type="kBatchNorm"), JUDGE)
    check_expected(Case([x], x / 0.5**0.5, conf, [*sums[:2], np.zeros(1)], "test", type="kBatchNorm"), JUDGE)


def test_a_biased_running_variance_with_four_axes(rng):
    x, (one, zero) = normal(rng, IMAGE), (np.full((1, 3, 1, 1), value) for value in (1.0, 0.0))
    mean, variance = (measure((0, 2, 3), keepdims=True) for measure in (x.mean, x.var))
    conf = "batchnorm_conf { unbiased: false param_axes: 4 momentum: 1 }"
    y, params = (x - mean) / np.sqrt(variance + 1e-5), [one, zero, zero, one]
    check_expected(Case([x], y, conf, params, "train", [one, zero, mean, variance], type="kBatchNorm"), JUDGE)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("type", ["kRNN", "kLSTM"])
def test_state_carries_over_and_a_backward_pass_leaves_it_alone(rng, type, device):
    net, whole = (
        open_layer(type, (steps, 2, 3), (steps, 2), conf="recurrent_conf { num_output: 4 }", device=device)
        for steps in (2, 6)
    )
    x, dy = normal(rng, (6, 2, 3)), normal(rng, (6, 2, 4))
    y = whole.forward({"x0": x, "x1": np.ones((6, 2))})["y"]
    dx = whole.backward({"y": dy})["x0"]
    for part in np.split(np.arange(6), 3):
        assert_close(net.forward({"x0": x[part], "x1": np.ones((2, 2))})["y"], y[part])
        found = net.backward({"y": dy[part]})["x0"]
    assert_close(found, dx[4:])


def test_an_exposed_state_continues_a_sequence_and_has_true_gradients(rng):
    shapes = {"x": (3, 2, 5), "keep": (3, 2), "h": (1, 2, 4), "c": (1, 2, 4)}
    conf = 'outputs: ["y", "last_h", "last_c"] recurrent_conf { num_output: 4 expose_hidden: true }'
    text = job(inputs(**shapes), layer("lstm", "kLSTM", shapes, conf))
    feed = {name: normal(rng, shape) for name, shape in shapes.items()} | {"keep": np.ones((3, 2), int)}
    net = open_net(text)
    whole = net.forward(feed)
    first = net.forward(feed | {"x": feed["x"][:1], "keep": feed["keep"][:1]})
    rest = net.forward({"x": feed["x"][1:], "keep": feed["keep"][1:], "h": first["last_h"], "c": first["last_c"]})
    assert_close(rest["y"], whole["y"][1:])
    with job_file(text) as path:
        check_gradients(path, feed)


def test_a_region_far_outside_or_of_no_sample_gives_zeros():
    regions = [[0, 1e30, 1e30, np.inf, np.inf], [0, -1e9, -1e9, -99, -99], [2, 0, 0, 3, 3], [-1, 0, 0, 3, 3]]
    net = open_layer("kROIPooling", IMAGE, (4, 5), conf="roipooling_conf { pooled_h: 2 pooled_w: 2 }", device="cpu")
    assert not net.forward({"x0": np.ones(IMAGE), "x1": np.array(regions)})["y"].any()


@pytest.mark.parametrize(
    ("type", "shapes", "conf", "message"),
    [
        ("kConvolution", [IMAGE, (2, 3, 5, 5)], "convolution_conf { num_filters: 2 }", "shape of the first source"),
        ("kConvolution", [IMAGE], "convolution_conf { num_filters: 2 axis: 3 }", "1 to 3 spatial axes after axis 3"),
        ("kDeconvolution", [IMAGE], "convolution_conf { num_filters: 2 pad: 4 }", "leaves some of the output"),
        ("kInnerProduct", [IMAGE], "innerproduct_conf { num_output: 2 axis: -5 }", "an axis of the shape"),
        ("kSPP", [IMAGE], "spp_conf { pyramid_height: 4 }", "fills 4 bins"),
        ("kInterp", [IMAGE], "interp_conf { size: 3 zoom: 2 }", "found several"),
        ("kInterp", [IMAGE], "interp_conf { crop_end: 5 }", "more than the 5 cropped"),
        ("kROIPooling", [IMAGE, (3, 4)], "", "five numbers for each region"),
        ("kPriorBox", [IMAGE], "priorbox_conf { min_size: 3 }", "or an image_size"),
        ("kPriorBox", [IMAGE, IMAGE], "priorbox_conf { min_size: 3 max_size: 2 }", "at least the min_size"),
        ("kLSTM", [IMAGE, (3, 2)], "recurrent_conf { num_output: 2 }", r"flags of shape \(2, 3\)"),
        ("kLSTM", [IMAGE, (2, 3)], "recurrent_conf { num_output: 2 expose_hidden: true }", "4 to 5 sources"),
        ("kLSTMUnit", [(1, 2, 3), (1, 2, 3), (1, 2)], "", "the gates' inputs"),
    ],
)
def test_refusals(type, shapes, conf, message):
    with pytest.raises(netconf.InputError, match=message):
        open_layer(type, *shapes, conf=conf)
