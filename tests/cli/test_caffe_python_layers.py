"""A Caffe net's Python layers, from the command line."""

import sys
from pathlib import Path

import numpy as np
import pytest

from netconf import Net
from tests.cli.test_commands import answer, netconf

MODULE = """
import caffe

open("imported", "w").close()
seen = []

class Twice(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)
    def forward(self, bottom, top):
        top[0].data[...] = 2 * bottom[0].data
    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 2 * top[0].diff

class Watch(caffe.Layer):
    def forward(self, bottom, top):
        assert not top
        seen.append(bottom[0].data.item())
"""
# The output y starts at 2, and each step takes 0.8 of it away.
NET = """
layer { name: "x" type: "DummyData" top: "x" dummy_data_param { shape { dim: [1, 1] } data_filler { value: 1 } } }
layer { name: "zero" type: "DummyData" top: "zero" dummy_data_param { shape { dim: [1, 1] } } }
layer { name: "y" type: "Scale" bottom: "x" top: "y" }
layer { name: "twice" type: "Python" bottom: "y" top: "y" python_param { module: "own_layers" layer: "Twice" } }
layer { name: "watch" type: "Python" bottom: "y" python_param { module: "own_layers" layer: "Watch" } }
layer { name: "loss" type: "EuclideanLoss" bottom: "y" bottom: "zero" top: "loss" }
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_layers.py").write_text(MODULE)
    Path("net").write_text(NET)
    Path("solver").write_text('net: "net" base_lr: 0.2 lr_policy: "fixed" max_iter: 2')
    yield
    sys.modules.pop("own_layers", None)


@pytest.mark.parametrize(
    "line", ["train solver", "test -model net", "check net", "time net", "export net -o out.caffemodel"]
)
def test_nothing_is_imported_without_the_flag(line):
    assert "pass --allow-python" in netconf(line, 2).stderr
    assert not Path("imported").exists()


@pytest.mark.parametrize(("job", "device"), [("solver", "reference"), ("solver", "cpu"), ("converted", "reference")])
def test_with_the_flag_they_train(job, device):
    netconf("convert solver -o converted")
    assert not Path("imported").exists()
    assert answer(f"train {job} --allow-python --device {device}")["train"].keys() == {"loss"}
    np.testing.assert_allclose(sys.modules["own_layers"].seen, [2, 0.4], rtol=1e-6)


def test_a_layer_without_a_top_runs_in_a_forward_pass():
    assert Net.from_file("net", device="reference", allow_python=True).forward() == {"loss": 2}
    assert sys.modules["own_layers"].seen == [2]
