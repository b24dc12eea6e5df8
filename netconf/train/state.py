"""Moving a learner's whole state into a checkpoint and back."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from netconf.config.errors import InputError, Problems
from netconf.config.job import Job, job_text
from netconf.data.job_data import Learnt
from netconf.layers.inputs import RecordInput
from netconf.layers.layer import Layer
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.net.metrics import Means
from netconf.plan.tensor import Shape, Tensor
from netconf.train.checkpoint import Progress, Weights
from netconf.train.learner import Learner

_FORM_OF_TESTING = ("backend", "shape", "label_shape", "uncropped_shape")
_STATISTICS = "data/"  # before the name of a mean file, among a checkpoint's arrays
_CARRIED = "carried/"


def _saved_tensors(learner: Learner) -> Iterator[tuple[str, Param, Tensor]]:
    for param in learner.graph.owners:
        yield param.name, param, param.tensor
        for slot, tensor in learner.updater.state.get(param, {}).items():
            yield f"updater/{slot}/{param.name}", param, tensor


def spoilt_params(learner: Learner, arrays: Mapping[str, np.ndarray]) -> set[str]:
    """The names of those whose values or updater's state, among what `capture` gave, are not all finite."""
    return {param.name for name, param, _ in _saved_tensors(learner) if not np.isfinite(arrays[name]).all()}


def _carried_name(layer: Layer, shape: Shape) -> str:
    return f"{_CARRIED}{layer.name}/{'x'.join(map(str, shape))}"


def _carried(graph: Graph) -> dict[str, np.ndarray]:
    """What recurrent layers hand from one batch to the next."""
    state = graph.layers[0].context.carried_state
    return {_carried_name(*key): graph.backend.read(tensor) for key, tensor in state.items()}


def _restore_carried(graph: Graph, checkpoint: Weights) -> None:
    layers = {layer.name: layer for layer in graph.layers}
    for name in (name for name in checkpoint.names if name.startswith(_CARRIED)):
        if layer := layers.get(name.removeprefix(_CARRIED).rpartition("/")[0]):
            array = checkpoint.array(name)
            graph.backend.write(layer.context.carried(layer, array.shape), array)


def _text_with_shapes(job: Job, graphs: Iterable[Graph]) -> str:
    """With them, a checkpoint's nets can be built where the data is not."""
    shapes = {layer.spec: layer.declared_shape[1:] for graph in graphs for layer in graph.data_layers}
    message = copy.deepcopy(job.conf.message)
    for spec, layer in zip(job.conf.neuralnet.layer, message.neuralnet.layer):
        if spec in shapes and spec.has("store_conf"):
            layer.store_conf.shape[:] = shapes[spec]
    return job_text(message)


def _data_record(layer: RecordInput) -> dict:
    source = layer.source
    record = {"position": layer.batches.position, "fingerprint": source.fingerprint, **layer.form._asdict()}
    if vocabulary := getattr(source, "vocabulary", None):
        record["vocabulary"] = vocabulary.decode("latin-1")  # one character for each byte
    return record


def _add_for_predicting(graph: Graph, data: dict[str, dict], arrays: dict[str, np.ndarray]) -> None:
    """Predicting follows the test net, whose records may have another shape than training's."""
    for layer in graph.data_layers:
        data[layer.name] = layer.form._asdict() | data.get(layer.name, {})
        if graph.phase == "test":
            data[layer.name] |= {field: getattr(layer.form, field) for field in _FORM_OF_TESTING}
    for reader in graph.file_readers:
        with suppress(InputError):  # the files of a test that never runs need not be here
            arrays |= {_STATISTICS + name: array for name, array in reader.statistics().items()}


def recall(checkpoint: Weights | None) -> Learnt:
    """What a checkpoint knows of its data, in place of the training files."""
    if not (checkpoint and checkpoint.progress):
        return Learnt()
    names = [name for name in checkpoint.names if name.startswith(_STATISTICS)]
    return Learnt(checkpoint.progress.data, {name.removeprefix(_STATISTICS): checkpoint.array(name) for name in names})


def capture(learner: Learner, job: Job, other_graphs: Iterable[Graph]) -> tuple[dict[str, np.ndarray], Progress]:
    read = learner.graph.backend.read
    arrays = {name: read(tensor).reshape(param.shape) for name, param, tensor in _saved_tensors(learner)}
    arrays |= _carried(learner.graph)
    data = {layer.name: _data_record(layer) for layer in learner.graph.data_layers}
    graphs = [learner.graph, *other_graphs]
    for graph in [*graphs[:1], *reversed(graphs[1:])]:  # the first test net has the last word
        _add_for_predicting(graph, data, arrays)
    unreported = {name: list(pair) for name, pair in learner.unreported.sums.items()}
    text, path = _text_with_shapes(job, graphs), str(job.path.resolve())
    return arrays, Progress(learner.step, text, path, list(job.overrides), data, unreported, learner.reported)


def restore(learner: Learner, checkpoint: Weights) -> None:
    if (progress := checkpoint.progress) is None:
        raise InputError(f"{checkpoint.name}: expected a netconf checkpoint, found only weights; pass it as weights")
    problems, advice = Problems(), "to start a new run from its weights, use --weights"
    for name, param, tensor in _saved_tensors(learner):
        array = checkpoint.array(name) if name in checkpoint.names else None
        if array is None or array.shape != param.shape:
            found = "none" if array is None else array.shape
            text = f"cannot resume from {checkpoint.name}: expected {name!r} of shape {param.shape}, found {found}"
            problems.add(param.layer.error(f"{text}; {advice}"))
        else:
            learner.graph.backend.write(tensor, array.reshape(tensor.shape))
    for layer in learner.graph.data_layers:
        saved = progress.data.get(layer.name, {})
        layer.batches.position = saved.get("position", 0)
        if saved.get("fingerprint") != layer.source.fingerprint:
            problems.add(
                layer.conf.error(f"{layer.source.name} has changed since {checkpoint.name} was written; {advice}")
            )
    problems.raise_any()
    _restore_carried(learner.graph, checkpoint)
    learner.step, learner.reported = progress.step, progress.reported
    learner.unreported = Means({name: (total, samples) for name, (total, samples) in progress.unreported.items()})
