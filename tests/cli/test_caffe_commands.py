"""Caffe's solvers and flags, as a user meets them."""

from pathlib import Path

import numpy as np
import pytest

from netconf.api.opening import open_job
from netconf.backends.cuda import libraries
from netconf.interop.caffe.blobs import Source
from netconf.interop.caffe.solver_state import read_state
from netconf.interop.caffe.weights import Caffemodel, write_blobs
from netconf.train.learner import Learner
from netconf.train.signals import Interrupted
from tests.cli.test_commands import answer, netconf
from tests.jobs import curve, steps_in

# Record i is the number i, so that `seen` tells which records a pass has read.
NET = """
layer { name: "data" type: "HDF5Data" top: "x" hdf5_data_param { source: "files.txt" batch_size: 1 } }
layer { name: "seen" type: "Reduction" bottom: "x" top: "seen" }
layer { name: "extra" type: "Power" bottom: "x" top: "extra" include { stage: "more" min_level: 1 } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 1 } }
layer { name: "loss" type: "EuclideanLoss" bottom: "fc" bottom: "x" top: "loss" }
"""
TRAIN = "train solver.prototxt --device reference"


def write_solver(settings="", net='net: "net.prototxt"', rate='base_lr: 0.001 lr_policy: "fixed"'):
    with pytest.importorskip("h5py").File("x.h5", "w") as file:
        file["x"] = np.arange(100, dtype=np.float32)[:, None]
    Path("files.txt").write_text("x.h5")
    Path("net.prototxt").write_text(NET)
    Path("solver.prototxt").write_text(f"{net}\n{rate} max_iter: 5 momentum: 0.5\n{settings}")


def write_weights(path, layer="fc", weight=1.0):
    blobs = [Source((1, 1), lambda: np.full(1, weight)), Source((1,), lambda: np.zeros(1))]
    write_blobs(Path(path), "", [(layer, blobs)])


def snapshots():
    return {str(path): path.read_bytes() for path in Path().rglob("*_iter_*")}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("test_interval: 2", [(0, 0.5), (2, 2.5), (4, 4.5)]),
        ("test_interval: 2 test_initialization: false", [(2, 0.5), (4, 2.5)]),
        ("test_interval: 5", [(0, 0.5), (5, 2.5)]),
    ],
)
def test_tests_keep_caffes_schedule_and_their_data_goes_on(settings, expected):
    write_solver(f"test_iter: 2 {settings}")
    netconf(TRAIN)
    assert curve("runs/solver/001/test", "seen") == expected


def test_each_test_net_has_its_state_and_length():
    write_solver('test_interval: 9 test_iter: [1, 3] test_state { } test_state { level: 1 stage: "more" }')
    result = answer(TRAIN)
    assert result["test"] == {"seen": 0, "loss": 0}
    assert result["test_1"] == pytest.approx({"seen": 1, "extra": 1, "loss": 5 / 6})
    assert steps_in("runs/solver/001/test_1") == [0]


def test_a_test_net_from_another_file_uses_the_trained_weights_and_loads_its_own():
    write_solver("test_iter: 2 test_interval: 5", net='train_net: "net.prototxt" test_net: "other.prototxt"')
    own = 'layer { name: "own" type: "InnerProduct" bottom: "fc" top: "own" inner_product_param { num_output: 1 } }'
    Path("other.prototxt").write_text(NET + own)
    write_weights("a")
    write_weights("b", "own", 3)
    assert answer(f"{TRAIN} -weights a,b")["test"] == {"seen": 2.5, "own": 7.5, "loss": 0}


def test_level_and_stage_choose_the_layers():
    write_solver()
    assert "extra" in answer(f"{TRAIN} -level 1 --stage=other,more")["train"]
    assert "extra" not in answer(f"{TRAIN} --force -stage more")["train"]


def test_testing_a_net():
    write_solver()
    write_weights("w")
    line = "test --device reference -weights=w"
    assert answer(f"{line} -model net.prototxt")["test"] == {"seen": 24.5, "loss": 0}
    assert answer(f"{line} --model=net.prototxt -iterations 3 -level 1 -stage more")["test"]["extra"] == 1
    assert answer(f"{line} net.prototxt")["test"]["seen"] == 49.5


def test_the_flags_weights_replace_the_solvers():
    write_solver('weights: "wrong,right" display: 1')
    write_weights("wrong", weight=3)
    write_weights("right")
    assert answer(TRAIN)["train"]["loss"] == 0
    assert answer("train -solver solver.prototxt --device reference --force -weights wrong")["train"]["loss"] > 0


def test_snapshots_are_not_overwritten_unasked():
    write_solver('snapshot: 2 snapshot_prefix: "out/net"')
    netconf(TRAIN)
    before = snapshots()
    assert before.keys() == {f"out/net_iter_{n}.{kind}" for n in (2, 4, 5) for kind in ("caffemodel", "solverstate")}
    faster = f"{TRAIN} --set updater.learning_rate.base_lr=0.01"
    assert "would overwrite 'out/net_iter_2.caffemodel' and 5 more" in netconf(faster, 2).stderr
    assert (
        "'out/net_iter_5.caffemodel' and 1 more" in netconf(f"{faster} -snapshot out/net_iter_4.solverstate", 2).stderr
    )
    assert (snapshots(), [path.name for path in Path("runs/solver").iterdir()]) == (before, ["001"])
    netconf(f"{faster} --force")
    assert all(content != before[name] for name, content in snapshots().items())


def test_a_snapshot_whose_weights_diverge_is_set_aside():
    write_solver("snapshot: 1", rate='base_lr: 1e30 lr_policy: "fixed"')
    assert "at step 2" in netconf(TRAIN, 1).stderr
    models = sorted(name for name in snapshots() if "caffemodel" in name)
    assert models == ["solver_iter_1.caffemodel", "solver_iter_2.caffemodel.diverged"]
    netconf(f"{TRAIN} --resume --set updater.learning_rate.base_lr=0.001")


def test_an_interruption_writes_a_snapshot_but_not_over_another(monkeypatch):
    def advance(learner, feed, real=Learner.advance):
        if learner.step == 3:
            raise Interrupted(2)
        real(learner, feed)

    monkeypatch.setattr(Learner, "advance", advance)
    write_solver()
    netconf(TRAIN, 130)
    before = snapshots()
    assert read_state(Path("solver_iter_3.solverstate")).step == 3
    assert "No snapshot is written" in netconf(f"{TRAIN} --set updater.momentum=0", 130).stderr
    assert snapshots() == before


def test_a_checkpoint_resumes_exactly_and_a_state_restarts_the_data():
    write_solver("display: 1 test_iter: 1 test_interval: 1")
    netconf(TRAIN)
    unbroken = snapshots()
    netconf(f"{TRAIN} --steps 3")
    netconf(f"{TRAIN} --resume --force")
    assert unbroken.items() < snapshots().items()
    Path("moved").mkdir()
    for path in Path().glob("solver_iter_3.*"):
        path.rename("moved" / path)
    run = Path(answer(f"{TRAIN} --force -snapshot moved/solver_iter_3.solverstate")["run"])
    assert curve(run / "train", "seen") == curve(run / "test", "seen") == [(3, 0), (4, 1), (5, 2)]
    assert Caffemodel(Path("solver_iter_5.caffemodel")).names == {"fc/0", "fc/1"}


def test_states_that_cannot_be_resumed():
    write_solver()
    netconf(TRAIN)
    resume = f"{TRAIN} -snapshot solver_iter_5.solverstate"
    assert "found both" in netconf(f"{resume} -weights solver_iter_5.caffemodel", 2).stderr
    assert "expected 4 blobs of history" in netconf(f"{resume} --set updater.type=kAdam", 2).stderr
    assert (
        "history of shape (2, 1)"
        in netconf(
            f"{resume} --set fc.innerproduct_conf.num_output=2 --set fc.outputs=y --set loss.srclayers=[x,x]", 2
        ).stderr
    )
    assert "found only weights" in netconf(f"{TRAIN} -snapshot solver_iter_5.caffemodel", 2).stderr
    Path("solver_iter_5.caffemodel").unlink()
    assert "cannot find its weights" in netconf(resume, 2).stderr
    Path("solver_iter_5.solverstate").write_bytes(Path("solver_iter_5.solverstate").read_bytes()[:-5])
    assert "damaged or cut-off" in netconf(resume, 2).stderr


@pytest.mark.parametrize(
    ("settings", "gpu", "prefer_cpu", "seed"),
    [
        ("", [], False, 0),
        ("solver_mode: GPU device_id: 2", [2], False, 0),
        ("solver_mode: CPU random_seed: 7", [], True, 7),
    ],
)
def test_device_and_seed(settings, gpu, prefer_cpu, seed):
    write_solver(settings)
    job = open_job("solver.prototxt").job.conf
    assert (job.gpu, job.prefer_cpu, job.seed) == (gpu, prefer_cpu, seed)


def test_a_solver_for_the_gpu_says_that_it_runs_on_the_cpu(monkeypatch):
    def find_none():
        raise libraries.NoGpu("there is none")

    monkeypatch.setattr("netconf.backends.cuda.backend.load_libraries", find_none)
    write_solver("solver_mode: GPU")
    assert "Running on the CPU, though the job asks for a GPU" in netconf("train -solver=solver.prototxt").stderr


def test_the_flags_for_signals_are_taken():
    write_solver()
    notes = netconf(f"{TRAIN} -sigint_effect stop -sighup_effect snapshot").stderr
    assert "-sighup_effect has no effect" in notes and "sigint" not in notes


def test_multistep_changes_the_rate_at_most_once_in_a_step():
    write_solver(rate='base_lr: 1 lr_policy: "multistep" gamma: 0.5 stepvalue: [2, 2, 1, 9]')
    assert open_job("solver.prototxt").job.conf.updater.learning_rate.multistep_conf.step == [2, 3, 4, 9]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"settings": 'type: "adam"'}, ":3: type: unknown solver 'adam'; did you mean 'Adam'?"),
        ({"settings": 'type: "SGD" solver_type: SGD'}, ":3: solver_type: expected type or its old spelling"),
        ({"settings": 'type: "AdaGrad"'}, ":2: momentum: expected 0"),
        ({"settings": 'regularization_type: "L3"'}, ':3: regularization_type: expected "L1" or "L2"'),
        ({"settings": "iter_size: 0"}, ":3: iter_size: expected at least 1"),
        ({"settings": "iter_size: 10001"}, ":3: iter_size: expected at most 10,000"),
        ({"settings": "clip_gradients: 0"}, ":3: clip_gradients: 0 would erase"),
        ({"settings": "test_iter: 0"}, ":3: test_iter: expected at least 1"),
        ({"settings": "test_iter: [1, 1] test_state { }"}, ":3: test_state: expected none, or one for each of the 2"),
        ({"settings": 'test_net: "net.prototxt"'}, "test_iter: expected one for each of the 1 test nets, found 0"),
        ({"settings": 'train_net: "net.prototxt"'}, ":3: train_net: expected exactly one of"),
        ({"settings": 'snapshot_prefix: "x.h5/net"'}, ":3: snapshot_prefix: cannot write snapshots in"),
        ({"net": 'net: "nett.prototxt"'}, ":1: net: cannot find 'nett.prototxt'"),
        ({"rate": ""}, "lr_policy: expected one of fixed, step"),
        ({"rate": 'lr_policy: "step"'}, "stepsize: expected at least 1"),
    ],
)
def test_faults_in_a_solver(parts, message):
    write_solver(**parts)
    assert message in netconf(TRAIN, 2).stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train a -solver b", "Expected JOB or -solver, found both"),
        ("test", "Missing argument 'JOB'"),
        ("train a --resume -snapshot b", "Expected --resume or -snapshot"),
        ("train a -gpu 0,1", "expected the number of one GPU"),
    ],
)
def test_faults_in_the_flags(line, message):
    assert message in answer(line, 2)["error"]


def test_a_test_net_without_records_keeps_its_recurrent_state():
    net = """
    layer { name: "data" type: "DummyData" top: "x" top: "cont" dummy_data_param {
      shape { dim: [1, 1, 1] } shape { dim: [1, 1] } data_filler { value: 1 } } }
    layer { name: "lstm" type: "LSTM" bottom: "x" bottom: "cont" top: "h"
      recurrent_param { num_output: 1 bias_filler { value: 1 } } }
    layer { name: "loss" type: "EuclideanLoss" bottom: "h" bottom: "x" top: "loss" }
    """
    write_solver("test_iter: 1 test_interval: 1", net=f"net_param {{ {net} }}", rate='lr_policy: "fixed"')
    netconf(TRAIN)
    gate = 1 / (1 + np.exp(-1))
    cells = np.tanh(1) * np.cumsum(gate ** np.arange(1, 7))
    losses = [loss for _, loss in curve("runs/solver/001/test")]
    assert losses == pytest.approx((gate * np.tanh(cells) - 1) ** 2 / 2, rel=1e-5)
