"""What random cases do not reach: ties, extreme values and the smallest shapes."""

import math

import numpy as np
import pytest

from tests.support.checks import assert_close
from tests.support.draws import normal
from tests.support.jobs import inputs, job, layer, open_layer, open_net, open_trainer

pytestmark = pytest.mark.parametrize("device", ["reference", "cpu"])


def run(device, type, *sources, conf=""):
    """The output, and the first source's gradient when the output's is 1 or the layer is a loss."""
    net = open_layer(type, *map(np.shape, sources), conf=conf, device=device)
    y = net.forward({f"x{i}": source for i, source in enumerate(sources)})["y"]
    return y, net.backward({} if "Loss" in type else {"y": np.ones_like(y)})["x0"]


def test_relu_has_no_gradient_at_zero_and_passes_nan_on(device):
    y, dx = run(device, "kReLU", [-1, 0, 2, np.nan])
    np.testing.assert_array_equal(y, [0, 0, 2, np.nan])
    np.testing.assert_array_equal(dx[:3], [0, 0, 1])


@pytest.mark.parametrize(("type", "low"), [("kSigmoid", 0), ("kTanh", -1)])
def test_squashing_saturates(device, type, low):
    y, dx = run(device, type, [-np.inf, -1e30, -200, 200, 1e30, np.inf])
    assert y.tolist() == [low] * 3 + [1] * 3
    assert not dx.any()


def test_softmax_of_extreme_scores(device):
    y, _ = run(device, "kSoftmax", [[1e4, 1e4, -1e4], [-1e30, -np.inf, -1e30]])
    assert y.tolist() == [[0.5, 0.5, 0], [0.5, 0, 0.5]]


def test_the_loss_of_a_hopeless_sample_is_clamped_but_keeps_its_gradient(device):
    loss, dx = run(device, "kSoftmaxLoss", [[0, 1000.0]], [0])
    assert loss == pytest.approx(-math.log(1.1754944e-38))
    assert dx.tolist() == [[-1, 1]]


@pytest.mark.parametrize(("batch", "classes"), [(1, 1), (3, 1), (1, 3)])
def test_loss_of_one_class_or_one_sample(device, batch, classes):
    loss, dx = run(device, "kSoftmaxLoss", np.zeros((batch, classes)), [0] * batch)
    assert_close(loss, math.log(classes))
    assert_close(dx, np.tile(1 / classes - np.eye(classes)[0], (batch, 1)) / batch)


@pytest.mark.parametrize(("topk", "right"), [(1, [3]), (2, [2, 3]), (3, [0, 2, 3])])
def test_the_higher_class_wins_a_tie(device, topk, right):
    net = open_layer("kAccuracy", (1, 4), (1,), conf=f"argsort_conf {{ topk: {topk} }}", device=device)
    assert [c for c in range(4) if net.forward({"x0": [[5, 1, 5, 5]], "x1": [c]})["y"]] == right
    assert net.forward({"x0": [[np.nan] * 4], "x1": [3]})["y"] == 0


def test_the_cudnn_loss_ignores_its_settings_and_reports_no_accuracy(device):
    def metrics(type):
        ip = layer("ip", "kInnerProduct", ["x"], "innerproduct_conf { num_output: 4 }")
        loss = layer("loss", type, ["ip", "label"], "softmaxloss_conf { scale: 3 topk: 2 }")
        return open_trainer(job(inputs(x=(2, 1), label=(2,)), ip, loss), device).step(
            {"x": [[0], [0]], "label": [1, 2]}
        )

    assert metrics("kSoftmaxLoss") == pytest.approx({"loss": 3 * math.log(4), "accuracy": 0.5})
    assert metrics("kCudnnSoftmaxLoss") == pytest.approx({"loss": math.log(4)})


@pytest.mark.parametrize(
    ("type", "written", "corner"),
    [
        ("kPooling", "", 4 / 9),
        ("kCPooling", "", 4 / 9),
        ("kCudnnPool", "", 1),
        ("kCudnnPool", "count_include_pad: true", 4 / 9),
    ],
)
def test_who_counts_padding_in_an_average(device, type, written, corner):
    y, _ = run(device, type, np.ones((1, 1, 4, 4)), conf=f"pooling_conf {{ pool: AVG pad: 1 {written} }}")
    assert y[0, 0, 0, 0] == pytest.approx(corner)


@pytest.mark.parametrize("pool", ["MAX", "AVG", "SUM", "LP"])
def test_a_window_of_padding_alone_gives_zero(device, pool):
    y, dx = run(device, "kPooling", [[[2.0]]], conf=f"pooling_conf {{ pool: {pool} kernel: 1 stride: 1 pad: 1 }}")
    assert (y.tolist(), dx.tolist()) == ([[[0, 2, 0]]], [[[1]]])


@pytest.mark.parametrize("place", range(3))
def test_max_pooling_passes_nan_on(device, place):
    y, _ = run(device, "kPooling", np.roll([[[np.nan, 1, 2]]], place), conf="pooling_conf { kernel: 3 }")
    assert np.isnan(y).all()


def test_kernel_wins_over_its_x_and_y_forms_and_each_field_decides_alone(device):
    conf = "convolution_conf { num_filters: 1 kernel: 2 kernel_x: 5 pad_y: 1 stride_x: 3 }"
    assert run(device, "kConvolution", np.ones((1, 1, 8, 8)), conf=conf)[0].shape == (1, 1, 9, 3)


@pytest.mark.parametrize("outlier", [0, 30], ids=["plain", "outliers in a corner, the centre and the guess"])
def test_batch_norm_with_a_large_mean_and_a_small_spread(device, outlier):
    x = (1000 + normal(np.random.default_rng(0), (16, 3, 32, 32), std=0.1)).astype(np.float32)
    x[0, :, [0, 4, 16], [0, 4, 16]] += outlier
    net = open_layer("kBatchNorm", x.shape, conf="batchnorm_conf { momentum: 1 }", device=device)
    y, exact = net.forward({"x0": x})["y"], x.astype(np.float64).swapaxes(0, 1).reshape(3, -1)
    np.testing.assert_allclose(net.params["y.running_mean"].value, exact.mean(1), rtol=2**-23)
    np.testing.assert_allclose(net.params["y.running_var"].value, exact.var(1, ddof=1), rtol=1e-4)
    np.testing.assert_allclose(y.std((0, 2, 3), np.float64), 1, rtol=1e-3)  # eps takes 5e-4
    assert np.abs(y.mean((0, 2, 3))).max() < 1000 * 2**-24 / 0.1  # the mean is rounded to float32


def test_batch_norm_of_images_that_all_have_a_bright_centre(device):
    x = normal(np.random.default_rng(0), (16, 3, 32, 32), std=0.1).astype(np.float32)
    x[:, :, 16, 16] += 10
    net = open_layer("kBatchNorm", x.shape, conf="batchnorm_conf { momentum: 1 }", device=device)
    net.forward({"x0": x})
    np.testing.assert_allclose(net.params["y.running_var"].value, x.var((0, 2, 3), np.float64, ddof=1), rtol=1e-5)


@pytest.mark.parametrize("frozen", [False, True])
def test_training_moves_running_statistics_once_a_step_and_never_decays_them(device, frozen):
    norm = layer("norm", "kBatchNorm", ["x"], f"frozen: {str(frozen).lower()}")
    layers = inputs(x=(2, 2), label=(2,)), norm, layer("loss", "kSoftmaxLoss", ["norm", "label"])
    trainer = open_trainer(job(*layers, settings="updater { weight_decay: 0.5 }"), device)
    feed = {"x": [[1, 0], [3, 8]], "label": [0, 0]}
    for _ in range(2):
        trainer.step(feed)
        trainer.test(feed)
    scale, _, mean, variance = (param.value for param in trainer.net.params.values())
    share = 0 if frozen else 1 - 0.9**2
    assert_close(mean, share * np.array([2, 4]))
    assert_close(variance, 1 - share + share * np.array([2, 32]))
    assert (scale == 1).all() == frozen


def test_losses_can_be_read_by_further_layers(device):
    layers = (
        layer("loss", "kSoftmaxLoss", ["x", "label"]),
        layer("square", "kEltwise", ["loss", "loss"], "eltwise_conf { operation: PROD }"),
    )
    net = open_net(job(inputs(x=(1, 2), label=(1,)), *layers), device)
    assert_close(net.forward({"x": [[0, 0]], "label": [0]})["square"], math.log(2) ** 2)
    assert_close(net.backward({"square": 1})["x"], (1 + 2 * math.log(2)) * np.array([[-0.5, 0.5]]))
