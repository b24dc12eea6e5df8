"""What a stranger's file says stays text, and what it claims is checked before it is believed."""

import re

import numpy as np
import pytest

import netconf
from netconf.backends.cpu import task_table
from netconf.backends.cpu.emit import compiler
from netconf.backends.cuda import lowering
from netconf.config.errors import RunError
from netconf.config.json_patterns import check_json, nullable
from netconf.interop.caffe.weights import Caffemodel
from tests.support.jobs import inputs, job, job_file, layer, open_net
from tests.support.stand_in import stand_in_backend
from tests.support.stand_in.kernels import COMPILER

NAME = "MARK */ ; } asm(); //\\n#define"


def train_hostile_net(device):
    text = job(
        layer(f"{NAME}0", "kRecordInput", conf='store_conf { path: "MARK.npz" batchsize: 2 }'),
        layer(f"{NAME}1", "kInnerProduct", conf=f'innerproduct_conf {{ num_output: 2 }} param {{ name: "{NAME}" }}'),
        layer(f"{NAME}2", "kDropout"),
        layer(f"{NAME}3", "kSoftmaxLoss", [f"{NAME}2", f"{NAME}0"]),
        settings=f'name: "{NAME}" updater {{ learning_rate {{ base_lr: 0.1 }} }}',
    )
    with job_file(text, {"MARK.npz": {"data": np.eye(2), "label": np.arange(2)}}) as path:
        assert np.isfinite(netconf.Trainer.from_file(path, device).step()["loss"])


def test_no_name_reaches_a_cpu_kernel(monkeypatch):
    texts = []

    def address_of(variant, target):
        texts.append(f"{variant} {compiler.emit_module(variant, target.lanes, 'kernel')}")
        return compiler.address_of(variant, target)

    monkeypatch.setattr(task_table, "address_of", address_of)
    train_hostile_net("cpu")
    assert texts and "MARK" not in "".join(texts)


@pytest.mark.skipif(not COMPILER, reason="running CUDA text on the host needs a C++ compiler")
def test_no_name_reaches_a_cuda_kernel(monkeypatch):
    texts, write_module = [], lowering.write_module

    def recording(kernels):
        texts.append((module := write_module(kernels))[0])
        return module

    monkeypatch.setattr(lowering, "write_module", recording)
    train_hostile_net(stand_in_backend())
    assert texts and "MARK" not in "".join(texts)


def test_an_error_spells_out_control_codes():
    with pytest.raises(netconf.InputError) as caught:
        open_net(job(inputs(x=[1, 2]), layer("y", "kPReLU", conf=r'prelu_conf { format: "\033[2J\r" }')))
    assert r"\x1b[2J\r" in str(caught.value) and caught.value.problems[0].isprintable()
    assert str(RunError("é\x9b\u202e\nnext")) == "é\\x9b\\u202e\nnext"


@pytest.mark.parametrize("is_external", [False, True])
def test_hdf5_weights_must_hold_their_values(tmp_path, is_external):
    (tmp_path / "other").write_bytes(bytes(8))
    options = {"shape": (2,), "external": str(tmp_path / "other")} if is_external else {"shape": (2**20, 2**20)}
    with pytest.importorskip("h5py").File(tmp_path / "weights", "w") as file:
        file.create_dataset("data/fc/0", dtype="f4", **options)
    with pytest.raises(netconf.InputError, match="another file" if is_external else "but only 0 bytes"):
        Caffemodel(tmp_path / "weights")


def test_compressed_hdf5_weights_load(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "weights", "w") as file:
        file.create_dataset("data/fc/0", data=np.ones((300, 300), "f4"), compression="gzip")
    assert Caffemodel(tmp_path / "weights").array("fc/0").sum() == 90_000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": True}, "it['step'] cannot be True"),
        ({"step": 10}, "it['step'] cannot be 10"),
        ({"names": ["a", 1]}, "it['names'][1] cannot be 1"),
        ({"inner": {}}, "it['inner'] lacks 'kind'"),
        ({"inner": {"kind": []}}, "it['inner']['kind'] cannot be []"),
        ({"other": "text"}, "it['other'] cannot be 'text'"),
    ],
)
def test_json_of_another_layout_is_named(change, message):
    pattern = {"step": range(10), "names": [str], "inner": nullable({"kind": {"a"}}), str: float}
    check_json(sound := {"step": 1, "names": ["a"], "inner": None, "other": 2}, pattern, "it")
    with pytest.raises(ValueError, match=re.escape(message)):
        check_json(sound | change, pattern, "it")
