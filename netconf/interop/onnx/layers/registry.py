"""Which function translates each class of layer."""

import functools

from netconf.interop.onnx.builder import Builder
from netconf.interop.onnx.formulas import trace_layer
from netconf.layers.layer import Layer


@functools.singledispatch
def translate(layer: Layer, onnx: Builder) -> str | list[str]:
    """Adds a layer's nodes, and gives the value of each output. By default they come from its own formulas."""
    return trace_layer(layer, onnx)
