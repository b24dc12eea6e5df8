"""Makes a Caffe deploy net of a graph: inputs in place of its data, and probabilities in place of its losses."""

from collections import Counter
from typing import Any

from google.protobuf import text_format

from netconf.config.errors import Problems
from netconf.config.schema import message_class
from netconf.config.tree import quote
from netconf.interop.caffe.blobs import Source
from netconf.interop.caffe.export_inputs import describe_preparation, is_input
from netconf.interop.caffe.exporters import Step, steps_of
from netconf.interop.inference import NOTHING_TO_EXPORT, Inexpressible, Names, find_predictions
from netconf.layers.layer import Inserted, Layer
from netconf.net.graph import Graph
from netconf.net.naming import Detach

HEADING = "# A deploy net, exported by netconf."

_JUDGES = ("kAccuracy", "kArgSort", "kCSVOutput", "kRecordOutput", "kHDF5Output")  # and the losses
_SAFE_IN_PLACE = ("BatchNorm", "Bias", "Dropout", "ELU", "PReLU", "ReLU", "Scale", "Sigmoid", "TanH")
_SHARING_MEMORY = ("Flatten", "Reshape", "Split", "Concat", "Slice", "Parameter", "DummyData")


class DeployNet:
    def __init__(self, graph: Graph) -> None:
        self.message = message_class("caffe.NetParameter")(name=graph.job.name or None)
        self.blobs: list[tuple[str, list[Source]]] = []  # for each layer that has any
        self.preparation: dict[str, str] = {}  # what each input needs
        self._graph, self._names = graph, Names.beside(graph)
        problems, layers = Problems(), _predicting_layers(graph)
        self._read = {name for layer in layers if not is_input(layer) for name in self._sources(layer)}
        for layer in layers:
            try:
                self._add(layer)
            except Inexpressible as lack:
                problems.add(layer.spec.error(f"Caffe cannot express {lack}"))
        problems.raise_any()
        if all(layer.type == "Input" for layer in self.message.layer):
            raise graph.job.neuralnet.error(NOTHING_TO_EXPORT)
        self._silence_unwanted_outputs()
        _work_in_place(self.message.layer)

    @property
    def text(self) -> str:
        notes = "".join(f"# Input {quote(name)}: {needs}.\n" for name, needs in self.preparation.items())
        return f"{HEADING}\n{notes}{text_format.MessageToString(self.message, as_utf8=True)}"

    @property
    def outputs(self) -> list[str]:
        unread: dict[str, None] = {}
        for layer in self.message.layer:
            for name in layer.bottom:
                unread.pop(name, None)
            unread |= dict.fromkeys(layer.top)
        return list(unread)

    def _sources(self, layer: Layer) -> list[str]:
        blobs = layer.sources[:1] if _is_judge(layer) else layer.sources
        return [(blob.producer.sources[0] if isinstance(blob.producer, Detach) else blob).name for blob in blobs]

    def _add(self, layer: Layer) -> None:
        if isinstance(layer, Inserted) or layer.steps > 1 or layer.name != layer.spec.name:
            raise Inexpressible("a layer that is unrolled in time")
        if is_input(layer):
            for blob in (blob for blob in layer.outputs if blob.name in self._read):
                name = layer.name if blob is layer.outputs[0] else self._names.new(f"{blob.name}_input")
                self._append(name, Step("Input", {"input_param": {"shape": [{"dim": blob.shape}]}}), [], [blob.name])
                if blob is layer.outputs[0] and (needs := describe_preparation(layer)):
                    self.preparation[blob.name] = needs
        elif _is_judge(layer):
            self._add_chain(name := self._names.new("prob"), steps_of(layer), self._sources(layer), [name])
        else:
            self._add_chain(layer.name, steps_of(layer), self._sources(layer), [blob.name for blob in layer.outputs])

    def _add_chain(self, name: str, steps: list[Step], sources: list[str], outputs: list[str]) -> None:
        bottoms, known = sources, list(sources)
        for i, step in enumerate(steps):
            own_name = self._names.new(name + (step.suffix or f"_{step.type.lower()}")) if i else name
            bottoms = [known[j] for j in step.reads] if step.reads else bottoms
            tops = outputs if i == len(steps) - 1 else [self._names.new(f"{outputs[0]}@{own_name}")]
            offcuts = [self._names.new(f"{own_name}_offcut")] if step.has_offcut else []
            self._append(own_name, step, bottoms, tops + offcuts)
            if offcuts:
                self._append(self._names.new(f"{own_name}_silence"), Step("Silence"), offcuts, [])
            bottoms, known = tops, known + tops

    def _append(self, name: str, step: Step, bottoms: list[str], tops: list[str]) -> None:
        self.message.layer.add(name=name, type=step.type, bottom=bottoms, top=tops, **step.settings or {})
        if step.blobs:
            self.blobs.append((name, list(step.blobs)))

    def _silence_unwanted_outputs(self) -> None:
        silenced = {name for each in self._graph.layers if each.type == "kSilence" for name in self._sources(each)}
        if unwanted := [name for name in self.outputs if name in silenced]:
            self._append(self._names.new("silence"), Step("Silence"), unwanted, [])


def _is_judge(layer: Layer) -> bool:
    return type(layer).is_loss or layer.type in _JUDGES


def _predicting_layers(graph: Graph) -> list[Layer]:
    """Those that the net's outputs and scores depend on, and the losses that stand for probabilities."""
    wanted, losses = find_predictions(graph, _is_judge)
    return [layer for layer in graph.leading_to(wanted) if not isinstance(layer, Detach)] + losses


def _work_in_place(layers: Any) -> None:
    """A graph calls a blob's earlier values `blob@layer`. They get its name back where Caffe can overwrite them."""
    readers = Counter(name for layer in layers for name in layer.bottom)
    writers = {name: layer for layer in layers for name in layer.top}
    for layer in reversed(layers):
        if layer.type not in _SAFE_IN_PLACE:
            continue
        source, top, writer = layer.bottom[0], layer.top[0], writers[layer.bottom[0]]
        if source.startswith(top.split("@")[0] + "@") and readers[source] == 1 and writer.type not in _SHARING_MEMORY:
            layer.bottom[0] = writer.top[list(writer.top).index(source)] = top
