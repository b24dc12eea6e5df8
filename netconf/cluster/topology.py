"""How a job's `cluster` block maps onto ranks. Every rank is a worker, and servers are threads in workers."""

from dataclasses import dataclass

from netconf.config.section import Section


def is_asynchronous(job: Section) -> bool:
    return job.cluster.nworker_groups > 1


def ranks_asked(job: Section, on_gpus: bool) -> int:
    groups = job.cluster.nworker_groups
    return groups * max(job.cluster.nworkers_per_group, len(job.gpu) // groups if on_gpus else 1)


@dataclass(frozen=True)
class Topology:
    """Each worker group has `workers` consecutive ranks."""

    groups: int
    server_groups: int
    workers: int

    @staticmethod
    def of(job: Section, ranks: int) -> "Topology":
        cluster = job.cluster
        groups, server_groups = cluster.nworker_groups, cluster.nserver_groups if is_asynchronous(job) else 1
        if ranks % groups:
            text = f"expected as many ranks for each of the {groups} worker groups, found {ranks} in all"
            raise cluster.error(f"{text}; start it with netconf train --ranks {groups}", "nworker_groups")
        if groups % server_groups:
            text = f"expected a divisor of the {groups} worker groups, found {server_groups}"
            raise cluster.error(text, "nserver_groups")
        return Topology(groups, server_groups, ranks // groups)

    def server_group_of(self, group: int) -> int:
        return group * self.server_groups // self.groups

    def host_of(self, server_group: int) -> int:
        """The worker group in whose ranks it runs: the first that uses it."""
        return server_group * self.groups // self.server_groups

    def __str__(self) -> str:
        if self.groups == 1:
            return f"{self.workers} ranks, synchronous"
        kind = "Downpour" if self.server_groups == 1 else f"Hogwild with {self.server_groups} server groups"
        return f"{self.groups * self.workers} ranks in {self.groups} worker groups, {kind}"
