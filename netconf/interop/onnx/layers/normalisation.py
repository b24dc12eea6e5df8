"""Normalisation, and the scales that Caffe's nets put after it."""

import math

import numpy as np

from netconf.interop.onnx.builder import Builder
from netconf.interop.onnx.formulas import apply_formula, trace_layer
from netconf.interop.onnx.layers.pooling import Windows
from netconf.interop.onnx.layers.registry import translate
from netconf.layers.affine import Scale
from netconf.layers.layer_norm import LayerNorm
from netconf.layers.normalisation import LRN, BatchNorm
from netconf.layers.param import Param
from netconf.layers.reduction import Reduction
from netconf.plan.functions import power, sqrt
from netconf.plan.window import Window

_REDUCTIONS = {"SUM": "ReduceSum", "MEAN": "ReduceMean", "ABSOLUTE_SUM": "ReduceL1", "SQUARED_SUM": "ReduceSumSquare"}


@translate.register
def batch_norm(layer: BatchNorm, onnx: Builder) -> str:
    x, channels, eps = onnx.read(layer.sources[0]), layer.x.shape[1], layer.conf.eps
    scale, shift = [param.value.ravel() for param in layer.affine] or (np.ones(channels), np.zeros(channels))
    if layer.mixes_samples:
        across, along = [0, *range(2, layer.x.rank)], (channels, *[1] * (layer.x.rank - 2))
        centred = onnx.add("Sub", x, onnx.add("ReduceMean", x, axes=across))
        variance = onnx.add("ReduceMean", onnx.add("Mul", centred, centred), axes=across)
        affine = [onnx.constant(each.reshape(along)) for each in (scale, shift)]
        return apply_formula(onnx, lambda c, v, a, b: c * (a / sqrt(v + eps)) + b, centred, variance, *affine)
    means, variances, *weight = (param.value.ravel() for param in layer.running)
    factor = 1 if not weight else 1 / weight[0].item() if weight[0].item() else 0
    return onnx.add("BatchNormalization", x, scale, shift, means * factor, variances * factor, epsilon=eps)


@translate.register
def scale(layer: Scale, onnx: Builder) -> str | list[str]:
    """After a batch normalisation it becomes that one's scale and shift."""
    before = onnx.makers.get(onnx.read(layer.sources[0]))
    is_per_channel = len(layer.layout) == 2 and len(layer.span) == 1
    if not (before and before.op_type == "BatchNormalization" and is_per_channel and isinstance(layer.factor, Param)):
        return trace_layer(layer, onnx)
    x, old_scale, old_shift, *statistics = before.input
    factor, bias = layer.factor.value, layer.bias.value if layer.bias else 0
    affine = onnx.constants[old_scale] * factor, onnx.constants[old_shift] * factor + bias
    return onnx.add("BatchNormalization", x, *affine, *statistics, epsilon=before.attribute[0].f)


@translate.register
def layer_norm(layer: LayerNorm, onnx: Builder) -> str:
    x, affine = onnx.read(layer.sources[0]), map(onnx.weight, layer.params)
    return onnx.add("LayerNormalization", x, *affine, axis=layer.conf.axis, epsilon=layer.conf.eps)


@translate.register
def local_response(layer: LRN, onnx: Builder) -> str:
    source, conf, shape = layer.sources[0], layer.conf, onnx.shape(layer.sources[0])
    is_across, (n, c, *place) = conf.norm_region == "ACROSS_CHANNELS", shape
    if is_across and min(conf.alpha, conf.beta) > 0:  # ONNX Runtime demands that, and images
        image = shape if len(place) == 2 else [n, c, math.prod(place), 1]
        settings = {"size": conf.local_size, "alpha": conf.alpha, "beta": conf.beta, "bias": conf.knorm}
        return onnx.reshape(onnx.add("LRN", onnx.read(source, image), **settings), shape, image)
    sizes = (layer.x.shape[1], math.prod(layer.x.shape[2:])) if is_across else layer.x.shape[2:] or (1,)
    kernel = (conf.local_size, 1) if is_across else (conf.local_size if place else 1,) * len(sizes)
    planes, ones = [n if is_across else n * c, 1, *sizes], (1,) * len(sizes)
    windows = Windows(onnx, (1, 1, *sizes), Window(kernel, ones, tuple(k // 2 for k in kernel), ones), sizes)
    x, share = onnx.read(source, planes), conf.alpha / math.prod(kernel)
    squares = windows.total(onnx.add("Mul", x, x))
    y = apply_formula(onnx, lambda each, total: each * power(conf.knorm + share * total, -conf.beta), x, squares)
    return onnx.reshape(y, shape)


@translate.register
def reduction(layer: Reduction, onnx: Builder) -> str:
    x, op = onnx.read(layer.sources[0]), _REDUCTIONS[layer.conf.operation]
    axes = list(range(layer.y.rank, layer.x.rank))
    total = onnx.add(op, x, axes, keepdims=0) if op == "ReduceSum" else onnx.add(op, x, axes=axes, keepdims=0)
    return apply_formula(onnx, lambda each: each * layer.conf.coeff, total)
