"""`--ranks`: a process that starts ranks on its own machine, and each rank's link with that parent.

Launchers differ in how they pass on output, signals and exit statuses, so all three go over the link instead.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from netconf.backends.host import usable_cores
from netconf.cluster.launch import RESUME, has_mpi, mpiexec, no_mpi
from netconf.config.errors import InputError, RunError
from netconf.train.signals import Interrupted, StopRequest

_ADDRESS = "NETCONF_PARENT"
_MOST_RANKS = 64  # unless there are more cores
_STREAMS = (1, 2)
_POLL_SECONDS = 0.05
_SHOW_CURSOR = "\x1b[?25h"
_ON_THIS_MACHINE = {  # even in a Slurm allocation, with more ranks than cores, and with none pinned to one core
    "HYDRA_RMK": "user",  # for MPICH
    "HYDRA_BOOTSTRAP": "fork",
    "PRTE_MCA_ras": "^slurm",  # for Open MPI 5
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


class _Children:
    """The launcher, and the links with those of its ranks that have started."""

    def __init__(self, stack: ExitStack, count: int, arguments: Sequence[str]) -> None:
        self._stack, self._listener = stack, stack.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(address := str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "link")))
        self._listener.listen(count)
        self._listener.settimeout(_POLL_SECONDS)
        self._links: list[socket.socket] = []
        self.launcher = subprocess.Popen(
            [str(mpiexec()), "-n", str(count), sys.executable, "-P", "-m", "netconf", *arguments],
            env=os.environ | _ON_THIS_MACHINE | {_ADDRESS: address, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # out of the reach of the terminal's Ctrl-C
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )

    def admit_one(self) -> None:
        with suppress(TimeoutError, ConnectionError):
            self._links.append(link := self._stack.enter_context(self._listener.accept()[0]))
            socket.send_fds(link, [b"\0"], _STREAMS)

    def ask_to_stop(self, number: int) -> None:
        """It may be repeated, since a rank heeds only the first request."""
        if not self._links:
            self.launcher.terminate()
        for link in self._links:
            with suppress(OSError):
                link.send(bytes([number]), socket.MSG_DONTWAIT)

    def told_status(self) -> int | None:
        for link in self._links:
            with suppress(OSError):
                if status := link.recv(1):
                    return status[0]
        return None

    def untold_failure(self) -> RunError:
        status = self.launcher.returncode
        if not self._links:
            return RunError(f"the ranks could not start (mpiexec ended with status {status})")
        is_sigkill = status in (signal.SIGKILL, 128 + signal.SIGKILL)
        cause = "by SIGKILL, as when memory runs out" if is_sigkill else f"or crashed (mpiexec gave status {status})"
        return RunError(f"a rank was killed {cause}, so all were stopped; {RESUME}")


def start_ranks(count: int, arguments: Sequence[str]) -> int:
    """Runs netconf with `arguments` on each, and gives its exit status. They write to our own streams."""
    if not has_mpi():
        raise no_mpi(f"a run on {count} ranks")
    if count > (most := max(_MOST_RANKS, usable_cores())):
        text = f"expected at most {most} ranks on this machine, found {count:,}"
        raise InputError(f"{text}; ask for fewer with --ranks, or start them on several machines with mpiexec")
    with StopRequest() as stop, ExitStack() as stack:
        try:
            children = _Children(stack, count, arguments)
        except OSError as error:  # a socket's path may have only about 100 bytes
            raise RunError(
                f"the ranks could not start ({error}); is TMPDIR a writable folder with a short path?"
            ) from None
        while children.launcher.poll() is None:
            children.admit_one()
            try:
                stop.check()
            except Interrupted as request:
                children.ask_to_stop(request.signal_number)
        if children.launcher.returncode and sys.stderr.isatty():  # the progress bar may have had no time to
            print(_SHOW_CURSOR, end="", file=sys.stderr, flush=True)
        if (status := children.told_status()) is not None:
            return status
        stop.check()
        raise children.untold_failure()


class Parent:
    """A rank's link with the process that ran `start_ranks`, if one did."""

    def __init__(self) -> None:
        self._link: socket.socket | None = None

    def connect(self) -> None:
        if address := os.environ.pop(_ADDRESS, None):
            self._link = socket.socket(socket.AF_UNIX)
            self._link.connect(address)
            for number, stream in zip(_STREAMS, socket.recv_fds(self._link, 1, len(_STREAMS))[1]):
                os.dup2(stream, number)
                os.close(stream)
            threading.Thread(target=self._await_stop, args=[self._link], daemon=True).start()

    @staticmethod
    def _await_stop(link: socket.socket) -> None:
        """The parent's end is a request to stop too."""
        request = b""
        with suppress(OSError):
            request = link.recv(1)
        os.kill(os.getpid(), request[0] if request else signal.SIGTERM)

    def tell(self, status: int) -> None:
        """That the user has been told how the run ended."""
        if self._link:
            with suppress(OSError):
                self._link.send(bytes([status]))
