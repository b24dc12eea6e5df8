"""The layers whose shapes depend on the data."""

from netconf.config.section import Section
from netconf.interop.caffe.registry import Fields, translates
from netconf.interop.caffe.settings import needed, note_no_effect, positive, written


@translates("Filter")
def filter_(layer: Section) -> Fields:
    return {"type": "kFilter"}


@translates("Python")
def python(layer: Section) -> Fields:
    names = {"module": needed(layer, "python_param", "module"), "class_name": needed(layer, "python_param", "layer")}
    conf = names | written(layer.python_param, "param_str") | {"has_output": bool(layer.top)}
    return {"type": "kPython", "python_conf": conf}


@translates("DetectionOutput")
def detection_output(layer: Section) -> Fields:
    conf, nms = layer.detection_output_param, layer.detection_output_param.nms_param
    if conf.save_output_param.output_directory:
        note_no_effect(conf, "save_output_param", "the detections are returned, and not written to files")
    if conf.visualize:
        note_no_effect(conf, "visualize", "the detections are returned, and not drawn")
    settings = {
        "num_classes": positive(conf, "num_classes"),
        "share_location": conf.share_location,
        "background": conf.background_label_id,
        "code": conf.code_type,
        "variance_encoded": conf.variance_encoded_in_target,
        **written(conf, min_score="confidence_threshold"),
        "max_overlap": nms.nms_threshold,
        "overlap_decay": nms.eta,
        "candidates": nms.top_k if nms.has("top_k") else -1,
        "keep": conf.keep_top_k,
        "clip": conf.clip,
        "in_pixels": not conf.normalized_bbox,
    }
    return {"type": "kDetectionOutput", "detection_conf": settings}
