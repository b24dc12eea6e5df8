"""Which classes a net takes for which, and its worst mistakes."""

from typing import Any, NamedTuple

import numpy as np

from netconf.layers.classification import LogLoss, Softmax
from netconf.layers.inputs import RecordInput
from netconf.layers.text import CharRNN
from netconf.net.graph import Graph
from netconf.train.watching import EvaluationPass, main_scorers

MOST_CLASSES_IN_MATRIX = 2000


def class_names(graph: Graph) -> list[str]:
    """Of the classes that the net scores. One that the data does not name has its number."""
    count = main_scorers(graph)[0].classes
    names = next(filter(None, map(_names_in, graph.data_layers)), [])[:count]
    return names + [str(number) for number in range(len(names), count)]


def _names_in(layer: RecordInput) -> list[str]:
    if isinstance(layer, CharRNN):
        return [repr(bytes([byte]))[1:] for byte in layer.source.vocabulary]
    return list(layer.class_names or [])


class Mistake(NamedTuple):
    probability: float  # that the net gave its wrong choice
    record: int  # counted from the evaluation's first
    label: int
    choice: int
    image: np.ndarray | None


class Confusion:
    """A watcher. It counts each label that is not ignored, so a segmentation counts pixels."""

    def __init__(self, graph: Graph, worst_kept: int = 0) -> None:
        self._scorer = scorer = main_scorers(graph)[0]
        self._graph, self._worst_kept, self._seen = graph, worst_kept, 0
        self._has_probabilities = isinstance(scorer, LogLoss) or isinstance(scorer.sources[0].producer, Softmax)
        size = scorer.classes
        self.names = class_names(graph)
        self._labelled, self._chosen, self._right = np.zeros((3, size), np.int64)
        self.matrix = np.zeros((size, size), np.int64) if size <= MOST_CLASSES_IN_MATRIX else None  # [label, choice]
        self.worst: list[Mistake] = []

    def __call__(self, batch: EvaluationPass) -> None:
        scores, labels, size = batch.scores(), batch.labels(), len(self.names)
        assert labels is not None
        choices = size - 1 - scores[:, ::-1].argmax(axis=1)  # as for the accuracy, the higher class wins a tie
        counted = (labels >= 0) & (labels < size)
        if "ignore_label" in self._scorer.conf.written():
            counted &= labels != self._scorer.conf.ignore_label
        right = counted & (labels == choices)
        self._labelled += np.bincount(labels[counted], minlength=size)
        self._chosen += np.bincount(choices[counted], minlength=size)
        self._right += np.bincount(labels[right], minlength=size)
        if self.matrix is not None:
            np.add.at(self.matrix, (labels[counted], choices[counted]), 1)
        if self._worst_kept and labels_each_record(self._graph):
            self._keep_worst(batch, np.flatnonzero(counted & ~right), scores, labels, choices)
        self._seen += len(labels)

    def _keep_worst(
        self, batch: EvaluationPass, wrong: np.ndarray, scores: np.ndarray, labels: np.ndarray, choices: np.ndarray
    ) -> None:
        rows = scores[wrong].astype(np.float64)
        highest = rows.max(axis=1, keepdims=True)
        with np.errstate(all="ignore"):  # a diverged net's scores are not finite
            sureness = highest[:, 0] if self._has_probabilities else 1 / np.exp(rows - highest).sum(axis=1)
        bar = self.worst[-1].probability if len(self.worst) == self._worst_kept else 0
        if not (worse := sureness > bar).any():
            return
        images = batch.images()
        for i, probability in zip(wrong[worse].tolist(), sureness[worse].tolist()):
            image = None if images is None else images[i].copy()
            self.worst.append(Mistake(probability, self._seen + i, int(labels[i]), int(choices[i]), image))
        self.worst = sorted(self.worst, key=lambda mistake: -mistake.probability)[: self._worst_kept]

    def classes(self) -> list[dict[str, Any]]:
        """A share of nothing is None."""
        counts = zip(self.names, self._labelled.tolist(), self._chosen.tolist(), self._right.tolist())
        return [
            {
                "name": name,
                "count": labelled,
                "precision": right / chosen if chosen else None,
                "recall": right / labelled if labelled else None,
                "f1": 2 * right / (labelled + chosen) if labelled + chosen else None,
            }
            for name, labelled, chosen, right in counts
        ]


def labels_each_record(graph: Graph) -> bool:
    """Whether the net gives one class to each record, rather than to each pixel or time step."""
    scorers, layers = main_scorers(graph), graph.data_layers
    is_plain = len(scorers) == 1 and bool(layers) and layers[0].output_steps == 1
    return is_plain and scorers[0].count == layers[0].declared_shape[0]
