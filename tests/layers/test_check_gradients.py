import numpy as np
import pytest

import netconf
from netconf.layers.activations import Sigmoid
from netconf.layers.linear import InnerProduct
from netconf.testing import check_gradients
from tests.support.jobs import inputs, job, job_file, layer

FEED = {"x": np.random.default_rng(0).normal(size=(4, 6)), "label": np.array([0.0, 1, 2, 1])}


@pytest.fixture
def path():
    text = job(
        inputs(label=(4,), x=(4, 6)),
        layer("squash", "kSigmoid"),
        layer("drop", "kDropout"),
        layer("ip", "kInnerProduct", conf="innerproduct_conf { num_output: 3 }"),
        layer("relu", "kReLU"),
        layer("loss", "kSoftmaxLoss", ["relu", "label"]),
    )
    with job_file(text) as path:
        yield path


def test_copes_with_dropout_and_with_values_that_lie_on_a_kink(path):
    assert check_gradients(path, FEED, {"ip.weight": 0}) is None


@pytest.mark.parametrize("factor", [1.001, -1, 0, np.inf, np.nan])
def test_names_an_input_whose_gradient_is_wrong(path, monkeypatch, factor):
    monkeypatch.setattr(Sigmoid, "gradient", lambda self, x, y, dy: factor * dy * y * (1 - y))
    with pytest.raises(netconf.Error, match=r"^the gradient of input 'x' is wrong: expected a slope of .*$"):
        check_gradients(path, FEED)


def test_names_a_parameter_whose_gradient_is_wrong(path, monkeypatch):
    monkeypatch.setattr(InnerProduct, "weight_gradient", lambda self, plan, x, dy: self.weight.tensor)
    with pytest.raises(netconf.Error, match=r"^the gradient of parameter 'ip.weight' is wrong: .*$"):
        check_gradients(path, FEED)


def test_refuses_a_missing_input_and_an_unknown_parameter(path):
    with pytest.raises(netconf.InputError, match="expected an array for input 'label'"):
        check_gradients(path, {"x": FEED["x"]})
    with pytest.raises(netconf.InputError, match=r"did you mean 'ip\.bias'"):
        check_gradients(path, FEED, {"ip.bais": 0})
