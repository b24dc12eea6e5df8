"""kGRU and kLSTM as PyTorch's own modules, its fastest forms, which keep all gates' weights in one tensor."""

import numpy as np
import torch
from torch import Tensor

from netconf import Layer, Net
from netconf.layers.param import Param


class Stacked:
    """`weights` has the module's tensors, by the parameters that each stacks."""

    def __init__(self, layer: Layer, module: torch.nn.RNNBase, stacks: list[tuple[Param, ...]]) -> None:
        if any(param.owner is not param for param in layer.params):
            raise layer.spec.error(f"the benchmark has no PyTorch form of a {layer.type} with shared weights")
        self._module = module.requires_grad_(False)
        for weight in module.parameters():
            weight.zero_()  # the last, the biases on the state's side, stay so: netconf has none
        self.weights: dict[tuple[Param, ...], Tensor] = dict(zip(stacks, module.parameters()))
        for gates, weight in self.weights.items():
            if len({(gate.trained, gate.spec.lr_scale, gate.spec.wd_scale) for gate in gates}) > 1:
                raise layer.spec.error(f"PyTorch cannot train a {layer.type}'s gates with different settings", "param")
            weight.copy_(torch.from_numpy(self.stack([gate.value for gate in gates])))
            weight.requires_grad_(gates[0].trained)

    @staticmethod
    def stack(values: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(values)


class StackedGRU(Stacked):
    def __init__(self, layer: Layer, net: Net, device: torch.device) -> None:
        if len(layer.sources) > 1:
            raise layer.spec.error("the benchmark has no PyTorch form of a kGRU with a first state")
        params = layer.params
        stacks = [(reset, update, new) for update, reset, new in zip(params[::3], params[1::3], params[2::3])]
        width, inputs = params[0].shape
        self._steps, self._inputs = layer.steps, inputs
        super().__init__(layer, torch.nn.GRU(inputs, width, bias=len(stacks) == 3, device=device), stacks)

    def states(self, x: Tensor) -> Tensor:
        return self._module(x.reshape(self._steps, -1, self._inputs))[0].flatten(0, 1)


class StackedLSTM(Stacked):
    """The state carries over from step to step. nn.LSTM cannot reset it within a sequence, so all flags must be 1."""

    def __init__(self, layer: Layer, net: Net, device: torch.device) -> None:
        if len(layer.sources) > 2 or not _is_all_ones(net.layers.get(layer.sources[1].name)):
            raise layer.spec.error("the benchmark has a PyTorch form of kLSTM only for a sequence and a kFill of 1")
        from_input, bias, from_state = layer.params
        (_, batch, width), inputs = layer.y.shape, from_input.shape[1]
        self._state = torch.zeros(2, 1, batch, width, device=device)
        super().__init__(layer, torch.nn.LSTM(inputs, width, device=device), [(from_input,), (from_state,), (bias,)])

    @staticmethod
    def stack(values: list[np.ndarray]) -> np.ndarray:
        entry, forget, output, candidate = np.split(values[0], 4)
        return np.concatenate([entry, forget, candidate, output])

    def states(self, x: Tensor) -> Tensor:
        hidden, last = self._module(x.reshape(*x.shape[:2], -1), self._state.clone().unbind())
        self._state.copy_(torch.stack(last).detach())
        return hidden


def _is_all_ones(layer: Layer | None) -> bool:
    return bool(layer) and layer.type == "kFill" and (layer.conf.value, layer.conf.std, layer.conf.range) == (1, 0, 0)


RECURRENT = {"kGRU": StackedGRU, "kLSTM": StackedLSTM}
