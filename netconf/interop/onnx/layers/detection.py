"""SSD's list of detections. Until the last step every candidate has a row, so that all shapes are known."""

import math

import numpy as np

from netconf.interop.inference import Inexpressible
from netconf.interop.onnx.batch import Size
from netconf.interop.onnx.builder import Builder
from netconf.interop.onnx.formulas import apply_formula
from netconf.interop.onnx.layers.registry import translate
from netconf.layers.detection import DetectionOutput
from netconf.plan.functions import exp

_ROW = 7  # the image, the class, the score and two corners


@translate.register
def detections(layer: DetectionOutput, onnx: Builder) -> str:
    conf, add = layer.conf, onnx.add
    if conf.overlap_decay < 1 and conf.max_overlap > 0.5:
        raise Inexpressible("an overlap_decay below 1")
    batch, priors = onnx.shape(layer.sources[0])[0], layer.sources[2].shape[2] // 4
    labels = np.array([label for label in range(conf.num_classes) if label != conf.background])
    count = priors if conf.candidates < 0 else min(conf.candidates, priors)
    grid: list[Size] = [batch, len(labels), count]

    by_class = add("Transpose", onnx.read(layer.sources[1], [batch, priors, conf.num_classes]), perm=[0, 2, 1])
    scores, chosen = onnx.add_several("TopK", 2, add("Gather", by_class, labels, axis=1), [count])
    own_boxes = add("Gather", _decoded(layer, onnx, batch, priors), labels * (not conf.share_location), axis=1)
    boxes = add("GatherND", own_boxes, add("Unsqueeze", chosen, [3]), batch_dims=2)

    standing = onnx.reshape(_suppressed(layer, onnx, boxes, scores, grid), [batch, len(labels) * count])
    if 0 <= conf.keep < len(labels) * count:
        best, places = onnx.add_several("TopK", 2, standing, [conf.keep])
        standing = add("ScatterElements", onnx.filled([batch, len(labels) * count], -math.inf), places, best, axis=1)
    is_kept = add("Reshape", add("Greater", standing, -math.inf), [-1])

    images = onnx.cast(add("Range", 0, add("Squeeze", onnx.sizes([batch])), 1), np.float32)
    columns = [add("Reshape", images, [-1, 1, 1, 1]), labels.reshape(-1, 1, 1) * 1.0, add("Unsqueeze", scores, [3])]
    rows = add("Concat", *(add("Expand", each, onnx.sizes([*grid, 1])) for each in columns), boxes, axis=3)
    found = add("Compress", add("Reshape", rows, [-1, _ROW]), is_kept, axis=0)
    # With no detection at all, each image has a row of -1.
    blanks = add("Pad", add("Unsqueeze", images, [1]), [0, 0, 0, _ROW - 1], -1.0)
    is_blank = add("Expand", add("Equal", add("Size", found), 0), onnx.sizes([batch]))
    return add("Unsqueeze", add("Concat", found, add("Compress", blanks, is_blank, axis=0), axis=0), [0, 1])


def _decoded(layer: DetectionOutput, onnx: Builder, batch: Size, priors: int) -> str:
    """The corners, as (N, 1 or classes, priors, 4)."""
    conf, add = layer.conf, onnx.add
    offsets = onnx.read(layer.sources[0], [batch, priors, 1 if conf.share_location else conf.num_classes, 4])
    first_image = onnx.slice(onnx.read(layer.sources[2]), [0], [0], [1])
    corners, variances = onnx.add_several("Split", 2, onnx.reshape(first_image, [2, priors, 4]))
    moves = add("Transpose", offsets, perm=[0, 2, 1, 3])
    moves = moves if conf.variance_encoded else add("Mul", moves, variances)
    if conf.code == "CORNER":
        return add("Add", corners, moves)
    low, high = onnx.add_several("Split", 2, corners, axis=-1)
    size = add("Sub", high, low)
    if conf.code == "CORNER_SIZE":
        return add("Add", corners, add("Mul", moves, add("Concat", size, size, axis=-1)))
    shift, growth = onnx.add_several("Split", 2, moves, axis=-1)
    centre = apply_formula(onnx, lambda start, side, move: start + side * (0.5 + move), low, size, shift)
    half = apply_formula(onnx, lambda side, move: side * exp(move) / 2, size, growth)
    return add("Concat", add("Sub", centre, half), add("Add", centre, half), axis=-1)


def _suppressed(layer: DetectionOutput, onnx: Builder, boxes: str, scores: str, grid: list[Size]) -> str:
    """The scores, with -inf for the boxes that are dropped. To ONNX, each class of each image is an image."""
    conf, add, (batch, classes, count) = layer.conf, onnx.add, grid
    low, high = onnx.add_several("Split", 2, onnx.reshape(boxes, [batch * classes, count, 4]), axis=-1)
    upright = add("Concat", low, add("Max", low, high), axis=-1)  # a box that is inside out has no area
    scores = onnx.reshape(scores, shape := [batch * classes, 1, count])
    least = [conf.min_score] if conf.has("min_score") else []
    kept = add("NonMaxSuppression", upright, scores, count, min(conf.max_overlap, 1.0), *least)
    return add("ScatterND", onnx.filled(shape, -math.inf), kept, add("GatherND", scores, kept))
