"""What the exports share: what a net predicts, as opposed to how its training judges that, and new names."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from netconf.layers.layer import Layer
from netconf.net.graph import Graph

_PREDICTING_LOSSES = ("kSoftmaxLoss", "kCudnnSoftmaxLoss", "kInfogainLoss", "kSigmoidLoss")
NOTHING_TO_EXPORT = "there is nothing to export: expected layers between the data and the losses"


class Inexpressible(Exception):
    """Its text completes "ONNX cannot express ...", or the same for Caffe."""


class Names:
    """Gives out names that are not taken: `wish`, `wish2`, `wish3` and so on."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken, self._tries = set(taken), Counter[str]()

    @classmethod
    def beside(cls, graph: Graph) -> "Names":
        return cls([*graph.blobs, *(layer.name for layer in graph.layers)])

    def new(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._tries[wish] += 1
            name = f"{wish}{self._tries[wish] + 1}"
        self._taken.add(name)
        return name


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
        if layer.type not in _PREDICTING_LOSSES:
            continue
        if (scores := graph.sources[layer][0]) not in normalised and scores not in judged:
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
