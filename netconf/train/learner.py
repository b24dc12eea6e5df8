"""The training step: forward, backward and update, recorded as one plan."""

import functools
from collections.abc import Mapping

import numpy as np

from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.net.metrics import Means, MeteredPass
from netconf.net.passes import input_shapes
from netconf.plan.tensor import Shape, Tensor
from netconf.train.rates import rate_schedule
from netconf.train.updaters import UPDATERS, Updater

_CACHED_PASSES = 4


class TrainingPass(MeteredPass):
    def __init__(self, graph: Graph, fed: Mapping[str, Shape], updater: Updater) -> None:
        with graph.reshaped(fed):
            super().__init__(graph, fed)
            graph.record_backward(self.plan, self.layers)
        self.gradients: dict[Param, Tensor] = {p: self.plan.keep(self.plan.gradient(p.tensor)) for p in updater.state}
        updater.record(self.plan, self.gradients)


class Learner:
    def __init__(self, graph: Graph) -> None:
        job = graph.job
        self.graph, self.rate_at = graph, rate_schedule(job)
        self.updater = UPDATERS[job.updater.type](job.updater, graph.params.values())
        self.step: int = job.step  # the next one to take
        self._compiled = functools.lru_cache(_CACHED_PASSES)(self._compile)
        self._latest: TrainingPass | None = None
        self.unreported = Means()  # of the steps since the last report
        self.reported: dict[str, float] = {}

    def _compile(self, *fed: tuple[str, Shape]) -> TrainingPass:
        if not any(layer.is_loss for layer in self.graph.layers):
            raise self.graph.job.neuralnet.error("training needs a loss layer, such as kSoftmaxLoss; found none")
        training = TrainingPass(self.graph, dict(fed), self.updater)
        training.compile()
        return training

    def prepare(self) -> None:
        """Does what the first step would wait for, and raises what it would."""
        self.graph.load_data()
        self._compiled()

    def advance(self, feed: Mapping[str, np.ndarray]) -> None:
        training = self._compiled(*input_shapes(self.graph, feed).items())
        training.write(self.updater.rate, self.rate_at(self.step))
        training.run(feed, [layer.batches.next() for layer in training.readers], self.step)
        self.graph.store.last_gradients = training.program, training.gradients
        self._latest = training
        self.step += 1

    def take_metrics(self) -> list[Means]:
        """Those of each step since the last call. Call it before the inputs' shapes change."""
        return self._latest.take_metrics() if self._latest else []
