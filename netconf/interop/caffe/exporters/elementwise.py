"""Exports the layers that work element by element."""

import math
from typing import Any

from netconf.interop.caffe.exporters.steps import BEFORE_PREVIOUS, PREVIOUS, Step, exports
from netconf.interop.caffe.weights import sources_of
from netconf.interop.inference import Inexpressible
from netconf.layers.activations import ScaledTanh


def _line(scale: float = 1, shift: float = 0) -> Step:
    return Step("Power", {"power_param": {"scale": scale, "shift": shift}})


def _at_least(bound: float) -> list[Step]:
    """Shifting by the bound and back around a ReLU would round away the values that are much smaller."""
    larger = Step("Eltwise", {"eltwise_param": {"operation": "MAX"}}, reads=[BEFORE_PREVIOUS, PREVIOUS])
    return [_line(0, bound), larger] if bound else [Step("ReLU")]


@exports("kClip")
def _clip(layer: Any) -> list[Step]:
    floor = _at_least(layer.low) if math.isfinite(layer.low) else []
    ceiling = [_line(-1), *_at_least(-layer.high), _line(-1)] if math.isfinite(layer.high) else []
    return floor + ceiling or [Step("Split")]


@exports("kReLU", "kLeakyReLU")
def _relu(layer: Any) -> list[Step]:
    return [Step("ReLU", {"relu_param": {"negative_slope": layer.slope}} if layer.slope else None)]


@exports("kPReLU")
def _prelu(layer: Any) -> list[Step]:
    (slopes,) = sources_of(layer)
    if layer.conf.channel_shared:
        return [Step("PReLU", {"prelu_param": {"channel_shared": True}}, [slopes._replace(shape=())])]
    if layer.conf.format != "NCHW" and layer.x.rank != 2:
        raise Inexpressible("kPReLU with the channels last")
    return [Step("PReLU", blobs=[slopes])]


@exports("kSTanh")
def _scaled_tanh(layer: Any) -> list[Step]:
    return [_line(ScaledTanh.steepness), Step("TanH"), _line(ScaledTanh.height)]


@exports("kActivation", "kCudnnActivation")
def _activation(layer: Any) -> list[Step]:
    kind = {"RELU": "ReLU", "SIGMOID": "Sigmoid", "TANH": "TanH"}.get(layer.conf.type)
    return [Step(kind)] if kind else _scaled_tanh(layer)


@exports("kSiLU")
def _silu(layer: Any) -> list[Step]:
    product = Step("Eltwise", {"eltwise_param": {"operation": "PROD"}}, reads=[0, PREVIOUS])
    return [*[_line(layer.conf.beta)] * (layer.conf.beta != 1), Step("Sigmoid"), product]


@exports("kAxpy")
def _axpy(layer: Any) -> list[Step]:
    scale = Step("Scale", {"scale_param": {"axis": 0}}, reads=[1, PREVIOUS])
    return [Step("Flatten", reads=[0]), scale, Step("Eltwise", reads=[PREVIOUS, 2])]


@exports("kDropout")
def _dropout(layer: Any) -> list[Step]:
    settings = {"dropout_param": {"dropout_ratio": layer.conf.dropout_ratio}}
    return [Step("Dropout", settings | {"phase": "TRAIN"} if layer.active else settings)]
