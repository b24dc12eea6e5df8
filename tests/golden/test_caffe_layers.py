"""Caffe's own outputs and gradients, for small nets and for published models."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import netconf

CASES = sorted(path.parent for path in Path(__file__).with_name("caffe-layers").glob("*/case.npz"))
SHARED = os.environ.get("NETCONF_SHARED")
PRETRAINED = sorted(path.parent for path in Path(SHARED).glob("golden/pretrained/*/case.npz")) if SHARED else []


def arrays(case, kind):
    with np.load(case / "case.npz") as file:
        return {key.partition("/")[2]: file[key] for key in file if key.startswith(f"{kind}/")}


def assert_close(found, expected):
    for name, values in expected.items():
        assert found[name].shape == values.shape, name
        tolerance = 1e-4 * max(np.abs(values).max(initial=0), 0.01)
        np.testing.assert_allclose(found[name], values, rtol=0, atol=tolerance, err_msg=name)


def open_case(case, phase, device):
    return netconf.Net.from_file(case / "net.prototxt", phase, list(case.glob("*.caffemodel")), device)


def check_outputs(net, case):
    found, expected = net.forward(arrays(case, "in")), arrays(case, "out")
    assert found.keys() == expected.keys()
    assert_close(found, expected)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_small_net_gives_caffes_outputs_and_gradients(case, device):
    net = open_case(case, json.loads((case / "case.json").read_text())["phase"], device)
    check_outputs(net, case)
    of_inputs, of_params = arrays(case, "din"), arrays(case, "dparam")
    if of_inputs or of_params:
        assert_close(net.backward(arrays(case, "dout")), of_inputs)
        found = {f"{name}/{i}": p.gradient for name, layer in net.layers.items() for i, p in enumerate(layer.params)}
        assert_close(found, of_params)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("case", PRETRAINED, ids=lambda case: case.name)
def test_a_published_model_gives_caffes_outputs(case, device):
    check_outputs(open_case(case, "test", device), case)
