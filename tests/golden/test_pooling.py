"""Pooling against numbers from MXNet; see pooling/README.md."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.jobs import fields, open_layer

FOLDER = Path(__file__).with_name("pooling")
CASES = json.loads((FOLDER / "cases.json").read_text())


@pytest.fixture(scope="module")
def arrays():
    with np.load(FOLDER / "cases.npz") as arrays:
        yield arrays


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_pooling(arrays, case, device):
    x, y, dy, dx = (arrays[f"{case['name']}/{part}"] for part in ("x", "y", "dy", "dx"))
    conf = {name: case[name] for name in ("kernel", "stride", "pad", "p_value", "global_pool", "count_include_pad")}
    conf |= {"pool": case["pool_type"].upper(), "convention": case["pooling_convention"].upper()}
    net = open_layer("kPooling", x.shape, conf=fields(pooling_conf=conf), device=device)
    np.testing.assert_allclose(net.forward({"x0": x})["y"], y, rtol=1e-4, atol=1e-5, strict=True)
    np.testing.assert_allclose(net.backward({"y": dy})["x0"], dx, rtol=1e-4, atol=1e-5, strict=True)
