"""The processes that the sections measure."""

import contextlib
import dataclasses
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import netconf
from tools.bench.contender import Contender, child_environment
from tools.bench.workload import Workload


class Finished(NamedTuple):
    seconds: float  # from launch to exit
    output: str


def run_python(*arguments: object, folder: Path | str | None = None, cache: str | None = None) -> Finished:
    """`cache` stands in for the user's cache of kernels."""
    environment = child_environment() | ({"NETCONF_CACHE": cache} if cache else {})
    command, start = [sys.executable, "-P", *map(str, arguments)], time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise netconf.RunError(f"`{' '.join(command[2:5])}` ended with status {done.returncode}: {reason}")
    return Finished(time.perf_counter() - start, done.stdout)


def run_netconf(*arguments: object, folder: Path) -> Finished:
    return run_python("-m", "netconf", *arguments, folder=folder)


def probe(name: str, workload: Workload, *arguments: str, cache: str | None = None) -> dict[str, Any]:
    """Calls a function of probes.py in a new process."""
    settings = json.dumps(dataclasses.asdict(workload))
    return json.loads(run_python("-m", "tools.bench.table.probes", name, settings, *arguments, cache=cache).output)


@contextlib.contextmanager
def stepping(workload: Workload) -> Iterator[Contender]:
    """A process in which netconf has taken its first steps, and is ready to be timed."""
    with Contender("tools.bench.worker", "netconf", dataclasses.asdict(workload)) as contender:
        contender.call("prepare")
        yield contender
