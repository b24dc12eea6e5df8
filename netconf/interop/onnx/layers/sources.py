"""Layers at the edges of a net: those that make or prepare its inputs, and those that read labels."""

import numpy as np

from netconf.interop.inference import Inexpressible
from netconf.interop.onnx.alone import run_alone
from netconf.interop.onnx.builder import Builder
from netconf.interop.onnx.formulas import apply_formula
from netconf.interop.onnx.layers.registry import translate
from netconf.layers.classification import SigmoidLoss
from netconf.layers.dummy import Dummy, Fill
from netconf.layers.layer import Layer
from netconf.layers.preprocessing import ImagePreprocess
from netconf.layers.prior_boxes import PriorBox
from netconf.layers.python import Python
from netconf.layers.regression import ContrastiveLoss, SquaredError
from netconf.layers.scores import Scorer
from netconf.layers.singa_inputs import Label
from netconf.layers.text import Feedback, RNNDummy


@translate.register
def prior_boxes(layer: PriorBox, onnx: Builder) -> str:
    return onnx.constant(run_alone(layer))


@translate.register
def fill(layer: Fill, onnx: Builder) -> str:
    if layer.conf.std or layer.conf.range:
        raise Inexpressible("netconf's random draws")
    return onnx.filled(layer.y.shape, layer.conf.value)


@translate.register
def dummy(layer: Dummy, onnx: Builder) -> str:
    if layer.conf.input:
        raise Inexpressible("netconf's random draws")
    return onnx.read(layer.sources[0])


@translate.register
def image_preparation(layer: ImagePreprocess, onnx: Builder) -> str:
    x, slacks = onnx.read(layer.sources[0]), [whole - kept for whole, kept in zip(layer.x.shape, layer.y.shape)][2:]
    if layer.training and (any(slacks) or layer.conf.mirror):
        raise Inexpressible("netconf's random draws")
    if any(slacks):
        starts = [slack // 2 * layer.takes_centre for slack in slacks]
        x = onnx.slice(x, [2, 3], starts, [start + layer.conf.cropsize for start in starts])
    scaled = apply_formula(onnx, lambda each: each * layer.conf.scale, x)
    of_black = run_alone(layer, [np.zeros(layer.x.shape)])[:1]  # all that the mean adds
    return onnx.add("Add", scaled, of_black) if of_black.any() else scaled


@translate.register(Scorer)
@translate.register(SigmoidLoss)
@translate.register(SquaredError)
@translate.register(ContrastiveLoss)
@translate.register(Label)
def labels(layer: Layer, onnx: Builder) -> str:
    raise Inexpressible("a layer that reads the labels")


@translate.register(RNNDummy)
@translate.register(Feedback)
def feedback(layer: Layer, onnx: Builder) -> str:
    raise Inexpressible("a net that feeds itself; export the job that trained it")


@translate.register
def python_code(layer: Python, onnx: Builder) -> str:
    raise Inexpressible("Python code")
