"""The forks' layers that resize planes or deal in boxes: Interp, ROIPooling and PriorBox."""

from netconf.config.section import Section
from netconf.interop.caffe.registry import Fields, translates
from netconf.interop.caffe.settings import per_axis, positive, written


@translates("Interp")
def interp(layer: Section) -> Fields:
    conf = layer.interp_param
    for field in ("pad_beg", "pad_end"):
        if (pad := getattr(conf, field)) > 0:
            raise conf.error(f"expected 0, or a negative number that crops, found {pad}", field)
    crop = {"crop_begin": -conf.pad_beg or None, "crop_end": -conf.pad_end or None}
    return {"type": "kInterp", "interp_conf": ({} if layer.bottom[1:] else _new_size(conf)) | crop}


def _new_size(conf: Section) -> Fields:
    """One factor wins over a height and a width, which win over two factors."""
    factors = {name: positive(conf, f"{name}_factor") for name in ("zoom", "shrink") if conf.has(f"{name}_factor")}
    if len(factors) != 1 and conf.has("height") and conf.has("width"):
        return {"size": [positive(conf, "height"), positive(conf, "width")]}
    if not factors:
        raise conf.error("expected zoom_factor, shrink_factor, or height and width; found none")
    return factors


@translates("ROIPooling")
def roi_pooling(layer: Section) -> Fields:
    conf = layer.roi_pooling_param
    bins = {field: positive(conf, field) for field in ("pooled_h", "pooled_w")}
    return {"type": "kROIPooling", "roipooling_conf": bins | written(conf, "spatial_scale")}


@translates("PriorBox")
def prior_box(layer: Section) -> Fields:
    conf = layer.prior_box_param
    # SSD drops the fractions of the sizes.
    sizes = {field: [size // 1 for size in getattr(conf, field)] or None for field in ("min_size", "max_size")}
    same = written(conf, "aspect_ratio", "flip", "clip", "variance", "offset")
    grid = {"image_size": per_axis(conf, "img_size", "img") or None, "step": per_axis(conf, "step") or None}
    return {"type": "kPriorBox", "priorbox_conf": sizes | same | grid}
