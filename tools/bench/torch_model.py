"""A job's training net and updater as a PyTorch model and optimiser, starting from netconf's weights."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from netconf import Layer, Net
from netconf.config.section import Section
from netconf.layers.linear import Convolution
from netconf.layers.param import Param
from tools.bench.torch_layers import OVERWRITABLE, Function, translate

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
        self.weights: dict[Param, Tensor] = {}  # by owner
        self._users = Counter(param.owner for param in net.params.values())
        layers = _leading_to_losses(net)
        readers = Counter(name for layer in layers for name in _source_names(layer))
        spare = {layer.name for layer in layers if layer.type in OVERWRITABLE and readers[layer.name] == 1}
        self._nodes = [self._node(layer, in_place=layer.sources[0].name in spare) for layer in layers]
        self._losses = [layer.name for layer in layers if layer.is_loss]

    def _node(self, layer: Layer, in_place: bool) -> _Node:
        params = []
        for param in layer.params:
            is_filter = isinstance(layer, Convolution) and param is layer.weight
            shape, owner = param.layout if is_filter else param.shape, param.owner
            if owner not in self.weights:
                values = self.tensor(owner.value.reshape(shape)).to(self.device)
                self.weights[owner] = torch.nn.Parameter(values, requires_grad=owner.trained)
            params.append((self.weights[owner], shape))
        return _Node(layer.name, translate(layer, in_place), _source_names(layer), params)

    def tensor(self, array: np.ndarray) -> Tensor:
        """A copy on the host, in the model's memory format."""
        memory_format = _CHANNELS_LAST.get(array.ndim) if self.channels_last else None
        return torch.from_numpy(array).clone(memory_format=memory_format or torch.contiguous_format)

    def loss(self, inputs: Mapping[str, Tensor]) -> Tensor:
        blobs = dict(inputs)
        for node in self._nodes:
            params = [weight if weight.shape == shape else weight.reshape(shape) for weight, shape in node.params]
            blobs[node.output] = node.function(*[blobs[name] for name in node.sources], *params)
        first, *others = [blobs[name] for name in self._losses]
        return sum(others, first)

    def optimiser(self, updater: Section) -> torch.optim.Optimizer:
        """Fused SGD at the base rate, with a group for each distinct pair of rate and decay."""
        if updater.type != "kSGD":
            raise updater.error(f"the benchmark has no PyTorch form of {updater.type}", "type")
        groups = defaultdict(list)
        for owner, weight in self.weights.items():
            if owner.trained:
                # Dividing the rate and multiplying the decay takes the mean without a pass over the gradient.
                sharers = self._users[owner] if updater.share_gradient == "MEAN" else 1
                rate = updater.learning_rate.base_lr * owner.spec.lr_scale / sharers
                groups[rate, updater.weight_decay * owner.spec.wd_scale * sharers].append(weight)
        if not groups:
            raise updater.error("the benchmark needs a loss that depends on a trained parameter; found none")
        settings = [{"params": weights, "lr": rate, "weight_decay": decay} for (rate, decay), weights in groups.items()]
        optimiser = torch.optim.SGD(settings, momentum=updater.momentum, fused=True)
        if updater.clip_high > updater.clip_low:
            optimiser.register_step_pre_hook(lambda *_: self._clip(updater.clip_low, updater.clip_high))
        return optimiser

    def _clip(self, low: float, high: float) -> None:
        gradients = [weight.grad for weight in self.weights.values() if weight.requires_grad]
        torch._foreach_clamp_min_(gradients, low)
        torch._foreach_clamp_max_(gradients, high)


def _source_names(layer: Layer) -> list[str]:
    """A data layer that is read for its labels goes by their name."""
    blobs = (blob.labels if i == layer.label_source and blob.labels else blob for i, blob in enumerate(layer.sources))
    return [blob.name for blob in blobs]


def _leading_to_losses(net: Net) -> list[Layer]:
    wanted: set[str] = set()
    for layer in reversed(net.layers.values()):
        if layer.is_loss or layer.name in wanted:
            wanted.update([layer.name, *_source_names(layer)])
    return [layer for layer in net.layers.values() if layer.name in wanted and layer.sources]
