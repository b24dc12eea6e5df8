"""What a net predicts, as opposed to how its training judges that."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from netconf.layers.layer import Layer
from netconf.net.graph import Graph

_PREDICTING_LOSSES = ("kSoftmaxLoss", "kCudnnSoftmaxLoss", "kInfogainLoss", "kSigmoidLoss")


class Predictions(NamedTuple):
    blobs: list[str]  # the net's outputs and what its judges score, in running order
    losses: list[Layer]  # those that stand for probabilities which no layer gives


def find_predictions(graph: Graph, is_judge: Callable[[Layer], bool]) -> Predictions:
    """A judge is a layer that an exported net leaves out, such as a loss."""
    judged = _downstream(graph, filter(is_judge, graph.layers))
    learned = _downstream(graph, (layer for layer in graph.layers if layer.params))
    wanted = {name for name in graph.unread(graph.layers) if name not in judged}
    normalised = {graph.sources[layer][0] for layer in graph.layers if layer.type in ("kSoftmax", "kSigmoid")}
    losses = []
    for layer in filter(is_judge, graph.layers):
        sources = [name for name in graph.sources[layer] if name not in judged]
        wanted.update([name for name in sources if name in learned] or sources[:1])
        if layer.type in _PREDICTING_LOSSES and (scores := graph.sources[layer][0]) not in normalised | judged:
            normalised.add(scores)
            wanted.add(scores)
            losses.append(layer)
    return Predictions([name for name in graph.blobs if name in wanted], losses)


def _downstream(graph: Graph, layers: Iterable[Layer]) -> set[str]:
    """Their outputs, and all that depend on those."""
    names = {name for layer in layers for name in layer.output_names}
    for layer, sources in graph.sources.items():
        if names.intersection(sources):
            names.update(layer.output_names)
    return names
