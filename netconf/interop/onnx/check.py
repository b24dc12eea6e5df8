"""Checks a model: ONNX Runtime has to compute what netconf does, at two batch sizes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]

from netconf.config.errors import RunError
from netconf.interop.onnx.alone import run_alone
from netconf.interop.onnx.builder import declared
from netconf.interop.onnx.inference_net import InferenceNet
from netconf.interop.onnx.model import Translation
from netconf.interop.onnx.samples import sample_inputs
from netconf.layers.activations import Sigmoid, Threshold
from netconf.layers.classification import Softmax
from netconf.layers.detection import DetectionOutput
from netconf.layers.layer import Layer
from netconf.layers.ranking import Ranking
from netconf.layers.shapes import Reshaping
from netconf.net.passes import input_shapes
from netconf.net.requests import ForwardPass, Request

TOLERANCE = 1e-4  # of a blob's largest value
_LEAST_SCALE = 0.01  # values that are all smaller have cancelled, and err as their terms do
_SILENT = 4  # ONNX Runtime's log level; its errors are raised as well
# They can hide an error in their source, or turn a rounding into another choice.
_DECISIVE = (Softmax, Sigmoid, Threshold, Ranking, DetectionOutput)

Arrays = dict[str, np.ndarray]


def check_model(content: bytes, translation: Translation, threads: int | None) -> float:
    """Gives the largest error. A decisive layer at the end is judged alone, on the sources that the model gave it."""
    net, tail, random = translation.net, _tail(translation.net), np.random.default_rng(0)
    ends = {layer.output_names[0]: layer for layer in tail}
    seen = list(dict.fromkeys([*net.outputs, *(name for layer in tail for name in net.graph.sources[layer])]))
    body, errors = [name for name in seen if name not in ends], []
    values = {name: translation.values[name] for name in seen} | {name: name for name in net.outputs}
    runtime = _Runtime(content, values, threads)
    for units in (1, 2):
        for positive in (False, True):  # a logarithm, say, needs that
            with translation.free.set_up(units):
                feed = sample_inputs(net, random, positive)
            expected = _run_netconf(net, feed, body)
            if all(np.isfinite(array).all() for array in expected.values()):
                break
        found = runtime.run(feed)
        with translation.free.set_up(units):
            for name, layer in ends.items():
                expected[name] = run_alone(layer, [found[source.name] for source in layer.sources])
        errors += [_error(name, found[name], array) for name, array in expected.items()]
    return max(errors)


def _tail(net: InferenceNet) -> list[Layer]:
    """The decisive layers and reshapings that lead to nothing but each other and outputs."""
    tail: list[Layer] = []
    read: set[str] = set()
    for layer in reversed(net.layers):
        if isinstance(layer, (*_DECISIVE, Reshaping)) and layer.output_names[0] not in read:
            tail.append(layer)
        else:
            read.update(net.graph.sources[layer])
    return tail[::-1]


def _run_netconf(net: InferenceNet, feed: Arrays, blobs: Sequence[str]) -> Arrays:
    request = Request(tuple(input_shapes(net.graph, feed).items()), frozenset(feed), tuple(blobs))
    forward = ForwardPass(net.graph, request)
    net.graph.restart()
    forward.run(feed, [], 0)
    return forward.results()


class _Runtime:
    """Runs the model for the blobs in `values`, which gives the name that each has there."""

    def __init__(self, content: bytes, values: Mapping[str, str], threads: int | None) -> None:
        self._values, options = values, onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or 0, _SILENT
        inner = {value for value in values.values() if values.get(value) != value}
        more = onnx.ModelProto(graph=onnx.GraphProto(output=map(declared, inner)))
        try:
            onnx.checker.check_model(content)
            merged = content + more.SerializeToString()  # protobuf reads two messages as one
            self._session = onnxruntime.InferenceSession(merged, options, ["CPUExecutionProvider"])
        except Exception as error:  # these libraries' errors have no closer base
            raise RunError(f"ONNX Runtime cannot load the model, so nothing was written: {error}") from error

    def run(self, feed: Arrays) -> Arrays:
        computed = {name: value for name, value in self._values.items() if value not in feed}
        try:
            arrays = self._session.run(list(computed.values()), feed)
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run the model, so nothing was written: {error}") from error
        fed = {name: feed[value] for name, value in self._values.items() if value in feed}
        return fed | dict(zip(computed, arrays))


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """As a share of the largest value, over the places where `expected` is finite."""
    if found.shape != expected.shape:
        return math.inf
    finite = np.isfinite(expected)
    scale = np.abs(expected[finite]).max(initial=_LEAST_SCALE)
    return float(np.abs(found[finite] - expected[finite]).max(initial=0) / scale)


def _error(name: str, found: np.ndarray, expected: np.ndarray) -> float:
    if expected.size and not np.isfinite(expected).any():
        raise RunError(f"{name!r} has no finite value for random inputs, so nothing was written; did training diverge?")
    if not (error := relative_error(found, expected)) <= TOLERANCE:
        how = f"by {error:.1e} of its largest value, where {TOLERANCE:g} is allowed"
        how = how if found.shape == expected.shape else f"in shape, {found.shape} and {expected.shape}"
        raise RunError(f"ONNX Runtime and netconf differ on {name!r} {how}; nothing was written")
    return error
