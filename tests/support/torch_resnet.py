"""ResNet's scores in PyTorch, from its weights alone. It shares nothing with the bundled jobs."""

import itertools

import torch
from torch.nn import functional


def resnet_scores(weights, images):
    def conv(x, name, norm, stride=1):
        kernel = weights[f"{name}.weight"]
        y = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(y, *parts)

    def block(x, name, stride):
        count = 3 if f"{name}.conv3.weight" in weights else 2
        y = x
        for i in range(1, count + 1):
            y = conv(y if i == 1 else y.relu(), f"{name}.conv{i}", f"{name}.bn{i}", stride if i == count - 1 else 1)
        if f"{name}.downsample.0.weight" in weights:
            x = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return (x + y).relu()

    x = functional.max_pool2d(conv(torch.from_numpy(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, i in itertools.product(range(1, 5), range(6)):
        if f"layer{stage}.{i}.conv1.weight" in weights:
            x = block(x, f"layer{stage}.{i}", 2 if stage > 1 and i == 0 else 1)
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()
