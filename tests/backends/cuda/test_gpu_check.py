import subprocess
import sys
from pathlib import Path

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
gpu_checks.all_checks = lambda seeds: {
    "wrong": lambda make: 1 / 0,
    "crash": lambda make: os._exit(9),
    "right": lambda make: gpu_checks.check_layer("kReLU", 0, make),
}
"""
    status, report = gpu_check(tmp_path, prelude=prelude)
    assert status == 1 and "1 passed, 2 failed" in report
    assert "ZeroDivisionError" in report and "the process crashed" in report and "stand-in" in report
