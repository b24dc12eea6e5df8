"""MPI, which starts when this is imported, and a team on one of its communicators."""

import json
import os
import time
from typing import Any

import numpy as np

from netconf.cluster.launch import launched_ranks, no_mpi, start_deadline
from netconf.plan.team import Pattern, Team

os.environ.setdefault("MPIR_CVAR_SUPPRESS_ABORT_MESSAGE", "1")  # the watchdog has said why
try:
    with start_deadline():
        from mpi4py import MPI
except (ImportError, RuntimeError):  # the second if mpi4py finds no library
    raise no_mpi(f"a run on {launched_ranks()} ranks") from None

_NAP_SECONDS = 0.001


def wait(request: MPI.Request) -> None:
    """MPI's own wait would keep the core from a rank that shares it, and Python from handling signals."""
    while not request.Test():
        os.sched_yield()


class MpiTeam(Team):
    def __init__(self, communicator: MPI.Comm) -> None:
        self.communicator, self.rank, self.size = communicator, communicator.rank, communicator.size
        self._calls = {
            "all_gather": communicator.Iallgather,
            "all_reduce": communicator.Iallreduce,
            "reduce_scatter": communicator.Ireduce_scatter_block,
        }
        self._requests: dict[int, MPI.Request] = {}

    def start(self, pattern: Pattern, source: np.ndarray, result: np.ndarray) -> None:
        self._requests[id(result)] = self._calls[pattern](source, result)

    def finish(self, result: np.ndarray) -> None:
        wait(self._requests.pop(id(result)))

    def meet(self) -> None:
        """Waits for the others without using the core, since they may be long."""
        request = self.communicator.Ibarrier()
        while not request.Test():
            time.sleep(_NAP_SECONDS)

    def gather(self, value: Any) -> list[Any]:
        self.meet()
        text, lengths = json.dumps(value).encode(), np.empty(self.size, np.int64)
        wait(self.communicator.Iallgather(np.array([len(text)], np.int64), lengths))
        texts = np.empty((self.size, lengths.max()), np.uint8)
        wait(self.communicator.Iallgather(text.ljust(texts.shape[1]), [texts, MPI.BYTE]))
        return [json.loads(each.tobytes()) for each in texts]
