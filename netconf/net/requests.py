"""The passes that answer a caller's request for some blobs, or for gradients."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from netconf.config.errors import InputError
from netconf.layers.dynamic import DataShaped
from netconf.layers.inputs import RecordInput
from netconf.layers.layer import Layer
from netconf.net.graph import Graph
from netconf.net.passes import Pass
from netconf.plan.tensor import Shape, Tensor

Found: TypeAlias = tuple[tuple[DataShaped, tuple[Shape, ...]], ...]  # the shapes that depended on the data


class Request(NamedTuple):
    shapes: tuple[tuple[str, Shape], ...]  # of the inputs given
    fed: frozenset[str]  # their names, and those of any labels given
    outputs: tuple[str, ...] | None


def _computable(graph: Graph, request: Request) -> list[Layer]:
    """The layers whose inputs are all at hand: without labels, say, the losses are not."""
    found: set[str] = set()
    layers = []
    unlabelled = {e.name for e in graph.data_layers if e.name in request.fed and e.label_name not in request.fed}
    for layer, sources in graph.sources.items():
        if layer.name in graph.entries:
            at_hand = layer.name in request.fed or isinstance(layer, RecordInput)
        else:
            lacks_labels = layer.label_source is not None and sources[layer.label_source] in unlabelled
            at_hand = not lacks_labels and all(source in found for source in sources)
        if at_hand:
            found.update(layer.output_names[: 1 if layer.name in unlabelled else None])
            layers.append(layer)
    return layers


def _last_blobs(graph: Graph, request: Request) -> list[str]:
    layers = _computable(graph, request)
    if len(graph.layers) > len(graph.entries) and all(layer.name in graph.entries for layer in layers):
        layers = graph.layers  # running them will name the missing input
    unread, entering = graph.unread(layers), {name for entry in graph.entries.values() for name in entry.output_names}
    return [name for name in unread if name not in entering] or unread


def _watchers(graph: Graph, request: Request) -> list[Layer]:
    """The Python layers that have no output, and run for their effects."""
    return [layer for layer in _computable(graph, request) if isinstance(layer, DataShaped) and not layer.output_names]


class _Answer(Pass):
    outlets: dict[str, Tensor]

    def results(self) -> dict[str, np.ndarray]:
        return {name: self.program.read(tensor) for name, tensor in self.outlets.items()}


class ForwardPass(_Answer):
    answers_caller = True

    def __init__(self, graph: Graph, request: Request) -> None:
        wanted = _last_blobs(graph, request) if request.outputs is None else request.outputs
        watchers = _watchers(graph, request) if request.outputs is None else []
        watched = [name for layer in watchers for name in graph.sources[layer]]
        if not (layers := graph.leading_to([*wanted, *watched]) + watchers):
            raise InputError("the net has no output, since a layer reads every blob; name the blobs that you want")
        with graph.reshaped(dict(request.shapes), layers):
            self.shapes = {name: blob.shape for name, blob in graph.blobs.items()}
            super().__init__(graph, layers, request.fed)
            self.outlets = {name: self.outlet(graph.blobs[name].tensor) for name in wanted}
        self.compile()

    def results(self) -> dict[str, np.ndarray]:
        from_host = {n: a for layer in self.data_shaped for n, a in zip(layer.output_names, layer.latest)}
        self.shapes |= {name: array.shape for name, array in from_host.items()}
        return {
            name: from_host[name].copy() if name in from_host else array for name, array in super().results().items()
        }


class BackwardPass(_Answer):
    def __init__(self, graph: Graph, request: Request, seeded: tuple[str, ...], found: Found = ()) -> None:
        losses = [name for layer in _computable(graph, request) if layer.is_loss for name in layer.output_names]
        if not (layers := graph.leading_to([*seeded, *losses])):
            raise InputError("backward needs the gradient of a blob, or a loss layer with its labels; found neither")
        with graph.having_found({k: list(v) for k, v in found}), graph.reshaped(dict(request.shapes), layers):
            super().__init__(graph, layers, request.fed, updates_state=False)
            self._seeds = {name: self._seed_inlet(graph.blobs[name].tensor) for name in seeded}
            graph.record_backward(self.plan, layers)
            owners = [param.owner for layer in layers for param in layer.params if param.role.learned]
            self.gradients = {param: self.plan.keep(self.plan.gradient(param.tensor)) for param in owners}
            inputs = [name for name in graph.entries if name in request.fed or graph.entries[name] in layers]
            self.outlets = {name: self.outlet(self.plan.gradient(graph.entries[name].y)) for name in inputs}
        self.compile()

    def _seed_inlet(self, tensor: Tensor) -> Tensor:
        inlet = self.inlet(gradient := tensor.twin())
        self.plan.add_gradient(tensor, gradient)
        return inlet

    def seed(self, gradients: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._seeds.items():
            if gradients[name].shape != tensor.shape:
                raise InputError(
                    f"the gradient of {name!r}: expected shape {tensor.shape}, found {gradients[name].shape}"
                )
            self.write(tensor, gradients[name])
