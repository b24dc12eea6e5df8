"""Caffe's Input layer."""

from netconf.config.section import Section
from netconf.interop.caffe.registry import Fields, translates


@translates("Input")
def input_(layer: Section) -> list[Fields]:
    shapes = layer.input_param.shape
    if len(shapes) not in (1, len(layer.top)):
        raise layer.input_param.error(f"expected one for all tops or one for each, found {len(shapes)}", "shape")
    return [
        {"type": "kInput", "outputs": [top], "input_conf": {"shape": shape.dim}}
        for top, shape in zip(layer.top, shapes * len(layer.top))
    ]
