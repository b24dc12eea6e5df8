"""Finding MPI, and noticing that a launcher has started this process. It does not import MPI."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager

from netconf.config.errors import InputError
from netconf.config.extras import install_command

INSTALL = install_command("mpi")
RESUME = "--resume continues from the last checkpoint"
_RANK_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")  # MPICH's, Open MPI's and srun's
_START_TIMEOUT, _DEFAULT_START_SECONDS = "NETCONF_START_TIMEOUT", "120"
_ALARM = """
import os, select, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
if not select.select([sys.stdin], [], [], int(sys.argv[1]))[0]:
    print(sys.argv[2], file=sys.stderr, flush=True)
    os.kill(os.getppid(), signal.SIGKILL)
"""


def launched_ranks() -> int:
    """How many ranks a launcher has started, this one among them; 0 without a launcher."""
    return next((int(count) for name in _RANK_COUNTS if (count := os.environ.get(name, "")).isdecimal()), 0)


def mpiexec() -> str | None:
    return shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


def has_mpi() -> bool:
    return bool(importlib.util.find_spec("mpi4py") and mpiexec())


def no_mpi(what: str) -> InputError:
    return InputError(f"{what} needs MPI, which is not installed; run {INSTALL}")


@contextmanager
def start_deadline() -> Iterator[None]:
    """Surrounds MPI's start, which waits for ever for a rank that has failed. A killed rank ends the launcher.

    No thread can run meanwhile, so the alarm is a process, which ends when its input is closed.
    """
    seconds = os.environ.get(_START_TIMEOUT, _DEFAULT_START_SECONDS)
    if not (seconds.isdecimal() and 1 <= int(seconds) <= 86400):
        raise InputError(f"{_START_TIMEOUT}: expected whole seconds from 1 to 86400, found {seconds!r}")
    text = f"error: not all {launched_ranks()} ranks had started MPI after {seconds} s"
    text += f"; if none has failed, set {_START_TIMEOUT} to more seconds"
    with subprocess.Popen([sys.executable, "-I", "-S", "-c", _ALARM, seconds, text], stdin=subprocess.PIPE):
        yield
