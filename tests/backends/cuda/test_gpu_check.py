import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import netconf

TOOL = Path(__file__).parents[3] / "tools" / "gpu_check.py"


def gpu_check(tmp_path, *options, prelude=""):
    """`prelude` runs first in the tool and in each of its workers."""
    (tmp_path / "sitecustomize.py").write_text(prelude)
    command = ["env", f"PYTHONPATH={tmp_path}:{TOOL.parent.parent}", sys.executable, TOOL, "--stand-in", *options]
    status = subprocess.run(command, cwd=tmp_path, capture_output=True).returncode
    return status, (tmp_path / "gpu-report.md").read_text()


def test_it_goes_on_after_a_failure_and_a_crash(tmp_path):
    prelude = """
import os
from tests.support import gpu_checks
gpu_checks.team_checks = lambda gpus: {}
gpu_checks.all_checks = lambda seeds: {
    "wrong": lambda make: 1 / 0,
    "crash": lambda make: os._exit(9),
    "right": lambda make: gpu_checks.check_layer("kReLU", 0, make),
}
"""
    status, report = gpu_check(tmp_path, prelude=prelude)
    assert status == 1 and "1 passed, 2 failed" in report
    assert "ZeroDivisionError" in report and "the process crashed" in report and "stand-in" in report


@pytest.fixture
def bare_checkout(tmp_path):
    """Under `python -S`, nothing is installed but what this one carries."""
    shutil.copytree(TOOL.parent, tmp_path / "tools")
    shutil.copy(TOOL.parents[1] / "pyproject.toml", tmp_path)
    (record := tmp_path / ".gpu-packages" / "click-9.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: click\nVersion: 9\n")
    (record.parent / "click.py").write_text("print('carried')")
    return tmp_path


def run_bare(checkout, *arguments):
    return subprocess.run([sys.executable, "-ES", *arguments], cwd=checkout, capture_output=True, text=True)


def test_it_names_every_missing_package_in_one_command(bare_checkout):
    finished = run_bare(bare_checkout, "tools/gpu_check.py")
    (command,) = [line for line in finished.stderr.splitlines() if "pip install" in line]
    assert finished.returncode == 2 and "click" not in command
    assert all(name in command for name in ("'llvmlite>=", "'cupy-cuda13x", "'cuda-toolkit[", " torch"))


def test_child_processes_find_the_carried_packages(bare_checkout):
    code = """
import subprocess, sys
from tools.bench import packages
packages.use_carried_packages()
subprocess.run([sys.executable, "-S", "-c", "import click"])
"""
    assert run_bare(bare_checkout, "-c", code).stdout == "carried\n"


def test_there_is_something_to_report_after_each_net_until_time_is_up(monkeypatch):
    from tools import gpu_check as tool

    def hang(*_, deadline, **__):
        now[0] = deadline
        raise netconf.RunError("killed")

    now, outcomes = [0], {}
    monkeypatch.setenv("NETCONF_CUDA_GRAPHS", "0")  # so that the tool's change is undone
    monkeypatch.setattr(tool, "compare", hang)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    end = 1.5 * tool.SECONDS_FOR_A_NET
    killed = [sum("killed" in each for each in outcomes.values()) for _ in tool.run_timings("float32", end, outcomes)]
    assert killed == [0, 1, 2] and now == [end] and outcomes["timing mobilenet"] == "not reached in time"
