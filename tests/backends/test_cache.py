import os
import subprocess
import sys
from pathlib import Path

import pytest

from netconf.backends.cache import cached

DAMAGE = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "holed": lambda content: content[: len(content) // 4] + bytes(len(content) // 2) + content[-(len(content) // 4) :],
}
SCRIPT = """
import logging
logging.basicConfig(level=logging.INFO)
from tests.support.jobs import open_layer
from tests.support.targets import cpu
print(open_layer("kReLU", (3,), device=cpu(threads=1)).forward({"x0": [-1, 2, 3]})["y"])
"""


def test_what_is_kept_is_not_made_again(tmp_path):
    assert [cached(tmp_path / "new" / "entry", lambda made=made: made) for made in (b"a", b"b")] == [b"a", b"a"]
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["entry"]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(tmp_path, damage):
    cached(path := tmp_path / "entry", lambda: b"old" * 100)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [cached(path, lambda made=made: made) for made in (b"new", b"newer")] == [b"new", b"new"]


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "entry").mkdir()
    assert cached(tmp_path / "entry", lambda: b"made") == b"made"
    assert [path.name for path in tmp_path.iterdir()] == ["entry"]


def start(cache):
    environment = os.environ | {"NETCONF_CACHE": str(cache), "PYTHONPATH": str(Path(__file__).parents[2])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, text=True, **pipes)


def compiled_anything(process):
    """Waits for the script, which must give the right answer."""
    output, messages = process.communicate()
    assert (process.returncode, output) == (0, "[0. 2. 3.]\n"), messages
    return "Compiling" in messages


def test_concurrent_first_runs_and_damaged_files(tmp_path):
    first_runs = [start(cache := tmp_path / "cache") for _ in range(2)]
    assert True in [compiled_anything(process) for process in first_runs]
    assert not compiled_anything(start(cache))
    for path in filter(Path.is_file, cache.rglob("*")):
        path.write_bytes(DAMAGE["holed"](path.read_bytes()))
    assert compiled_anything(start(cache))
    assert not compiled_anything(start(cache))


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()  # stops even root, as permissions would not
    assert compiled_anything(start(tmp_path / "file" / "cache"))
