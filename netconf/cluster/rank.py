"""The role of one rank among several."""

import logging
import signal
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from netconf.backends.backend import Backend
from netconf.backends.reference.backend import ReferenceBackend
from netconf.cluster.asynchronous import AsynchronousLearner
from netconf.cluster.evaluator import TeamEvaluator
from netconf.cluster.learner import TeamLearner
from netconf.cluster.role import Role
from netconf.cluster.stopping import GroupsStop, TeamStop
from netconf.cluster.topology import Topology
from netconf.cluster.world import join_world
from netconf.config.job import Job
from netconf.net.graph import Graph
from netconf.train.evaluator import Evaluator
from netconf.train.learner import Learner
from netconf.train.signals import Interrupted, StopRequest

_log = logging.getLogger(__name__)


def _host_for_server(backend: Backend) -> Backend:
    if isinstance(backend, ReferenceBackend):
        return ReferenceBackend(backend.float_type)
    from netconf.backends.cpu.backend import CpuBackend

    return CpuBackend(threads=1)


class Rank(Role):
    def __init__(self) -> None:
        self._world = world = join_world()
        self.watchdog, self.leads = world.watchdog, world.rank == 0
        self.threads, self.place_on_machine = world.threads, world.place_on_machine

    def together(self) -> AbstractContextManager:
        return self.watchdog.guard()

    def take_job(self, job: Job) -> None:
        self._world.check_same({"jobs": zlib.crc32(job.text.encode())})
        self.watchdog.timeout = job.conf.cluster.timeout
        self._topology = Topology.of(job.conf, self._world.size)
        self.workers = self._topology.workers
        group = self._world.rank // self.workers
        self._team, self.evaluates = self._world.part(group), group == 0
        self._stop = TeamStop(self.watchdog, self._team)

    def learner(self, graph: Graph) -> Learner:
        if self._topology.groups == 1:
            return TeamLearner(graph, self._team)
        return AsynchronousLearner(graph, self._team, self._world, self._topology, _host_for_server(graph.backend))

    def evaluator(self, graph: Graph, name: str | None = None) -> Evaluator:
        return TeamEvaluator(graph, name, self._team, lambda: self._stop.urgent_signal())

    def _check_same_start(self, learner: Learner, evaluators: Sequence[Evaluator]) -> None:
        facts: dict[str, object] = {"steps to start from": learner.step}
        for graph in (learner.graph, *(each.graph for each in evaluators)):
            for layer in graph.data_layers:
                statistics = [zlib.crc32(each.tobytes()) for each in layer.statistics().values()]
                name = f"data for layer {layer.name!r} of the {graph.phase} net"
                facts[name] = layer.source.fingerprint, statistics
        facts["weights"] = [zlib.crc32(param.value.data) for param in learner.graph.owners]
        self._world.check_same(facts)

    @contextmanager
    def running(self, learner: Learner, evaluators: Sequence[Evaluator]) -> Iterator[StopRequest]:
        """Every rank leaves it as the first does: finished, or interrupted."""
        self.watchdog.stop_signal = ending = 0
        served = learner if isinstance(learner, AsynchronousLearner) else None
        if served:
            self._stop = GroupsStop(self.watchdog, served)
        with self._stop as stop:
            self._check_same_start(learner, evaluators)
            if served:
                served.start_serving()
            try:
                yield stop
            except Interrupted as request:
                ending = request.signal_number
            if served:
                self._end_all_groups(served, ending)
            if ending := self._world.gather(ending)[0]:
                raise Interrupted(ending)

    def _end_all_groups(self, learner: AsynchronousLearner, signal_number: int) -> None:
        if self.leads and learner.step < learner.graph.job.train_steps:  # it may have stopped early
            self.watchdog.stop_signal = signal_number or signal.SIGTERM
        learner.finish()
        if self.leads and signal_number and learner.lag:
            _log.info("The worker groups were still %d steps apart; all resume from this one.", learner.lag)

    def remarks(self, learner: Learner) -> Iterator[str]:
        assert isinstance(learner, TeamLearner)
        yield f"Cluster: {self._topology}."
        yield from learner.partition.remarks()
