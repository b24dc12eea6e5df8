"""What a process does for a run: all of it, unless a launcher has started it as one of several ranks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from netconf.cluster.launch import INSTALL, has_mpi, launched_ranks, no_mpi
from netconf.cluster.topology import Topology, is_asynchronous
from netconf.config.job import Job
from netconf.config.section import Section
from netconf.net.graph import Graph
from netconf.train.evaluator import Evaluator
from netconf.train.learner import Learner
from netconf.train.signals import StopRequest


class Role:
    leads = True  # whether it reports and saves
    evaluates = True
    workers = 1  # that share its batches
    threads: int | None = None  # its share of the machine's cores
    place_on_machine: int | None = None

    def together(self) -> AbstractContextManager:
        """Surrounds what every rank does."""
        return nullcontext()

    def take_job(self, job: Job) -> None:
        """Before anything is built from it."""

    def learner(self, graph: Graph) -> Learner:
        return Learner(graph)

    def evaluator(self, graph: Graph, name: str | None = None) -> Evaluator:
        return Evaluator(graph, name)

    def running(self, learner: Learner, evaluators: Sequence[Evaluator]) -> AbstractContextManager[StopRequest]:
        """Surrounds the loop."""
        if is_asynchronous(job := learner.graph.job):
            if not has_mpi():
                raise job.cluster.error(str(no_mpi("asynchronous training")), "nworker_groups")
            Topology.of(job, ranks=1)
        return StopRequest()

    def remarks(self, learner: Learner) -> Iterable[str]:
        if asked := ", ".join(_settings_for_several(learner.graph.job)):
            yield f"The job asks for a cluster ({asked}); it runs as one process, on the same global batch."
            if not has_mpi():
                yield f"To use several, run {INSTALL}."


def _settings_for_several(job: Section) -> Iterator[str]:
    if (workers := job.cluster.nworkers_per_group) > 1:
        yield f"nworkers_per_group: {workers}"
    if any(each.partition_dim == 1 for each in (job.neuralnet, *job.neuralnet.layer)):
        yield "partition_dim: 1"


def find_role() -> Role:
    if launched_ranks() < 2:
        return Role()
    from netconf.cluster.rank import Rank

    return Rank()
