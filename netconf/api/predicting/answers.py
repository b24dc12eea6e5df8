"""Which blob answers a user's question, and what its values mean."""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from netconf.api.predicting.graph import blob_name
from netconf.config.section import Section
from netconf.layers.layer import Layer
from netconf.net.graph import Graph


class Meaning(Enum):
    SCORES = auto()  # of classes, before a softmax
    PROBABILITIES = auto()  # of classes
    LOGITS = auto()  # of labels that each hold or not, before a sigmoid
    TARGETS = auto()  # of a regression
    VALUES = auto()  # as they are


_MEANING_FOR_READER = {
    **dict.fromkeys(["kSoftmaxLoss", "kCudnnSoftmaxLoss", "kInfogainLoss", "kHingeLoss", "kAccuracy"], Meaning.SCORES),
    "kLogLoss": Meaning.PROBABILITIES,
    "kSigmoidLoss": Meaning.LOGITS,
}
_SOFTMAXES = ("kSoftmax", "kCudnnSoftmax")


class Answer(NamedTuple):
    blob: str
    meaning: Meaning
    axis: int | None = None  # of the classes; None if each record is one flat row of them

    @property
    def is_of_classes(self) -> bool:
        return self.meaning in (Meaning.SCORES, Meaning.PROBABILITIES)

    def interpreted(self, values: np.ndarray) -> np.ndarray:
        """Probabilities come as (N, classes), with further axes if each position has a class.

        They are float64, in which scores that differ stay apart.
        """
        if self.meaning is Meaning.LOGITS:
            return np.exp(-np.logaddexp(0, -values.astype(np.float64)))
        if not self.is_of_classes:
            return values
        values = values.astype(np.float64)
        if self.axis is not None:
            values = np.moveaxis(values, self.axis, 1)
        if self.axis is None or math.prod(values.shape[2:]) == 1:
            values = values.reshape(len(values), -1)
        if self.meaning is Meaning.PROBABILITIES:
            return values
        with np.errstate(invalid="ignore"):
            powers = np.exp(values - values.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)


def choose_answer(graph: Graph, blob: str | None = None) -> Answer:
    """The blob that is named; else what the weightiest loss, or an accuracy, reads; else the last output."""
    if blob is not None:
        return Answer(blob_name(graph, blob), Meaning.VALUES)
    if judges := list(filter(_is_judge, graph.layers)):
        judge = max(reversed(judges), key=lambda layer: sum(weight for _, weight in layer.objective))
        return _as_read_by(graph, _prediction_in(graph, judge), judge.spec)
    entering = {name for entry in graph.entries.values() for name in entry.output_names}
    last = ([name for name in graph.unread(graph.layers) if name not in entering] or list(graph.blobs))[-1]
    readers = [
        spec for spec in graph.job.neuralnet.layer if spec.srclayers[:1] == [last] and spec.type in _MEANING_FOR_READER
    ]
    return _as_read_by(graph, last, readers[0] if readers else None)  # a loss that only training has


def _is_judge(layer: Layer) -> bool:
    """Whether it compares a prediction with something, and gives one number."""
    compares = len(layer.sources) > 1 and (layer.is_loss or layer.type == "kAccuracy")
    return compares and bool(layer.outputs) and not layer.y.rank


def _prediction_in(graph: Graph, judge: Layer) -> str:
    """A distance may be given its target first."""
    learns = (each for each in judge.sources if any(layer.params for layer in graph.leading_to([each.name])))
    return next(learns, judge.sources[0]).name


def _as_read_by(graph: Graph, blob: str, reader: Section | None) -> Answer:
    producer, shape = graph.blobs[blob].producer, graph.blobs[blob].shape
    if producer and producer.type in _SOFTMAXES:
        return Answer(blob, Meaning.PROBABILITIES, _axis(producer.spec))
    if reader is not None and reader.type in _MEANING_FOR_READER:
        return Answer(blob, _MEANING_FOR_READER[reader.type], _axis(reader))
    names = [layer.class_names for layer in graph.data_layers if layer.class_names]
    if reader is None and names and math.prod(shape[1:]) == len(names[0]):
        return Answer(blob, Meaning.SCORES)
    return Answer(blob, Meaning.TARGETS)


def _axis(spec: Section) -> int | None:
    settings = (getattr(spec, field) for field in spec.written() if field.endswith("_conf"))
    return next((conf.axis for conf in settings if "axis" in conf.written()), None)


def ranked(values: np.ndarray, count: int) -> np.ndarray:
    """The best classes, along axis 1. As in testing, the higher class wins a tie."""
    if count == 1:
        return values.shape[1] - 1 - np.flip(values, 1).argmax(1, keepdims=True)
    return np.flip(values.argsort(1, kind="stable"), 1)[:, :count]
