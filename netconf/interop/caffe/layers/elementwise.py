"""Caffe's layers that work element by element."""

from netconf.config.section import Section
from netconf.interop.caffe.fillers import filler
from netconf.interop.caffe.registry import Fields, translates
from netconf.interop.caffe.settings import written

_WITHOUT_SETTINGS = {"AbsVal": "kAbs", "Axpy": "kAxpy", "BNLL": "kSoftplus", "Sigmoid": "kSigmoid", "TanH": "kTanh"}


def _param(settings: Section, field: str) -> Fields:
    """Without a filler, the native layer starts the parameter as Caffe does."""
    return {"init": filler(getattr(settings, field))} if settings.has(field) else {}


@translates(*_WITHOUT_SETTINGS)
def without_settings(layer: Section) -> Fields:
    return {"type": _WITHOUT_SETTINGS[layer.type]}


@translates("ReLU")
def relu(layer: Section) -> Fields:
    return {"type": "kReLU", "relu_conf": written(layer.relu_param, "negative_slope") or None}


@translates("ReLU6")
def relu6(layer: Section) -> Fields:
    for settings in (layer.relu6_param, layer.relu_param):
        if settings.negative_slope:
            raise settings.error("not supported in a ReLU6 layer; expected 0", "negative_slope")
    return {"type": "kClip", "clip_conf": {"min": 0, "max": 6}}


@translates("PReLU")
def prelu(layer: Section) -> Fields:
    settings = layer.prelu_param
    conf = {"channel_shared": True, "scalar_slope": True} if settings.channel_shared else None
    return {"type": "kPReLU", "prelu_conf": conf, "param": [_param(settings, "filler")]}


@translates("Clip")
def clip(layer: Section) -> Fields:
    return {"type": "kClip", "clip_conf": {"min": layer.clip_param.min, "max": layer.clip_param.max}}


@translates("ELU")
def elu(layer: Section) -> Fields:
    return {"type": "kELU", "elu_conf": written(layer.elu_param, "alpha") or None}


@translates("Exp", "Log")
def exp_or_log(layer: Section) -> Fields:
    name = layer.type.lower()
    settings = getattr(layer, f"{name}_param")
    base = {} if settings.base == -1 else {"base": settings.base}
    return {"type": f"k{layer.type}", f"{name}_conf": base | written(settings, "scale", "shift") or None}


@translates("Power")
def power(layer: Section) -> Fields:
    return {"type": "kPower", "power_conf": written(layer.power_param, "power", "scale", "shift") or None}


@translates("Swish")
def swish(layer: Section) -> Fields:
    return {"type": "kSiLU", "silu_conf": written(layer.swish_param, "beta") or None}


@translates("Threshold")
def threshold(layer: Section) -> Fields:
    return {"type": "kThreshold", "threshold_conf": written(layer.threshold_param, "threshold") or None}


@translates("Dropout")
def dropout(layer: Section) -> Fields:
    return {"type": "kDropout", "dropout_conf": written(layer.dropout_param, "dropout_ratio") or None}


@translates("Scale")
def scale(layer: Section) -> Fields:
    settings = layer.scale_param
    fillers = ["filler"] * (len(layer.bottom) == 1) + ["bias_filler"] * settings.bias_term
    conf = written(settings, "axis", "num_axes", "bias_term")
    return {"type": "kScale", "scale_conf": conf or None, "param": [_param(settings, field) for field in fillers]}


@translates("Bias")
def bias(layer: Section) -> Fields:
    settings = layer.bias_param
    params = [_param(settings, "filler")] if len(layer.bottom) == 1 else []
    return {"type": "kBias", "bias_conf": written(settings, "axis", "num_axes") or None, "param": params}


@translates("Eltwise")
def eltwise(layer: Section) -> Fields:
    settings = layer.eltwise_param
    conf = {"operation": "MAX"} if settings.operation == "MAX" else written(settings, "operation", "coeff")
    return {"type": "kEltwise", "eltwise_conf": conf or None}
