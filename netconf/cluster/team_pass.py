"""A pass of one worker's net."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from netconf.data.source import Batch
from netconf.layers.layer import Metric
from netconf.net.graph import Graph
from netconf.plan.collectives import summed
from netconf.plan.team import Portion
from netconf.train.learner import StepPass


class TeamPass(StepPass):
    """It is fed whole batches, and gives the metrics of whole batches."""

    def __init__(self, graph: Graph, fed: Collection[str], rows: Portion | None, writes_outputs: bool) -> None:
        self._own_rows = rows
        super().__init__(graph, fed)
        self._split_inputs = {name for name, entry in graph.entries.items() if entry.portion}
        self._split_inputs |= {layer.label_name for layer in graph.data_layers if layer.portion}
        if not writes_outputs:
            self._outputs = []

    def _over_whole_batch(self, own: dict[str, Metric]) -> dict[str, Metric]:
        if not (rows := self._own_rows):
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
