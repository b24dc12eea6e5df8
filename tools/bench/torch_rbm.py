"""Contrastive divergence in PyTorch, written by hand as it usually is: autograd has no part in it."""

from collections.abc import Mapping

import torch
from torch import Tensor

from netconf import Layer, Net
from netconf.layers.rbm import Hidden, RBMLayer
from tools.bench.torch_model import TorchModel


class TorchRBM(TorchModel):
    def __init__(self, net: Net, device: str = "cpu", channels_last: bool = False) -> None:
        super().__init__(net, device, channels_last)
        hidden, *others = [layer for layer in net.layers.values() if isinstance(layer, Hidden)]
        if others:
            raise others[0].spec.error("the benchmark has no PyTorch form of a net with several RBMs")
        visible = hidden.sources[0].producer
        self._source, self._gaussian = visible.sources[0].name, hidden.conf.gaussian
        self._draws = hidden.context.job.train_one_batch.cd_conf.cd_k
        self._trained = [self.weight_of(param, param.shape) for param in (visible.weight, visible.bias, hidden.bias)]

    def translates(self, layer: Layer) -> bool:
        return not isinstance(layer, RBMLayer)

    @torch.no_grad()
    def forward(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        """The squared error of the first reconstruction, and then the gradients."""
        data = self.blobs(inputs)[self._source].flatten(1)
        first_hidden, share = self._infer(data), 1 / len(data)
        visible = self._reconstruct(first_hidden)
        error = torch.nn.functional.mse_loss(visible, data, reduction="sum") * share
        hidden = self._infer(visible)
        for _ in range(1, self._draws):
            hidden = self._infer(visible := self._reconstruct(hidden))
        by_weight = (hidden.T @ visible).addmm_(first_hidden.T, data.to(hidden.dtype), beta=share, alpha=-share)
        return error, by_weight, visible.sub_(data).mean(0), hidden.sub_(first_hidden).mean(0)

    def backward(self, error: Tensor, *gradients: Tensor) -> None:
        for weight, gradient in zip(self._trained, gradients):
            weight.grad = gradient.float()  # autocast may have narrowed it

    def _infer(self, visible: Tensor) -> Tensor:
        weight, _, bias = self._trained
        total = torch.addmm(bias, visible, weight.T)
        return total if self._gaussian else total.sigmoid_()

    def _reconstruct(self, hidden: Tensor) -> Tensor:
        weight, bias, _ = self._trained
        # On a CPU, comparing with uniform noise is quicker than torch.bernoulli.
        sample = torch.randn_like(hidden).add_(hidden) if self._gaussian else torch.rand_like(hidden).lt_(hidden)
        return torch.addmm(bias, sample, weight).sigmoid_()
