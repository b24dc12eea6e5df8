"""This process as one of a launcher's ranks."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from netconf.backends.host import usable_cores
from netconf.cluster.launch import launched_ranks
from netconf.cluster.mpi import MPI, MpiTeam
from netconf.cluster.watchdog import Watchdog
from netconf.config.errors import InputError


class World(MpiTeam):
    def __init__(self) -> None:
        if MPI.COMM_WORLD.size != launched_ranks():
            raise InputError(
                f"the launcher started {launched_ranks()} ranks, but MPI finds {MPI.COMM_WORLD.size}; "
                "use the mpiexec of the MPI that mpi4py loads, or srun --mpi=pmi2"
            )
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise InputError("expected an MPI library that supports MPI_THREAD_MULTIPLE, as the mpich package does")
        super().__init__(MPI.COMM_WORLD.Dup())
        self.watchdog = Watchdog(MPI.COMM_WORLD.Dup())
        machine = MpiTeam(MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED))
        self.place_on_machine = machine.rank
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        sharers = sum(not cores.isdisjoint(theirs) for theirs in machine.gather(list(cores)))
        self.threads = max(usable_cores() // sharers, 1)

    def part(self, number: int) -> MpiTeam:
        """The ranks that give the same number."""
        self.meet()
        return MpiTeam(self.communicator.Split(number, self.rank))

    def check_same(self, facts: Mapping[str, Any]) -> None:
        """Each fact is named as what a rank was given."""
        first, *others = self.gather(facts)
        for rank, theirs in enumerate(others, 1):
            for name in (name for name in first if theirs.get(name) != first[name]):
                raise InputError(f"ranks 0 and {rank} were given different {name}; all ranks need the same")


@functools.cache
def join_world() -> World:
    return World()
