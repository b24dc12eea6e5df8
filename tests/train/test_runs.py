import json
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
import safetensors
import safetensors.numpy

import netconf
from tests.jobs import open_net, open_trainer, problems_of, write_job


@contextmanager
def disk_full_at(file_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_each_run_has_a_folder_of_its_own():
    write_job()
    assert [open_trainer("seed=4").run()["run"] for _ in range(2)] == ["runs/job/001", "runs/job/002"]
    names = {path.name for path in Path("runs/job/002").iterdir()}
    assert names == {"job.prototxt", "run.json", "step-6.safetensors", "train", "test", "events.out.tfevents.000001"}
    assert open_trainer(path="runs/job/002/job.prototxt").step() == open_trainer("seed=4").step()


@pytest.mark.parametrize(
    ("overrides", "workspace", "folder"),
    [
        (["name=../my net"], None, "runs/_my_net"),
        (["name=a", "cluster.workspace=b"], None, "b"),
        (["cluster.workspace=b"], "c/d", "c/d"),
    ],
)
def test_the_choice_of_workspace(overrides, workspace, folder):
    write_job()
    assert open_trainer(*overrides, workspace=workspace).run()["run"] == f"{folder}/001"


def test_jobs_may_share_a_workspace():
    for path in ("a.conf", "b.conf"):
        open_trainer(path=write_job(path=path), workspace="both").run()
    assert open_trainer(path="./a.conf", workspace="both", resume=True).summary["run"] == "both/001"
    (problem,) = problems_of(open_trainer, path=write_job(path="c.conf"), workspace="both", resume=True)
    assert "no run of c.conf" in problem and "a.conf, 1 checkpoint" in problem and "b.conf, 1 checkpoint" in problem


def test_a_project_may_move(monkeypatch):
    Path("old").mkdir()
    with monkeypatch.context() as inside:
        inside.chdir("old")
        open_trainer(path=write_job()).run()
    Path("old").rename("new")
    assert open_trainer(path="new/job.conf", workspace="new/runs/job", resume=True).summary["step"] == 6


@pytest.mark.parametrize("workspace", ["job.conf", "job.conf/runs", "x" * 300, "a\0b"], ids=range(4))
@pytest.mark.parametrize("resume", [False, True])
def test_an_unusable_workspace_is_bad_input(workspace, resume):
    write_job()
    assert "cannot use the workspace" in problems_of(lambda: open_trainer(workspace=workspace, resume=resume).run())[0]


def test_a_workspace_that_takes_no_bytes_keeps_no_run_folder():
    write_job()
    trainer = open_trainer()
    with disk_full_at(0):
        (problem,) = problems_of(trainer.run)
    assert "cannot use the workspace runs/job" in problem
    assert not list(Path("runs/job").iterdir())


def test_a_disk_that_fills_keeps_the_earlier_checkpoint_and_no_part_of_the_next(capsys):
    write_job('layer { name: "wide" type: kInnerProduct innerproduct_conf { num_output: 100 } }')
    earlier = Path(open_trainer("train_steps=2").run()["checkpoint"])
    trainer = open_trainer("tensorboard.detail=CURVES", resume=True)  # whose events stay under the limit
    with disk_full_at(4000), pytest.raises(netconf.RunError, match="cannot write the checkpoint"):
        trainer.run()
    assert {path.name for path in earlier.parent.iterdir()} == {
        earlier.name,
        "job.prototxt",
        "run.json",
        "events.out.tfevents.000001",
        "train",
        "test",
    }


def test_a_newer_format_is_refused():
    write_job()
    path = open_trainer().run()["checkpoint"]
    fields = json.loads(safetensors.safe_open(path, "np").metadata()["netconf"]) | {"version": 99}
    safetensors.numpy.save_file({}, "newer", {"netconf": json.dumps(fields)})
    assert "a newer netconf wrote it" in problems_of(open_net, "newer")[0]
