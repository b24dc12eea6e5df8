"""Exports the layers that join, cut, rearrange, look up, reduce or fill."""

import math
from typing import Any

from netconf.interop.caffe.exporters.steps import Step, exports, reshaped, same_settings
from netconf.interop.caffe.weights import sources_of
from netconf.interop.inference import Inexpressible

_REDUCTIONS = {"ABSOLUTE_SUM": "ASUM", "SQUARED_SUM": "SUMSQ"}


@exports("kConcate")
def _concat(layer: Any) -> list[Step]:
    return [Step("Concat", {"concat_param": {"axis": layer.conf.concate_dim}})]


@exports("kSlice")
def _slice(layer: Any) -> list[Step]:
    return [Step("Slice", {"slice_param": {"axis": layer.conf.slice_dim, "slice_point": layer.conf.slice_point}})]


@exports("kFlatten")
def _flatten(layer: Any) -> list[Step]:
    if layer.conf.has("end_axis") or (layer.conf.axis == 1 and layer.x.rank > 1):
        return [Step("Flatten", same_settings(layer, "flatten_param", {}))]
    return [reshaped(layer.y.shape)]


@exports("kReshape")
def _reshape(layer: Any) -> list[Step]:
    settings = {"shape": {"dim": layer.conf.shape}, "axis": layer.conf.axis, "num_axes": layer.conf.num_axes}
    return [Step("Reshape", {"reshape_param": settings})]


@exports("kReduction")
def _reduction(layer: Any) -> list[Step]:
    conf = layer.conf
    settings = {"operation": _REDUCTIONS.get(conf.operation, conf.operation), "axis": conf.axis, "coeff": conf.coeff}
    return [Step("Reduction", {"reduction_param": settings})]


@exports("kSoftmax", "kCudnnSoftmax", "kSoftmaxLoss", "kCudnnSoftmaxLoss", "kInfogainLoss")
def _softmax(layer: Any) -> list[Step]:
    softmax = Step("Softmax", {"softmax_param": {"axis": layer.dim}} if layer.dim != 1 else None)
    if layer.has_axis or layer.x.rank == 2:
        return [softmax]
    return [reshaped((-1, math.prod(layer.x.shape[1:]))), softmax]


@exports("kEmbedding")
def _embedding(layer: Any) -> list[Step]:
    settings = {"input_dim": layer.vocabulary, "num_output": layer.conf.feature_dim, "bias_term": layer.conf.bias_term}
    embed = Step("Embed", {"embed_param": settings}, sources_of(layer))
    return [embed] if layer.y.rank == layer.x.rank + 1 else [embed, reshaped(layer.y.shape)]


@exports("kParameter")
def _parameter(layer: Any) -> list[Step]:
    return [Step("Parameter", {"parameter_param": {"shape": {"dim": layer.y.shape}}}, sources_of(layer))]


@exports("kFill")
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
