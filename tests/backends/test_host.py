import os

import pytest

from netconf.backends import host
from netconf.backends.backend import OutOfMemory


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Writes the control files of a container on a machine with 8 cores."""
    monkeypatch.setattr(host, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return write


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "300000 100000"}, 3),
        ({"cpu.max": "190000 100000"}, 2),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"cpu.max": ""}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "50000"}, 2),
        ({"cpu.max/unreadable": ""}, 8),
    ],
)
def test_usable_cores(container, files, cores):
    container(files)
    assert host.usable_cores() == cores


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_container_limits_memory(container, name):
    container({name: "max"})
    host.check_memory(10**8, fixed=0)
    container({name: "1000"})
    with pytest.raises(OutOfMemory, match=r"needs 0\.1 GB of memory, but 0\.0 GB is free"):
        host.check_memory(10**8, fixed=0)


def test_advice_scales_only_what_depends_on_the_batch():
    assert OutOfMemory(needed=1100, available=600, fixed=100).advice(100).endswith("a batch size of 45 would fit")
    assert OutOfMemory(needed=1100, available=50, fixed=100).advice(100).endswith("no batch size would fit")
