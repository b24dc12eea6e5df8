"""Exports the layers that slide a window, and those that normalise."""

import math
from typing import Any

import numpy as np

from netconf.interop.caffe.blobs import Source
from netconf.interop.caffe.exporters.steps import Step, exports, reshaped, same_settings
from netconf.interop.caffe.weights import sources_of
from netconf.interop.caffe.weights_matching import SCALE_SUFFIX
from netconf.interop.inference import Inexpressible
from netconf.layers.windows import count_windows

_POOLS = {"MAX": "MAX", "AVG": "AVE", "STOCHASTIC": "STOCHASTIC"}


def _expect_images(layer: Any) -> None:
    if layer.x.rank != 4:
        raise Inexpressible(f"{layer.type} on the shape {layer.x.shape}, only on (N, C, H, W)")


@exports("kConvolution", "kCConvolution", "kCudnnConv", "kDeconvolution", "kIm2col")
def _convolution(layer: Any) -> list[Step]:
    conf, (kernel, stride, pad, dilation) = layer.conf, layer.window
    settings = {field: getattr(conf, field) for field in ("group", "bias_term", "axis") if conf.has(field)}
    window = {"kernel_size": (kernel, 0), "stride": (stride, 1), "pad": (pad, 0), "dilation": (dilation, 1)}
    for field, (sizes, usual) in window.items():
        if set(sizes) != {usual}:
            settings[field] = sizes[:1] if len(set(sizes)) == 1 else sizes
    if layer.params:
        settings["num_output"] = conf.num_filters
    kind = {"kDeconvolution": "Deconvolution", "kIm2col": "Im2col"}.get(layer.type, "Convolution")
    return [Step(kind, {"convolution_param": settings}, sources_of(layer))]


@exports("kPooling", "kCPooling", "kCudnnPool")
def _pooling(layer: Any) -> list[Step]:
    conf, (kernel, stride, pad, _) = layer.conf, layer.window
    _expect_images(layer)
    if conf.pool not in _POOLS:
        raise Inexpressible(f"{conf.pool} pooling")
    if conf.global_pool:
        return [Step("Pooling", {"pooling_param": {"pool": _POOLS[conf.pool], "global_pooling": True}})]
    if any(pad) and (conf.pool == "STOCHASTIC" or (conf.pool == "AVG" and not layer.counts_padding)):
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


@exports("kSPP")
def _pyramid_pooling(layer: Any) -> list[Step]:
    _expect_images(layer)
    return [Step("SPP", {"spp_param": {"pyramid_height": layer.conf.pyramid_height, "pool": _POOLS[layer.conf.pool]}})]


@exports("kLRN", "kCudnnLRN")
def _local_response(layer: Any) -> list[Step]:
    _expect_images(layer)
    if layer.conf.norm_region == "WITHIN_CHANNEL" and layer.conf.knorm != 1:
        raise Inexpressible("a knorm other than 1 within a channel")
    return [Step("LRN", same_settings(layer, "lrn_param", {"knorm": "k"}))]


@exports("kBatchNorm", "kBM", "kCudnnBM")
def _batch_norm(layer: Any) -> list[Step]:
    blobs = [source._replace(shape=(math.prod(source.shape),)) for source in sources_of(layer)]
    affine, statistics = blobs[: len(layer.affine)], blobs[len(layer.affine) :]
    if not layer.conf.running_sums:
        statistics.append(Source((1,), lambda: np.ones(1)))
    settings = {"batch_norm_param": {"use_global_stats": not layer.mixes_samples, "eps": layer.conf.eps}}
    scale = Step("Scale", {"scale_param": {"bias_term": True}}, affine, suffix=SCALE_SUFFIX)
    return [Step("BatchNorm", settings, statistics), *[scale] * bool(affine)]


@exports("kMVN")
def _mvn(layer: Any) -> list[Step]:
    if layer.x.rank > 4:
        raise Inexpressible("kMVN on more than four axes")
    settings = {field: getattr(layer.conf, field) for field in ("normalize_variance", "across_channels", "eps")}
    return [Step("MVN", {"mvn_param": settings}), *[reshaped(layer.y.shape)] * (layer.y.rank != 4)]
