"""Published nets, which are too many and too foreign to keep in this repository."""

import json
import os
import re
from pathlib import Path

import pytest

import netconf

SHARED = os.environ.get("NETCONF_SHARED")
pytestmark = pytest.mark.skipif(not SHARED, reason="NETCONF_SHARED does not name the folder of the corpus")


def each_net(folder):
    paths = sorted(Path(SHARED, "corpus/caffe", folder).glob("*.prototxt")) if SHARED else []
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


@each_net("deploy")
def test_a_deploy_net_has_caffes_shapes(path):
    expected = json.loads(path.with_suffix(".shapes.json").read_text())
    net = netconf.Net.from_file(path, device="reference")
    blobs = {name: shape for name, shape in expected["blobs"].items() if not re.search(r"_\d+_split_\d+$", name)}
    shapes = net.shapes
    assert {name: list(shapes[name]) for name in blobs} == blobs
    params = {name: [list(p.shape) for p in layer.params] for name, layer in net.layers.items() if layer.params}
    assert params == expected["params"]


@each_net("forks")
def test_a_forks_net_loads_unless_it_has_python_code(path):
    if "python_param" in path.read_text():
        with pytest.raises(netconf.InputError, match="Python"):
            netconf.Net.from_file(path, device="reference")
    else:
        assert netconf.Net.from_file(path, device="reference").params
