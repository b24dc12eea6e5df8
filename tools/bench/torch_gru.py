"""kGRU as PyTorch's own nn.GRU, which keeps the three gates' weights in one tensor."""

import numpy as np
import torch
from torch import Tensor

from netconf import Layer
from netconf.layers.param import Param


class StackedGRU:
    def __init__(self, layer: Layer, device: torch.device) -> None:
        owners = [param.owner for param in layer.params]
        if len(layer.sources) > 1 or owners != layer.params:
            raise layer.spec.error("the benchmark has no PyTorch form of a kGRU with a first state or shared weights")
        stacks = [(reset, update, new) for update, reset, new in zip(owners[::3], owners[1::3], owners[2::3])]
        width, inputs = owners[0].shape
        self._steps, self._inputs = layer.steps, inputs
        self._module = torch.nn.GRU(inputs, width, bias=len(stacks) == 3, device=device).requires_grad_(False)
        for weight in self._module.parameters():
            weight.zero_()  # the last, the biases on the state's side, stay so: kGRU has none
        self.weights: dict[tuple[Param, ...], Tensor] = dict(zip(stacks, self._module.parameters()))
        for gates, weight in self.weights.items():
            if len({(gate.trained, gate.spec.lr_scale, gate.spec.wd_scale) for gate in gates}) > 1:
                raise layer.spec.error("PyTorch cannot train the gates of a kGRU with different settings", "param")
            weight.copy_(torch.from_numpy(np.concatenate([gate.value for gate in gates])))
            weight.requires_grad_(gates[0].trained)

    def states(self, x: Tensor) -> Tensor:
        return self._module(x.reshape(self._steps, -1, self._inputs))[0].flatten(0, 1)
