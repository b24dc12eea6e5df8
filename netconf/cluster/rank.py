"""The role of one rank among several."""

import signal
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

from netconf.backends.backend import Backend
from netconf.backends.reference.backend import ReferenceBackend
from netconf.cluster.asynchronous import AsynchronousLearner
from netconf.cluster.evaluator import TeamEvaluator
from netconf.cluster.learner import TeamLearner
from netconf.cluster.role import Role
from netconf.cluster.topology import Topology
from netconf.cluster.watchdog import Watchdog
from netconf.cluster.world import join_world
from netconf.config.job import Job
from netconf.net.graph import Graph
from netconf.plan.team import Team
from netconf.train.evaluator import Evaluator
from netconf.train.learner import Learner
from netconf.train.signals import Interrupted, StopRequest


class _TeamStop(StopRequest):
    """A signal to any rank stops each team, with all its workers at the same step."""

    def __init__(self, watchdog: Watchdog, team: Team) -> None:
        super().__init__()
        self._watchdog, self._team = watchdog, team

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._watchdog.stop_signal = self._watchdog.stop_signal or number

    def check(self) -> None:
        if number := self._team.largest(self._watchdog.stop_signal):
            raise Interrupted(number)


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

    def learner(self, graph: Graph) -> Learner:
        if self._topology.groups == 1:
            return TeamLearner(graph, self._team)
        return AsynchronousLearner(graph, self._team, self._world, self._topology, _host_for_server(graph.backend))

    def evaluator(self, graph: Graph, name: str | None = None) -> Evaluator:
        return TeamEvaluator(graph, name, self._team, lambda: self.watchdog.stop_signal)

    def _check_same_start(self, learner: Learner, evaluators: Sequence[Evaluator]) -> None:
        facts: dict[str, object] = {"steps to start from": learner.step}
        for graph in (learner.graph, *(each.graph for each in evaluators)):
            for layer in graph.data_layers:
                statistics = [zlib.crc32(each.tobytes()) for each in layer.statistics().values()]
                facts[f"data for layer {layer.name!r} of the {graph.phase} net"] = [
                    layer.source.fingerprint,
                    statistics,
                ]
        facts["weights"] = [zlib.crc32(param.value.data) for param in learner.graph.owners]
        self._world.check_same(facts)

    @contextmanager
    def running(self, learner: Learner, evaluators: Sequence[Evaluator]) -> Iterator[StopRequest]:
        """Every rank leaves it as the first does: finished, or interrupted."""
        self.watchdog.stop_signal = ending = 0
        with _TeamStop(self.watchdog, self._team) as stop:
            self._check_same_start(learner, evaluators)
            if isinstance(learner, AsynchronousLearner):
                learner.start_serving()
            try:
                yield stop
            except Interrupted as request:
                ending = request.signal_number
            if isinstance(learner, AsynchronousLearner):
                if self.leads and learner.step < learner.graph.job.train_steps:  # it may have stopped early
                    self.watchdog.stop_signal = ending or signal.SIGTERM
                learner.finish()
            if ending := self._world.gather(ending)[0]:
                raise Interrupted(ending)

    def remarks(self, learner: Learner) -> Iterator[str]:
        assert isinstance(learner, TeamLearner)
        yield f"Cluster: {self._topology}."
        yield from learner.partition.remarks()
