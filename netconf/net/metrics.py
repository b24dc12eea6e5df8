"""A net's metrics. Each pass leaves one row of them on the device, and the host fetches rows only when it reports."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from netconf.data.batches import Batch
from netconf.layers.blob import Blob
from netconf.layers.dynamic import DataShaped
from netconf.layers.layer import Layer, Metric
from netconf.layers.outputs import Output
from netconf.net.graph import Graph
from netconf.net.passes import Pass
from netconf.plan.expr import Term
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor

_ROWS = 1024
_MOST_REPORTED_ELEMENTS = 100


def _record_objective(plan: Plan, layer: Layer) -> Term:
    return sum(weight * (plan.sum(each, each.axes) if each.size > 1 else each) for each, weight in layer.objective)


def _reported_outputs(graph: Graph, batch: int) -> dict[str, Metric]:
    """Each element of the blobs that nothing reads."""
    metrics = {}
    for name in graph.unread(graph.layers):
        if (tensor := graph.blobs[name].tensor).size <= _MOST_REPORTED_ELEMENTS:
            for i, index in enumerate(np.ndindex(tensor.shape)):
                metrics[name if tensor.size == 1 else f"{name}[{i}]"] = Metric(tensor[index] * batch, batch)
    return metrics


def named_metrics(plan: Plan, graph: Graph) -> dict[str, Metric]:
    """`loss` is the whole objective. Where several layers report one kind, each also has `<layer>/<kind>`."""
    layers = graph.layers
    batch = next((layer.y.shape[0] for layer in layers if not layer.sources and layer.outputs and layer.y.rank), 1)
    losses = [(layer.name, _record_objective(plan, layer)) for layer in layers if layer.is_loss]
    found = [(name, "loss", Metric(objective * batch, batch)) for name, objective in losses]
    named = {"loss": Metric(sum(metric.total for *_, metric in found), batch)} if found else {}
    if graph.job.neuralnet.report_outputs:
        outputs = _reported_outputs(graph, batch)
        if "loss" in outputs and named and [weight for layer in layers for _, weight in layer.objective] != [1]:
            outputs["outputs/loss"] = outputs.pop("loss")
        return outputs | named
    found += [(layer.name, kind, metric) for layer in layers for kind, metric in layer.metrics.items()]
    reporters = Counter(kind for _, kind, _ in found)
    for name, kind, metric in sorted(found, key=lambda each: each[0] != each[1]):
        named.setdefault(kind, metric)  # from a layer that is named after the kind, or else from the first
        if reporters[kind] > 1:
            named[f"{name}/{kind}"] = metric
    return named


@dataclass
class Means:
    """Running means, as (total, samples) for each name."""

    sums: dict[str, tuple[float, int]] = field(default_factory=dict)

    @staticmethod
    def of(parts: "Iterable[Means]") -> "Means":
        whole = Means()
        for part in parts:
            whole.add(part)
        return whole

    def add(self, other: "Means") -> None:
        for name, (total, samples) in other.sums.items():
            before = self.sums.get(name, (0.0, 0))
            self.sums[name] = before[0] + total, before[1] + samples

    def values(self) -> dict[str, float]:
        return {name: total / samples for name, (total, samples) in self.sums.items()}


class MeteredPass(Pass):
    """A pass over the whole net that keeps its metrics, and hands output layers their batches."""

    def __init__(self, graph: Graph, fed: Collection[str]) -> None:
        super().__init__(graph, graph.layers, fed)
        metrics = self.record_metrics()
        self.metric_names = list(metrics)
        self._samples = {name: metric.samples for name, metric in metrics.items()}
        self._rows = Tensor.new((_ROWS, max(len(metrics), 1))).persistent()
        self._row, self._unread = Tensor.new((), "int32"), 0
        self._fetched: list[Means] = []
        outputs = [layer for layer in self.layers if isinstance(layer, Output) and not fed]
        self._outputs = [(layer, self._outlets(layer.sources[0])) for layer in outputs]
        if metrics:
            self.plan.assign_together(*((self._rows[self._row, i], m.total) for i, m in enumerate(metrics.values())))

    def record_metrics(self) -> dict[str, Metric]:
        return named_metrics(self.plan, self.graph)

    def _outlets(self, blob: Blob) -> list[Tensor]:
        return [self.outlet(each.tensor) for each in (blob, blob.labels) if each]

    def _replan(self, found: Mapping[DataShaped, list[Shape]]) -> None:
        earlier = self.take_metrics()
        super()._replan(found)
        self._fetched = earlier

    def _attempt(self, feed: Mapping[str, np.ndarray], batches: Sequence[Batch], tick: int) -> None:
        if self._unread == _ROWS:
            self._fetch()
        self.write(self._row, self._unread)
        super()._attempt(feed, batches, tick)
        self._unread += 1
        for layer, tensors in self._outputs:
            rows, *labels = (self.program.read(tensor).reshape(tensor.shape[0], -1) for tensor in tensors)
            layer.consume(rows, labels[0] if labels else None)

    def _fetch(self) -> None:
        if self._unread:
            rows = self.graph.backend.read(self._rows.narrow(0, 0, self._unread)).tolist()
            self._fetched += [Means(dict(zip(self._samples, zip(row, self._samples.values())))) for row in rows]
            self._unread = 0

    def take_metrics(self) -> list[Means]:
        """The metrics of each run since the last call."""
        self._fetch()
        fetched, self._fetched = self._fetched, []
        return fetched
