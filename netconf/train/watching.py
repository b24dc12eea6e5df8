"""A pass of an evaluation, in which a watcher can see more than the metrics."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

import numpy as np

from netconf.layers.scores import Scorer
from netconf.net.graph import Graph
from netconf.net.metrics import MeteredPass
from netconf.plan.tensor import Shape, Tensor


def main_scorers(graph: Graph) -> list[Scorer]:
    """The layer whose choice of a class counts as the net's, with its copies if it is unrolled."""
    scorers = [layer for layer in graph.layers if isinstance(layer, Scorer)]
    in_order = scorers[::-1] if graph.job.neuralnet.report_outputs else scorers  # Caffe's side heads come first
    main = min(in_order, key=lambda layer: layer.name != "accuracy", default=None)
    return [layer for layer in scorers if main and layer.spec is main.spec]


def is_image(shape: Shape) -> bool:
    """Whether a batch of this shape can be shown."""
    return (len(shape) == 4 or (len(shape) == 3 and shape[1] > 4)) and min(shape[-2:]) > 1


class _Scored(NamedTuple):
    scores: Tensor
    shape: Shape
    class_axis: int
    labels: Tensor


class EvaluationPass(MeteredPass):
    """It is the same pass whether or not anyone watches, and nothing leaves the device until someone asks."""

    def __init__(self, graph: Graph, fed: Collection[str]) -> None:
        super().__init__(graph, fed)
        keep, projected = self.plan.keep, graph.blobs.get(graph.job.tensorboard.projector)
        self._scored = [_Scored(keep(s.x), s.shape, s.dim, keep(s.labels.tensor)) for s in main_scorers(graph)]
        self._images = next((keep(layer.y) for layer in self.readers if is_image(layer.y.shape)), None)
        self._projected = projected and keep(projected.tensor)

    def scores(self) -> np.ndarray:
        """A row for each label."""
        arrays = (np.moveaxis(self.program.read(s.scores).reshape(s.shape), s.class_axis, -1) for s in self._scored)
        return np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays])

    def labels(self) -> np.ndarray | None:
        arrays = [self.program.read(each.labels).ravel() for each in self._scored]
        return np.concatenate(arrays).astype(np.int64) if arrays else None

    def images(self) -> np.ndarray | None:
        """The batch as the net saw it."""
        return self.program.read(self._images) if self._images else None

    def projected(self) -> np.ndarray:
        assert self._projected
        return self.program.read(self._projected).reshape(self._projected.shape[0], -1)


Watcher: TypeAlias = Callable[[EvaluationPass], None]  # is called after each batch
