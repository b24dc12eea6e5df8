import os
from pathlib import Path

import pytest

from netconf.config.errors import InputError
from netconf.config.job import load_job
from netconf.config.limits import MAX_FILE_BYTES


def test_reads_a_file_saved_on_windows(tmp_path):
    path = tmp_path / "job"
    path.write_bytes('name: "é"\r\nseed: 3\r\n'.encode("utf-8-sig"))
    job = load_job(str(path), ["seed=4"])
    assert (job.path, job.text) == (path, 'name: "é"\nseed: 4\n')


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "the job is empty"),
        (b"# Nothing yet.\n", "the job is empty"),
        (b"\x08\x00\x12\xff", "found a binary file"),
        ("seed: 1".encode("utf-16"), "UTF-16"),
        ('\nname: "é"'.encode("latin-1"), "job:2: expected UTF-8 text, found the byte 0xe9"),
    ],
)
def test_refuses_what_is_not_a_job(tmp_path, content, expected):
    (tmp_path / "job").write_bytes(content)
    with pytest.raises(InputError, match=expected):
        load_job(tmp_path / "job")


def test_refuses_a_huge_file(tmp_path):
    (tmp_path / "job").write_bytes(b" " * (MAX_FILE_BYTES + 1))
    with pytest.raises(InputError, match="larger than 16 MiB"):
        load_job(tmp_path / "job")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (".", "found a folder"),
        ("model.protoxt", "no such file; did you mean 'model.prototxt'"),
        ("model.prototxt/job", "cannot read it"),
        ("x" * 5000, "cannot read it"),
    ],
    ids=["folder", "misspelt", "inside a file", "overlong"],
)
def test_refuses_a_bad_path(tmp_path, monkeypatch, name, expected):
    monkeypatch.chdir(tmp_path)
    Path("model.prototxt").touch()
    with pytest.raises(InputError, match=expected):
        load_job(name)


@pytest.mark.skipif(
    "NETCONF_SHARED" not in os.environ, reason="NETCONF_SHARED does not name the folder of SINGA's jobs"
)
def test_singa_jobs_are_read_or_refused_only_as_not_supported_yet():
    paths = list(Path(os.environ["NETCONF_SHARED"]).glob("*/singa/*/*.conf"))
    invalid = set()
    for path in paths:
        try:
            load_job(path)
        except InputError as error:
            if any("not supported yet" not in problem or "extension" in problem for problem in error.problems):
                invalid.add(f"{path.parent.name}/{path.name}")
    assert invalid == {"mnist/rbm_job.conf", "rnnlm/job.conf"}
