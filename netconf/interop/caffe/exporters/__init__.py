"""What each native layer is in Caffe 1.0: one layer, or a short chain of them."""

from netconf.interop.caffe.exporters import elementwise, shapes, windows
from netconf.interop.caffe.exporters.steps import Step, steps_of

__all__ = ["Step", "elementwise", "shapes", "steps_of", "windows"]
