"""Which sizes follow the batch size. Layers know only fixed shapes, so the net is set up for several batch sizes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeAlias

import numpy as np

from netconf.config.errors import InputError
from netconf.interop.onnx.inference_net import InferenceNet
from netconf.layers.inputs import Entry
from netconf.layers.recurrent import LSTMUnit, Recurrent
from netconf.plan.tensor import Shape

Size: TypeAlias = int | np.ndarray  # a free size is an array of its value in each trial, so arithmetic just works
Sizes: TypeAlias = Sequence[Size]

_USUAL = 2  # units of a batch; an axis of length 1 would vanish from the formulas
_MOST_BATCHES = 8  # that can differ in size. Each costs a set-up of the whole net in every later try.


class Batch(NamedTuple):
    """An axis of one or more inputs that can grow together."""

    axes: dict[str, int]  # for each of these inputs
    units: dict[str, int]  # its length in the smallest batch


class FreeSizes:
    """The trials are: the usual batches; each in turn a unit larger; and all at their smallest."""

    def __init__(self, net: InferenceNet) -> None:
        self._net = net
        self.batches: list[Batch] = []
        self._recurrent = [layer for layer in net.layers if isinstance(layer, Recurrent | LSTMUnit)]
        self._trials = self._try([])
        for entry in net.entries[:_MOST_BATCHES]:
            for batch in self._candidates(entry):
                try:
                    self._trials = self._try([*self.batches, batch])
                except InputError:  # the job itself fixes this size
                    continue
                self.batches.append(batch)
                break

    def _candidates(self, first: Entry) -> Iterator[Batch]:
        """Alone, with the inputs of its batch size, or with all; by single samples, or by the job's whole batch."""
        loose = [entry for entry in self._net.entries if not any(entry.name in batch.axes for batch in self.batches)]
        if first not in loose:
            return
        axes = {entry: self._batch_axis(entry) for entry in loose}
        lengths = {entry: entry.declared_shape[axis] for entry, axis in axes.items()}
        alike = [entry for entry in loose if lengths[entry] == lengths[first]]
        groups = [[first], alike, loose] if len(self._net.entries) <= _MOST_BATCHES else [alike, loose]
        for group in dict.fromkeys(map(tuple, groups)):
            samples = math.gcd(*(lengths[entry] // entry.output_steps for entry in group))
            for parts in dict.fromkeys([samples, 1]):
                yield Batch({e.name: axes[e] for e in group}, {e.name: lengths[e] // parts for e in group})

    def _batch_axis(self, entry: Entry) -> int:
        """The first, unless that is time."""
        graph, shape = self._net.graph, entry.declared_shape
        for layer in self._recurrent:
            timed = [blob.name for blob in layer.sources if blob.shape[:2] == shape[:2] and not _is_static(layer, blob)]
            if len(shape) > 1 and entry in graph.leading_to(timed):
                return 1
        return 0

    def _try(self, batches: Sequence[Batch]) -> list[dict[str, Shape]]:
        trials = []
        for counts in _trial_counts(len(batches)):
            with self._net.graph.reshaped(self._input_shapes(batches, counts), self._net.layers):
                trials.append({name: blob.shape for name, blob in self._net.graph.blobs.items()})
        return trials

    def _input_shapes(self, batches: Sequence[Batch], counts: Sequence[int]) -> dict[str, Shape]:
        shapes = {entry.name: list(entry.declared_shape) for entry in self._net.entries}
        for batch, count in zip(batches, counts):
            for name, axis in batch.axes.items():
                shapes[name][axis] = batch.units[name] * count
        return {name: tuple(shape) for name, shape in shapes.items()}

    def input_shapes(self, units: int) -> dict[str, Shape]:
        return self._input_shapes(self.batches, [units] * len(self.batches))

    def set_up(self, units: int = _USUAL) -> AbstractContextManager[None]:
        return self._net.graph.reshaped(self.input_shapes(units), self._net.layers)

    def shape(self, blob: str) -> list[Size]:
        each_axis = zip(*(trial[blob] for trial in self._trials))
        return [np.array(sizes) if len(set(sizes)) > 1 else sizes[0] for sizes in each_axis]

    def as_line(self, size: np.ndarray) -> tuple[int, list[int]] | None:
        """The size with empty batches, and what a unit of each adds. None if it does not grow evenly."""
        usual, *larger, smallest = size.tolist()
        slopes = [each - usual for each in larger]
        base = usual - _USUAL * sum(slopes)
        return (base, slopes) if base + sum(slopes) == smallest else None


def _is_static(layer: Recurrent | LSTMUnit, blob: object) -> bool:
    """A recurrent layer's third source may be one sample for all time steps."""
    states = len(layer.outputs) - 1
    return isinstance(layer, Recurrent) and len(layer.sources) - states == 3 and blob is layer.sources[2]


def _trial_counts(batches: int) -> list[list[int]]:
    larger = [[_USUAL + (i == j) for j in range(batches)] for i in range(batches)]
    return [[_USUAL] * batches, *larger, [1] * batches] if batches else [[]]


def is_free(size: Size) -> bool:
    return bool(np.ptp(size))


def usual(size: Size) -> int:
    """Its value in the set-up that the layers are translated in."""
    return int(np.ravel(size)[0])


def same_sizes(a: Sizes, b: Sizes) -> bool:
    return len(a) == len(b) and all(np.all(x == y) for x, y in zip(a, b))
