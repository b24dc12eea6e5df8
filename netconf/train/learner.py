"""The training step: forward, backward and update, recorded as one plan."""

from collections import deque
from collections.abc import Callable, Collection, Mapping

import numpy as np

from netconf.data.source import Batch
from netconf.layers.inputs import RecordInput
from netconf.layers.layer import Metric
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.net.metrics import Means, MeteredPass
from netconf.net.pass_cache import PassCache
from netconf.net.passes import input_shapes
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor
from netconf.train.accumulation import Accumulator, run_update, split_feed
from netconf.train.rates import rate_schedule
from netconf.train.updaters import UPDATERS, Updater


class StepPass(MeteredPass):
    def __init__(self, graph: Graph, fed: Collection[str]) -> None:
        super().__init__(graph, fed)
        self.gradients: dict[Param, Tensor] = {}

    def record_metrics(self) -> dict[str, Metric]:
        metrics = self._over_whole_batch(super().record_metrics())
        self.loss = metrics["loss"].total
        return metrics

    def _over_whole_batch(self, own: dict[str, Metric]) -> dict[str, Metric]:
        return own


class TrainingPass(StepPass):
    """Ends with the update, or else with adding the gradients to an `accumulator`."""

    def __init__(
        self, graph: Graph, fed: Mapping[str, Shape], updater: Updater, accumulator: Accumulator | None = None
    ) -> None:
        with graph.reshaped(fed):
            super().__init__(graph, fed)
            updater.watch(self.plan, self.loss)
            graph.record_backward(self.plan, self.layers)
        self.gradients = {param: self.plan.gradient(param.tensor) for param in updater.state}
        if accumulator:
            accumulator.record(self.plan, self.gradients)
        else:
            updater.record(self.plan, {param: self.plan.keep(each) for param, each in self.gradients.items()})


class Learner:
    """That of one process. A team's workers have a subclass, for which the last few methods exist."""

    def __init__(self, graph: Graph) -> None:
        job = graph.job
        self.graph, self.rate_at = graph, rate_schedule(job)
        self.updater = UPDATERS[job.updater.type](job.updater, graph.trained_params)
        self._accumulator = Accumulator(self._record_update, graph.backend) if job.updater.accumulate > 1 else None
        self.step: int = job.step  # the next one to take
        self._compiled = PassCache(self._compile)
        self._latest: StepPass | None = None
        self._batches_in_step = 1
        self.unreported = Means()  # of the steps since the last report
        self.window: deque[Means] = deque(maxlen=job.disp_window)  # of the latest steps, if reports span those
        self.reported: dict[str, float] = {}

    @property
    def samples_in_step(self) -> int:
        """Counted at the first input; a net without any has the first layer that gives an array stand for it."""
        shapes = (blob.shape for layer in (*self.graph.entries.values(), *self.graph.layers) for blob in layer.outputs)
        return next(filter(None, shapes), (1,))[0] * self.graph.job.updater.accumulate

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
                self._run(part, accumulator.inputs(i, len(parts)), self.tick(self.step, i))
            run_update(accumulator.compile(), update_inputs)
            store.last_gradients, self._batches_in_step = (self.graph.backend, accumulator.gradients), len(parts)
        else:
            training = self._run(feed, update_inputs, self.tick(self.step))
            store.last_gradients = training.program, training.gradients
        self.step += 1

    def _run(self, feed: Mapping[str, np.ndarray], inputs: Mapping[Tensor, float], tick: int) -> StepPass:
        training = self._compiled(*input_shapes(self.graph, feed).items())
        for tensor, value in inputs.items():
            training.write(tensor, value)
        training.run(feed, [layer.batches.next() for layer in training.readers], tick)
        self._latest = training
        return training

    def tick(self, step: int, part: int = 0) -> int:
        """The number of a batch of a step, which seeds its random draws."""
        return self._among_groups(step * self.graph.job.updater.accumulate + part)

    def peek(self, layer: RecordInput, ahead: int = 0) -> Batch:
        """The whole batch that comes `ahead` after the layer's next one. Training still gets it."""
        size = layer.declared_shape[0]
        position = layer.batches.position + self._among_groups(ahead) * size
        return layer.stream.batch(layer.order().indices(position, size), position)

    def go_back_to(self, step: int) -> None:
        """Takes back the steps from this one on, whose updates were held."""
        batches = self._among_groups((self.step - step) * self._batches_in_step) - self._among_groups(0)
        for layer in self.graph.data_layers:
            layer.batches.position -= batches * layer.declared_shape[0]
        self.step = step

    def _forward(self) -> MeteredPass:
        return MeteredPass(self.graph, ())

    def measure(self) -> Means:
        """The metrics of the next batch, without an update."""
        forward = self._forward()
        forward.compile()
        forward.run({}, [layer.batches.next() for layer in forward.readers], self.tick(self.step))
        return forward.take_metrics()[-1]

    def take_metrics(self) -> list[Means]:
        """Those of each step since the last call. Call it before the inputs' shapes change."""
        rows, count = self._latest.take_metrics() if self._latest else [], self._batches_in_step
        if count == 1:
            return rows
        left_by_a_failed_step = len(rows) % count
        return [Means.of(rows[first : first + count]) for first in range(left_by_a_failed_step, len(rows), count)]

    def _among_groups(self, batch: int) -> int:
        """Where a batch of this learner comes, if several groups take turns at the data."""
        return batch

    def gather_values(self) -> None:
        """Brings all parameters up to date in this process. All of a team's workers call it together."""

    def gather_state(self) -> None:
        """Likewise, with the updater's state."""

    def gather_gradients(self) -> None:
        """Likewise, with the last step's gradients."""

    def is_wanted_anywhere(self, wanted: bool) -> bool:
        """Whether any of the team's workers wants something that all must take part in."""
        return wanted

    def examine(self, look: Callable[[], str]) -> str:
        """What `look` finds in the whole net. One of a team's workers calls it for all."""
        return look()
