"""Random inputs that a net accepts: ids where it looks rows up, flags where it reads flags, and so on."""

from collections.abc import Callable, Iterator

import numpy as np

from netconf.interop.onnx.inference_net import InferenceNet
from netconf.layers.blob import Blob
from netconf.layers.dynamic import Filter
from netconf.layers.layer import Layer
from netconf.layers.lookup import BatchReindex, Lookup
from netconf.layers.recurrent import LSTMUnit, Recurrent
from netconf.layers.regions import ROIPooling
from netconf.plan.tensor import Shape


def sample_inputs(net: InferenceNet, random: np.random.Generator, positive: bool = False) -> dict[str, np.ndarray]:
    """For the shapes that the net is set up for."""
    draws: dict[str, Callable[[Shape], np.ndarray]] = {}
    for layer in net.layers:
        for source, draw in _special_sources(layer, random):
            leading = net.graph.leading_to([source.name])
            if not any(each.params for each in leading):  # otherwise the net computes them itself
                draws |= {name: draw for each in leading for name in each.output_names}
    ordinary = random.random if positive else random.standard_normal
    return {name: draws.get(name, ordinary)(net.graph.blobs[name].shape).astype(np.float32) for name in net.inputs}


def _special_sources(layer: Layer, random: np.random.Generator) -> Iterator[tuple[Blob, Callable[[Shape], np.ndarray]]]:
    def below(count: int) -> Callable[[Shape], np.ndarray]:
        return lambda shape: random.integers(count, size=shape)

    def regions(shape: Shape) -> np.ndarray:
        (count, _, height, width), scale = layer.x.shape, layer.conf.spatial_scale
        corners = np.sort(random.random((shape[0], 2, 2)) * (width / scale, height / scale), axis=1)
        return np.resize(np.column_stack([below(count)(shape[:1]), corners.reshape(-1, 4)]), shape)

    match layer:
        case Lookup():
            source = layer.sources[0]
            yield source, below(source.classifier[1] if source.classifier else layer.vocabulary)
        case BatchReindex():
            yield layer.sources[1], below(layer.x.shape[0])
        case Recurrent():
            yield layer.sources[1], below(2)
        case LSTMUnit() | Filter():
            yield layer.sources[-1], below(2)
        case ROIPooling():
            yield layer.sources[1], regions
