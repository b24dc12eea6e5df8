import json
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import safetensors
import safetensors.numpy

import netconf
from netconf.api.run_listing import list_runs
from netconf.report.status import StatusReporter
from tests.jobs import bits, open_net, open_trainer, problems_of, steps_in, write_data, write_job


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


@pytest.mark.parametrize("failing", ["TensorBoard events", "for the projector"])
def test_a_run_whose_other_files_fill_the_disk_resumes_exactly(failing):
    hidden = 'layer { name: "wide" type: kPooling pooling_conf { kernel: 1 } }'
    write_job(hidden, 'train_steps: 40 checkpoint_freq: 5 tensorboard { detail: CURVES projector: "wide" }')
    write_data("test.npz", 100)
    settings = ["disp_freq=1"] if "events" in failing else ["disp_freq=10"]
    trainer = open_trainer(*settings)
    with disk_full_at(3000), pytest.raises(netconf.RunError, match=f"cannot write {failing}"):
        trainer.run()
    assert list_runs()["runs"][0]["state"] == "failed"
    resumed, unbroken = open_trainer(resume=True).run(), open_trainer(*settings).run()
    assert bits(resumed["checkpoint"]) == bits(unbroken["checkpoint"])
    assert steps_in("runs/job/001/train") == steps_in("runs/job/002/train")


def test_a_run_whose_folder_is_deleted_ends_with_an_error(monkeypatch):
    write_job()
    monkeypatch.setattr(StatusReporter, "on_checkpoint", lambda self, path: shutil.rmtree(path.parent))
    with pytest.raises(netconf.RunError, match="cannot write the checkpoint"):
        open_trainer("checkpoint_freq=2", "keep_checkpoints=1").run()


def test_a_damaged_record_hides_no_more_than_it_must():
    write_job()
    open_trainer("train_steps=0", "tensorboard.detail=NONE").run()
    whole = json.loads((record := Path("runs/job/001/run.json")).read_text())
    for status in (5, {"state": 1}, {"state": "finished", "best": {"step": "x"}}, {"state": "finished", "test": []}):
        record.write_text(json.dumps(whole | {"status": status}))
        assert open_trainer(resume=True).summary["run"] == "runs/job/001"
        assert list_runs()["runs"][0]["state"] == "unknown"
    for text in ("", "5", "[1]", "[" * 10**5, '{"job": 5}', r'{"job": "\u0000"}', r'{"job": "\ud800"}'):
        record.write_text(text)
        assert open_trainer(resume=True).summary["run"] == "runs/job/001"  # as its checkpoint names the job
    Path("runs/job/001/step-0.safetensors").write_text("")
    assert "001: an unknown job, 1 checkpoint" in problems_of(open_trainer, resume=True)[0]


def rewritten(**changes):
    path = open_trainer("tensorboard.detail=NONE", path=write_job()).run()["checkpoint"]
    fields = json.loads(safetensors.safe_open(path, "np").metadata()["netconf"]) | changes
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), "rewritten", {"netconf": json.dumps(fields)})
    return "rewritten"


def test_a_newer_format_is_refused():
    assert "a newer netconf wrote it: expected format 1, found 99" in problems_of(open_net, rewritten(version=99))[0]


def test_a_later_release_may_add_to_the_record():
    assert open_trainer(resume=rewritten(remark="new")).summary["step"] == 6


@pytest.mark.parametrize("name", ["__metadata__", "updater/velocity/fc.weight"])
def test_a_parameter_cannot_take_a_name_that_the_checkpoint_needs(name):
    write_job()
    assert f"needs the name '{name}'" in problems_of(open_trainer, f'fc.param=[{{}}, {{ name: "{name}" }}]')[0]


@pytest.mark.parametrize("field", ["updater.accumulate", "train_one_batch.cd_conf.cd_k", "disp_window"])
def test_a_step_cannot_be_endless(field):
    write_job()
    assert "at most" in problems_of(open_trainer, f"{field}={2**31 - 1}")[0]
