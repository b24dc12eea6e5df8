"""Caffe's layers that slide a window, and its inner product."""

from netconf.config.section import Section
from netconf.interop.caffe.fillers import filler
from netconf.interop.caffe.registry import Fields, translates
from netconf.interop.caffe.settings import per_axis, positive, written

_POOLS = {"MAX": "MAX", "AVE": "AVG", "STOCHASTIC": "STOCHASTIC"}


def _window(conf: Section) -> Fields:
    if not (kernel := per_axis(conf, "kernel_size", "kernel")):
        raise conf.error("expected kernel_size, or kernel_h and kernel_w; found neither")
    return {"kernel": kernel, "stride": per_axis(conf, "stride") or None, "pad": per_axis(conf, "pad") or None}


def _patches(conf: Section) -> Fields:
    return _window(conf) | written(conf, "dilation", "axis")


def _weight_and_bias(conf: Section) -> list[Fields]:
    fillers = [conf.weight_filler, conf.bias_filler] if conf.bias_term else [conf.weight_filler]
    return [{"init": filler(each)} for each in fillers]


@translates("Convolution", "Deconvolution", "DepthwiseConvolution", "ConvolutionDepthwise")
def convolution(layer: Section) -> Fields:
    conf = layer.convolution_param
    filters = positive(conf, "num_output")
    # DepthwiseConvolution is only a faster Convolution, but ConvolutionDepthwise needs no `group`.
    group = filters if layer.type == "ConvolutionDepthwise" else None
    weight = {"num_filters": filters, "group": group, "flat_weight": False} | written(conf, "group", "bias_term")
    return {
        "type": "kDeconvolution" if layer.type == "Deconvolution" else "kConvolution",
        "convolution_conf": weight | _patches(conf),
        "param": _weight_and_bias(conf),
    }


@translates("Im2col")
def im2col(layer: Section) -> Fields:
    return {"type": "kIm2col", "convolution_conf": _patches(layer.convolution_param)}


@translates("InnerProduct")
def inner_product(layer: Section) -> Fields:
    conf = layer.inner_product_param
    options = written(conf, "bias_term", "transpose", "axis")
    return {
        "type": "kInnerProduct",
        "innerproduct_conf": {"num_output": positive(conf, "num_output")} | options,
        "param": _weight_and_bias(conf),
    }


@translates("Pooling")
def pooling(layer: Section) -> Fields:
    conf = layer.pooling_param
    window = _whole_plane(conf) if conf.global_pooling else _pooling_window(conf)
    return {"type": "kPooling", "pooling_conf": {"pool": _POOLS[conf.pool]} | window}


def _whole_plane(conf: Section) -> Fields:
    if per_axis(conf, "kernel_size", "kernel") or any(per_axis(conf, "pad")):
        raise conf.error("expected no kernel or padding, as the window is the whole plane", "global_pooling")
    return {"global_pool": True}


def _pooling_window(conf: Section) -> Fields:
    window = _window(conf)
    kernel, pad = window["kernel"], window["pad"] or [0]
    if any(pad) and (pad[0] >= kernel[0] or pad[-1] >= kernel[-1]):
        raise conf.error(f"expected less padding than the kernel {kernel}, found {pad}", "pad")
    rounds_up = conf.ceil_mode and conf.round_mode == "CEIL"
    return window | {"stride": window["stride"] or [1], "convention": "CEIL_INSIDE" if rounds_up else "VALID"}


@translates("SPP")
def pyramid_pooling(layer: Section) -> Fields:
    conf = layer.spp_param
    return {"type": "kSPP", "spp_conf": {"pyramid_height": positive(conf, "pyramid_height"), "pool": _POOLS[conf.pool]}}
