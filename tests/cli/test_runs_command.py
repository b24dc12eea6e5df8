import shutil
from pathlib import Path

import pytest

from netconf import RunError
from netconf.train.runs import Run
from tests.cli.test_commands import answer, netconf
from tests.jobs import open_trainer, write_job


@pytest.fixture(autouse=True)
def job(empty_working_folder):
    write_job()


def test_runs_are_listed_with_their_results_and_differences():
    first = open_trainer("test_freq=2").run()
    open_trainer("test_freq=2", "data@train.store_conf.batchsize=5", "fc.param[1].lr_scale=2").run()
    open_trainer(path=write_job(path="other.conf"), workspace="runs/a").run()
    other, one, two = answer("runs")["runs"]
    assert {key: one[key] for key in first} == first
    assert one["state"] == "finished" and one["best"]["value"] >= first["test"]["accuracy"]
    assert one["differences"] == {"data@train.store_conf.batchsize": "8", "fc.param[1].lr_scale": None}
    assert two["differences"] == {"data@train.store_conf.batchsize": "5", "fc.param[1].lr_scale": "2.0"}
    assert other["differences"]["test_freq"] is None
    row = netconf("runs runs/job").stdout.splitlines()[1].split()
    assert row[:5] == ["runs/job/001", "finished", "6", *(f"{first[p]['loss']:.4f}" for p in ("train", "test"))]
    assert row[-2:] == ["data@train.store_conf.batchsize=8", "fc.param[1].lr_scale=-"]


def test_each_way_to_end_has_its_state():
    open_trainer("early_stopping.patience=1", "early_stopping.min_delta=9", "train_steps=20").run()
    with pytest.raises(RunError):
        open_trainer("updater.learning_rate.base_lr=1e30", "updater.weight_decay=1").run()
    for _ in range(2):
        Run(Path(open_trainer().run()["run"])).note_status({"state": "running"})
    with Run(Path("runs/job/003")).held():
        runs = answer("runs")["runs"]
    assert [run["state"] for run in runs] == ["stopped early", "failed", "running", "killed"]
    assert "diverged" in runs[1]["error"]


def test_runs_may_move_and_lose_files():
    open_trainer("keep_best=true").run()
    open_trainer().run()
    shutil.move("runs", "moved")
    Path("moved/job/002/job.prototxt").unlink()
    Path("moved/job/002/run.json").write_text('{"job": "job.conf"}')
    kept, bare = answer("runs .")["runs"]
    assert Path(kept["best"]["checkpoint"]).exists() and Path(kept["checkpoint"]).exists()
    assert (bare["state"], bare["step"]) == ("unknown", 6)
    assert "unknown" in netconf("runs moved/job/002").stdout


def test_no_runs_is_no_error_but_no_folder_is():
    assert netconf("runs").stdout == "There are no runs in runs.\n"
    assert "found no folder" in answer("runs nowhere", 2)["error"]


def test_the_short_options_reach_the_job():
    assert answer("train job.conf --device reference --epochs 3 --projector fc")["step"] == 9
    assert Path("runs/job/001/test/vectors.tsv").exists()
    assert answer("draw job.conf -o net.svg") == {"output": "net.svg", "layers": 3}
