"""Chooses the net, the reading of records and the schedule for a new job."""

import logging
import math
from dataclasses import dataclass, field
from typing import Any

from netconf.api.data.survey import Fields
from netconf.api.starter.data import Data
from netconf.api.starter.nets import convolutional, ending, free_name, layers_text, perceptron
from netconf.api.starter.pretrained import Pretrained
from netconf.api.starter.reading import image_reading, measured_scaling, own_shape
from netconf.api.starter.trained_input import expected_channels, expected_decoding, expected_scaling, expected_shape
from netconf.config.errors import InputError
from netconf.config.tree import quote
from netconf.data.source import Source
from netconf.data.stored import shape_text
from netconf.data.tables.cells import name_key

_log = logging.getLogger(__name__)


@dataclass
class Recipe:
    """The choices that differ between jobs."""

    layers: str  # all but the data layers
    rate: float
    steps: int  # about how many a run should take
    epochs: tuple[int, int]  # the least and the most
    batch: int
    training: Fields = field(default_factory=dict)  # how the records are read
    testing: Fields = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # about that
    most_patience: int = 30
    entry: Fields = field(default_factory=lambda: {"name": "data"})


def from_nothing(data: Data, side: int | None) -> Recipe:
    shape, task = data.source.shape, data.task
    last = {"name": "fc", "type": "kInnerProduct", "innerproduct_conf": {"num_output": task.outputs}}
    end = ending(task, [last], "data", set())
    training: Fields = {}
    testing: Fields = {}
    if look := data.look:
        training, testing = image_reading(data, look, shape := own_shape(look, side))
    scaling = {} if data.source.backend == "csv" else measured_scaling(data, testing)
    if 2 <= len(shape) <= 4:
        recipe = Recipe(convolutional(shape) + end, 0.002, 1500, (10, 100), 32)
    else:
        recipe = Recipe(perceptron(data.training_count, task) + end, 0.003, 2000, (10, 200), 32, most_patience=15)
    recipe.batch *= 1 if data.training_count < 10_000 else 2 if look else 8
    recipe.training, recipe.testing = training | scaling, testing | scaling
    recipe.notes = ["The mean and the deviation were measured on the training records."] * bool(scaling)
    return recipe


def fine_tuning(data: Data, net: Pretrained, side: int | None) -> Recipe:
    training, testing, note = _reading_as_trained(data, net, side)
    _log.info("%s", note)
    body, old_head = net.body_and_head()
    has_norms = any(spec.type == "kBatchNorm" for spec in net.body)  # without them, a large rate wrecks a net
    taken = {net.input_name, *(name for spec in net.body for name in (spec.name, *spec.outputs))}
    entry: Fields = {"name": net.input_name}
    if any(net.input_name in spec.outputs for spec in net.body):  # a layer takes the name over, without the labels
        entry["outputs"] = [net.input_name, free_name("label", taken)]
    head = _new_head(old_head, data, taken | net.saved_names, has_norms)
    layers = (
        f"# The trained layers. Write frozen: true in those that should stay as they are.\n{layers_text(*body)}\n"
        f"# This takes the place of {quote(net.head.name)}, and starts afresh.\n"
        + ending(data.task, head, entry.get("outputs", [net.input_name])[-1], taken)
    )
    return Recipe(layers, 0.0005 if has_norms else 0.0001, 300, (3, 30), 32, training, testing, [note], entry=entry)


def _reading_as_trained(data: Data, net: Pretrained, side: int | None) -> tuple[Fields, Fields, str]:
    """For training and for testing, and a sentence on where the scaling is from."""
    shape, source = expected_shape(net), data.source
    training: Fields = {}
    testing: Fields = {}
    if data.look and (not shape or len(shape) == 3):
        channels, *size = shape or (expected_channels(net), *own_shape(data.look, None)[1:])
        shape = channels, *([side, side] if side else size)
        training, testing = image_reading(data, data.look, shape, shifts=False)  # they pay only in a long run
        if source.backend == "images":
            decoding = expected_decoding(net) | ({} if channels == 3 else {"channel_order": None})
            training, testing = training | decoding, testing | decoding
    elif shape and shape != source.shape:
        if math.prod(shape) != math.prod(source.shape):
            found = f"{shape_text(source.shape)} in {source.name}"
            raise InputError(f"--from: expected records of {shape_text(shape)}, as the net takes, found {found}")
        training = testing = {"shape": shape}
    if source.fitted:
        _check_same_columns(source, net)
        return training, testing, "The columns are standardised anew, over your training rows."
    scaling, note = expected_scaling(net, shape or source.shape)
    scaling = measured_scaling(data, testing) if scaling is None else scaling
    return training | scaling, testing | scaling, note


def _check_same_columns(source: Source, net: Pretrained) -> None:
    def inputs(fitted: Any) -> list[str]:
        return [f"{name_key(each['name'])} {each.get('categories', '')}".strip() for each in fitted["inputs"]]

    progress = net.weights[-1].progress
    if earlier := progress and progress.data.get(net.entry.name, {}).get("fitted"):
        for expected, found in zip(inputs(earlier), inputs(source.fitted)):
            if expected != found:
                raise InputError(f"--from: the net has column {quote(expected)} where {source.name} has {quote(found)}")


def _new_head(old: Any, data: Data, taken: set[str], has_norms: bool) -> list[Fields]:
    """Its small first weights spare the trained layers large gradients."""
    rate = {} if has_norms else {"lr_scale": 10}
    params = [{"init": {"type": "kGaussian", "std": 0.01 if has_norms else 0.001}, **rate}, *[rate] * bool(rate)]
    head = {"name": free_name("head", taken), "srclayers": list(old.srclayers), "param": params}
    if old.HasField("innerproduct_conf"):
        return [head | {"type": "kInnerProduct", "innerproduct_conf": {"num_output": data.task.outputs}}]
    pooling = {"pool": "AVG", "global_pool": True}
    return [
        head | {"type": "kConvolution", "convolution_conf": {"num_filters": data.task.outputs, "kernel": [1]}},
        {"name": free_name("scores", taken), "type": "kPooling", "pooling_conf": pooling},
    ]
