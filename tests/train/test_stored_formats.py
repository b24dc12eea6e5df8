"""Each folder in stored/version-N/ is a run that a release left at step 4, with the checkpoint that it went on to.

Between them they have each updater's state, and each other kind that a checkpoint holds. They also pin what resuming
computes again: the data's checksums and order, holdouts, augmentation and random draws.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from netconf.config import version
from netconf.train import checkpoint
from netconf.train.updaters import UPDATERS
from tests.jobs import open_net, open_trainer, problems_of, write_job

STORED = Path(__file__).with_name("stored")
HALFWAY = "workspace/001/step-4.safetensors"


def each_stored(marker):
    folders = sorted(path.parent for path in STORED.glob(f"*/*/{marker}"))
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: str(folder.relative_to(STORED)))


def test_the_present_versions_are_stored():
    assert (STORED / f"version-{max(version.FORMAT_VERSION, checkpoint.FORMAT_VERSION)}").is_dir()


def test_each_updaters_state_is_stored():
    names = {name for path in STORED.glob(f"*/*/{HALFWAY}") for name in load_file(path)}
    slots = {name.split("/")[1] for name in names if name.startswith("updater/")}
    assert slots == {"velocity", *(slot for updater in UPDATERS.values() for slot in updater.slots)}


@each_stored("expected.safetensors")
@pytest.mark.parametrize("path", ["job.prototxt", HALFWAY])
def test_a_stored_run_resumes_to_the_same_end(folder, path):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    trainer = open_trainer("tensorboard.detail=NONE", path=path, workspace="workspace", resume=True)
    assert trainer.summary["step"] == 4
    found, expected = (
        checkpoint.Checkpoint(Path(each)) for each in (trainer.run()["checkpoint"], "expected.safetensors")
    )
    assert found.names == expected.names and found.progress.step == expected.progress.step
    assert found.progress.outputs == expected.progress.outputs
    assert found.progress.reported == pytest.approx(expected.progress.reported, rel=1e-4)
    assert (found.progress.best or {}).get("step") == (expected.progress.best or {}).get("step")
    # Batch normalisation cancels the bias before it, whose gradient is rounding noise that Adam makes large.
    for name in (name for name in expected.names if not name.endswith(("conv.bias", "running_mean"))):
        np.testing.assert_allclose(found.array(name), expected.array(name), rtol=1e-4, atol=1e-6, err_msg=name)


@each_stored("predicted.npy")
def test_a_stored_checkpoint_predicts_without_its_job_or_data(folder):
    inputs = list(folder.glob("new.*")) or np.load(folder / "data.npz")["data"][:3]
    net = open_net(shutil.copy(folder / HALFWAY, "."))
    np.testing.assert_allclose(net.predict(inputs), np.load(folder / "predicted.npy"), rtol=1e-5)
    assert net.class_names == {"table": ["ash", "elm", "oak"], "images": ["cat", "dog"]}.get(folder.name)


def test_a_job_of_a_newer_format_is_refused_for_that_alone():
    (problem,) = problems_of(open_net, write_job(settings="format_version: 2 field_of_the_future: 1"))
    assert problem.startswith("job.conf:1: this job is for a newer netconf: expected format_version 1, found 2")
