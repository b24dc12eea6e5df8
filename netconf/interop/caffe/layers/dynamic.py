"""The layers whose shapes depend on the data."""

from netconf.config.section import Section
from netconf.interop.caffe.registry import Fields, translates


@translates("Filter")
def filter_(layer: Section) -> Fields:
    return {"type": "kFilter"}


@translates("Python")
def python(layer: Section) -> Fields:
    conf = layer.python_param
    return {
        "type": "kPython",
        "python_conf": {"module": conf.module, "class_name": conf.layer, "param_str": conf.param_str or None},
    }


@translates("DetectionOutput")
def detection_output(layer: Section) -> Fields:
    conf, nms = layer.detection_output_param, layer.detection_output_param.nms_param
    if conf.save_output_param.output_directory:
        raise conf.error("writing detections to files is not supported; remove it", "save_output_param")
    settings = {
        "num_classes": conf.num_classes,
        "share_location": conf.share_location,
        "background": conf.background_label_id,
        "code": conf.code_type,
        "variance_encoded": conf.variance_encoded_in_target,
        "min_score": conf.confidence_threshold if conf.has("confidence_threshold") else None,
        "max_overlap": nms.nms_threshold,
        "overlap_decay": nms.eta,
        "candidates": nms.top_k if nms.has("top_k") else -1,
        "keep": conf.keep_top_k,
    }
    return {"type": "kDetectionOutput", "detection_conf": settings}
