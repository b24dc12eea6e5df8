"""Checking that a net's gradients are those of its forward pass: the test for a new layer."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netconf.api.devices import open_backend
from netconf.api.net import Net
from netconf.api.opening import open_job
from netconf.config.errors import Error, InputError, suggest
from netconf.config.job import parse_job
from netconf.config.paths import PathLike
from netconf.config.section import Section
from netconf.layers.arrays import as_numbers
from netconf.layers.layer import Layer, Phase
from netconf.layers.registry import user_classes
from netconf.layers.regression import EuclideanLoss
from netconf.net.graph import Graph, new_store
from netconf.net.passes import checked_feed

_STEP = 1e-6  # balances float64's rounding against the curvature
_ROUNDING = 1e-14  # of an output, with room for the sums that led to it
_SHAKE = 1e-3  # moves a value off any kink that it lies on, as a zero bias does before a ReLU
_ATTEMPTS = 3  # a step may still cross a kink, but a wrong gradient is wrong every time

_Arrays = dict[str, np.ndarray]


class GradientError(Error):
    """A gradient differs from the slope that the forward pass shows."""


def check_gradients(
    job: PathLike | type[Layer],
    inputs: Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
    *,
    fields: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    phase: Phase = "train",
    tolerance: float = 1e-5,
    seed: int = 0,
) -> None:
    """Compares the gradient of each input and parameter with a central difference along a random direction, in float64.

    `job` may be a registered class, which is then checked alone, as the layer "layer" with `fields` as `user_conf`.
    `inputs` has an array for each input layer; one of integers, such as labels, is held fixed. `params` replaces first
    values, by name. Raises `GradientError`, which names each gradient whose relative error is above `tolerance`.
    kEuclideanLoss is held to its definition: the gradient of half the loss, with the target fixed.
    """
    if isinstance(job, type):
        conf = _lone_layer(job, inputs, fields or {}, overrides)
    elif fields:
        raise InputError("fields: expected a layer class, found a job; change a job's fields with overrides")
    else:
        conf = open_job(job, overrides).job.conf
    graph = Graph(conf, phase, new_store(conf, open_backend("reference:float64", conf)))
    for name, value in (params or {}).items():
        if name not in graph.params:
            raise InputError(f"the net has no parameter named {name!r}{suggest(name, graph.params)}")
        graph.params[name].value = value
    probe = _Probe(graph, checked_feed(graph, inputs), np.random.default_rng(seed))
    faults = dict.fromkeys(probe.varied, "")
    for _ in range(_ATTEMPTS):
        if not (faults := probe.faults(list(faults), tolerance)):
            return
    raise GradientError("\n".join(f"the gradient of {name} is wrong: {fault}" for name, fault in faults.items()))


def _lone_layer(
    layer: type[Layer], inputs: Mapping[str, Any], fields: Mapping[str, Any], overrides: Sequence[str]
) -> Section:
    """A job in which the layer reads the inputs, in their order."""
    if not (names := [name for name, registered in user_classes.items() if registered is layer]):
        raise InputError(f'{layer.__name__} is not registered; put @netconf.register("name") above it')
    if not isinstance(inputs, Mapping):
        raise InputError(f"expected a dict of arrays by name, one for each source, found {type(inputs).__name__}")

    def text(value: object) -> str:
        return json.dumps(np.asarray(value).tolist(), ensure_ascii=False, default=str)

    shapes = {name: as_numbers(array, f"input {name!r}").shape for name, array in inputs.items()}
    layers = [
        f"name: {text(name)} type: kInput input_conf {{ shape: {text(shape)} }}" for name, shape in shapes.items()
    ]
    conf = " ".join(f"{name}: {text(value)}" for name, value in fields.items())
    layers.append(f'name: "layer" user_type: {text(names[0])} srclayers: {text(list(inputs))} user_conf {{ {conf} }}')
    net = "".join(f"layer {{ {each} }}" for each in layers)
    return parse_job(f"neuralnet {{ {net} }}", Path("check_gradients"), overrides).conf


class _Probe:
    """The net as a function of a point: its inputs and parameters, by the names that a message gives them."""

    def __init__(self, graph: Graph, feed: _Arrays, random: np.random.Generator) -> None:
        if missing := [name for name in graph.entries if name not in feed]:
            raise InputError(f"expected an array for input {missing[0]!r}, found only {list(feed)}")
        self._graph, self._random = graph, random
        self._inputs = {f"input {name!r}": name for name in feed}
        self._params = {f"parameter {param.name!r}": param for param in graph.owners}
        self._start = {key: feed[name] for key, name in self._inputs.items()}
        self._start |= {key: param.value for key, param in self._params.items()}
        real = [name for name in graph.entries if feed[name].dtype.kind == "f" and not graph.blobs[name].classifier]
        self.varied = [key for key, name in self._inputs.items() if name in real]
        self.varied += [key for key, param in self._params.items() if param.role.learned]

    def _forward(self, point: _Arrays) -> tuple[Net, _Arrays]:
        for key, param in self._params.items():
            param.value = point[key]
        net = Net(self._graph)  # a new one is at its first pass, so random layers draw the same again
        return net, net.forward({name: point[key] for key, name in self._inputs.items()}, list(net.shapes))

    def _differentiated(self, point: _Arrays, start: _Arrays) -> _Arrays:
        """The blobs at `point`, with each kEuclideanLoss replaced by the function whose gradient it gives."""
        net, blobs = self._forward(point)
        for layer in net.layers.values():
            if isinstance(layer, EuclideanLoss):
                prediction, target = layer.sources
                error = blobs[prediction.name].ravel() - start[target.name].ravel()
                blobs[layer.name] = error @ error / (2 * len(blobs[prediction.name]))
        return blobs

    def _direction(self, key: str) -> np.ndarray:
        """In proportion to each value, so that a small one keeps its sign."""
        values = self._start[key]
        return self._random.standard_normal(values.shape) * np.where(values == 0, 1, values)

    def faults(self, keys: list[str], tolerance: float) -> dict[str, str]:
        point = self._start | {key: self._start[key] + _SHAKE * self._direction(key) for key in self.varied}
        net, blobs = self._forward(point)
        weights = {name: self._random.standard_normal(blob.shape) for name, blob in blobs.items()}
        added = {  # by `backward` itself
            blob.name: dict(layer.objective).get(blob.tensor, 0)
            for layer in self._graph.layers
            for blob in layer.outputs
        }
        by_input = net.backward({name: weight - added[name] for name, weight in weights.items()})
        gradients = {key: by_input[name] for key, name in self._inputs.items() if key in keys}
        gradients |= {key: param.gradient for key, param in self._params.items()}
        noise = _ROUNDING / _STEP * sum(np.linalg.norm(blob) for blob in blobs.values())

        faults = {}
        for key in keys:
            direction = self._direction(key)
            nearby = (point | {key: point[key] + h * direction} for h in (_STEP, -_STEP))
            ahead, behind = (self._differentiated(each, blobs) for each in nearby)
            slope = sum(np.vdot(ahead[name] - behind[name], weights[name]) for name in blobs) / (2 * _STEP)
            found = np.vdot(direction, gradients[key])
            if not abs(found - slope) <= tolerance * np.linalg.norm(direction * gradients[key]) + noise < np.inf:
                faults[key] = f"expected a slope of {slope:.6g} along a random direction, found {found:.6g}"
        return faults
