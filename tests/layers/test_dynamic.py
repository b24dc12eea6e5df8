"""Layers whose shapes depend on the data."""

import sys
from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.layers.python import allowing_python
from tests.support import checks
from tests.support.draws import normal
from tests.support.jobs import JUDGE, inputs, job, layer, open_net, open_trainer
from tests.support.sequence_cases import dense

MODULE = """
import caffe, numpy as np

class Ramp(caffe.Layer):
    calls = 0
    def reshape(self, bottom, top):
        top[0].reshape(Ramp.calls % 3 + 1, 2)
    def forward(self, bottom, top):
        Ramp.calls += 1
        top[0].data[...] = Ramp.calls

class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = float(self.param_str)
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)
    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data / bottom[0].num
    def backward(self, top, propagate_down, bottom):
        assert propagate_down == [False]
        self.blobs[0].diff[...] += np.sum(top[0].diff * bottom[0].data) / bottom[0].num
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MODULE)
    yield
    sys.modules.pop("mine", None)


def python(name, sources=(), conf=""):
    return layer(
        name, "kPython", sources, f'python_conf {{ module: "mine" class_name: "{name}" param_str: "3" }} {conf}'
    )


def test_python_code_runs_only_when_allowed(module):
    with pytest.raises(netconf.InputError, match=r"would run the Python module 'mine'.*--allow-python"):
        open_net(job(python("Ramp")))
    assert "mine" not in sys.modules


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_python_layers_whose_shapes_change_at_each_step(module, device):
    with allowing_python():
        trainer = open_trainer(job(python("Ramp"), python("Gain", ["Ramp"], "loss_weight: 1")), device)
    gain = 3
    for call in range(1, 6):
        assert trainer.step()["loss"] == pytest.approx(2 * call * gain)
        gain -= 0.01 * 2 * call
    assert trainer.net.layers["Gain"].params[0].value == pytest.approx([gain])


def test_a_python_layers_fault_names_it(module):
    with allowing_python(), pytest.raises(netconf.InputError, match=r"layer 'Lost'.*AttributeError"):
        open_net(job(python("Lost")))


FILTERED = (
    layer("norm", "kBatchNorm", ["x"]),
    layer("choose", "kFilter", ["norm", "label", "keep"], 'outputs: ["some", "answers"]'),
    dense("scores", "some", 3),
    layer("loss", "kSoftmaxLoss", ["scores", "answers"]),
)


@pytest.mark.parametrize("device", [JUDGE, "cpu"])
def test_training_on_the_samples_that_pass_a_filter(device):
    rng = np.random.default_rng(0)
    trainer = open_trainer(job(inputs(x=(5, 4), label=(5,), keep=(5,)), *FILTERED), device)
    net, mean = trainer.net, np.zeros(4)
    for keep in np.array([[1, 0, 2, 0, 0], [1, 1, 1, 1, 1], [0, 0, 0, 1, 0]]):
        x, label = normal(rng, (5, 4)), rng.integers(3, size=5)
        scale, shift, weight, bias = (
            net.params[n].value for n in ("norm.weight", "norm.bias", "scores.weight", "scores.bias")
        )
        scores = ((x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * scale + shift)[keep != 0] @ weight.T + bias
        losses = np.log(np.exp(scores).sum(1)) - scores[np.arange(len(scores)), label[keep != 0]]
        checks.assert_close(trainer.step({"x": x, "label": label, "keep": keep})["loss"], losses.mean())
        mean += 0.1 * (x.mean(0) - mean)
    checks.assert_close(
        net.params["norm.running_mean"].value, mean
    )  # once for each step, though some were planned again


def test_a_filters_gradient_and_empty_output():
    net = open_net(job(inputs(x=(3, 2), keep=(3,)), layer("y", "kFilter", ["x", "keep"])))
    x = np.arange(6).reshape(3, 2)
    assert net.forward({"x": x, "keep": np.zeros(3)})["y"].shape == net.shapes["y"] == (0, 2)
    assert net.forward({"x": x, "keep": np.array([1, 0, 1])})["y"].tolist() == [[0, 1], [4, 5]]
    assert net.backward({"y": np.array([[1, 2], [3, 4]])})["x"].tolist() == [[1, 2], [0, 0], [3, 4]]


def test_detections_by_hand():
    conf = "detection_conf { num_classes: 3 code: CENTER_SIZE min_score: 0.2 max_overlap: 0.5 keep: 3 }"
    shapes = {"offsets": (1, 12), "scores": (1, 9), "priors": (1, 2, 12)}
    net = open_net(job(inputs(**shapes), layer("y", "kDetectionOutput", shapes, conf)))
    corners = [0, 0, 0.4, 0.4, 0, 0, 0.4, 0.5, 0.5, 0.5, 0.7, 0.7]  # the first two overlap by 0.8
    feed = {
        "offsets": np.array([[0] * 8 + [5, 0, 0, 5 * np.log(2)]]),
        "scores": np.array([[0.9, 0.6, 0.3, 0.9, 0.7, 0.1, 0.9, 0.25, 0.8]]),
        "priors": np.array([[corners, [0.1, 0.1, 0.2, 0.2] * 3]]),
    }
    expected = [[0, 1, 0.7, 0, 0, 0.4, 0.5], [0, 2, 0.8, 0.6, 0.4, 0.8, 0.8], [0, 2, 0.3, 0, 0, 0.4, 0.4]]
    checks.assert_close(net.forward(feed)["y"], np.array([[expected]]))
    assert net.forward(feed | {"scores": np.zeros((1, 9))})["y"].tolist() == [[[[0] + [-1] * 6]]]
