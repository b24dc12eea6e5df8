"""What each native layer is in Caffe 1.0: one layer, or a short chain of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netconf.config.schema import message_class
from netconf.interop.caffe.registry import Fields
from netconf.interop.caffe.weights import Source, sources_of
from netconf.interop.caffe.weights_matching import SCALE_SUFFIX
from netconf.layers.activations import ScaledTanh
from netconf.layers.windows import count_windows

PREVIOUS = -1


class Step(NamedTuple):
    """One Caffe layer. Unless it says otherwise, the first of a chain reads the sources, and the others follow on."""

    type: str
    settings: Fields | None = None  # fields of LayerParameter
    blobs: Sequence[Source] = ()
    reads: Sequence[int] | None = None  # positions among the native layer's sources, or PREVIOUS
    suffix: str | None = None  # for its name, if not the type
    has_offcut: bool = False  # a further top, which nothing needs


class Inexpressible(Exception):
    """Says what Caffe lacks."""


_POOLS = {"MAX": "MAX", "AVG": "AVE", "STOCHASTIC": "STOCHASTIC"}
_REDUCTIONS = {"ABSOLUTE_SUM": "ASUM", "SQUARED_SUM": "SUMSQ"}

# Layers that differ only in names: Caffe's type, its message of settings, and the settings that it calls otherwise.
_ALIKE: dict[str, tuple[str, str, dict[str, str]]] = {
    "kAbs": ("AbsVal", "", {}),
    "kArgMax": ("ArgMax", "argmax_param", {"topk": "top_k", "values": "out_max_val"}),
    "kBatchReindex": ("BatchReindex", "", {}),
    "kBias": ("Bias", "bias_param", {}),
    "kBridgeDst": ("Split", "", {}),
    "kBridgeSrc": ("Split", "", {}),
    "kCrop": ("Crop", "crop_param", {}),
    "kCudnnLRN": ("LRN", "lrn_param", {"knorm": "k"}),
    "kELU": ("ELU", "elu_param", {}),
    "kEltwise": ("Eltwise", "eltwise_param", {}),
    "kExp": ("Exp", "exp_param", {}),
    "kFilter": ("Filter", "", {}),
    "kInnerProduct": ("InnerProduct", "inner_product_param", {}),
    "kLRN": ("LRN", "lrn_param", {"knorm": "k"}),
    "kLSTM": ("LSTM", "recurrent_param", {}),
    "kLSTMUnit": ("LSTMUnit", "", {}),
    "kLog": ("Log", "log_param", {}),
    "kPower": ("Power", "power_param", {}),
    "kPython": ("Python", "python_param", {"class_name": "layer"}),
    "kRNN": ("RNN", "recurrent_param", {}),
    "kScale": ("Scale", "scale_param", {}),
    "kSigmoid": ("Sigmoid", "", {}),
    "kSoftplus": ("BNLL", "", {}),
    "kTanh": ("TanH", "", {}),
    "kThreshold": ("Threshold", "threshold_param", {}),
    "kTile": ("Tile", "tile_param", {}),
}
_Exporter = Callable[[Any], list[Step]]
_exporters: dict[str, _Exporter] = {}


def steps_of(layer: Any) -> list[Step]:
    if layer.type in _exporters:
        return _exporters[layer.type](layer)
    if layer.type not in _ALIKE:
        raise Inexpressible(f"a {layer.type} layer")
    kind, message, renamed = _ALIKE[layer.type]
    if kind == "LRN":
        _expect_images(layer)
        if layer.conf.norm_region == "WITHIN_CHANNEL" and layer.conf.knorm != 1:
            raise Inexpressible("a knorm other than 1 within a channel")
    return [Step(kind, _settings(layer, message, renamed) if message else None, sources_of(layer))]


def _exports(*types: str) -> Callable[[_Exporter], _Exporter]:
    def enter(exporter: _Exporter) -> _Exporter:
        _exporters.update(dict.fromkeys(types, exporter))
        return exporter

    return enter


def _settings(layer: Any, message: str, renamed: dict[str, str]) -> Fields:
    known = message_class("caffe.LayerParameter").DESCRIPTOR.fields_by_name[message].message_type.fields_by_name
    settings = {renamed.get(field, field): getattr(layer.conf, field) for field in layer.conf.written()}
    if unknown := [field for field in settings if field not in known]:
        raise Inexpressible(f"{layer.type} with {' or '.join(unknown)}")
    return {message: settings}


def _expect_images(layer: Any) -> None:
    if layer.x.rank != 4:
        raise Inexpressible(f"{layer.type} on the shape {layer.x.shape}, only on (N, C, H, W)")


def _line(scale: float = 1, shift: float = 0) -> Step:
    return Step("Power", {"power_param": {"scale": scale, "shift": shift}})


def _reshaped(shape: Sequence[int]) -> Step:
    return Step("Reshape", {"reshape_param": {"shape": {"dim": [-1, *shape[1:]] if shape else []}}})


def _flattened(layer: Any) -> list[Step]:
    return [] if layer.x.rank == 2 else [_reshaped((-1, math.prod(layer.x.shape[1:])))]


@_exports("kConvolution", "kCConvolution", "kCudnnConv", "kDeconvolution", "kIm2col")
def _convolution(layer: Any) -> list[Step]:
    conf, (kernel, stride, pad, dilation) = layer.conf, layer.window
    settings = {field: getattr(conf, field) for field in ("group", "bias_term", "axis") if conf.has(field)}
    window = {"kernel_size": (kernel, 0), "stride": (stride, 1), "pad": (pad, 0), "dilation": (dilation, 1)}
    settings |= {
        k: each[:1] if len(set(each)) == 1 else each for k, (each, usual) in window.items() if {usual} != {*each}
    }
    if layer.params:
        settings["num_output"] = conf.num_filters
    kind = {"kDeconvolution": "Deconvolution", "kIm2col": "Im2col"}.get(layer.type, "Convolution")
    return [Step(kind, {"convolution_param": settings}, sources_of(layer))]


@_exports("kPooling", "kCPooling", "kCudnnPool")
def _pooling(layer: Any) -> list[Step]:
    conf, (kernel, stride, pad, _) = layer.conf, layer.window
    _expect_images(layer)
    if conf.pool not in _POOLS:
        raise Inexpressible(f"{conf.pool} pooling")
    if conf.global_pool:
        return [Step("Pooling", {"pooling_param": {"pool": _POOLS[conf.pool], "global_pooling": True}})]
    counts_padding = conf.count_include_pad if conf.has("count_include_pad") else layer.type != "kCudnnPool"
    if any(pad) and (conf.pool == "STOCHASTIC" or (conf.pool == "AVG" and not counts_padding)):
        raise Inexpressible(f"{conf.pool} pooling that leaves its padding out")
    if any(p >= k for p, k in zip(pad, kernel)):
        raise Inexpressible("pooling with padding as wide as the kernel")
    settings = {"pool": _POOLS[conf.pool]}
    for field, (height, width) in {"kernel_size": kernel, "stride": stride, "pad": pad}.items():
        stem = field.removesuffix("_size")
        settings |= {field: height} if height == width else {f"{stem}_h": height, f"{stem}_w": width}
    return [Step("Pooling", {"pooling_param": settings}), *_surplus_windows_cut(layer)]


def _surplus_windows_cut(layer: Any) -> list[Step]:
    """Caffe rounds the number of windows up."""
    steps = []
    for dim, count in enumerate(count_windows(layer, layer.window, "CEIL_INSIDE"), 2):
        if (wanted := layer.y.shape[dim]) > count or (wanted < count and layer.outputs[1:]):
            raise Inexpressible(f"pooling with {wanted} windows along axis {dim}, where it has {count}")
        if wanted < count:
            steps.append(Step("Slice", {"slice_param": {"axis": dim, "slice_point": [wanted]}}, has_offcut=True))
    return steps


@_exports("kSPP")
def _pyramid_pooling(layer: Any) -> list[Step]:
    _expect_images(layer)
    return [Step("SPP", {"spp_param": {"pyramid_height": layer.conf.pyramid_height, "pool": _POOLS[layer.conf.pool]}})]


@_exports("kBatchNorm", "kBM", "kCudnnBM")
def _batch_norm(layer: Any) -> list[Step]:
    blobs = [source._replace(shape=(math.prod(source.shape),)) for source in sources_of(layer)]
    affine, statistics = blobs[: len(layer.affine)], blobs[len(layer.affine) :]
    if not layer.conf.running_sums:
        statistics.append(Source((1,), lambda: np.ones(1)))
    settings = {"batch_norm_param": {"use_global_stats": not layer.mixes_samples, "eps": layer.conf.eps}}
    scale = Step("Scale", {"scale_param": {"bias_term": True}}, affine, suffix=SCALE_SUFFIX)
    return [Step("BatchNorm", settings, statistics), *[scale] * bool(affine)]


@_exports("kMVN")
def _mvn(layer: Any) -> list[Step]:
    if layer.x.rank > 4:
        raise Inexpressible("kMVN on more than four axes")
    settings = {field: getattr(layer.conf, field) for field in ("normalize_variance", "across_channels", "eps")}
    return [Step("MVN", {"mvn_param": settings}), *[_reshaped(layer.y.shape)] * (layer.y.rank != 4)]


@_exports("kReLU", "kLeakyReLU")
def _relu(layer: Any) -> list[Step]:
    return [Step("ReLU", {"relu_param": {"negative_slope": layer.slope}} if layer.slope else None)]


@_exports("kPReLU")
def _prelu(layer: Any) -> list[Step]:
    (slopes,) = sources_of(layer)
    if layer.conf.channel_shared:
        return [Step("PReLU", {"prelu_param": {"channel_shared": True}}, [slopes._replace(shape=())])]
    if layer.conf.format != "NCHW" and layer.x.rank != 2:
        raise Inexpressible("kPReLU with the channels last")
    return [Step("PReLU", blobs=[slopes])]


@_exports("kSTanh")
def _scaled_tanh(layer: Any) -> list[Step]:
    return [_line(ScaledTanh.steepness), Step("TanH"), _line(ScaledTanh.height)]


@_exports("kActivation", "kCudnnActivation")
def _activation(layer: Any) -> list[Step]:
    kind = {"RELU": "ReLU", "SIGMOID": "Sigmoid", "TANH": "TanH"}.get(layer.conf.type)
    return [Step(kind)] if kind else _scaled_tanh(layer)


@_exports("kSiLU")
def _silu(layer: Any) -> list[Step]:
    product = Step("Eltwise", {"eltwise_param": {"operation": "PROD"}}, reads=[0, PREVIOUS])
    return [*[_line(layer.conf.beta)] * (layer.conf.beta != 1), Step("Sigmoid"), product]


@_exports("kClip")
def _clip(layer: Any) -> list[Step]:
    low, high = layer.conf.min, layer.conf.max
    floor = [_line(1, -low), Step("ReLU"), _line(1, low)] if low else [Step("ReLU")]
    ceiling = [_line(-1, high), Step("ReLU"), _line(-1, high)]
    return floor * layer.conf.has("min") + ceiling * layer.conf.has("max") or [Step("Split")]


@_exports("kAxpy")
def _axpy(layer: Any) -> list[Step]:
    scale = Step("Scale", {"scale_param": {"axis": 0}}, reads=[1, PREVIOUS])
    return [Step("Flatten", reads=[0]), scale, Step("Eltwise", reads=[PREVIOUS, 2])]


@_exports("kDropout")
def _dropout(layer: Any) -> list[Step]:
    settings = {"dropout_param": {"dropout_ratio": layer.conf.dropout_ratio}}
    return [Step("Dropout", settings | {"phase": "TRAIN"} if layer.active else settings)]


@_exports("kSoftmax", "kCudnnSoftmax", "kSoftmaxLoss", "kCudnnSoftmaxLoss", "kInfogainLoss")
def _softmax(layer: Any) -> list[Step]:
    softmax = Step("Softmax", {"softmax_param": {"axis": layer.dim}} if layer.dim != 1 else None)
    return [softmax] if layer.has_axis else [*_flattened(layer), softmax]


@_exports("kSigmoidLoss")
def _sigmoid_of_scores(layer: Any) -> list[Step]:
    return [Step("Sigmoid")]


@_exports("kConcate")
def _concat(layer: Any) -> list[Step]:
    return [Step("Concat", {"concat_param": {"axis": layer.conf.concate_dim}})]


@_exports("kSlice")
def _slice(layer: Any) -> list[Step]:
    return [Step("Slice", {"slice_param": {"axis": layer.conf.slice_dim, "slice_point": layer.conf.slice_point}})]


@_exports("kSplit")
def _split(layer: Any) -> list[Step]:
    return [Step("Split")]


@_exports("kFlatten")
def _flatten(layer: Any) -> list[Step]:
    if layer.conf.has("end_axis") or (layer.conf.axis == 1 and layer.x.rank > 1):
        return [Step("Flatten", _settings(layer, "flatten_param", {}))]
    return [_reshaped(layer.y.shape)]


@_exports("kReshape")
def _reshape(layer: Any) -> list[Step]:
    conf = layer.conf
    return [
        Step("Reshape", {"reshape_param": {"shape": {"dim": conf.shape}, "axis": conf.axis, "num_axes": conf.num_axes}})
    ]


@_exports("kReduction")
def _reduction(layer: Any) -> list[Step]:
    conf = layer.conf
    settings = {"operation": _REDUCTIONS.get(conf.operation, conf.operation), "axis": conf.axis, "coeff": conf.coeff}
    return [Step("Reduction", {"reduction_param": settings})]


@_exports("kEmbedding")
def _embedding(layer: Any) -> list[Step]:
    settings = {"input_dim": layer.vocabulary, "num_output": layer.conf.feature_dim, "bias_term": layer.conf.bias_term}
    embed = Step("Embed", {"embed_param": settings}, sources_of(layer))
    return [embed] if layer.y.rank == layer.x.rank + 1 else [embed, _reshaped(layer.y.shape)]


@_exports("kParameter")
def _parameter(layer: Any) -> list[Step]:
    return [Step("Parameter", {"parameter_param": {"shape": {"dim": layer.y.shape}}}, sources_of(layer))]


@_exports("kFill")
def _fill(layer: Any) -> list[Step]:
    conf = layer.conf
    if conf.std and conf.range:
        raise Inexpressible("kFill with both std and range")
    filler = {"type": "constant", "value": conf.value}
    if conf.std:
        filler = {"type": "gaussian", "mean": conf.value, "std": conf.std}
    if conf.range:
        filler = {"type": "uniform", "min": conf.value, "max": conf.value + conf.range}
    return [Step("DummyData", {"dummy_data_param": {"shape": [{"dim": layer.y.shape}], "data_filler": [filler]}})]
