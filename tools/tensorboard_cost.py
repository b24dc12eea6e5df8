"""Measures the share of a run's time that TensorBoard's events take.

    python tools/tensorboard_cost.py models/lenet.prototxt [--repeats 5] [-- options for netconf train]

It times whole `netconf train` processes with and without events, in turns, and checks that they learn the same bits.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time

import safetensors.numpy

DETAILS = ("NONE", "CURVES", "FULL")


def train(job: str, detail: str, options: list[str]) -> tuple[float, dict[str, bytes]]:
    """The seconds that it took, and the final arrays."""
    with tempfile.TemporaryDirectory() as workspace:
        command = [sys.executable, "-m", "netconf", "train", job, "--json", "--workspace", workspace, *options]
        start = time.perf_counter()
        done = subprocess.run([*command, f"--set=tensorboard.detail={detail}"], capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            sys.exit(done.stderr)
        arrays = safetensors.numpy.load_file(json.loads(done.stdout)["checkpoint"])
    return seconds, {name: array.tobytes() for name, array in arrays.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job")
    parser.add_argument("options", nargs="*", help="for netconf train, after --")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_intermixed_args()
    _, expected = train(arguments.job, "FULL", arguments.options)  # also compiles the kernels
    times: dict[str, list[float]] = {detail: [] for detail in DETAILS}
    for detail in DETAILS * arguments.repeats:
        seconds, arrays = train(arguments.job, detail, arguments.options)
        if arrays != expected:
            sys.exit(f"The run with detail {detail} learnt other values.")
        times[detail].append(seconds)
    for detail, seconds in times.items():
        cost = statistics.median(mine / plain - 1 for mine, plain in zip(seconds, times["NONE"]))
        print(
            f"{detail:6}  {statistics.median(seconds):7.2f} s ({min(seconds):.2f} to {max(seconds):.2f})  {cost:+.1%}"
        )
    print("Every run learnt the same bits.")


if __name__ == "__main__":
    main()
