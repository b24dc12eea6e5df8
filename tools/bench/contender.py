"""Running a contender in a process of its own, where its threads and allocator disturb no other."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import netconf
from tools.bench.workload import Workload

_ROOT = Path(__file__).resolve().parents[2]
# Without these, glibc returns PyTorch's large tensors to the system, and each step faults them in again.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


class Contender:
    """`name` is "netconf" or that of a PyTorch variant."""

    def __init__(self, name: str, workload: Workload) -> None:
        self.name = name
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))}
        if name != "netconf":
            environment |= _KEEP_FREED_MEMORY | {"OMP_NUM_THREADS": str(workload.threads)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tools.bench.worker", name, json.dumps(dataclasses.asdict(workload))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
            bufsize=0,
        )

    def call(self, method: str, *arguments: Any) -> dict[str, Any]:
        """Runs a method of the process's `Worker`."""
        with contextlib.suppress(BrokenPipeError):  # the missing reply reports it
            self._process.stdin.write(json.dumps([method, *arguments]).encode() + b"\n")
        if not (line := self._process.stdout.readline()):
            raise netconf.RunError(f"the process for {self.name!r} ended with status {self._process.wait()}")
        reply = json.loads(line)
        if "error" in reply:
            raise (netconf.InputError if reply["bad_input"] else netconf.RunError)(reply["error"])
        return reply

    def close(self) -> None:
        with self._process:
            self._process.terminate()
