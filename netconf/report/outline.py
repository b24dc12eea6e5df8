"""A net as its job writes it, for drawing: one node for each layer, whatever unrolling has made of it."""

import math
from dataclasses import dataclass, field

from netconf.config.section import Section
from netconf.layers.blob import Blob
from netconf.layers.layer import Inserted, Layer
from netconf.layers.time_steps import Zeros
from netconf.net.graph import Graph
from netconf.plan.tensor import Shape


@dataclass(eq=False)
class Node:
    layer: Layer  # or its copy for the first time step
    parameters: int
    steps: int = 1
    sources: list["Node"] = field(default_factory=list)
    earlier_sources: list["Node"] = field(default_factory=list)  # which run later, and are read at an earlier time step

    @property
    def name(self) -> str:
        return self.layer.spec.name

    @property
    def kind(self) -> str:
        return self.layer.spec.user_type or self.layer.spec.type.removeprefix("k")

    @property
    def shapes(self) -> list[Shape]:
        """Of the outputs at one time step."""
        shapes, stacked = [blob.shape for blob in self.layer.outputs], self.layer.output_steps
        return [(shape[0] // stacked, *shape[1:]) if shape and not shape[0] % stacked else shape for shape in shapes]


def outline(graph: Graph) -> list[Node]:
    """Sources come before their readers."""
    counts = parameter_counts(graph)
    nodes: dict[Section, Node] = {}
    position: dict[Node, int] = {}
    written = [layer for layer in graph.layers if not isinstance(layer, Inserted)]
    for layer in written:
        if node := nodes.get(layer.spec):
            node.steps += 1
        else:
            node = nodes[layer.spec] = Node(layer, counts[layer], layer.output_steps)
            position[node] = len(position)
            node.earlier_sources += [node] * (layer.is_recurrent and node.steps > 1)
    producers = {blob: layer for layer in graph.layers for blob in layer.outputs}
    for layer in written:
        node = nodes[layer.spec]
        for source in (nodes[_written_producer(blob, producers).spec] for blob in layer.sources if _has_values(blob)):
            sources = node.sources if position[source] < position[node] else node.earlier_sources
            if source not in sources:
                sources.append(source)
    return list(nodes.values())


def _has_values(blob: Blob) -> bool:
    """All but the zeros with which a loop starts."""
    return not isinstance(blob.producer, Zeros)


def _written_producer(blob: Blob, producers: dict[Blob, Layer]) -> Layer:
    while isinstance(layer := producers[blob], Inserted):
        blob = layer.sources[0]
    return layer


def parameter_counts(graph: Graph) -> dict[Layer, int]:
    """Values that are shared count for their owner, once."""
    first_user = {param: layer for layer in reversed(graph.layers) for param in layer.params if param.owner is param}
    return {
        layer: sum(math.prod(param.shape) for param in layer.params if first_user.get(param) is layer)
        for layer in graph.layers
    }
