"""The training step of one worker in a team, whose result is that of one process on the whole batch."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from netconf.backends.backend import Program
from netconf.cluster.partition import Partition
from netconf.cluster.slices import Slices, flat
from netconf.data.source import Batch
from netconf.layers.layer import Layer, Metric
from netconf.layers.linear import Linear
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.net.metrics import MeteredPass
from netconf.plan.collectives import summed
from netconf.plan.expr import Expr, Term
from netconf.plan.ops import Origin
from netconf.plan.plan import Plan
from netconf.plan.team import Portion, Team
from netconf.plan.tensor import Shape, Tensor
from netconf.train.learner import Learner, StepPass

Sums = Callable[[], dict[Param, Tensor]]  # records the wait for some gradients, and gives this worker's pieces


class TeamPass(StepPass):
    """The forward pass of this worker's net. It is fed whole batches, and gives the metrics of whole batches."""

    def __init__(self, graph: Graph, fed: Collection[str], rows: Portion | None) -> None:
        self._own_rows = rows
        super().__init__(graph, fed)
        split = [entry for entry in graph.entries.values() if entry.portion]
        self._split_inputs = {entry.name for entry in split} | {
            each.label_name for each in graph.data_layers if each in split
        }
        if rows and rows.team.rank:
            self._outputs = []  # the first worker writes them

    def record_metrics(self) -> dict[str, Metric]:
        own, rows = super().record_metrics(), self._own_rows
        if not (rows and own):
            return own
        totals = summed(self.plan, rows.team, *(total * (rows.length / samples) for total, samples in own.values()))
        return {name: Metric(total, rows.total) for name, total in zip(own, totals)}

    def run(self, feed: Mapping[str, np.ndarray], batches: Sequence[Batch], tick: int) -> None:
        super().run({name: self._own(name, array) for name, array in feed.items()}, batches, tick)

    def _own(self, name: str, array: np.ndarray) -> np.ndarray:
        if not (rows := self._own_rows) or name not in self._split_inputs or len(array) % rows.total:
            return array
        steps = array.reshape(-1, rows.total, *array.shape[1:])
        return steps[:, rows.start : rows.start + rows.length].reshape(-1, *array.shape[1:])


class TeamLearner(Learner):
    """Between steps, a worker has only its own slice of the updater's state and of parameters split by features."""

    def __init__(self, graph: Graph, team: Team, group: int = 0, groups: int = 1) -> None:
        super().__init__(graph)
        self.team, self._group, self._groups = team, group, groups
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
        return super()._run(feed, inputs, tick * self._groups + self._group)

    def _forward(self) -> MeteredPass:
        self._divide_data()
        with self.graph.reshaped({}), self.partition.applied() as own:
            return TeamPass(own, (), self.partition.rows)

    def _record(self, fed: Mapping[str, Shape]) -> StepPass:
        with self.graph.reshaped(fed), (partition := Partition(self.graph, self.team)).applied() as own:
            step = TeamPass(own, fed, partition.rows)
            sums = self._record_backward(step, partition.rows.share if partition.rows else 1)
        if self._accumulator:
            self._accumulator.record(step.plan, step.gradients)
        else:
            self._finish_update(step.plan, step.gradients, sums)
        return step

    def _record_backward(self, step: TeamPass, share: float) -> list[Sums]:
        """Each bucket is sent off as soon as its last gradient is complete."""
        plan, sums, unsent = step.plan, [], [] if self._accumulator else list(self.slices.buckets)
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

    @functools.cached_property
    def _values_gatherer(self) -> Program:
        self.slices.spread_features(plan := Plan(), self._values)
        return self.graph.backend.compile(plan)

    @functools.cached_property
    def _state_gatherer(self) -> Program:
        plan = Plan()
        for slot in self.updater.slots:
            tensors = {param: state[slot] for param, state in self.updater.state.items()}
            self.slices.spread_buckets(plan, tensors)
            self.slices.spread_features(plan, tensors)
        return self.graph.backend.compile(plan)

    def gather_values(self) -> None:
        if self._by_features:
            self._values_gatherer.run()

    def gather_state(self) -> None:
        self.gather_values()
        if self.team.size > 1:
            self._state_gatherer.run()
