"""Products with a weight."""

import math

from netconf.interop.onnx.builder import Builder
from netconf.interop.onnx.layers.registry import translate
from netconf.layers.linear import Convolution, Deconvolution, InnerProduct
from netconf.layers.param import Param
from netconf.layers.rbm import Hidden, Visible


def vector(onnx: Builder, param: Param | None) -> list[str]:
    """The operands for a bias that may be absent."""
    return [onnx.weight(param, (math.prod(param.shape),))] if param else []


def dense(onnx: Builder, rows: str, weight: Param, bias: Param | None = None, transposed: bool = False) -> str:
    return onnx.add("Gemm", rows, onnx.weight(weight), *vector(onnx, bias), transB=int(not transposed))


@translate.register
def inner_product(layer: InnerProduct, onnx: Builder) -> str:
    rows = onnx.rows(layer.sources[0], layer.y.rank - 1)
    product = dense(onnx, rows, layer.weight, layer.bias, layer.conf.transpose)
    return product if layer.y.rank == 2 else onnx.reshape(product, onnx.shape(layer.outputs[0]))


@translate.register
def convolution(layer: Convolution, onnx: Builder) -> list[str]:
    kernel, stride, pad, dilation = layer.window
    op = "ConvTranspose" if isinstance(layer, Deconvolution) else "Conv"
    settings = {"kernel_shape": kernel, "strides": stride, "pads": pad * 2, "dilations": dilation}
    weights = [onnx.weight(layer.weight, layer.weight.layout), *vector(onnx, layer.bias)]
    batch_rank, results = layer.x.rank - 1 - len(kernel), []
    for source, output in zip(layer.sources, layer.outputs):
        shape = onnx.shape(source)
        x = onnx.read(source, [math.prod(shape[:batch_rank]), *shape[batch_rank:]])
        y = onnx.add(op, x, *weights, group=layer.conf.group, **settings)
        results.append(y if batch_rank == 1 else onnx.reshape(y, onnx.shape(output)))
    return results


@translate.register
def visible_units(layer: Visible, onnx: Builder) -> str:
    return onnx.rows(layer.sources[0])


@translate.register
def hidden_units(layer: Hidden, onnx: Builder) -> str:
    total = dense(onnx, onnx.read(layer.sources[0]), layer.weight, layer.bias)
    return total if layer.conf.gaussian else onnx.add("Sigmoid", total)
