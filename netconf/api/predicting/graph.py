"""The net that predicts: the job's test net, even where only training has a data layer."""

import dataclasses
from typing import Any

from netconf.backends.backend import Backend
from netconf.config.errors import InputError, suggest
from netconf.config.section import Section
from netconf.data.job_data import Learnt
from netconf.layers.inputs import Entry
from netconf.layers.layer import Layer
from netconf.layers.registry import layer_classes
from netconf.net.graph import Graph, lone_graph
from netconf.net.wiring import layers_in


def predicting_graph(job: Section, backend: Backend, learnt: Learnt) -> Graph:
    """It opens no data that the checkpoint can tell it about."""
    return lone_graph(with_test_inputs(job), "test", backend, learnt._replace(only_predicts=True))


def blob_name(graph: Graph, name: object) -> str:
    if not isinstance(name, str) or name not in graph.blobs:
        raise InputError(f"the net has no blob named {name!r}{suggest(str(name), graph.blobs)}")
    return name


def with_test_inputs(job: Section) -> Section:
    """A view of the job in which training's inputs serve the test net too, if that has none."""

    def is_input(spec: Section) -> bool:
        return issubclass(layer_classes().get(spec.type, Layer), Entry)

    if any(is_input(spec) or spec.type == "kRNNDummy" for spec in layers_in(job, "test")):
        return job
    inputs = set(filter(is_input, layers_in(job, "train")))
    layers = [_view(spec, include=[], exclude=[]) if spec in inputs else spec for spec in job.neuralnet.layer]
    return _view(job, neuralnet=_view(job.neuralnet, layer=layers))


def _view(section: Section, **fields: Any) -> Section:
    view = dataclasses.replace(section)
    vars(view).update(vars(section) | fields)
    return view
