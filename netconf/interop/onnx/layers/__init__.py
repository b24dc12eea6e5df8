"""The translators of the layers that ONNX has operators for, or that are more than a pointwise formula."""

from netconf.interop.onnx.layers import choices, detection, linear, normalisation, pooling, recurrent, shapes, sources
from netconf.interop.onnx.layers.registry import translate

__all__ = ["choices", "detection", "linear", "normalisation", "pooling", "recurrent", "shapes", "sources", "translate"]
