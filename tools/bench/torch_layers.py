"""Each layer type in PyTorch.

A translator takes a layer and whether it may overwrite its first source. It returns a function of the layer's sources
and then its parameters. That function holds only plain values, so that torch.compile sees through it.
"""

import functools
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from netconf import Layer
from netconf.layers.activations import ScaledTanh

Function = Callable[..., Tensor]
Translator = Callable[[Layer, bool], Function]

TRANSLATORS: dict[str, Translator] = {}
OVERWRITABLE: set[str] = set()  # the types whose output is a new tensor that their backward pass does not read


def translate(layer: Layer, in_place: bool) -> Function:
    if layer.type not in TRANSLATORS:
        raise layer.spec.error(f"the benchmark has no PyTorch form of {layer.type}; add one to torch_layers.py")
    return TRANSLATORS[layer.type](layer, in_place)


def translates(*types: str, overwritable: bool = False) -> Callable[[Translator], Translator]:
    def enter(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(types, translator))
        OVERWRITABLE.update(types if overwritable else ())
        return translator

    return enter


@translates("kConvolution", "kCConvolution", "kCudnnConv", overwritable=True)
def convolution(layer: Layer, in_place: bool) -> Function:
    kernel, stride, pad, dilation = layer.window
    convolve = (F.conv1d, F.conv2d, F.conv3d)[len(kernel) - 1]
    return functools.partial(convolve, stride=stride, padding=pad, dilation=dilation, groups=layer.conf.group)


@translates("kDeconvolution", overwritable=True)
def deconvolution(layer: Layer, in_place: bool) -> Function:
    kernel, stride, pad, dilation = layer.window
    spread = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[len(kernel) - 1]
    return functools.partial(spread, stride=stride, padding=pad, dilation=dilation, groups=layer.conf.group)


@translates("kInnerProduct", overwritable=True)
def inner_product(layer: Layer, in_place: bool) -> Function:
    transposed = layer.conf.transpose
    return lambda x, weight, bias=None: F.linear(_rows(x), weight.T if transposed else weight, bias)


@translates("kPooling", "kCPooling", "kCudnnPool", overwritable=True)
def pooling(layer: Layer, in_place: bool) -> Function:
    pool, sizes = _pool(layer), layer.x.shape[2:]
    try:
        fits = pool(torch.zeros(1, 1, *sizes)).shape[2:] == layer.y.shape[2:]
    except RuntimeError:
        fits = False
    if not fits:
        raise layer.conf.error("PyTorch cannot pool with a window that is mostly padding or starts past the input")
    return pool


def _pool(layer: Layer) -> Function:
    conf, (kernel, stride, pad, _) = layer.conf, layer.window
    rank, ceil_mode = len(kernel), conf.convention != "VALID"
    window = {"kernel_size": kernel, "stride": stride, "padding": pad, "ceil_mode": ceil_mode}
    if conf.pool == "MAX":
        return functools.partial((F.max_pool1d, F.max_pool2d, F.max_pool3d)[rank - 1], **window)
    if conf.pool == "AVG" and conf.global_pool:
        average = (F.adaptive_avg_pool1d, F.adaptive_avg_pool2d, F.adaptive_avg_pool3d)[rank - 1]
        return functools.partial(average, output_size=1)
    if conf.pool == "AVG":
        with_pad = conf.count_include_pad if conf.has("count_include_pad") else layer.type != "kCudnnPool"
        average = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[rank - 1]
        return functools.partial(average, **window, count_include_pad=with_pad)

    p = conf.p_value if conf.pool == "LP" else 1
    is_global, spatial = conf.global_pool, tuple(range(2, 2 + rank))
    if is_global and p == 2:
        # A copy of the small result may be overwritten; the norm's backward pass reads its own.
        return lambda x: torch.linalg.vector_norm(x, dim=spatial, keepdim=True).clone()

    def add_up(x: Tensor) -> Tensor:
        if is_global:
            return x.sum(spatial, keepdim=True)
        if rank == 1:  # avg_pool1d has no divisor_override
            row = x.unsqueeze(2)
            return F.avg_pool2d(row, (1, *kernel), (1, *stride), (0, *pad), ceil_mode, divisor_override=1).squeeze(2)
        return (F.avg_pool2d if rank == 2 else F.avg_pool3d)(x, **window, divisor_override=1)

    return add_up if p == 1 else lambda x: _signed_root(add_up(x**p), p)


@translates("kReLU", "kLeakyReLU")
def relu(layer: Layer, in_place: bool) -> Function:
    if slope := layer.slope:
        return functools.partial(F.leaky_relu, negative_slope=slope, inplace=in_place and slope > 0)
    return torch.relu_ if in_place else torch.relu


@translates("kPReLU", overwritable=True)
def prelu(layer: Layer, in_place: bool) -> Function:
    if layer.conf.format == "NCHW" or layer.conf.channel_shared:
        return F.prelu
    return lambda x, slopes: F.prelu(x.movedim(-1, 1), slopes).movedim(1, -1)


@translates("kGELU", overwritable=True)
def gelu(layer: Layer, in_place: bool) -> Function:
    return F.gelu


@translates("kSiLU", overwritable=True)
def silu(layer: Layer, in_place: bool) -> Function:
    return F.silu  # in place, it would copy its source for the backward pass


@translates("kSigmoid")
def sigmoid(layer: Layer, in_place: bool) -> Function:
    return torch.sigmoid_ if in_place else torch.sigmoid


@translates("kTanh")
def tanh(layer: Layer, in_place: bool) -> Function:
    return torch.tanh_ if in_place else torch.tanh


@translates("kSTanh")
def scaled_tanh(layer: Layer, in_place: bool) -> Function:
    height, steepness = ScaledTanh.height, ScaledTanh.steepness
    return lambda x: height * torch.tanh_(steepness * x)


@translates("kActivation", "kCudnnActivation")
def activation(layer: Layer, in_place: bool) -> Function:
    if layer.conf.type == "RELU":
        return torch.relu_ if in_place else torch.relu
    return {"SIGMOID": sigmoid, "TANH": tanh, "STANH": scaled_tanh}[layer.conf.type](layer, in_place)


@translates("kDropout")
def dropout(layer: Layer, in_place: bool) -> Function:
    return functools.partial(F.dropout, p=layer.conf.dropout_ratio)


@translates("kLRN", "kCudnnLRN", overwritable=True)
def local_response_norm(layer: Layer, in_place: bool) -> Function:
    conf = layer.conf
    norm = functools.partial(
        F.local_response_norm, size=conf.local_size, alpha=conf.alpha, beta=conf.beta, k=conf.knorm
    )
    return norm if layer.x.rank > 2 else lambda x: norm(x.unsqueeze(2)).squeeze(2)


@translates("kBatchNorm", "kBM", "kCudnnBM", overwritable=True)
def batch_norm(layer: Layer, in_place: bool) -> Function:
    conf = layer.conf
    norm = functools.partial(F.batch_norm, training=layer.mixes_samples, momentum=conf.momentum, eps=conf.eps)
    return lambda x, scale, shift, mean, variance: norm(x, mean, variance, scale, shift)


@translates("kLayerNorm", overwritable=True)
def layer_norm(layer: Layer, in_place: bool) -> Function:
    shape, eps = layer.weight.shape, layer.conf.eps
    return lambda x, weight, bias: F.layer_norm(x, shape, weight, bias, eps)


@translates("kFlatten", "kReshape")
def reshape(layer: Layer, in_place: bool) -> Function:
    shape = layer.y.shape
    return lambda x: x.reshape(shape)


@translates("kOneHot", overwritable=True)
def one_hot(layer: Layer, in_place: bool) -> Function:
    vocabulary = layer.vocabulary
    return lambda ids: F.one_hot(ids.flatten().long(), vocabulary).float()


@translates("kEmbedding", overwritable=True)
def embedding(layer: Layer, in_place: bool) -> Function:
    shape = layer.y.shape[:-1]
    return lambda ids, table: F.embedding(ids.reshape(shape).long(), table)


@translates("kEltwise", overwritable=True)
def eltwise(layer: Layer, in_place: bool) -> Function:
    if not layer.is_sum:
        return lambda *xs: functools.reduce(torch.mul, xs)
    first_factor, *factors = layer.factors

    def weighted_sum(first: Tensor, *others: Tensor) -> Tensor:
        total = first if first_factor == 1 else first_factor * first
        for x, factor in zip(others, factors):
            total = total.add_(x, alpha=factor) if in_place else total.add(x, alpha=factor)
        return total

    return weighted_sum


@translates("kConcate", overwritable=True)
def concate(layer: Layer, in_place: bool) -> Function:
    axis = layer.conf.concate_dim
    return lambda *xs: torch.cat(xs, axis)


@translates("kSoftmax", "kCudnnSoftmax")
def softmax(layer: Layer, in_place: bool) -> Function:
    return lambda x: F.softmax(_rows(x), 1)


@translates("kSoftmaxLoss", "kCudnnSoftmaxLoss")
def softmax_loss(layer: Layer, in_place: bool) -> Function:
    def loss(scores: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(_rows(scores), labels.flatten())

    scale = layer.conf.scale
    return loss if scale == 1 else lambda scores, labels: scale * loss(scores, labels)


@translates("kMSELoss")
def mse_loss(layer: Layer, in_place: bool) -> Function:
    scale = 0.5 * math.prod(layer.x.shape[1:])  # PyTorch takes the mean over a sample's values too
    return lambda x, target: scale * F.mse_loss(x, target.reshape(x.shape).float())


def _rows(x: Tensor) -> Tensor:
    return x.flatten(1) if x.ndim > 1 else x.unsqueeze(1)


def _signed_root(total: Tensor, p: int) -> Tensor:
    """F.lp_pool miscounts a window that the edge cuts short. As there, the ReLU keeps the gradient at 0 finite."""
    return total.sign() * total.abs().relu() ** (1 / p)
