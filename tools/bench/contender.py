"""Running a contender in a process of its own, where its threads and allocator disturb no other."""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import platformdirs

import netconf

_ROOT = Path(__file__).resolve().parents[2]
# Without these, glibc returns PyTorch's large tensors to the system, and each step faults them in again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
_PAUSE_SECONDS = 0.25  # idle threads spin for up to 0.2 s before they sleep


def child_environment() -> dict[str, str]:
    """A child imports this checkout, whichever is installed. What torch.compile makes outlasts a restart."""
    compiled = {"TORCHINDUCTOR_CACHE_DIR": str(platformdirs.user_cache_path("netconf-benchmark"))}
    paths = filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")])
    return compiled | os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


class Contender:
    """Runs the worker in `module`. `name` is "netconf" or else stands for a peer; `settings` include "threads".

    If an answer has not come by `deadline`, a time on `time.monotonic`, the process is killed.
    """

    def __init__(
        self,
        module: str,
        name: str,
        settings: Mapping[str, Any],
        deadline: float | None = None,
        python: str = sys.executable,
    ) -> None:
        self.name, self._deadline = name, deadline
        environment = child_environment()
        if name != "netconf":
            environment |= KEEP_FREED_MEMORY | {"OMP_NUM_THREADS": str(settings["threads"])}
        self._process = subprocess.Popen(
            [python, "-P", "-m", module, name, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            bufsize=0,
        )

    def call(self, method: str, *arguments: Any) -> dict[str, Any]:
        """Runs a method of the process's worker."""
        with contextlib.suppress(BrokenPipeError):  # the missing reply reports it
            self._process.stdin.write(json.dumps([method, *arguments]).encode() + b"\n")
        patience = None if self._deadline is None else max(self._deadline - time.monotonic(), 0)
        if not select.select([self._process.stdout], [], [], patience)[0]:
            self._process.kill()
            raise netconf.RunError(f"the process for {self.name!r} did not finish {method!r} in time")
        if not (line := self._process.stdout.readline()):
            raise netconf.RunError(f"the process for {self.name!r} ended with status {self._process.wait()}")
        reply = json.loads(line)
        if "error" in reply:
            raise (netconf.InputError if reply["bad_input"] else netconf.RunError)(reply["error"])
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()


def taking_turns(contenders: Sequence[Contender], rounds: int) -> Iterator[Contender]:
    """Each one in every round, so that a noisy spell hits them all, and only once the last one's threads sleep."""
    for first in range(rounds):
        for place in range(len(contenders)):
            time.sleep(_PAUSE_SECONDS)
            yield contenders[(first + place) % len(contenders)]
