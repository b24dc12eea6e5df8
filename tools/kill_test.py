"""Kills a run again and again at random moments, and checks that it ends as an unbroken one does.

    python tools/kill_test.py [--kills 100] [--seed 0] [--device cpu]

Each life gets SIGKILL at one of three kinds of moment: while it starts, with an empty kernel cache; while it trains; or
as soon as a checkpoint's draft appears. The exit status is 1 unless the final arrays have the same bits, TensorBoard
shows the same curves with each step once, and no draft is left.
"""

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_job import write_tiny_job

STEPS_FOR_EACH_KILL = 60
SETTINGS = "disp_freq: 1 test_freq: 25 checkpoint_freq: 10 keep_checkpoints: 2"


def checkpoints(workspace: Path) -> list[Path]:
    return sorted(workspace.glob("*/step-*.safetensors"), key=lambda path: int(path.stem.removeprefix("step-")))


def drafts(workspace: Path) -> set[Path]:
    return {*workspace.glob("*/.step-*.partial"), *workspace.glob("*/.tmp*")}


def start(job: Path, workspace: Path, device: str) -> subprocess.Popen:
    command = [sys.executable, "-m", "netconf", "train", job, "--workspace", workspace, f"--device={device}"]
    command += ["--threads=1", *["--resume"] * bool(checkpoints(workspace))]
    environment = os.environ | {"NETCONF_CACHE": str(job.with_name("cache"))}
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(process: subprocess.Popen) -> None:
    messages = process.communicate()[1]
    if process.returncode > 0:
        sys.exit(f"A run failed by itself:\n{messages}")


def wait_for(moment: str, process: subprocess.Popen, workspace: Path, draw: random.Random) -> None:
    if moment == "starting":
        time.sleep(draw.uniform(0, 5))
        return
    reports = (line for line in process.stderr or () if "loss" in line)
    next(itertools.islice(reports, draw.randrange(STEPS_FOR_EACH_KILL), None), None)
    while moment == "saving" and process.poll() is None and not drafts(workspace):
        pass


def curves(run: Path) -> dict[str, list[tuple[int, float]]]:
    events = {phase: EventAccumulator(str(run / phase), {"scalars": 0}).Reload() for phase in ("train", "test")}
    return {phase: [(each.step, each.value) for each in events[phase].Scalars("loss")] for phase in events}


def bits(checkpoint: Path) -> dict[str, bytes]:
    return {name: array.tobytes() for name, array in safetensors.numpy.load_file(checkpoint).items()}


def kill_repeatedly(job: Path, workspace: Path, options: argparse.Namespace) -> Counter[str]:
    """How many kills of each kind hit a living process."""
    draw, hits, cache = random.Random(options.seed), Counter[str](), job.with_name("cache")
    for life in range(options.kills):
        moment = "starting" if life % 20 == 0 else draw.choice(["training", "saving"])
        if moment == "starting":
            shutil.rmtree(cache, ignore_errors=True)
        process = start(job, workspace, options.device)
        wait_for(moment, process, workspace, draw)
        process.kill()
        finish(process)
        hits[moment] += process.returncode < 0
        print(f"{life + 1}: {moment}, at {[path.stem for path in checkpoints(workspace)[-1:]]}", file=sys.stderr)
    return hits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    steps = STEPS_FOR_EACH_KILL * options.kills + 1000
    with tempfile.TemporaryDirectory() as folder:
        job = write_tiny_job(Path(folder), f"train_steps: {steps} {SETTINGS}")
        broken, unbroken = Path(folder, "broken"), Path(folder, "unbroken")
        hits = kill_repeatedly(job, broken, options)
        for workspace in (broken, unbroken):
            finish(start(job, workspace, options.device))
        found, expected = checkpoints(broken)[-1], checkpoints(unbroken)[-1]
        shown = curves(found.parent)
        checks = {
            f"killed {options.kills} times {dict(hits)}": hits.total() == options.kills,
            "the same bits": bits(found) == bits(expected),
            f"each of {steps} steps once": [step for step, _ in shown["train"]] == list(range(steps)),
            "the same curves": shown == curves(expected.parent),
            "no draft left": not drafts(broken),
        }
    for name, passed in checks.items():
        print(f"{'ok    ' if passed else 'FAILED'} {name}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
