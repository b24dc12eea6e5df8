"""Layers that weigh classes against each other, or look rows up by their ids."""

import numpy as np

from netconf.interop.onnx.builder import Builder
from netconf.interop.onnx.layers.registry import translate
from netconf.layers.classification import Softmax
from netconf.layers.lookup import BatchReindex, Embedding, OneHot
from netconf.layers.ranking import ArgMax, Ranking
from netconf.layers.scores import OverClasses


def _scores(layer: OverClasses, onnx: Builder) -> str:
    return onnx.read(layer.sources[0]) if layer.has_axis else onnx.rows(layer.sources[0])


@translate.register
def softmax(layer: Softmax, onnx: Builder) -> str:
    return onnx.add("Softmax", _scores(layer, onnx), axis=layer.dim)


@translate.register
def ranking(layer: Ranking, onnx: Builder) -> str:
    """Of equal scores netconf takes the last and ONNX the first, so they are ranked in reverse."""
    reverse = onnx.add("Slice", _scores(layer, onnx), [-1], [np.iinfo(np.int64).min], [layer.dim], [-1])
    values, from_end = onnx.add_several("TopK", 2, reverse, [layer.conf.topk], axis=layer.dim)
    last = onnx.add("Sub", onnx.add("Shape", reverse, start=layer.dim, end=layer.dim + 1), 1)
    indices = onnx.cast(onnx.add("Sub", last, from_end), np.float32)
    if not isinstance(layer, ArgMax):
        return indices
    if layer.has_axis:
        return values if layer.conf.values else indices
    joined = onnx.add("Concat", indices, values, axis=1) if layer.conf.values else indices
    return onnx.reshape(joined, onnx.shape(layer.outputs[0]))


def _ids(layer: OneHot | Embedding, onnx: Builder) -> str:
    return onnx.cast(onnx.read(layer.sources[0], onnx.shape(layer.outputs[0])[:-1]), np.int64)


@translate.register
def one_hot(layer: OneHot, onnx: Builder) -> str:
    return onnx.add("OneHot", _ids(layer, onnx), layer.vocabulary, np.array([0.0, 1.0]))


@translate.register
def embedding(layer: Embedding, onnx: Builder) -> str:
    vectors = onnx.add("Gather", onnx.weight(layer.table), _ids(layer, onnx))
    return onnx.add("Add", vectors, onnx.weight(layer.bias)) if layer.bias else vectors


@translate.register
def reindexing(layer: BatchReindex, onnx: Builder) -> str:
    x, index = map(onnx.read, layer.sources)
    return onnx.add("Gather", x, onnx.cast(index, np.int64))
