"""One pooling layer's forward and backward pass in PyTorch."""

import numpy as np
import torch

from tools.bench.pooling_cases import Case, values
from tools.bench.torch_layers import translate
from tools.bench.torch_model import in_format


class TorchPass:
    def __init__(self, case: Case, channels_last: bool) -> None:
        layer = case.layer(as_image=channels_last)  # PyTorch has no channels-last format in one dimension
        self._pool = translate(layer, in_place=False)
        self._x, self._dy = (in_format(values(each.shape), channels_last) for each in (layer.x, layer.y))
        self._x.requires_grad_()

    def run(self) -> torch.Tensor:
        self._x.grad = None
        (y := self._pool(self._x)).backward(self._dy)
        return y

    def results(self) -> tuple[np.ndarray, np.ndarray]:
        return self.run().detach().numpy(), self._x.grad.numpy()
