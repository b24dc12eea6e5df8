"""The table of layers: for each type, how to draw a random case, and what its output should be in naive NumPy.

To add a layer, write one function under `@row("kItsType")` that returns a `Case`. It then gets every shared test.
"""

import importlib
import math
import statistics
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tests.support import jobs
from tests.support.draws import CHANNELS, any_shape, normal, per_axis, pick, uniform
from tests.support.jobs import fields


@dataclass(frozen=True)
class Case:
    """One layer, "y", with values for all that it reads."""

    sources: Sequence[np.ndarray]  # integer arrays are labels or indices, and have no gradient
    expected: np.ndarray | Callable  # for a random layer, a function of the output found
    conf: str = ""
    params: Sequence[np.ndarray] = ()
    phase: str = "train"
    params_after: Sequence[np.ndarray] | None = None  # if a forward pass changes them
    files: Mapping[str, Mapping | Callable] = field(default_factory=dict)  # beside the job, as `job_file` takes them
    fed: np.ndarray | None = None  # for a layer that is itself an input
    type: str = ""

    @property
    def job(self):
        shapes = {f"x{i}": source.shape for i, source in enumerate(self.sources)}
        return jobs.job(jobs.inputs(**shapes), jobs.layer("y", self.type, shapes, self.conf))

    @property
    def feed(self):
        return {f"x{i}": source for i, source in enumerate(self.sources)} if self.fed is None else {"y": self.fed}


LAYERS = {}


def row(*types):
    """Enters a function of (rng, type) in the table. The first type is the main one; the rest get fewer cases."""

    def enter(function):
        LAYERS.update(dict.fromkeys(types, function))
        return function

    return enter


def draw_layer(type, seed):
    return replace(LAYERS[type](np.random.default_rng([seed, zlib.crc32(type.encode())]), type), type=type)


def layer_seeds(count):
    """(type, seed) pairs: `count` for each row's main type, and one for each of its other names."""
    main = {function: type for type, function in reversed(LAYERS.items())}
    return [(type, seed) for type in LAYERS for seed in range(count if type in main.values() else 1)]


def along_channels(values, like):
    return values.reshape(-1, *[1] * (like.ndim - 2))


# Inputs


@row("kInput")
def fed_input(rng, type):
    x = normal(rng, any_shape(rng))
    return Case([], x, fields(input_conf={"shape": x.shape}), fed=x)


@row("kRecordInput")
def record_input(rng, type):
    shape = any_shape(rng)
    raw = rng.integers(256, size=shape).astype(pick(rng, np.uint8, np.float32))
    mean, std = (rng.integers(1, 200, pick(rng, 1, shape[1])) for _ in range(2))
    store = {"path": '"data.npz"', "batchsize": shape[0], "mean_value": mean.tolist(), "std_value": std.tolist()}
    y = (raw - along_channels(mean, raw)) / along_channels(std, raw)
    conf = fields(store_conf=store | {"shape": shape[1:], "shuffle": False})
    return Case([], y, conf, files={"data.npz": {"data": raw}})


# Pointwise layers

ACTIVATIONS = {
    "RELU": lambda x: np.maximum(x, 0),
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "TANH": np.tanh,
    "STANH": lambda x: 1.7159047 * np.tanh(0.66666667 * x),
}


@row("kReLU")
def relu(rng, type):
    x, slope = normal(rng, any_shape(rng)), pick(rng, 0, 0, 0.1, -0.5, 2)
    return Case([x], np.where(x > 0, x, slope * x), fields(relu_conf={"negative_slope": slope}))


@row("kLeakyReLU")
def leaky_relu(rng, type):
    x, slope = normal(rng, any_shape(rng)), pick(rng, None, None, 0, 0.2)
    y = np.maximum(x, (0.01 if slope is None else slope) * x)
    return Case([x], y, fields(relu_conf={"negative_slope": slope}))


@row("kPReLU")
def prelu(rng, type):
    x, shared, format = normal(rng, any_shape(rng)), pick(rng, False, False, True), pick(rng, "NCHW", "NHWC")
    dim = 1 if format == "NCHW" else -1
    slopes = normal(rng, 1 if shared else x.shape[dim])
    y = np.maximum(x, 0) + np.moveaxis(np.moveaxis(np.minimum(x, 0), dim, -1) * slopes, -1, dim)
    return Case([x], y, fields(prelu_conf={"channel_shared": shared, "format": f'"{format}"'}), [slopes])


@row("kGELU")
def gelu(rng, type):
    x = normal(rng, any_shape(rng), std=3)
    return Case([x], x * np.vectorize(statistics.NormalDist().cdf)(x))


@row("kSiLU")
def silu(rng, type):
    x = normal(rng, any_shape(rng), std=3)
    return Case([x], x / (1 + np.exp(-x)))


@row("kSigmoid", "kTanh", "kSTanh")
def squashing(rng, type):
    x = normal(rng, any_shape(rng), std=3)
    return Case([x], ACTIVATIONS[type[1:].upper()](x))


@row("kActivation", "kCudnnActivation")
def activation(rng, type):
    x, name = normal(rng, any_shape(rng), std=3), pick(rng, *ACTIVATIONS)
    return Case([x], ACTIVATIONS[name](x), fields(activation_conf={"type": name}))


@row("kDropout")
def dropout(rng, type):
    x, ratio = normal(rng, any_shape(rng)), pick(rng, 0, 0.2, 0.5, 0.5, 0.9)
    phase = pick(rng, "train", "train", "train", "test")
    expected = (lambda y: np.where(y == 0, 0, x / (1 - ratio))) if phase == "train" and ratio else x
    return Case([x], expected, fields(dropout_conf={"dropout_ratio": ratio}), phase=phase)


# Products


def inner_product_case(rng, shape, outputs, transpose=False, bias=True):
    x, depth = normal(rng, shape), math.prod(shape[1:])
    w, b = normal(rng, (depth, outputs) if transpose else (outputs, depth), depth**-0.5), normal(rng, outputs)
    y = x.reshape(len(x), depth) @ (w if transpose else w.T) + b * bias
    conf = fields(innerproduct_conf={"num_output": outputs, "transpose": transpose, "bias_term": bias})
    return Case([x], y, conf, [w, b] if bias else [w], type="kInnerProduct")


@row("kInnerProduct")
def inner_product(rng, type):
    shape = pick(rng, any_shape(rng), (pick(rng, 1, 13, 64, 130), pick(rng, *CHANNELS, 300)))
    return inner_product_case(rng, shape, pick(rng, *CHANNELS, 130), pick(rng, False, True), pick(rng, True, False))


def convolution_case(rng, shape, filters, kernel, stride=1, pad=0, dilation=1, group=1, bias=True):
    (batch, channels, *sizes), rank = shape, len(shape) - 2
    kernel, stride, pad, dilation = (np.broadcast_to(each, rank).tolist() for each in (kernel, stride, pad, dilation))
    depth = channels // group * math.prod(kernel)
    x, w, b = normal(rng, shape), normal(rng, (filters, depth), depth**-0.5), normal(rng, filters)

    padded = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad)])
    reach = [d * (k - 1) + 1 for d, k in zip(dilation, kernel)]
    y = np.empty((batch, filters, *((n + 2 * p - r) // s + 1 for n, p, r, s in zip(sizes, pad, reach, stride))))
    for at in np.ndindex(y.shape[2:]):
        patch = padded[:, :, *(slice(o * s, o * s + r, d) for o, s, r, d in zip(at, stride, reach, dilation))]
        products = np.einsum("ngk,gfk->ngf", patch.reshape(batch, group, depth), w.reshape(group, -1, depth))
        y[:, :, *at] = products.reshape(batch, filters) + b * bias

    window = {"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation}
    conf = fields(convolution_conf={"num_filters": filters, "group": group, "bias_term": bias} | window)
    return Case([x], y, conf, [w, b] if bias else [w], type="kConvolution")


@row("kConvolution", "kCConvolution", "kCudnnConv")
def convolution(rng, type):
    batch, channels, *sizes = any_shape(rng, (1, 2, 2, 2, 3))
    rank, filters, group = len(sizes), pick(rng, *CHANNELS), pick(rng, 1, 1, 1, 2, 3, "depthwise")
    if group == "depthwise":
        group, filters = channels, channels * pick(rng, 1, 1, 2)
    else:
        channels, filters = channels * group, filters * group
    kernel = per_axis(rng, rank, 1, 2, 3, 3, *[5] * (rank < 3))
    stride, pad, dilation = (per_axis(rng, rank, *each) for each in [(1, 1, 1, 2, 3), (0, 0, 1, 1, 2, 3), (1, 1, 1, 2)])
    sizes = [max(n, d * (k - 1) + 1 - 2 * p) for n, k, p, d in zip(sizes, kernel, pad, dilation)]
    shape, bias = (batch, channels, *sizes), pick(rng, True, False)
    return convolution_case(rng, shape, filters, kernel, stride, pad, dilation, group, bias)


# Pooling and normalisation


def pooled(x, kernel, stride, pad, pool, convention, p_value, count_include_pad):
    counts = []
    for n, k, s, p in zip(x.shape[2:], kernel, stride, pad):
        count = 1 + (math.floor if convention == "VALID" else math.ceil)((n + 2 * p - k) / s)
        # Caffe drops a last window that starts past the input, but only in a layer that has padding.
        counts.append(count - (convention == "CEIL_INSIDE" and any(pad) and (count - 1) * s - p >= n))
    y = np.zeros((*x.shape[:2], *counts))
    for at in np.ndindex(*counts):
        spans = [(o * s - p, min(o * s - p + k, n + p)) for o, n, k, s, p in zip(at, x.shape[2:], kernel, stride, pad)]
        values = x[:, :, *(slice(max(a, 0), max(b, 0)) for a, b in spans)].reshape(*x.shape[:2], -1)
        if not values.size:
            continue
        if pool == "MAX":
            y[:, :, *at] = values.max(2)
        elif pool == "AVG":
            y[:, :, *at] = values.sum(2) / (
                math.prod(b - a for a, b in spans) if count_include_pad else values.shape[2]
            )
        else:
            p = p_value if pool == "LP" else 1
            total = (values**p).sum(2)
            y[:, :, *at] = np.sign(total) * np.abs(total) ** (1 / p)
    return y


@row("kPooling", "kCPooling", "kCudnnPool")
def pooling(rng, type):
    batch, channels, *sizes = any_shape(rng, (1, 2, 2, 2, 3))
    rank, counted = len(sizes), pick(rng, None, None, True, False)
    kernel, stride, pad = (
        per_axis(rng, rank, *each) for each in [(1, 2, 2, 3, 3, 5), (1, 2, 2, 3), (0, 0, 0, 1, 1, 2)]
    )
    sizes = [max(n, k - 2 * p) for n, k, p in zip(sizes, kernel, pad)]
    method = {
        "pool": pick(rng, "MAX", "MAX", "AVG", "AVG", "SUM", "LP"),
        "convention": pick(rng, "VALID", "FULL", "CEIL_INSIDE"),
        "p_value": pick(rng, 1, 2, 3),
    }
    conf = method | {"kernel": kernel, "stride": stride, "pad": pad, "count_include_pad": counted}
    if rng.random() < 0.15:
        conf["global_pool"], kernel, stride, pad = True, sizes, sizes, [0] * rank
    x = normal(rng, (batch, channels, *sizes))
    if method["pool"] == "LP" and method["p_value"] == 3:
        x = np.abs(x) * pick(rng, 1, -1)  # the root has no bounded slope where cubes cancel
    y = pooled(x, kernel, stride, pad, **method, count_include_pad=type != "kCudnnPool" if counted is None else counted)
    return Case([x], y, fields(pooling_conf=conf))


@row("kLRN", "kCudnnLRN")
def lrn(rng, type):
    x, size = normal(rng, any_shape(rng)), pick(rng, 1, 3, 5, 5, 9)
    alpha, beta, knorm = pick(rng, 1e-4, 0.5, 1), pick(rng, 0.75, 0.75, 0.5, 1, 0.6, 0, -0.3), pick(rng, 1, 2)
    y = np.empty_like(x)
    for c in range(x.shape[1]):
        near = x[:, max(c - size // 2, 0) : c + size // 2 + 1]
        y[:, c] = x[:, c] * (knorm + alpha / size * (near**2).sum(1)) ** -beta
    return Case([x], y, fields(lrn_conf={"local_size": size, "alpha": alpha, "beta": beta, "knorm": knorm}))


@row("kBatchNorm", "kBM", "kCudnnBM")
def batch_norm(rng, type):
    batch, channels, *sizes = any_shape(rng)
    phase, frozen = pick(rng, ("train", False), ("train", False), ("train", False), ("train", True), ("test", False))
    if 1 < batch * math.prod(sizes) < 6:
        batch += 5  # a few values may be nearly equal, and dividing by their spread then magnifies any rounding
    x = normal(rng, (batch, channels, *sizes))
    scale, shift, mean, variance = params = [*normal(rng, (3, channels)), uniform(rng, channels, 0.5, 2)]
    momentum, eps = pick(rng, (0.1, 1e-5), (0.3, 0.01)) if type == "kBatchNorm" else (0.1, 1e-5)
    conf = fields(frozen=frozen, batchnorm_conf={"momentum": momentum, "eps": eps} if type == "kBatchNorm" else None)
    after = None
    if phase == "train" and not frozen:
        rows = x.swapaxes(0, 1).reshape(channels, -1)
        measured = rows.mean(1), rows.var(1, ddof=min(rows.shape[1] - 1, 1))
        after = [scale, shift, *((1 - momentum) * old + momentum * new for old, new in zip(params[2:], measured))]
        mean, variance = rows.mean(1), rows.var(1)
    scale, shift, mean, variance = (along_channels(each, x) for each in (scale, shift, mean, variance))
    return Case([x], scale * (x - mean) / np.sqrt(variance + eps) + shift, conf, params, phase, after)


@row("kLayerNorm")
def layer_norm(rng, type):
    shape, eps = any_shape(rng), pick(rng, 1e-5, 0.01)
    dim = pick(rng, None, -1, *range(1, len(shape)))
    if 1 < math.prod(shape[dim or 1 :]) < 6:
        shape = (*shape[:-1], shape[-1] + 5)  # as in batch normalisation, a few values may be nearly equal
    x, axes = normal(rng, shape), tuple(range(len(shape))[dim or 1 :])
    weight, bias = normal(rng, (2, *shape[dim or 1 :]))
    y = weight * (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps) + bias
    return Case([x], y, fields(layernorm_conf={"axis": dim, "eps": eps}), [weight, bias])


# Layers that change no value


@row("kSplit", "kDummy", "kBridgeSrc", "kBridgeDst")
def identity(rng, type):
    x = normal(rng, any_shape(rng))
    return Case([x], x)


@row("kFlatten")
def flatten(rng, type):
    x = normal(rng, any_shape(rng))
    dim = pick(rng, None, *range(-x.ndim, x.ndim + 1))
    rows = math.prod(x.shape[: 1 if dim is None else dim])
    return Case([x], x.reshape(rows, -1), fields(flatten_conf={"axis": dim}))


# Joins


@row("kEltwise")
def eltwise(rng, type):
    xs = uniform(rng, (pick(rng, 2, 2, 2, 3, 3, 4, 18), *any_shape(rng)), -2, 2)
    if rng.random() < 0.4:
        return Case(xs, xs.prod(0), fields(eltwise_conf={"operation": "PROD"}))
    coeff = pick(rng, None, [pick(rng, 1, -1, 0, 0.5, 3) for _ in xs])
    return Case(xs, np.tensordot(coeff or np.ones(len(xs)), xs, 1), fields(eltwise_conf={"coeff": coeff}))


@row("kConcate")
def concate(rng, type):
    shape = any_shape(rng)
    dim = pick(rng, 1, *range(len(shape)))
    lengths = [pick(rng, 1, 2, 3, 8, 17) for _ in range(pick(rng, 1, 2, 2, 3))]
    xs = [normal(rng, (*shape[:dim], length, *shape[dim + 1 :])) for length in lengths]
    return Case(xs, np.concatenate(xs, dim), fields(concate_conf={"concate_dim": dim}))


# Classification


def scores_and_labels(rng):
    x = normal(rng, pick(rng, any_shape(rng), (pick(rng, 1, 7, 16, 100), pick(rng, *CHANNELS, 1000))), std=3)
    rows = x.reshape(len(x), -1)
    return x, rows, np.where(rng.random(len(x)) < 0.5, rows.argmax(1), rng.integers(rows.shape[1], size=len(x)))


def probabilities(rows):
    return np.exp(rows) / np.exp(rows).sum(1, keepdims=True)


@row("kSoftmax", "kCudnnSoftmax")
def softmax(rng, type):
    x, rows, _ = scores_and_labels(rng)
    return Case([x], probabilities(rows))


@row("kSoftmaxLoss", "kCudnnSoftmaxLoss")
def softmax_loss(rng, type):
    (x, rows, labels), scale = scores_and_labels(rng), pick(rng, 1, 0.3, 2)
    smoothing, phase = pick(rng, 0, 0.1, 0.4), pick(rng, "train", "train", "test")
    smoothing = smoothing if type == "kSoftmaxLoss" else None
    conf = fields(softmaxloss_conf={"scale": scale, "label_smoothing": smoothing})
    spread = smoothing if smoothing and phase == "train" else 0
    targets = (1 - spread) * np.eye(rows.shape[1])[labels.ravel()] + spread / rows.shape[1]
    loss = np.mean([-target @ np.log(p) for p, target in zip(probabilities(rows), targets)])
    return Case([x, labels], loss * (scale if type == "kSoftmaxLoss" else 1), conf, phase=phase)


@row("kAccuracy")
def accuracy(rng, type):
    x, rows, labels = scores_and_labels(rng)
    topk = min(pick(rng, 1, 2, 5), rows.shape[1])
    right = [label in np.argsort(row, kind="stable")[-topk:] for row, label in zip(rows, labels)]
    return Case([x, labels], np.mean(right), fields(argsort_conf={"topk": topk}))


@row("kArgSort")
def arg_sort(rng, type):
    x, rows, _ = scores_and_labels(rng)
    topk = min(pick(rng, 1, 1, 2, 5), rows.shape[1])
    return Case([x], np.argsort(-rows)[:, :topk], fields(argsort_conf={"topk": topk}))


# Regression


def prediction_and_target(rng):
    """The pair, and each sample's sum of squared errors."""
    a = normal(rng, any_shape(rng))
    t = normal(rng, pick(rng, a.shape, a.shape[::-1], (len(a), a[0].size)))
    return [a, t], [np.sum(error**2) for error in a - t.reshape(a.shape)]


@row("kMSELoss")
def mse_loss(rng, type):
    sources, squares = prediction_and_target(rng)
    return Case(sources, np.mean(squares) / 2)


@row("kEuclideanLoss")
def euclidean_loss(rng, type):
    sources, squares = prediction_and_target(rng)
    return Case(sources, np.mean(squares))


# Shapes that take paths which small random ones do not: long sums that are divided, packing, many tasks.

LARGE_CASES = {
    "inner product, batch 1": lambda rng: inner_product_case(rng, (1, 700), 333),
    "inner product, wide": lambda rng: inner_product_case(rng, (5, 9), 4099),
    "inner product, deep": lambda rng: inner_product_case(rng, (3, 9001), 5),
    "inner product, deep and transposed": lambda rng: inner_product_case(rng, (9, 7, 25, 25), 18, transpose=True),
    "inner product, long batch": lambda rng: inner_product_case(rng, (2500, 70), 75),
    "convolution, many pixels": lambda rng: convolution_case(rng, (9, 3, 30, 27), 10, 5, pad=2),
    "convolution, many channels": lambda rng: convolution_case(rng, (2, 300, 5, 6), 140, 3, pad=1),
    "convolution, long in 1-d": lambda rng: convolution_case(rng, (3, 2, 1500), 33, 7, dilation=3),
    "convolution, 3-d groups": lambda rng: convolution_case(rng, (2, 12, 7, 8, 9), 15, (2, 3, 1), (1, 2, 3), 1, 2, 3),
    "convolution, stride above kernel": lambda rng: convolution_case(rng, (2, 17, 14, 13), 9, (2, 1), stride=4),
    "convolution, pad above kernel": lambda rng: convolution_case(rng, (2, 5, 3, 4), 20, 2, pad=(5, 3)),
    "convolution, all padding": lambda rng: convolution_case(rng, (2, 3, 1, 1), 4, 1, stride=4, pad=1),
    "depthwise": lambda rng: convolution_case(rng, (5, 70, 20, 19), 70, 3, stride=2, pad=1, group=70),
    "depthwise, dilated": lambda rng: convolution_case(rng, (2, 9, 12, 11), 9, (9, 3), pad=4, dilation=2, group=9),
    "depthwise, multiplied": lambda rng: convolution_case(rng, (2, 10, 8, 8), 30, 3, pad=1, group=10),
}


def draw_large(name):
    return LARGE_CASES[name](np.random.default_rng(0))


# The other files of rows. They import this one, so they come last.
for family in ("input", "sequence", "elementwise", "spatial"):
    importlib.import_module(f"tests.support.{family}_cases")
