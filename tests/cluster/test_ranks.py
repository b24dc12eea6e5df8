"""`netconf train` on real ranks. Each test starts processes, so there are few."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

import netconf
from netconf.cluster import launch, role
from netconf.cluster.parent import start_ranks
from tests.support.jobs import job, layer

pytestmark = pytest.mark.skipif(not launch.has_mpi(), reason="needs the mpi extra")

TRAIN = [sys.executable, "-m", "netconf", "train", "job", "--device", "reference", "--json"]
# netconf, but it does not wait long to see whether another rank's fault is also its own.
IMPATIENT = """
import runpy, netconf.cluster.watchdog
netconf.cluster.watchdog._GRACE_SECONDS = 0.3
runpy.run_module("netconf", run_name="__main__")
"""
STORE = 'path: "data.npz" std_value: 255 holdout: 0.25'
JOB = job(
    layer("data", "kRecordInput", conf=f"store_conf {{ {STORE} batchsize: 8 pad: 1 crop_size: 6 flip: true }}"),
    layer("conv", "kConvolution", conf="convolution_conf { num_filters: 4 kernel: 3 }"),
    layer("norm", "kBatchNorm"),
    layer("squash", "kTanh"),
    layer("drop", "kDropout"),
    layer("scores", "kInnerProduct", conf="partition_dim: 1 innerproduct_conf { num_output: 5 }"),
    layer("loss", "kSoftmaxLoss", ["scores", "data"]),
    settings='train_steps: 20 updater { momentum: 0.9 } cluster { workspace: "runs" } tensorboard { detail: NONE }',
)


def write_data(folder, seed=0):
    images = np.random.default_rng(seed).integers(256, size=(100, 3, 6, 6), dtype=np.uint8)
    np.savez(Path(folder, "data.npz"), data=images, label=np.arange(100) % 5)
    Path(folder, "job").write_text(JOB)


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(netconf.__file__).parents[1]))
    write_data(tmp_path)


def on_ranks(count):
    return launch.mpiexec(), "-n", str(count), *TRAIN


def start(*command):
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def ended(process, status=0):
    """Its JSON and its standard error."""
    try:
        out, said = process.communicate(timeout=120)
    finally:
        process.terminate()
    assert process.returncode == status, said
    return json.loads(out), said


def alone(*overrides, **options):
    return netconf.Trainer.from_file("job", "reference", overrides=overrides, **options).run()


def assert_same_checkpoints(found, expected):
    found, expected = (load_file(each["checkpoint"]) for each in (found, expected))
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, rtol=0, err_msg=name)


def endless(*options, workspace="runs"):
    settings = "--set=cluster.nworkers_per_group=2", "--steps=1000000", "--set=checkpoint_freq=1000000"
    return start(*TRAIN, *settings, f"--workspace={workspace}", *options)


def ranks_of(process, workspace="runs"):
    """Once the run has saved."""
    while not Path(workspace, "001/step-0.safetensors").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    ranks = [each for each in psutil.Process(process.pid).children(recursive=True) if "PMI_RANK" in each.environ()]
    return sorted(ranks, key=lambda each: each.environ()["PMI_RANK"])


@pytest.mark.usefixtures("_in_a_slurm_shell")
def test_three_ranks_resume_one_process_and_end_as_it_does():
    settings = "test_freq=7", "tensorboard.detail=CURVES"
    expected = alone(*settings, workspace="unbroken")
    alone(*settings, "train_steps=5")
    found, said = ended(start(*TRAIN, "--resume", "--ranks=3", *(f"--set={each}" for each in settings)))
    assert_same_checkpoints(found, expected)
    assert found["train"] == pytest.approx(expected["train"]) and found["test"] == pytest.approx(expected["test"])
    assert said.count("Cluster: 3 ranks, synchronous.") == said.count("Split by features: 'scores'") == 1
    assert said.count("Saved") == 1 and len(list(Path("runs/001/train").iterdir())) == 2


def test_a_signal_stops_all_ranks_at_one_step():
    ranks_of(process := endless())
    process.send_signal(signal.SIGINT)
    found, said = ended(process, 130)
    assert said.count("Interrupted.") == 1
    assert_same_checkpoints(found, alone(f"train_steps={found['step']}", workspace="unbroken"))


def test_ranks_that_diverge_name_the_layer_and_keep_the_good_checkpoint():
    rate = "updater.learning_rate={ type: kStep step_conf { change_freq: 2 gamma: 1e60 } }"
    found, said = ended(start(*on_ranks(2), f"--set={rate}", "--set=checkpoint_freq=2"), 1)
    with pytest.raises(netconf.RunError, match="at step 3; the first layer to go wrong is 'conv'") as raised:
        alone(rate, workspace="alone")
    assert found["error"] == str(raised.value) and said.count("error: ") == 1
    assert found["checkpoint"] == "runs/001/step-2.safetensors"


def test_a_job_cannot_flood_the_machine_with_ranks():
    with pytest.raises(netconf.InputError, match=r"expected at most \d+ ranks on this machine, found 4,096"):
        start_ranks(4096, ["--help"])


def test_a_killed_rank_ends_the_run():
    ranks_of(process := endless())[1].kill()
    assert "a rank was killed by SIGKILL" in ended(process, 1)[0]["error"]


def test_a_silent_rank_ends_the_run():
    """Two runs wait out their timeouts side by side."""
    runs = [endless("--set=cluster.timeout=2", workspace=f"silent-{rank}") for rank in range(2)]
    try:
        for rank, process in enumerate(runs):
            ranks_of(process, f"silent-{rank}")[rank].suspend()
        for rank, process in enumerate(runs):
            found, said = ended(process, 1)
            assert f"no word from rank {rank} for 2 s" in found["error"] and said.count("error: ") == 1
    finally:
        for process in runs:
            process.terminate()


def test_a_rank_that_never_starts_mpi_ends_the_run(monkeypatch):
    monkeypatch.setenv("NETCONF_START_TIMEOUT", "1")
    process = start(*on_ranks(1), ":", "-n", "1", "false")
    _, said = process.communicate(timeout=120)
    assert process.returncode and said.count("not all 2 ranks had started MPI after 1 s") == 1


@pytest.fixture
def _in_a_slurm_shell(tmp_path, monkeypatch):
    """One task, in which `srun` fails."""
    (tmp_path / "srun").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for name in ("JOBID", "NNODES", "TASKS_PER_NODE", "STEP_NUM_TASKS"):
        monkeypatch.setenv(f"SLURM_{name}", "1")
    monkeypatch.setenv("SLURM_NODELIST", "localhost")


def with_rank_1_in(folder, first=TRAIN):
    return start(launch.mpiexec(), "-n", "1", *first, ":", "-n", "1", "-wdir", folder, *TRAIN)


def test_ranks_with_different_data_refuse_to_start(tmp_path):
    (other := tmp_path / "other").mkdir()
    write_data(other, seed=1)
    _, said = ended(with_rank_1_in(other), 2)
    assert said.count("ranks 0 and 1 were given different data for layer 'data'") == 1 and not Path("runs").exists()


def test_an_error_on_one_rank_ends_all_with_its_message(tmp_path):
    (other := tmp_path / "other").mkdir()
    found, said = ended(with_rank_1_in(other, first=[sys.executable, "-c", IMPATIENT, *TRAIN[3:]]), 2)
    assert said.count("error: ") == 1 and found["error"].startswith("rank 1: ") and "job" in found["error"]


def write_counting_job(server_groups):
    """Each update takes 0.5 from every weight, so the timing cannot change the result."""
    cluster = f'cluster {{ nworker_groups: 2 nserver_groups: {server_groups} sync_freq: 3 workspace: "runs" }}'
    settings = f"train_steps: 20 disp_freq: 20 disp_after: 19 updater {{ learning_rate {{ base_lr: 0.5 }} }} {cluster}"
    settings += " tensorboard { detail: NONE }"
    weights = layer("weights", "kParameter", conf="parameter_conf { shape: [7, 3] } loss_weight: 1")
    Path("job").write_text(job(weights, settings=settings))


def updates_in(summary):
    return np.unique(load_file(summary["checkpoint"])["weights.weight"] / -0.5).item()


def test_every_update_of_every_group_counts_once():
    write_counting_job(server_groups=1)
    found, _ = ended(start(*on_ranks(4)))
    assert updates_in(found) == 2 * 20
    assert 0 <= found["train"]["staleness"] <= 1  # the other group makes one update for each of the first's


def test_a_signal_stops_all_groups_at_one_step_and_saves_all_their_updates():
    write_counting_job(server_groups=2)
    ranks_of(process := endless("--set=cluster.nworkers_per_group=1"))[1].terminate()
    found, _ = ended(process, 143)
    assert updates_in(found) == 2 * found["step"] > 0


def test_without_mpi_a_synchronous_job_runs_alone_and_an_asynchronous_one_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(role, "has_mpi", lambda: False)
    assert_same_checkpoints(alone("cluster.nworkers_per_group=2"), alone())
    assert launch.INSTALL in capsys.readouterr().err
    with pytest.raises(netconf.InputError, match=r"asynchronous training needs MPI.*\[mpi\]"):
        alone("cluster.nworker_groups=2")


def test_one_process_does_not_import_mpi():
    _, said = ended(start(sys.executable, "-X", "importtime", *TRAIN[1:], "--steps=1"))
    assert "netconf.cluster.role" in said and "mpi4py" not in said
