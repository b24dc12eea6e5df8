"""Starting ranks on this machine, and noticing that a launcher has started this one. It does not import MPI."""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Sequence
from contextlib import suppress

from netconf.config.errors import InputError, RunError
from netconf.train.signals import Interrupted, StopRequest

INSTALL = 'pip install ".[mpi]" in netconf\'s folder'
_RANK_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")  # MPICH's, Open MPI's and srun's
_HANDLES = "NETCONF_PARENT"  # the starting process's socket, standard output and standard error
_POLL_SECONDS = 0.05
_SHOW_CURSOR = "\x1b[?25h"


def launched_ranks() -> int:
    """How many ranks a launcher has started, this one among them; 0 without a launcher."""
    return next((int(count) for name in _RANK_COUNTS if (count := os.environ.get(name, "")).isdecimal()), 0)


def mpiexec() -> str | None:
    return shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


def has_mpi() -> bool:
    return bool(importlib.util.find_spec("mpi4py") and mpiexec())


def no_mpi(what: str) -> InputError:
    return InputError(f"{what} needs MPI, which is not installed; run {INSTALL}")


def start_ranks(count: int, arguments: Sequence[str]) -> int:
    """Runs netconf with `arguments` on each, and gives its exit status. The first rank writes to our own streams."""
    if not has_mpi():
        raise no_mpi(f"a run on {count} ranks")
    ours, theirs = socket.socketpair()
    handles = [theirs.detach(), *(os.dup(stream) for stream in (1, 2))]
    command = [str(mpiexec()), "-n", str(count), sys.executable, "-P", "-m", "netconf", *arguments]
    environment = os.environ | {_HANDLES: ",".join(map(str, handles)), "PYTHONPATH": os.pathsep.join(sys.path)}
    with ours, StopRequest() as stop:
        # In a session of its own, it gets Ctrl-C once, from us. It takes a second one as an order to kill.
        launcher = subprocess.Popen(
            command,
            env=environment,
            pass_fds=handles,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        for handle in handles:
            os.close(handle)
        try:
            while launcher.poll() is None:
                stop.check()
                with suppress(subprocess.TimeoutExpired):
                    launcher.wait(_POLL_SECONDS)
        except Interrupted as request:
            launcher.send_signal(request.signal_number)
            launcher.wait()
        if launcher.returncode and sys.stderr.isatty():  # the progress bar may have had no time to
            print(_SHOW_CURSOR, end="", file=sys.stderr, flush=True)
        if status := ours.recv(1):
            return status[0]
        stop.check()
    raise RunError(
        f"a rank was killed or crashed (mpiexec ended with status {launcher.returncode}), so all were stopped; "
        "--resume continues from the last checkpoint"
    )


class Parent:
    """The first rank's link with the process that ran `start_ranks`, if one did."""

    def __init__(self) -> None:
        self._link: socket.socket | None = None

    def connect(self) -> None:
        if handles := os.environ.pop(_HANDLES, None):
            link, *streams = map(int, handles.split(","))
            self._link = socket.socket(fileno=link)
            for number, stream in enumerate(streams, 1):
                os.dup2(stream, number)
            threading.Thread(target=self._stop_if_orphaned, args=[self._link], daemon=True).start()

    @staticmethod
    def _stop_if_orphaned(link: socket.socket) -> None:
        with suppress(OSError):
            link.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)

    def tell(self, status: int) -> None:
        """That the user has been told how the run ended."""
        if self._link:
            with suppress(OSError):
                self._link.send(bytes([status]))
