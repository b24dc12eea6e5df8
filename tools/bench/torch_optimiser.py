"""A job's updater as a PyTorch optimiser, at the base rate."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from netconf.config.section import Section
from tools.bench.torch_model import TorchModel


def make_optimiser(model: TorchModel, updater: Section, graphed: bool) -> torch.optim.Optimizer:
    if updater.type == "kSGD":
        optimiser = torch.optim.SGD(_groups(model, updater), momentum=updater.momentum, fused=True)
    elif updater.type == "kRMSProp":  # PyTorch has no fused one
        settings = {"alpha": updater.rmsprop_conf.rho, "eps": math.sqrt(updater.delta)}
        optimiser = torch.optim.RMSprop(_groups(model, updater), **settings, foreach=True, capturable=graphed)
    elif updater.type == "kAdamW" or (
        updater.type == "kAdam" and updater.bias_correction and updater.delta_outside_root
    ):
        kind = torch.optim.AdamW if updater.type == "kAdamW" else torch.optim.Adam
        settings = {"betas": (updater.adam_conf.beta1, updater.adam_conf.beta2), "eps": updater.delta}
        optimiser = kind(_groups(model, updater), **settings, fused=True, capturable=graphed)
    elif updater.type == "kAdam":
        raise updater.error("PyTorch's Adam needs bias_correction and delta_outside_root; write both as true", "type")
    else:
        raise updater.error(f"the benchmark has no PyTorch form of {updater.type}", "type")
    if updater.clip_high > updater.clip_low:
        weights, low, high = list(model.weights.values()), updater.clip_low, updater.clip_high
        optimiser.register_step_pre_hook(lambda *_: _clip(weights, low, high))
    return optimiser


def _groups(model: TorchModel, updater: Section) -> list[dict]:
    """One for each distinct pair of rate and decay."""
    groups = defaultdict(list)
    for (owner, *_), weight in model.weights.items():
        if owner.trained:
            # Dividing the rate and multiplying the decay takes the mean without a pass over the gradient.
            sharers = model.users[owner] if updater.share_gradient == "MEAN" else 1
            rate = updater.learning_rate.base_lr * owner.spec.lr_scale
            if updater.type == "kSGD":  # the others' steps do not depend on the gradient's scale
                rate /= sharers
            decay = updater.weight_decay * owner.spec.wd_scale
            groups[rate, decay if updater.type == "kAdamW" else decay * sharers].append(weight)
    if not groups:
        raise updater.error("the benchmark needs a loss that depends on a trained parameter; found none")
    return [{"params": weights, "lr": rate, "weight_decay": decay} for (rate, decay), weights in groups.items()]


def _clip(weights: list[Tensor], low: float, high: float) -> None:
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    torch._foreach_clamp_min_(gradients, low)
    torch._foreach_clamp_max_(gradients, high)
