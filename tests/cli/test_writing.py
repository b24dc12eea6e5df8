"""Every command that writes: it spares the user's files, and ends cleanly where it cannot write."""

import os
import resource
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.cli.test_commands import answer
from tests.jobs import NETCONF, open_trainer, write_job

CAFFE_NET = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 2] } } }'
WRITERS = [
    "init lenet -o out.conf",
    "init --data train.npz -o out.conf",
    "data mean train.npz -o out.npy",
    "draw job.conf -o out.svg",
    "convert caffe.prototxt -o out.conf",
    "export job.conf -o out.caffemodel",
    *(f"predict job.conf test.npz --device reference -o out.{ending}" for ending in ("csv", "json", "npy")),
]


@pytest.fixture
def project():
    open_trainer("train_steps=1", "tensorboard.detail=NONE", path=write_job()).run()
    Path("caffe.prototxt").write_text(CAFFE_NET)


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("line", WRITERS)
def test_a_file_is_replaced_only_by_force_and_only_whole(project, line):
    (output := Path(line.split()[-1])).write_text("mine")
    before = files()
    assert "already exists" in answer(line, 2)["error"]
    assert "there is no folder" in answer(line.replace("out.", "job.conf/out."), 2)["error"]

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))  # as on a full disk
    try:
        failure = answer(f"{line} --force", 1)["error"]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.startswith(f"cannot write {output}") and files() == before

    answer(f"{line} --force")
    assert output.read_bytes() != b"mine"


def test_not_even_force_replaces_an_input(project):
    answer("export job.conf -o net.caffemodel")
    answer("data mean train.npz -o rows.npy")
    before = files()
    for line in (
        "init --data train.npz -o train.npz",
        "data mean rows.npy -o rows.npy",
        "export job.conf --weights net.caffemodel -o net.caffemodel",
    ):
        assert "another input" in answer(f"{line} --force", 2)["error"]
    assert files() == before


def test_a_link_to_nowhere_is_a_users_file_too():
    Path("model.prototxt").symlink_to("unmounted/model.prototxt")
    assert "already exists" in answer("init lenet", 2)["error"]


def test_a_read_only_folder_is_refused_before_the_work(project, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)  # root could write anywhere
    for line in WRITERS:
        assert "read-only" in answer(line, 2)["error"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("line", ["--help", "init", "init --json"])
def test_standard_output_on_a_full_disk(line):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*NETCONF, *shlex.split(line)], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (
        1,
        "error: cannot write to standard output: No space left on device\n",
    )


def test_a_name_that_the_terminal_cannot_encode_is_escaped():
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert b"Wrote \\u732b." in subprocess.check_output([*NETCONF, "init", "lenet", "-o", "猫"], env=environment)
