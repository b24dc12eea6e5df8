"""Kills, folders that cannot be written, and runs that meet."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.jobs import NETCONF, SETTINGS, STATEFUL, bits, open_trainer, problems_of, steps_in, write_job

RUN = Path("runs/job/001")
# Trains, and gets SIGKILL just before it would give a draft the name that ends with the first argument.
KILLED = """
import os, signal, sys, netconf
def kill(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(sys.argv[1]):
        os.truncate(arguments[0], os.path.getsize(arguments[0]) // 2)
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
netconf.Trainer.from_file("job.conf", device=sys.argv[2], threads=1).run()
"""
# Root may write anywhere, unless it gives up that capability.
BOUND_BY_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)

LSTM = """
max_iter: 6 base_lr: 0.1 lr_policy: "fixed" snapshot_after_train: false
net_param {
  layer { name: "in" type: "DummyData" top: "x" top: "goes_on"
          dummy_data_param { shape { dim: [2, 1, 3] } shape { dim: [2, 1] } data_filler { value: 1 } } }
  layer { name: "lstm" type: "LSTM" bottom: "x" bottom: "goes_on" top: "h"
          recurrent_param { num_output: 3 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "EuclideanLoss" bottom: "h" bottom: "x" top: "loss" }
}
"""


@pytest.fixture(autouse=True)
def job(empty_working_folder):
    write_job(STATEFUL, f"{SETTINGS} checkpoint_freq: 2 keep_checkpoints: 1 tensorboard {{ detail: CURVES }}")


def final_bits(*overrides, **options):
    return bits(open_trainer(*overrides, **options).run()["checkpoint"])


def train_until_killed(ending, device, **environment):
    done = subprocess.run([sys.executable, "-c", KILLED, ending, device], env=os.environ | environment)
    assert done.returncode == -signal.SIGKILL


def test_a_kill_during_a_checkpoints_write_loses_only_the_steps_since_the_one_before():
    train_until_killed("step-4.safetensors", "reference")
    assert [path.name for path in RUN.glob("step-*")] == ["step-2.safetensors"]
    assert final_bits("checkpoint_freq=3", resume=True) == final_bits(workspace="unbroken")
    assert steps_in(RUN / "train") == list(range(6))
    assert not list(RUN.glob(".*"))


def test_a_kill_during_the_first_compile_leaves_no_entry_in_the_cache():
    train_until_killed("", "cpu", NETCONF_CACHE="cache", PYTHONDONTWRITEBYTECODE="1")
    assert not Path("runs").exists()
    (draft,) = filter(Path.is_file, Path("cache").rglob("*"))
    assert re.fullmatch(r"\.[0-9a-f]{32}", draft.suffix)  # a name that no run looks for


def test_a_recurrent_layers_state_survives_resuming():
    Path("lstm.prototxt").write_text(LSTM)
    open_trainer("train_steps=3", path="lstm.prototxt").run()
    assert final_bits(path="lstm.prototxt", resume=True) == final_bits(path="lstm.prototxt", workspace="unbroken")


def test_runs_that_start_at_once_get_a_folder_each():
    with ThreadPoolExecutor(3) as pool:
        summaries = list(pool.map(lambda trainer: trainer.run(), [open_trainer() for _ in range(3)]))
    assert sorted(Path(each["run"]).name for each in summaries) == ["001", "002", "003"]
    assert all(bits(each["checkpoint"]) == bits(summaries[0]["checkpoint"]) for each in summaries)


def test_of_two_that_resume_at_once_the_slower_does_not_overwrite_the_other():
    open_trainer("train_steps=2").run()
    slower = open_trainer("seed=5", resume=True)
    finished = final_bits(resume=True)
    assert "another process has trained this run further" in problems_of(slower.run)[0]
    assert bits(RUN / "step-6.safetensors") == finished and "seed" not in (RUN / "job.prototxt").read_text()


def test_threads_may_share_a_trainer():
    shared, alone = open_trainer(), open_trainer()
    with ThreadPoolExecutor(3) as pool:
        losses = list(pool.map(lambda _: shared.step()["loss"], range(6)))
    np.testing.assert_array_equal(sorted(losses), sorted(alone.step()["loss"] for _ in range(6)))


def test_with_a_read_only_workspace_and_home_only_training_there_fails():
    open_trainer("train_steps=2").run()
    Path("home").mkdir()
    for folder in (Path("home"), *Path().glob("runs/**/")):
        folder.chmod(0o555)
    environment = os.environ | {"HOME": "home", "XDG_CACHE_HOME": "", "NETCONF_CACHE": ""}

    def answer(*arguments):
        command = [*BOUND_BY_PERMISSIONS, *NETCONF, *arguments, "job.conf", "--json", "--device=reference"]
        return json.loads(subprocess.run(command, env=environment, capture_output=True).stdout)

    for options in ([], ["--resume"]):
        assert "cannot use the workspace runs/job: Permission denied" in answer("train", *options)["error"]
    assert answer("test")["step"] == 2
