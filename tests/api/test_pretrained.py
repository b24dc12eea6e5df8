import hashlib
import http.server
import json
import os
import struct
import subprocess
import sys
import threading
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import netconf
from netconf.api.models import model_path
from netconf.api.weights.hub import fetch
from netconf.cli.main import main
from netconf.config.job import load_job
from netconf.train.rates import rate_schedule
from tests.jobs import input_layer, open_net, open_trainer, problems_of, write_job, write_net

LINEAR = input_layer("x", 1, 3) + 'layer { name: "a.0" type: kInnerProduct innerproduct_conf { num_output: 2 } }'
WEIGHT = np.array([[1, -2.5, 0.125], [3, 0, -96]], np.float32)  # exact in 16 bits


def hub_file(model):
    try:
        return fetch(f"hf://timm/{model}.a1_in1k/model.safetensors")
    except netconf.InputError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("model", ["resnet18", "resnet50"])
def test_a_bundled_resnet_gives_pytorchs_scores(model):
    load_file = pytest.importorskip("safetensors.torch").load_file
    from tests.support.torch_resnet import resnet_scores

    images = np.random.default_rng(0).normal(size=(1, 3, 72, 64)).astype(np.float32)
    expected = resnet_scores(load_file(hub_file(model)), images)
    found = open_net(model_path(model)).forward({"data": images})["fc"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
    assert len(model_path(model).read_text().splitlines()) < 100


@pytest.mark.parametrize("model", ["resnet18", "resnet50"])
def test_a_bundled_resnets_rate_needs_no_data(model):
    assert rate_schedule(load_job(model_path(model)).conf)(1000) == 0.0001


def test_chelsea_is_an_egyptian_cat():
    photo = Path(pytest.importorskip("skimage.data").__file__).with_name("chelsea.png")
    hub_file("resnet18")
    line = ["predict", str(model_path("resnet18")), str(photo), "--device", "reference", "--output", "out.csv"]
    assert CliRunner(catch_exceptions=False).invoke(main, line).exit_code == 0
    assert Path("out.csv").read_text().splitlines()[1].split(",")[1] == "Egyptian cat"


@pytest.mark.parametrize("command", [["check"], ["draw", "-o", "net.svg"]])
def test_looking_at_a_job_downloads_nothing(command, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("it downloads"))
    result = CliRunner(catch_exceptions=False).invoke(main, [*command, str(model_path("resnet18"))])
    assert result.exit_code == 0, result.output


def test_a_checkpoint_from_the_hub_needs_no_training_data(monkeypatch):
    checkpoint = open_trainer(path=write_job()).run()["checkpoint"]
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: checkpoint)
    Path("train.npz").unlink()
    Path("test.npz").rename("new.npz")
    expected = open_net(weights=checkpoint).predict("new.npz")
    np.testing.assert_array_equal(open_net(weights="hf://me/model/w").predict("new.npz"), expected)


class Hub(http.server.BaseHTTPRequestHandler):
    content = safetensors.numpy.save({"a.0.weight": WEIGHT})

    def do_HEAD(self):
        owner, model, _, revision, file = self.path.split("/")[1:]
        faults = {"RepoNotFound": model != "model", "RevisionNotFound": revision == "old", "EntryNotFound": file != "w"}
        fault = next((code for code, holds in faults.items() if holds), None)
        self.send_response(404 if fault else 400 if owner == "broken" else 200)
        headers = {"ETag": hashlib.sha256(self.content).hexdigest(), "Content-Length": len(self.content)}
        for name, value in ({"X-Error-Code": fault} if fault else headers | {"X-Repo-Commit": "a" * 40}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)


# The hub's client reads its settings when it is imported, so this needs a process of its own.
OPENING = """
import json, sys, netconf

def outcome(address):
    try:
        net = netconf.Net.from_file("job.conf", device="reference", overrides=[f"checkpoint_path=hf://{address}"])
        return net.params["a.0.weight"].value.tolist()
    except netconf.InputError as error:
        return str(error)

print(json.dumps([outcome(address) for address in sys.argv[1:]]))
"""


def test_downloads_their_failures_and_working_offline():
    def outcomes(*addresses, **settings):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_HOME": "hub", "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", **settings}
        environment["no_proxy"] = "127.0.0.1"
        return json.loads(subprocess.check_output([sys.executable, "-c", OPENING, *addresses], env=environment))

    faults = {
        "me/model": "expected hf://owner/model/file",
        "me/other/w": "no such model",
        "me/model/other": "no such file",
        "me/model@old/w": "no such revision",
        "broken/model/w": "cannot download 'hf://broken/model/w'",
    }
    write_net(LINEAR)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        weight, *problems = outcomes("me/model/w", *faults)
        server.shutdown()
    assert weight == WEIGHT.tolist()
    for problem, expected in zip(problems, faults.values(), strict=True):
        assert "checkpoint_path: " in problem and expected in problem
    cached, missing = outcomes("me/model/w", "you/model/w", HF_HUB_OFFLINE="1")
    assert cached == weight and "cannot be reached" in missing and "--weights" in missing


def write_raw(kind, content, name="a.0.weight"):
    header = json.dumps({name: {"dtype": kind, "shape": [2, 3], "data_offsets": [0, len(content)]}}).encode()
    Path("weights").write_bytes(struct.pack("<Q", len(header)) + header + content)
    write_net(LINEAR)


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module."])
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("F16", WEIGHT.astype("<f2")),
        ("BF16", WEIGHT.view("<u2")[:, 1::2]),
        ("F32", WEIGHT),
        ("F64", WEIGHT.astype("<f8")),
    ],
)
def test_plain_weights_load_by_name(kind, values, prefix):
    write_raw(kind, values.tobytes(), f"{prefix}a.0.weight")
    assert np.array_equal(open_net(weights="weights").params["a.0.weight"].value, WEIGHT)


def test_eight_bit_floats_are_refused_by_name():
    write_raw("F8_E4M3", bytes(6))
    assert "'a.0.weight': expected real numbers of 16 bits or more" in problems_of(open_net, weights="weights")[0]


@pytest.mark.parametrize(
    ("module", "layer"),
    [
        (
            lambda nn: nn.Conv2d(4, 6, (3, 2), groups=2),
            "kConvolution convolution_conf { num_filters: 6 kernel: [3, 2] group: 2 }",
        ),
        (
            lambda nn: nn.Conv2d(4, 4, 3, groups=4),
            "kConvolution convolution_conf { num_filters: 4 kernel: 3 group: 4 }",
        ),
        (
            lambda nn: nn.ConvTranspose2d(4, 6, 3, groups=2),
            "kDeconvolution convolution_conf { num_filters: 6 kernel: 3 group: 2 }",
        ),
        (lambda nn: nn.LayerNorm([5, 5]), "kLayerNorm layernorm_conf { axis: 2 }"),
        (lambda nn: nn.PReLU(4), "kPReLU"),
    ],
)
def test_pytorchs_names_and_shapes(module, layer):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module, x = module(torch.nn).requires_grad_(False), torch.randn(2, 4, 5, 5)
    safetensors.numpy.save_file({f"y.{name}": each.normal_().numpy() for name, each in module.named_parameters()}, "w")
    write_net(input_layer("x", *x.shape) + f'layer {{ name: "y" type: {layer} }}')
    np.testing.assert_allclose(open_net(weights="w").forward({"x": x.numpy()})["y"], module(x), atol=1e-5)
