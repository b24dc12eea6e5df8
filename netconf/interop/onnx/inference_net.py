"""The part of a test net that is exported: no labels and no judges, and probabilities in place of a loss."""

from collections.abc import Sequence

from netconf.config.errors import InputError, suggest
from netconf.interop.inference import NOTHING_TO_EXPORT, Names, find_predictions
from netconf.layers.activations import Sigmoid
from netconf.layers.classification import SigmoidLoss, Softmax
from netconf.layers.inputs import Entry
from netconf.layers.layer import Inserted, Layer
from netconf.layers.outputs import Output
from netconf.layers.rbm import Hidden
from netconf.net.graph import Graph
from netconf.net.naming import Detach

_LABEL_LAYERS = ("kLabel", "kRNNLabel")


class _SoftmaxOfLoss(Inserted, Softmax):
    pass


class _SigmoidOfLoss(Inserted, Sigmoid):
    pass


class InferenceNet:
    """Adds the layers that give probabilities to `graph`, so that netconf can run all that is exported.

    Its outputs are the blobs in `chosen`, or else what the net predicts.
    """

    def __init__(self, graph: Graph, chosen: Sequence[str] = ()) -> None:
        self.graph, self._names = graph, Names.beside(graph)
        blobs, losses = find_predictions(graph, _is_judge)
        predicted = [*filter(self._is_computed, map(self._undetached, blobs)), *map(self._add_probabilities, losses)]
        ends = [graph.blobs[name].producer for name in predicted]
        scores = {self._undetached(graph.sources[each][0]) for each in ends if isinstance(each, Softmax | Sigmoid)}
        for name in chosen:
            if name not in graph.blobs or not self._is_computed(name):
                computed = filter(self._is_computed, graph.blobs)
                raise InputError(f"--blob: the net computes no blob named {name!r}{suggest(name, computed)}")
        self.outputs = list(dict.fromkeys(chosen or (name for name in predicted if name not in scores)))
        if not self.outputs:
            raise graph.job.neuralnet.error(NOTHING_TO_EXPORT)
        self.layers = graph.leading_to(self.outputs)
        self.entries = [layer for layer in self.layers if isinstance(layer, Entry)]
        read = {name for layer in self.layers for name in graph.sources[layer]}
        read.update(entry.name for entry in self.entries)
        self.inputs = [name for entry in self.entries for name in entry.output_names if name in read]

    def _add_probabilities(self, loss: Layer) -> str:
        graph, scores = self.graph, self.graph.sources[loss][0]
        name = self._names.new("prob")
        layer = (_SigmoidOfLoss if isinstance(loss, SigmoidLoss) else _SoftmaxOfLoss)(loss, name)
        layer.conf = loss.conf  # it names the axis of the classes
        layer.connect([graph.blobs[scores]])
        graph.layers.append(layer)
        graph.sources[layer], graph.blobs[name] = [scores], layer.outputs[0]
        return name

    def _undetached(self, name: str) -> str:
        producer = self.graph.blobs[name].producer
        return self.graph.sources[producer][0] if isinstance(producer, Detach) else name

    def _is_computed(self, name: str) -> bool:
        producer = self.graph.blobs[name].producer
        return producer is not None and not isinstance(producer, Entry) and producer.type not in _LABEL_LAYERS


def _is_judge(layer: Layer) -> bool:
    is_loss = type(layer).is_loss and not isinstance(layer, Hidden)  # an RBM's hidden units are its features
    return is_loss or layer.type == "kAccuracy" or isinstance(layer, Output)
