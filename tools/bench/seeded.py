"""Seeded weights for a net that comes without any."""

import math
from pathlib import Path

import numpy as np
import safetensors.numpy

import netconf
from netconf.api.devices import open_backend
from netconf.api.opening import open_job
from netconf.interop.caffe.weights import layers_with_params
from netconf.layers.layer import Layer
from netconf.layers.param import Param
from netconf.net.graph import Graph, lone_graph

Arrays = dict[str, np.ndarray]


def seeded_graph(path: Path, threads: int | None, overrides: tuple[str, ...] = ()) -> Graph:
    job = open_job(path, overrides).job.conf
    seed_net(graph := lone_graph(job, "test", open_backend("cpu", job, threads)))
    return graph


def seed_net(graph: Graph) -> Arrays:
    """Gives the net its weights, and returns the inputs that they were scaled for."""
    random = np.random.default_rng(0)
    _seed_weights(graph, random)
    _temper_scores(graph, inputs := _seeded_inputs(graph, random))
    return inputs


def save_weights(graph: Graph, path: Path) -> None:
    safetensors.numpy.save_file({param.name: np.asarray(param.value, order="C") for param in graph.owners}, path)


def _seeded_values(layer: Layer, param: Param, random: np.random.Generator) -> np.ndarray:
    """Values that neither fade nor swell the signal on its way through a deep net."""
    if not param.role.learned and "mean" not in param.role.name:
        return random.uniform(0.8, 1.2, param.shape)
    if "bias" in param.role.name or not param.role.learned:
        return random.normal(0, 0.1, param.shape)
    if param.role.fan_in > 1:
        return random.standard_normal(param.shape, np.float32) * math.sqrt(2 / param.role.fan_in)
    return random.uniform(0.8, 1.2, param.shape) * (0.25 if layer.type == "kPReLU" else 1)


def _seed_weights(graph: Graph, random: np.random.Generator) -> None:
    branch_ends = {
        name for layer in graph.layers if layer.type in ("kEltwise", "kAxpy") for name in graph.sources[layer]
    }
    for layer in layers_with_params(graph):
        gain = 0.5 if branch_ends.intersection(layer.output_names) else 1
        for param in layer.params:
            param.value = _seeded_values(layer, param, random) * (gain if param.role.learned else 1)


def _seeded_inputs(graph: Graph, random: np.random.Generator) -> Arrays:
    """One image, whatever the net's batch size. Other inputs are ones, which also serve as ids and flags."""
    shapes = {name: entry.declared_shape for name, entry in graph.entries.items()}
    if all(len(shape) == 4 for shape in shapes.values()):
        shapes = {name: (1, *shape[1:]) for name, shape in shapes.items()}
    return {
        name: random.standard_normal(shape, np.float32) if len(shape) > 2 else np.ones(shape, np.float32)
        for name, shape in shapes.items()
    }


def compared_blobs(graph: Graph) -> list[str]:
    """The outputs, but the sources of those that would hide an error or turn a tiny one into another choice."""
    names = []
    for name in graph.unread(graph.layers):
        layer = graph.blobs[name].producer
        assert layer
        names += graph.sources[layer] if layer.type in ("kDetectionOutput", "kArgMax") else [name]
        if layer.type in ("kSoftmax", "kSigmoid"):
            names += graph.sources[layer]
    return list(dict.fromkeys(names))


def _temper_scores(graph: Graph, inputs: Arrays) -> None:
    """Scales the last weights before each softmax or sigmoid output, so that it does not saturate."""
    ends = [layer for layer in graph.layers if layer.type in ("kSoftmax", "kSigmoid")]
    scores = [graph.sources[layer][0] for layer in ends if layer.output_names[0] in compared_blobs(graph)]
    for name, values in (netconf.Net(graph).forward(inputs, scores) if scores else {}).items():
        last = [layer for layer in graph.leading_to([name]) if layer.params][-1]
        for param in last.params:
            param.value = param.value / max(values.std(), 1)
