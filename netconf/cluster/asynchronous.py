"""Downpour and distributed Hogwild: a team's step, with the update made by a server that other teams use too."""

import functools
from collections.abc import Mapping

import numpy as np

from netconf.backends.backend import Backend
from netconf.cluster.learner import TeamLearner
from netconf.cluster.servers import Copy, Post, Server
from netconf.cluster.slices import end_to_end
from netconf.cluster.topology import Topology
from netconf.cluster.world import World
from netconf.config.errors import InputError
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.net.metrics import Means
from netconf.plan.expr import Expr
from netconf.plan.ops import HostCall, Origin
from netconf.plan.plan import Plan
from netconf.plan.team import Team
from netconf.plan.tensor import Tensor


class AsynchronousLearner(TeamLearner):
    """Its metrics include `staleness`: the other groups' updates that came between its reading and its update."""

    def __init__(self, graph: Graph, team: Team, world: World, topology: Topology, host: Backend) -> None:
        """The server computes on `host`, which must be the CPU or the reference back end."""
        super().__init__(graph, team, world.rank // team.size, topology.groups)
        self._world, self._topology, self._host = world, topology, host
        self._post = Post(world.part(team.rank).communicator, host.float_type)
        self._places = end_to_end({param: piece.length for param, piece in self.slices.pieces.items()})
        self._length = max(sum(place.length for place in self._places.values()), topology.server_groups)
        self._server_host = topology.host_of(topology.server_group_of(self._group))
        self._server: Server | None = None
        self._is_serving, self._updates_read = False, 0
        self._gathered_step: int | None = None
        self._furthest_step: int | None = None
        self._staleness: list[int] = []
        self.lag = 0  # steps between the slowest group and the furthest, when they stopped

    def _own_tensors(self) -> list[tuple[int, slice, Tensor]]:
        """This worker's pieces, each with its place in a server's table."""
        return [
            (row, slice(start, start + length), self.slices.pieces[param].of(tensor))
            for param, (start, length) in self._places.items()
            for row, tensor in enumerate(self._tensors_of(param))
        ]

    def start_serving(self) -> None:
        if self._server_host == self._group:
            table = np.zeros((1 + len(self.updater.slots), self._length), self._host.float_type)
            for row, columns, tensor in self._own_tensors():
                table[row, columns] = self.graph.backend.read(tensor)
            copy, sync_freq = Copy(self, self._places, table, self._host), self.graph.job.cluster.sync_freq
            self._server = Server(copy, self._post, self._topology, self._group, sync_freq)
            self._server.start(self._world.watchdog.report)
        self._is_serving, self._updates_read, self._furthest_step = True, 0, None

    def advance(self, feed: Mapping[str, np.ndarray]) -> None:
        if not self._is_serving:
            raise InputError("an asynchronous job on several ranks trains only as a whole: call run()")
        if self._gathered_step == self.step:  # the other groups have gone on during a test or a checkpoint
            self._read_server()
        super().advance(feed)

    def _change_pieces(self, plan: Plan, gradients: Mapping[Param, Expr]) -> None:
        plan.origin = Origin("", "update")
        sent, received = Tensor.new((self._length,)), plan.keep(Tensor.new((self._length,)))
        for param, gradient in gradients.items():
            plan.assign(self._places[param].of(sent), gradient)
        plan.add(HostCall(self._exchange, (sent, self.updater.held), (received,)))
        for param, place in self._places.items():
            self.updater.assign_unless_held(plan, (self.slices.pieces[param].of(param.tensor), place.of(received)))

    def _exchange(self, gradient: np.ndarray, held: np.ndarray) -> list[np.ndarray]:
        if held:  # this group has diverged, and must not spoil the others' parameters
            return [np.zeros_like(gradient)]
        ask = self._server.update if self._server else functools.partial(self._post.ask, self._server_host)
        updates, values = ask(self.step, gradient)
        self._staleness.append(updates - 1 - self._updates_read)
        self._updates_read = updates
        return [values]

    def take_metrics(self) -> list[Means]:
        rows, staleness, self._staleness = super().take_metrics(), self._staleness, []
        for row, updates in zip(rows, staleness):
            row.sums["staleness"] = updates, 1
        return rows

    def furthest_step(self) -> int:
        """Of the steps at which the groups first call this. Each does so when it is asked to stop, or has finished."""
        if self._furthest_step is None:
            self._furthest_step = max(self._world.gather(self.step))
        return self._furthest_step

    def finish(self) -> None:
        """Waits for all groups, and brings the server groups' copies together. Then the servers end."""
        if not self._is_serving:
            return
        self.furthest_step()
        for _ in range(2):  # the masters get every change, and then pass them all on
            self._world.meet()
            if self._server:
                self._server.reconcile()
        steps = self._world.gather(self.step)
        self.lag = max(steps) - min(steps)
        if self._server:
            self._server.close()
        self._is_serving, self._gathered_step = False, None

    def gather_values(self) -> None:
        """For the first group, whose ranks hold its server. After its last step, it waits for the other groups."""
        if self._group == 0 and self.step >= self.graph.job.train_steps:
            self.finish()
        if self._gathered_step != self.step:  # a checkpoint has the weights that were just tested
            self._gathered_step = self.step
            self._read_server()
        super().gather_values()

    def _read_server(self) -> None:
        if self._server:
            self._updates_read, table = self._server.snapshot()
            for row, columns, tensor in self._own_tensors():
                self.graph.backend.write(tensor, table[row, columns])
            self._program(self._spread_buckets).run()
