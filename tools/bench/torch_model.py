"""A job's training net as a PyTorch model, starting from netconf's weights."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from netconf import Layer, Net
from netconf.layers.linear import Convolution
from netconf.layers.param import Param
from netconf.layers.regression import MSELoss
from tools.bench.torch_layers import OVERWRITABLE, Function, translate
from tools.bench.torch_recurrent import RECURRENT

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class _Node(NamedTuple):
    output: str
    function: Function
    sources: list[str]
    params: list[tuple[Tensor, tuple[int, ...]]]  # each with the shape in which this layer uses it


class TorchModel:
    """Only the layers that the loss depends on, so it computes no accuracy."""

    def __init__(self, net: Net, device: str = "cpu", channels_last: bool = False) -> None:
        self.device, self.channels_last = torch.device(device), channels_last
        self.weights: dict[tuple[Param, ...], Tensor] = {}  # by the owners that each stacks: mostly one
        self.users = Counter(param.owner for param in net.params.values())
        layers = list(filter(self.translates, _leading_to_losses(net)))
        readers = Counter(name for layer in layers for name in _source_names(layer))
        spare = {layer.name for layer in layers if layer.type in OVERWRITABLE and readers[layer.name] == 1}
        self._nodes = [self._node(layer, net, in_place=layer.sources[0].name in spare) for layer in layers]
        self._losses = [(layer.name, layer.steps) for layer in layers if layer.is_loss]

    def translates(self, layer: Layer) -> bool:
        """A subclass may run some layers itself."""
        return True

    def _node(self, layer: Layer, net: Net, in_place: bool) -> _Node:
        if layer.type in RECURRENT:
            stacked = RECURRENT[layer.type](layer, net, self.device)
            self.weights |= stacked.weights
            return _Node(layer.name, stacked.states, _source_names(layer)[:1], [])
        params = []
        for param in layer.params:
            shape = param.layout if isinstance(layer, Convolution) and param is layer.weight else param.shape
            params.append((self.weight_of(param, shape), shape))
        return _Node(layer.name, translate(layer, in_place), _source_names(layer), params)

    def weight_of(self, param: Param, shape: tuple[int, ...]) -> Tensor:
        """It keeps the shape that its first user asks for."""
        if (key := (param.owner,)) not in self.weights:
            values = in_format(param.owner.value.reshape(shape), self.channels_last).to(self.device)
            self.weights[key] = torch.nn.Parameter(values, requires_grad=param.owner.trained)
        return self.weights[key]

    def blobs(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        blobs = dict(inputs)
        for node in self._nodes:
            params = [weight if weight.shape == shape else weight.reshape(shape) for weight, shape in node.params]
            blobs[node.output] = node.function(*[blobs[name] for name in node.sources], *params)
        return blobs

    def forward(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        """What `backward` takes. The first is the loss, which is summed over time."""
        blobs = self.blobs(inputs)
        first, *others = [blobs[name] if steps == 1 else blobs[name] * steps for name, steps in self._losses]
        return (sum(others, first),)

    def backward(self, loss: Tensor) -> None:
        loss.backward()


def in_format(array: np.ndarray, channels_last: bool) -> Tensor:
    """A copy on the host."""
    memory_format = _CHANNELS_LAST.get(array.ndim) if channels_last else None
    return torch.from_numpy(array).clone(memory_format=memory_format or torch.contiguous_format)


def _source_names(layer: Layer) -> list[str]:
    """A data layer that is read for its labels goes by their name."""
    if isinstance(layer, MSELoss):
        return [layer.sources[0].name, layer.target.name]
    blobs = (blob.labels if i == layer.label_source and blob.labels else blob for i, blob in enumerate(layer.sources))
    return [blob.name for blob in blobs]


def _leading_to_losses(net: Net) -> list[Layer]:
    wanted: set[str] = set()
    for layer in reversed(net.layers.values()):
        if layer.is_loss or layer.name in wanted:
            wanted.update([layer.name, *_source_names(layer)])
    return [layer for layer in net.layers.values() if layer.name in wanted and layer.sources]
