import re
import subprocess
import sys
from pathlib import Path

import pytest

import netconf
from tools import fuzz
from tools.fuzzing.readers import READERS, Sample


def test_every_reader_takes_or_refuses_its_mutated_files():
    readers = [name for name in READERS if name != "kernels"]  # which is "shapes" with compiling
    done = subprocess.run([sys.executable, fuzz.__file__, "--trials=15", *readers], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"(\w+): \d+ accepted, \d+ refused, 0 faults", done.stdout) == readers
    assert done.stdout.count(": 0 accepted") < len(readers) / 2  # the mutations get past the first checks


@pytest.mark.parametrize(("error", "faults"), [(netconf.InputError("bad"), 0), (KeyError("bad"), 3)])
def test_only_netconfs_own_errors_pass(monkeypatch, tmp_path, error, faults):
    def use():
        assert Path("file").read_bytes() == b"mutated"
        raise error

    def reader(root):
        (root / "file").write_bytes(b"sound")
        yield Sample(root / "file", lambda content, random: content.replace(b"sound", b"mutated"), use)

    monkeypatch.setitem(READERS, "mock", reader)
    assert fuzz.fuzz("mock", 0, range(3), 60, tmp_path) == {"accepted": 0, "refused": 3 - faults, "faults": faults}
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"mutated"] * bool(faults)
