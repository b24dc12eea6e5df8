"""The training step: forward, backward and update, recorded as one plan."""

import functools
from collections.abc import Collection, Mapping

import numpy as np

from netconf.layers.layer import Metric
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.net.metrics import Means, MeteredPass
from netconf.net.passes import input_shapes
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor
from netconf.train.accumulation import Accumulator, split_feed
from netconf.train.rates import rate_schedule
from netconf.train.updaters import UPDATERS, Updater

_CACHED_PASSES = 4


class StepPass(MeteredPass):
    def __init__(self, graph: Graph, fed: Collection[str]) -> None:
        super().__init__(graph, fed)
        self.gradients: dict[Param, Tensor] = {}

    def write_all(self, inputs: Mapping[Tensor, float]) -> None:
        for tensor, value in inputs.items():
            self.write(tensor, value)


class TrainingPass(StepPass):
    """Ends with the update, or else with adding the gradients to an `accumulator`."""

    def __init__(
        self, graph: Graph, fed: Mapping[str, Shape], updater: Updater, accumulator: Accumulator | None = None
    ) -> None:
        self._updater = updater
        with graph.reshaped(fed):
            super().__init__(graph, fed)
            graph.record_backward(self.plan, self.layers)
        self.gradients = {param: self.plan.gradient(param.tensor) for param in updater.state}
        if accumulator:
            accumulator.record(self.plan, self.gradients)
        else:
            updater.record(self.plan, {param: self.plan.keep(each) for param, each in self.gradients.items()})

    def record_metrics(self) -> dict[str, Metric]:
        metrics = super().record_metrics()
        self._updater.watch(self.plan, metrics["loss"].total)
        return metrics


class Learner:
    def __init__(self, graph: Graph) -> None:
        job = graph.job
        self.graph, self.rate_at = graph, rate_schedule(job)
        self.updater = UPDATERS[job.updater.type](job.updater, graph.trained_params)
        self._accumulator = Accumulator(self._record_update, graph.backend) if job.updater.accumulate > 1 else None
        self.step: int = job.step  # the next one to take
        self._compiled = functools.lru_cache(_CACHED_PASSES)(self._compile)
        self._latest: StepPass | None = None
        self._batches_in_step = 1
        self.unreported = Means()  # of the steps since the last report
        self.reported: dict[str, float] = {}

    def _record_update(self, plan: Plan, gradients: Mapping[Param, Tensor]) -> None:
        self.updater.record(plan, gradients)

    def record(self, fed: Mapping[str, Shape]) -> StepPass:
        return TrainingPass(self.graph, fed, self.updater, self._accumulator)

    def _compile(self, *fed: tuple[str, Shape]) -> StepPass:
        if not any(layer.is_loss for layer in self.graph.layers):
            raise self.graph.job.neuralnet.error("training needs a loss layer, such as kSoftmaxLoss; found none")
        training = self.record(dict(fed))
        training.compile()
        if self._accumulator:
            self._accumulator.compile()
        return training

    def prepare(self) -> None:
        """Does what the first step would wait for, and raises what it would."""
        self.graph.load_data()
        self._compiled()

    def update_inputs(self, step: int) -> dict[Tensor, float]:
        return self.updater.inputs(self.rate_at(step), max(step - self.graph.job.step, 0) + 1)

    def advance(self, feed: Mapping[str, np.ndarray]) -> None:
        job, store = self.graph.job, self.graph.store
        update_inputs = self.update_inputs(self.step)
        if accumulator := self._accumulator:
            time_first = any(entry.output_steps > 1 for entry in self.graph.entries.values())
            parts = [feed] if feed and time_first else split_feed(feed, job.updater.accumulate)
            for i, part in enumerate(parts):
                self._run(part, accumulator.inputs(i, len(parts)), self.step * job.updater.accumulate + i)
            accumulator.apply(update_inputs)
            store.last_gradients, self._batches_in_step = (self.graph.backend, accumulator.gradients), len(parts)
        else:
            training = self._run(feed, update_inputs, self.step)
            store.last_gradients = training.program, training.gradients
        self.step += 1

    def _run(self, feed: Mapping[str, np.ndarray], inputs: Mapping[Tensor, float], tick: int) -> StepPass:
        training = self._compiled(*input_shapes(self.graph, feed).items())
        training.write_all(inputs)
        training.run(feed, [layer.batches.next() for layer in training.readers], tick)
        self._latest = training
        return training

    def go_back_to(self, step: int) -> None:
        """Takes back the steps from this one on, whose updates were held."""
        for layer in self.graph.data_layers:
            layer.batches.position -= (self.step - step) * self._batches_in_step * layer.declared_shape[0]
        self.step = step

    def gather_values(self) -> None:
        """Brings all parameters up to date in this process. All of a team's workers call it together."""

    def gather_state(self) -> None:
        """Likewise, with the updater's state."""

    def is_wanted_anywhere(self, wanted: bool) -> bool:
        """Whether any of the team's workers wants something that all must take part in."""
        return wanted

    def gather_gradients(self) -> None:
        """Like `gather_values`, with the last step's gradients."""

    def _forward(self) -> MeteredPass:
        return MeteredPass(self.graph, ())

    def measure(self) -> Means:
        """The metrics of the next batch, without an update."""
        forward = self._forward()
        forward.compile()
        batches = [layer.batches.next() for layer in forward.readers]
        forward.run({}, batches, self.step * self.graph.job.updater.accumulate)
        return forward.take_metrics()[-1]

    def take_metrics(self) -> list[Means]:
        """Those of each step since the last call. Call it before the inputs' shapes change."""
        rows, count = self._latest.take_metrics() if self._latest else [], self._batches_in_step
        if count == 1:
            return rows
        left_by_a_failed_step = len(rows) % count
        return [Means.of(rows[first : first + count]) for first in range(left_by_a_failed_step, len(rows), count)]
