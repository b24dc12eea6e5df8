"""Each folder in stored/ is a run that some release left halfway, with the checkpoint that it went on to."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from netconf.config import version
from netconf.train import checkpoint
from tests.jobs import open_net, open_trainer, problems_of, write_job

STORED = Path(__file__).with_name("stored")
HALFWAY = "workspace/001/step-4.safetensors"


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def stored(request, empty_working_folder):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def test_the_present_versions_are_stored():
    assert (STORED / f"version-{max(version.FORMAT_VERSION, checkpoint.FORMAT_VERSION)}").is_dir()


@pytest.mark.parametrize("path", ["job.prototxt", HALFWAY])
def test_a_stored_run_resumes_to_the_same_weights(stored, path):
    trainer = open_trainer(path=path, workspace="workspace", resume=True)
    assert trainer.summary["step"] == 4
    found, expected = load_file(trainer.run()["checkpoint"]), load_file("expected.safetensors")
    # Batch normalisation cancels the bias before it, whose gradient is rounding noise that Adam makes large.
    for name in (name for name in expected if not name.endswith(("conv.bias", "running_mean"))):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-6, err_msg=name)


def test_a_stored_checkpoint_predicts_without_its_job_or_data(stored):
    images = np.load("data.npz")["data"]
    expected = open_net("job.prototxt", weights=HALFWAY).predict(images)
    for name in ("job.prototxt", "data.npz"):
        Path(name).unlink()
    np.testing.assert_array_equal(open_net(HALFWAY).predict(images), expected)


def test_a_job_of_a_newer_format_is_refused_for_that_alone():
    (problem,) = problems_of(open_net, write_job(settings="format_version: 2 field_of_the_future: 1"))
    assert problem.startswith("job.conf:1: this job is for a newer netconf: expected format_version 1, found 2")
