"""Caffe's normalising layers, and those of SSD and PSPNet."""

from netconf.config.section import Section
from netconf.interop.caffe.fillers import filler
from netconf.interop.caffe.registry import Fields, translates
from netconf.interop.caffe.settings import written


def _share_of_new(conf: Section, field: str) -> float:
    """Caffe states the share of the old statistics, as a float32."""
    if not 0 <= (kept := getattr(conf, field)) <= 1:
        raise conf.error(f"expected 0 to 1, found {kept:g}", field)
    return round(1 - kept, 7)


@translates("BatchNorm")
def batch_norm(layer: Section) -> Fields:
    conf = layer.batch_norm_param
    settings = {
        "affine": False,
        "running_sums": True,
        "momentum": _share_of_new(conf, "moving_average_fraction"),
        **written(conf, "eps", use_running_stats="use_global_stats"),
    }
    return {"type": "kBatchNorm", "batchnorm_conf": settings, "param": [{}, {}, {}]}


@translates("BN")
def pspnet_batch_norm(layer: Section) -> Fields:
    conf = layer.bn_param
    settings = {"momentum": _share_of_new(conf, "momentum")} | written(conf, "eps")
    variance = {} if conf.frozen else {"init": {"type": "kConstant", "value": 0}}
    return {
        "type": "kBatchNorm",
        "frozen": conf.frozen or None,
        "batchnorm_conf": settings | {"unbiased": False, "param_axes": 4},
        "param": [{"init": filler(conf.slope_filler)}, {"init": filler(conf.bias_filler)}, {}, variance],
    }


@translates("LRN")
def lrn(layer: Section) -> Fields:
    conf = layer.lrn_param
    settings = written(conf, "local_size", "alpha", "beta", "norm_region")
    knorm = written(conf, knorm="k") if conf.norm_region == "ACROSS_CHANNELS" else {}  # within a channel, Caffe adds 1
    return {"type": "kLRN", "lrn_conf": settings | knorm}


@translates("MVN")
def mvn(layer: Section) -> Fields:
    settings = written(layer.mvn_param, "normalize_variance", "across_channels", "eps")
    return {"type": "kMVN", "mvn_conf": settings | {"min_axes": 4}}


@translates("Normalize")
def normalize(layer: Section) -> Fields:
    conf = layer.norm_param
    settings = {"across_spatial": conf.across_spatial, "channel_shared": conf.channel_shared}
    return {
        "type": "kNormalize",
        "normalize_conf": settings | written(conf, "eps"),
        "param": [{"init": filler(conf.scale_filler)} if conf.has("scale_filler") else {}],
    }
