"""Pooling. Rounding up becomes more padding at the end, since runtimes disagree about ONNX's `ceil_mode`."""

import functools
import math
from typing import Any

import numpy as np

from netconf.interop.inference import Inexpressible
from netconf.interop.onnx.builder import Builder
from netconf.interop.onnx.formulas import apply_formula
from netconf.interop.onnx.layers.registry import translate
from netconf.layers.layer import Layer
from netconf.layers.pooling import Pooling, PyramidPooling
from netconf.layers.regions import ROIPooling
from netconf.plan.expr import Expr
from netconf.plan.functions import absolute, equal, power, where
from netconf.plan.tensor import Shape, Tensor
from netconf.plan.window import Window


class Windows:
    """`counts` windows along each spatial axis of a source of the shape `shape`."""

    def __init__(self, onnx: Builder, shape: Shape, window: Window, counts: Shape) -> None:
        self._onnx, self._channels, self._sizes = onnx, shape[1], shape[2:]
        self._window, self._counts = window, counts
        ends = [
            p if (size + 2 * p - k) // s + 1 == count else max((count - 1) * s + k - size - p, 0)
            for size, count, k, s, p, _ in zip(self._sizes, counts, *window)
        ]
        self._pads = [*window.pad, *ends]
        self._settings: dict[str, Any] = {"kernel_shape": window.kernel, "strides": window.stride}
        self._is_global = window.kernel == self._sizes and not any(self._pads)
        self._fits_operators = all(pad < kernel for pad, kernel in zip(self._pads, window.kernel * 2))

    def _held(self, with_padding: bool = False) -> np.ndarray:
        """How many values each window holds."""
        lengths = []
        for size, count, kernel, stride, pad, _ in zip(self._sizes, self._counts, *self._window):
            starts, margin = np.arange(count) * stride - pad, pad * with_padding
            lengths.append(np.maximum(np.minimum(starts + kernel, size + margin) - np.maximum(starts, -margin), 0))
        return functools.reduce(np.multiply.outer, lengths)

    def total(self, x: str) -> str:
        ones = np.ones((self._channels, 1, *self._window.kernel))
        return self._onnx.add("Conv", x, ones, group=self._channels, pads=self._pads, **self._settings)

    def average(self, x: str, counts_padding: bool) -> str:
        if self._is_global:
            return self._onnx.add("GlobalAveragePool", x)
        divisors = self._held(counts_padding)
        for includes, theirs in enumerate([self._held(), math.prod(self._window.kernel)]):
            if self._fits_operators and np.all(divisors == theirs):
                return self._onnx.add("AveragePool", x, count_include_pad=includes, pads=self._pads, **self._settings)
        return self._onnx.add("Mul", self.total(x), 1 / np.maximum(divisors, 1))  # Caffe's rule, where it rounds up

    def largest(self, x: str) -> str:
        add, rank = self._onnx.add, len(self._sizes)
        if self._is_global:
            return add("GlobalMaxPool", x)
        if self._fits_operators:
            return add("MaxPool", x, pads=self._pads, **self._settings)
        padded = add("Pad", x, [0, 0, *self._pads[:rank], 0, 0, *self._pads[rank:]], -math.inf)
        return add("Where", self._held() > 0, add("MaxPool", padded, **self._settings), 0.0)

    def winners(self, x: str) -> str:
        if not self._fits_operators:
            raise Inexpressible("the positions of maxima when a window may lie wholly in the padding")
        _, positions = self._onnx.add_several("MaxPool", 2, x, pads=self._pads, **self._settings)
        return self._onnx.cast(self._onnx.add("Mod", positions, math.prod(self._sizes)), np.float32)


def _pooled(layer: Layer, onnx: Builder, windows: Windows, counts_padding: bool = True) -> str:
    x, p = onnx.read(layer.sources[0]), layer.conf.p_value if layer.conf.pool == "LP" else 1

    def total_of_powers(exponent: int) -> str:
        return windows.total(apply_formula(onnx, lambda each: math.prod([each] * exponent), x))

    def signed_root(total: Tensor) -> Expr:
        root = power(absolute(total), 1 / p)
        return where(total < 0, -root, root)

    match layer.conf.pool:
        case "MAX":
            return windows.largest(x)
        case "AVG":
            return windows.average(x, counts_padding)
        case "STOCHASTIC" if layer.training:
            raise Inexpressible("netconf's random draws")
        case "STOCHASTIC":
            return apply_formula(onnx, lambda a, b: where(equal(b, 0), 0, a / b), total_of_powers(2), windows.total(x))
    return apply_formula(onnx, signed_root, total_of_powers(p)) if p > 1 else windows.total(x)


@translate.register
def pooling(layer: Pooling, onnx: Builder) -> list[str]:
    windows = Windows(onnx, layer.x.shape, layer.window, layer.y.shape[2:])
    pooled = _pooled(layer, onnx, windows, layer.counts_padding)
    return [pooled, *(windows.winners(onnx.read(layer.sources[0])) for _ in layer.outputs[1:])]


@translate.register
def pyramid(layer: PyramidPooling, onnx: Builder) -> str:
    each_level = zip(layer.windows, layer.level_shapes)
    levels = [_pooled(layer, onnx, Windows(onnx, layer.x.shape, window, shape[2:])) for window, shape in each_level]
    return onnx.add("Concat", *(onnx.add("Flatten", level) for level in levels), axis=1) if levels[1:] else levels[0]


@translate.register
def regions(layer: ROIPooling, onnx: Builder) -> str:
    x, boxes = onnx.read(layer.sources[0]), onnx.rows(layer.sources[1])
    return onnx.add("MaxRoiPool", x, boxes, pooled_shape=layer.y.shape[2:], spatial_scale=layer.conf.spatial_scale)
