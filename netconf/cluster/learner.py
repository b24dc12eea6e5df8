"""The training step of one worker in a team, whose result is that of one process on the whole batch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import numpy as np

from netconf.backends.backend import Memory, Program
from netconf.backends.reference.backend import ReferenceBackend
from netconf.cluster.partition import Partition
from netconf.cluster.slices import Slices, flat
from netconf.cluster.team_pass import TeamPass
from netconf.config.errors import InputError
from netconf.layers.layer import Layer
from netconf.layers.linear import Linear
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.net.metrics import MeteredPass
from netconf.plan.collectives import summed
from netconf.plan.expr import Expr, Term
from netconf.plan.ops import Origin
from netconf.plan.plan import Plan
from netconf.plan.team import Team
from netconf.plan.tensor import Shape, Tensor
from netconf.train.learner import Learner, StepPass

Sums = Callable[[], dict[Param, Tensor]]  # records the wait for some gradients, and gives this worker's pieces


class _OutOfReach(Memory):
    def read(self, tensor: Tensor) -> NoReturn:
        raise InputError("a gradient is spread over the ranks; to read it, train in one process")

    def write(self, tensor: Tensor, values: np.ndarray) -> None:
        self.read(tensor)


class TeamLearner(Learner):
    """Between steps, a worker has only its own slice of the updater's state and of parameters split by features."""

    def __init__(self, graph: Graph, team: Team, group: int = 0, groups: int = 1) -> None:
        super().__init__(graph)
        self.team, self._group, self._groups = team, group, groups
        self._leads = team.rank == group == 0
        self.partition = Partition(graph, team)
        self._first_users: dict[Param, Layer] = {}  # the backward pass ends with each one's gradient there
        for layer in reversed(graph.layers):
            for param in layer.params:
                self._first_users.pop(param.owner, None)
                self._first_users[param.owner] = layer
        self._by_features = {
            param.owner: portion
            for layer, portion in self.partition.portions.items()
            for param in layer.params
            if portion and portion.dim == 1 and param.owner in self.updater.state
        }
        self.slices = Slices(
            [each for each in self._first_users if each in self.updater.state], self._by_features, team
        )
        self._has_divided_data = False
        self._program = functools.cache(self._compile_recording)

    def _divide_data(self) -> None:
        """Worker groups take turns at the batches, and a group's workers read only their own samples."""
        for layer in self.graph.data_layers:
            batch, rows = layer.declared_shape[0], self.partition.portions[layer]
            first = self._group * batch
            steps = range(first, first + batch, rows.total if rows else batch)
            stretches = [(step + rows.start, rows.length) if rows else (step, batch) for step in steps]
            layer.batches.divide(self._groups * batch, stretches)
        self._has_divided_data = True

    def _run(self, feed: Mapping[str, np.ndarray], inputs: Mapping[Tensor, float], tick: int) -> StepPass:
        if not (feed or self._has_divided_data):
            self._divide_data()
        return super()._run(feed, inputs, tick)

    def _among_groups(self, batch: int) -> int:
        return batch * self._groups + self._group

    def _forward(self) -> MeteredPass:
        self._divide_data()
        with self.graph.reshaped({}), self.partition.applied() as own:
            return TeamPass(own, (), self.partition.rows, self._leads)

    def record(self, fed: Mapping[str, Shape]) -> StepPass:
        with self.graph.reshaped(fed), (partition := Partition(self.graph, self.team)).applied() as own:
            step = TeamPass(own, fed, partition.rows, self._leads)
            self.updater.watch(step.plan, step.loss)
            sums = self._record_backward(step, partition.rows.share if partition.rows else 1 / self.team.size)
        if self._accumulator:
            self._accumulator.record(step.plan, step.gradients)
        else:
            self._finish_update(step.plan, step.gradients, sums)
        return step

    def _record_backward(self, step: TeamPass, share: float) -> list[Sums]:
        """Each bucket is sent off as soon as its last gradient is complete."""
        plan, sums = step.plan, []
        unsent = [] if self._accumulator else list(self.slices.buckets)
        for layer in reversed(step.layers):
            step.graph.record_backward(plan, [layer], share)
            parts = {each.param.owner: each for each in layer.param_parts} if isinstance(layer, Linear) else {}
            for param in (each.owner for each in layer.params):
                if param in self.updater.state and self._first_users[param] is layer:
                    gradient = parts[param].gradient(plan) if param in parts else plan.gradient(param.tensor)
                    step.gradients[param] = plan.keep(gradient)
            while unsent and unsent[0].params[-1] in step.gradients:
                sums.append(unsent.pop(0).start_summing(plan, step.gradients))
        return sums

    def _record_update(self, plan: Plan, gradients: Mapping[Param, Tensor]) -> None:
        self._finish_update(plan, gradients, [bucket.start_summing(plan, gradients) for bucket in self.slices.buckets])

    def _finish_update(self, plan: Plan, gradients: Mapping[Param, Tensor], sums: Sequence[Sums]) -> None:
        plan.origin = Origin("", "update")
        pieces = {param: piece for finish in sums for param, piece in finish().items()}
        pieces |= {param: flat(gradients[param]) for param in self._by_features}
        self._change_pieces(plan, self.updater.prepared(plan, pieces, lambda own: self._total(plan, own)))
        self.slices.spread_buckets(plan, self._values)

    def _total(self, plan: Plan, own: Term) -> Expr:
        (total,) = summed(plan, self.team, own)
        plan.results.add(total.value)  # a worker without a slice must still take part
        return total

    def _change_pieces(self, plan: Plan, gradients: Mapping[Param, Expr]) -> None:
        for param, gradient in gradients.items():
            values, *state = map(self.slices.pieces[param].of, self._tensors_of(param))
            self.updater.apply(plan, param, gradient, values, state)

    def _tensors_of(self, param: Param) -> list[Tensor]:
        return [param.tensor, *self.updater.state[param].values()]

    @property
    def _values(self) -> dict[Param, Tensor]:
        return {param: param.tensor for param in self.updater.state}

    def _spread_features(self, plan: Plan) -> None:
        self.slices.spread_features(plan, self._values)

    def _spread_buckets(self, plan: Plan) -> None:
        self.slices.spread_buckets(plan, self._values)

    def _spread_state(self, plan: Plan) -> None:
        for slot in self.updater.slots:
            tensors = {param: state[slot] for param, state in self.updater.state.items()}
            self.slices.spread_buckets(plan, tensors)
            self.slices.spread_features(plan, tensors)

    def _compile_recording(self, record: Callable[[Plan], None]) -> Program:
        record(plan := Plan())
        return self.graph.backend.compile(plan)

    def _gather_features(self) -> None:
        if self._by_features:
            self._program(self._spread_features).run()

    def gather_values(self) -> None:
        self._gather_features()

    def examine(self, look: Callable[[], str]) -> str:
        self._gather_features()
        return self.team.gather(look() if self.team.rank == 0 else "")[0]

    def gather_state(self) -> None:
        self.gather_values()
        self._program(self._spread_state).run()

    def advance(self, feed: Mapping[str, np.ndarray]) -> None:
        super().advance(feed)
        store = self.graph.store
        self._own_gradients = memory, gradients = store.last_gradients
        store.last_gradients = _OutOfReach() if self.team.size > 1 else memory, gradients

    def is_wanted_anywhere(self, wanted: bool) -> bool:
        return bool(self.team.largest(wanted))

    def gather_gradients(self) -> None:
        (memory, gradients), host = self._own_gradients, ReferenceBackend(self.graph.backend.float_type)
        totals = {param: param.tensor.twin().persistent() for param in gradients}
        for param, total in totals.items():
            result = host.array(total.buffer)
            own, first = np.zeros_like(result), self.slices.pieces[param].start if param in self._by_features else 0
            own[first : first + gradients[param].size] = memory.read(flat(gradients[param]))
            self.team.start("all_reduce", own, result)
            self.team.finish(result)
        self.graph.store.last_gradients = host, totals
        self.gather_values()
