"""Trains over TCP between two network namespaces, kills a rank, cuts the link, and resumes after each.

It needs Linux, root and iproute2. It makes its own namespaces and their link, and removes them afterwards.
"""

import argparse
import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil
from safetensors.numpy import load_file

from netconf.api.models import model_path
from netconf.cluster.launch import mpiexec

SPACES = [f"netconf-{os.getpid()}-{side}" for side in "ab"]
ADDRESSES, LINK = ["10.77.0.1", "10.77.0.2"], "cable"
TIMEOUT_SECONDS, SECONDS_TO_END, PATIENCE_SECONDS = 5, 10, 300
SETTINGS = [
    *("train_steps=60", "checkpoint_freq=10", "checkpoint_after=10", "test_steps=0"),
    *("data@train.store_conf.batchsize=16", f"cluster.timeout={TIMEOUT_SECONDS}"),
]
OVER_TCP = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": LINK}


def ip(command: str) -> str:
    return subprocess.check_output(["ip", *command.split()], text=True)


def processes_in(space: str) -> list[psutil.Process]:
    found = []
    for number in ip(f"netns pids {space}").split():
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(int(number)))
    return found


@contextlib.contextmanager
def two_machines() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for space in SPACES:
            ip(f"netns add {space}")
            stack.callback(ip, f"netns delete {space}")
            stack.callback(lambda space=space: [process.kill() for process in processes_in(space)])
        ip(f"link add {LINK} netns {SPACES[0]} type veth peer name {LINK} netns {SPACES[1]}")
        for space, address in zip(SPACES, ADDRESSES):
            for command in (f"address add {address}/24 dev {LINK}", f"link set {LINK} up", "link set lo up"):
                ip(f"-n {space} {command}")
        yield


def start(workspace: Path, *options: str) -> subprocess.Popen:
    """mpiexec runs on the first machine, and reaches the second through a script that plays ssh."""
    seconds_until(lambda: all("state UP" in ip(f"-n {space} link show {LINK}") for space in SPACES))
    script = workspace.parent / "ssh"
    script.write_text(f'#!/bin/sh\nshift 2\nexec ip netns exec {shlex.quote(SPACES[1])} sh -c "exec $*"\n')
    script.chmod(0o755)
    launcher = [mpiexec(), "-hosts", ",".join(ADDRESSES), "-localhost", ADDRESSES[0], "-n", "2"]
    launcher += ["-launcher", "ssh", "-launcher-exec", script]
    train = [sys.executable, "-m", "netconf", "train", model_path("resnet"), "--workspace", workspace, "--threads", "1"]
    train += [*(f"--set={setting}" for setting in SETTINGS), "--device", "cpu", *options]
    with workspace.with_suffix(".log").open("w") as log:
        command = ["ip", "netns", "exec", SPACES[0], *launcher, *train]
        return subprocess.Popen(command, env=os.environ | OVER_TCP, stdout=log, stderr=log)


def trained(workspace: Path, *options: str) -> dict[str, np.ndarray]:
    assert start(workspace, *options).wait(PATIENCE_SECONDS) == 0, workspace.with_suffix(".log").read_text()
    return load_file(workspace / "001" / "step-60.safetensors")


def seconds_until(condition: Callable[[], object]) -> float:
    begun = time.monotonic()
    while not condition():
        assert time.monotonic() - begun < PATIENCE_SECONDS, "it hangs"
        time.sleep(0.02)
    return time.monotonic() - begun


def kill_a_rank() -> None:
    (rank,) = (process for process in processes_in(SPACES[1]) if "train" in process.cmdline())
    rank.kill()


def cut_the_link() -> None:
    ip(f"-n {SPACES[1]} link set {LINK} down")


def check_mishap(mishap: Callable[[], None], workspace: Path, expected: dict[str, np.ndarray]) -> None:
    launcher = start(workspace)
    seconds_until((workspace / "001" / "step-10.safetensors").exists)
    mishap()
    seconds = seconds_until(lambda: launcher.poll() is not None and not any(map(processes_in, SPACES)))
    log = workspace.with_suffix(".log").read_text()
    messages = [line for line in log.splitlines() if line.startswith("error:") or "BAD TERMINATION" in line]
    print(f"{mishap.__name__}: all ended in {seconds:.1f} s, with status {launcher.returncode} and {messages}")
    assert launcher.returncode and messages and seconds < TIMEOUT_SECONDS + SECONDS_TO_END, log
    ip(f"-n {SPACES[1]} link set {LINK} up")
    found = trained(workspace, "--resume")
    assert all(np.array_equal(found[name], expected[name]) for name in expected), "the resumed run differs"
    print("  resumed, it ends with the bits of the unbroken run")


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    with tempfile.TemporaryDirectory() as folder, two_machines():
        expected = trained(Path(folder, "unbroken"))
        (link,) = json.loads(ip(f"-n {SPACES[0]} -json -statistics link show {LINK}"))
        sent, weights = link["stats64"]["tx"]["bytes"], sum(array.nbytes for array in expected.values())
        print(f"unbroken: {sent / 1e6:.1f} MB left over the link")
        assert sent > weights, "the ranks found another way than the link"
        for mishap in (kill_a_rank, cut_the_link):
            check_mishap(mishap, Path(folder, mishap.__name__), expected)


if __name__ == "__main__":
    main()
