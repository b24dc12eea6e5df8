"""Checks that a long run's memory, open files and threads do not grow. It reads /proc, so it needs Linux.

    python tools/long_run.py [--steps 100000] [--device cpu]

The run reports, tests and saves often. The exit status is 1 if its last quarter needs more than its second.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tiny_job import write_tiny_job

SETTINGS = "disp_freq: 100 test_freq: 200 checkpoint_freq: 200 keep_checkpoints: 2 keep_best: true"
ALLOWED_GROWTH = {"resident kB": 1024, "open files": 0, "threads": 0}


def usage(process: int) -> dict[str, int]:
    folder = Path(f"/proc/{process}")
    pages = int((folder / "statm").read_text().split()[1])
    files, threads = (len([*(folder / each).iterdir()]) for each in ("fd", "task"))
    return {"resident kB": pages * os.sysconf("SC_PAGE_SIZE") // 1024, "open files": files, "threads": threads}


def watch(steps: int, device: str) -> list[list[dict[str, int]]]:
    """The usage at each line of progress, for each quarter of the run."""
    quarters: list[list[dict[str, int]]] = [[], [], [], []]
    with tempfile.TemporaryDirectory() as folder:
        job = write_tiny_job(Path(folder), f"train_steps: {steps} {SETTINGS}")
        command = [sys.executable, "-m", "netconf", "train", job, f"--device={device}", "--threads=1"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr
            for line in process.stderr:
                if (match := re.search(rf"(\d+)/{steps}\b", line)) and int(match[1]) < 0.98 * steps:
                    quarters[4 * int(match[1]) // steps].append(usage(process.pid))
    if process.returncode:
        sys.exit(f"The run failed: {line}")
    return quarters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    quarters, grew = watch(options.steps, options.device), False
    for name, allowed in ALLOWED_GROWTH.items():
        medians = [statistics.median_low(sample[name] for sample in quarter) for quarter in quarters]
        grew |= (grows := medians[3] - medians[1] > allowed)
        print(f"{'GROWS' if grows else 'ok   '} {name}, the median of each quarter: {medians}")
    sys.exit(grew)


if __name__ == "__main__":
    main()
