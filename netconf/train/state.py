"""Moving a learner's whole state into a checkpoint and back."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from netconf.config.errors import InputError, Problems
from netconf.config.job import Job, job_text
from netconf.config.tree import quote
from netconf.data.job_data import Learnt
from netconf.layers.inputs import RecordInput
from netconf.layers.layer import Layer
from netconf.layers.outputs import continue_outputs, rows_written
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.net.metrics import Means
from netconf.plan.tensor import Tensor
from netconf.train.checkpoint import CARRIED, STATISTICS, UPDATER, Progress, Weights
from netconf.train.epochs import epoch_steps
from netconf.train.learner import Learner

_FORM_OF_TESTING = ("backend", "shape", "label_shape", "uncropped_shape")


def _saved_tensors(learner: Learner) -> Iterator[tuple[str, Param, Tensor]]:
    for param in learner.graph.owners:
        yield param.name, param, param.tensor
        for slot, tensor in learner.updater.state.get(param, {}).items():
            yield f"{UPDATER}{slot}/{param.name}", param, tensor


def check_array_names(learner: Learner) -> None:
    """A clash would only show when the run is over, as a checkpoint that is wrong or cannot be opened."""
    taken = {"__metadata__", *_carried(learner.graph)}  # the first by safetensors
    for name, param, _ in _saved_tensors(learner):
        if name in taken:
            raise param.layer.error(f"a checkpoint needs the name {quote(name)} for itself; rename that parameter")
        taken.add(name)


def spoilt_params(learner: Learner, arrays: Mapping[str, np.ndarray]) -> set[str]:
    """The names of those whose values or updater's state, among what `capture` gave, are not all finite."""
    return {param.name for name, param, _ in _saved_tensors(learner) if not np.isfinite(arrays[name]).all()}


def _carried(graph: Graph) -> dict[str, Tensor]:
    """What recurrent layers hand from one batch to the next."""
    parts = ((layer, *each) for layer in graph.layers for each in layer.carried_state().items())
    return {f"{CARRIED}{layer.name}/{part}": tensor for layer, part, tensor in parts}


def _restore_carried(graph: Graph, checkpoint: Weights) -> None:
    """With another batch size, they start afresh."""
    for name, tensor in _carried(graph).items():
        if name in checkpoint.names and (array := checkpoint.array(name)).shape == tensor.shape:
            graph.backend.write(tensor, array)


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
    if source.wording:
        record["wording"] = source.wording
    if vocabulary := getattr(source, "vocabulary", None):
        record["vocabulary"] = vocabulary.decode("latin-1")  # one character for each byte
    return record


def _changes(layer: RecordInput, saved: Mapping) -> Iterator[str]:
    """Why the layer does not read what it read when `saved` was its `_data_record`."""
    now = _data_record(layer)
    contents = ["fingerprint", *(key for key in ("wording", "vocabulary") if key in saved)]
    if any(saved.get(key) != now.get(key) for key in contents):
        yield f"{layer.source.name} has changed"
    elif _input_names(saved) != _input_names(now):
        yield f"the columns of {layer.source.name} have changed"
    elif _is_renumbered(saved.get("class_names") or [], now["class_names"] or []):
        yield f"the classes of {layer.source.name} have changed their numbers"


def _input_names(record: Mapping) -> list[str]:
    return [column["name"] for column in (record.get("fitted") or {}).get("inputs", [])]


def _is_renumbered(before: list[str], now: list[str]) -> bool:
    """A class may take a new name, but not that of another."""
    numbers = {name: number for number, name in enumerate(before)}
    return any(numbers.get(name, number) != number for number, name in enumerate(now))


def _changed_statistics(graph: Graph, checkpoint: Weights) -> Iterator[tuple[Layer, str]]:
    for reader in graph.file_readers:
        for file, values in reader.statistics().items():
            saved = checkpoint.array(STATISTICS + file) if STATISTICS + file in checkpoint.names else values
            if saved.shape == values.shape and (saved != values).any():  # a test net's may have another shape
                yield reader, f"{quote(file)} has changed"


def _add_for_predicting(graph: Graph, data: dict[str, dict], arrays: dict[str, np.ndarray]) -> None:
    """Predicting follows the test net, whose records may have another shape than training's."""
    for layer in graph.data_layers:
        data[layer.name] = layer.form._asdict() | data.get(layer.name, {})
        if graph.phase == "test":
            data[layer.name] |= {field: getattr(layer.form, field) for field in _FORM_OF_TESTING}
    for reader in graph.file_readers:
        with suppress(InputError):  # the files of a test that never runs need not be here
            arrays |= {STATISTICS + name: array for name, array in reader.statistics().items()}


def recall(checkpoint: Weights | None) -> Learnt:
    """What a checkpoint knows of its data, in place of the training files."""
    if not (checkpoint and checkpoint.progress):
        return Learnt()
    names = [name for name in checkpoint.names if name.startswith(STATISTICS)]
    return Learnt(checkpoint.progress.data, {name.removeprefix(STATISTICS): checkpoint.array(name) for name in names})


def capture(
    learner: Learner, job: Job, other_graphs: Sequence[Graph], best: dict | None
) -> tuple[dict[str, np.ndarray], Progress]:
    read = learner.graph.backend.read
    arrays = {name: read(tensor).reshape(param.shape) for name, param, tensor in _saved_tensors(learner)}
    arrays |= {name: read(tensor) for name, tensor in _carried(learner.graph).items()}
    data = {layer.name: _data_record(layer) for layer in learner.graph.data_layers}
    for graph in [learner.graph, *reversed(other_graphs)]:  # the first test net has the last word
        _add_for_predicting(graph, data, arrays)
    return arrays, Progress(
        step=learner.step,
        job=_text_with_shapes(job, [learner.graph, *other_graphs]),
        job_path=str(job.path.resolve()),
        overrides=list(job.overrides),
        data=data,
        unreported=learner.unreported.sums,
        reported=learner.reported,
        window=[means.sums for means in learner.window],
        epoch_steps=epoch_steps(learner.graph),
        best=best,
        outputs=rows_written(learner.graph.job),
    )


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
    changes = list(_changed_statistics(learner.graph, checkpoint))
    for layer in learner.graph.data_layers:
        saved = progress.data.get(layer.name, {})
        layer.batches.position = saved.get("position", 0)
        changes += [(layer, change) for change in _changes(layer, saved)]
    for reader, change in changes:
        problems.add(reader.conf.error(f"{change} since {checkpoint.name} was written; {advice}"))
    problems.raise_any()
    _restore_carried(learner.graph, checkpoint)
    continue_outputs(learner.graph.job, progress.outputs)
    learner.step, learner.reported = progress.step, progress.reported
    learner.unreported = Means(dict(progress.unreported))
    learner.window.extend(map(Means, progress.window))
