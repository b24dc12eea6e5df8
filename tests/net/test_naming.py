"""Named outputs, weights in the objective, and stopped gradients."""

import numpy as np
import pytest

import netconf
from tests.support import checks
from tests.support.jobs import JUDGE, inputs, job, layer, open_net, open_trainer
from tests.support.net_cases import NetCase

X = np.array([[-1.0, 2.0], [0.5, -3.0]])


def test_a_reused_name_means_its_latest_output():
    text = job(
        inputs(x=X.shape),
        layer("early", "kTanh", ["x"]),
        layer("rectify", "kReLU", ["x"], 'outputs: "x"'),
        layer("squash", "kSigmoid", conf='outputs: "x"'),
        layer("late", "kEltwise", ["x", "early"], 'outputs: "rectify"'),
    )
    net, last = open_net(text, JUDGE), 1 / (1 + np.exp(-np.maximum(X, 0)))
    assert list(net.shapes) == ["x@x", "early", "x@rectify", "x", "rectify"]
    assert net.forward({"x": X}).keys() == {"rectify"}
    found = net.forward({"x": X}, ["x", "rectify"])
    assert found["x"] == pytest.approx(last) and found["rectify"] == pytest.approx(last + np.tanh(X))
    assert net.backward({"x": np.ones_like(X)})["x"] == pytest.approx((X > 0) * last * (1 - last))


@pytest.mark.parametrize("device", [JUDGE, "cpu"])
def test_any_blob_can_be_weighted_into_the_objective(device):
    text = job(
        "report_outputs: true\n",
        inputs(x=X.shape, label=(2,)),
        layer("hidden", "kTanh", ["x"], "loss_weight: 0.5"),
        layer("loss", "kSoftmaxLoss", ["hidden", "label"], "loss_weight: 3"),
        layer("idle", "kSoftmaxLoss", ["x", "label"], "loss_weight: 0"),
    )
    feed, scores = {"x": X, "label": np.array([0, 0])}, np.tanh(X)
    loss, idle = (np.mean(np.log(np.exp(each).sum(1)) - each[:, 0]) for each in (scores, X))
    expected = {"loss": 0.5 * scores.sum() + 3 * loss, "outputs/loss": loss, "idle": idle}
    assert open_trainer(text, device).step(feed) == pytest.approx(expected, rel=1e-5)
    checks.check_net_gradients(NetCase(text, [feed]))


def test_propagate_down_stops_only_that_sources_gradient():
    conf = "eltwise_conf { operation: PROD } propagate_down: [true, false]"
    net = open_net(job(inputs(x=X.shape), layer("y", "kEltwise", ["x", "x"], conf)), JUDGE)
    assert net.forward({"x": X})["y"] == pytest.approx(X * X)
    assert net.backward({"y": np.ones_like(X)})["x"] == pytest.approx(X)


@pytest.mark.parametrize("field", ['outputs: ["a", "b"]', "loss_weight: [1, 1]", "propagate_down: [true, true]"])
def test_counts_are_checked(field):
    with pytest.raises(netconf.InputError, match=r"expected 1, one for each .*, found 2"):
        open_net(job(inputs(x=X.shape), layer("y", "kTanh", conf=field)))
