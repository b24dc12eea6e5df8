"""Which device a job gets, and what the user is told."""

import logging
import sys
from types import SimpleNamespace

import pytest

import netconf
from netconf.api.devices import open_backend
from netconf.api.models import model_path
from netconf.api.opening import open_job
from netconf.backends.cuda import backend, libraries
from netconf.cluster.topology import ranks_asked
from tests.support import gpu_checks
from tests.support.stand_in import stand_in_libraries


def summary(device="auto", *overrides):
    return netconf.Trainer.from_file(model_path("mlp"), device, overrides=overrides).summary


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(libraries, "has_driver", lambda: True)
    monkeypatch.setattr(backend, "load_libraries", lambda: stand_in_libraries(devices=2))


@pytest.fixture
def notes(caplog):
    caplog.set_level(logging.INFO, "netconf")
    return caplog


def with_cupy(monkeypatch, driver=13000, runtime=13020, available=True):
    versions = SimpleNamespace(driverGetVersion=lambda: driver, runtimeGetVersion=lambda: runtime)
    monkeypatch.setattr(libraries, "has_driver", lambda: True)
    monkeypatch.setitem(sys.modules, "cupy.cuda", SimpleNamespace(runtime=versions, is_available=lambda: available))
    monkeypatch.setattr(backend, "load_libraries", libraries.load_libraries.__wrapped__)


@pytest.mark.parametrize(
    ("device", "overrides", "expected"),
    [
        ("auto", [], "cuda:0"),
        ("auto", ["gpu=1"], "cuda:1"),
        ("cuda", ["gpu=1"], "cuda:1"),
        ("cuda:0", ["gpu=1"], "cuda:0"),
        ("cpu", ["gpu=1"], "cpu"),
    ],
)
def test_the_option_wins_over_the_job(two_gpus, device, overrides, expected):
    assert summary(device, *overrides)["device"] == expected


@pytest.mark.parametrize(("gpus", "expected"), [([], [0, 1, 0]), ([1, 0], [1, 0, 1]), ([1, 1, 7], [1, 1, 1])])
def test_ranks_take_the_gpus_in_turn(two_gpus, gpus, expected):
    job = open_job(model_path("mlp"), [f"gpu={gpus}"] if gpus else []).job.conf
    assert [open_backend("auto", job, place=place).name for place in range(3)] == [f"cuda:{n}" for n in expected]
    assert (ranks_asked(job, on_gpus=True), ranks_asked(job, on_gpus=False)) == (len(gpus) or 1, 1)


def test_a_gpu_that_is_not_there(two_gpus, notes):
    assert summary("auto", "gpu=5")["device"] == "cuda:0"
    assert "GPU 5" in notes.text
    with pytest.raises(netconf.InputError, match=r"below 2.*found 5"):
        summary("cuda:5")


def test_without_a_driver(monkeypatch, notes):
    monkeypatch.setattr(libraries, "has_driver", lambda: False)
    assert summary()["device"] == "cpu" and not notes.text
    assert summary("auto", "gpu=0", "precision=BF16")["device"] == "cpu"
    assert "Running on the CPU" in notes.text and "float32" in notes.text
    with pytest.raises(netconf.InputError, match=r"no NVIDIA driver.*pip install"):
        summary("cuda")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"driver": 12040}, "driver for CUDA 13, found one for CUDA 12.*version 580"),
        ({"runtime": 12090}, "CuPy for CUDA 13, found one for CUDA 12.*pip install"),
        ({"available": False}, "finds no GPU"),
    ],
)
def test_a_mismatch_is_named_and_never_silent(monkeypatch, notes, setting, message):
    with_cupy(monkeypatch, **setting)
    with pytest.raises(netconf.InputError, match=message) as caught:
        summary("cuda")
    assert summary()["device"] == "cpu" and str(caught.value) in notes.text


@pytest.mark.parametrize(("module", "name"), [("cupy.cuda", "CuPy"), ("cuda.pathfinder", "NVRTC")])
def test_a_missing_package_gives_the_install_command(monkeypatch, module, name):
    with_cupy(monkeypatch)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(netconf.InputError, match=rf'{name}.*pip install "\.\[gpu\]"'):
        summary("cuda")


def test_a_missing_cudnn_is_an_error_and_no_move_to_the_cpu(monkeypatch):
    pytest.importorskip("cudnn", reason="needs the gpu extra")
    libraries.load_toolkit()
    with_cupy(monkeypatch)
    monkeypatch.setitem(sys.modules, "cudnn", None)
    with pytest.raises(netconf.InputError, match=r"cuDNN.*pip install"):
        summary()


@pytest.mark.parametrize(("setting", "expected"), [("", "eager launches"), ("1", "graph replay")])
def test_the_first_line_says_what_is_unproved(two_gpus, monkeypatch, capsys, setting, expected):
    monkeypatch.setenv("NETCONF_CUDA_GRAPHS", setting)
    with gpu_checks.busy_job() as path:
        netconf.Trainer.from_file(path, workspace=path.parent, overrides=["precision=TF32"]).run()
    first = capsys.readouterr().err.splitlines()[0]
    assert expected in first and "TF32" in first and "has not yet run on hardware" in first


def test_only_the_chosen_gpu_is_touched():
    chosen = backend.CudaBackend(1, libraries=stand_in_libraries(devices=2))
    netconf.Trainer.from_file(model_path("mlp"), chosen).step()
    assert chosen.device.cuda.counts["use of device 1"] and not chosen.device.cuda.counts["use of device 0"]


def test_a_gpu_too_old_for_cuda_13(two_gpus, monkeypatch, notes):
    monkeypatch.setattr(backend, "load_libraries", lambda: stand_in_libraries(capability=(7, 0)))
    assert summary()["device"] == "cpu" and "sm_75" in notes.text
