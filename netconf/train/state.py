"""Moving a learner's whole state into a checkpoint and back."""

from collections.abc import Iterator

import numpy as np

from netconf.config.errors import InputError, Problems
from netconf.config.job import Job
from netconf.layers.param import Param
from netconf.net.metrics import Means
from netconf.plan.tensor import Tensor
from netconf.train.checkpoint import Checkpoint, Progress
from netconf.train.learner import Learner


def _saved_tensors(learner: Learner) -> Iterator[tuple[str, Param, Tensor]]:
    for param in learner.graph.owners:
        yield param.name, param, param.tensor
        for slot, tensor in learner.updater.state.get(param, {}).items():
            yield f"updater/{slot}/{param.name}", param, tensor


def capture(learner: Learner, job: Job) -> tuple[dict[str, np.ndarray], Progress]:
    read = learner.graph.backend.read
    arrays = {name: read(tensor).reshape(param.shape) for name, param, tensor in _saved_tensors(learner)}
    data = {
        layer.name: {
            "position": layer.batches.position,
            "fingerprint": layer.source.fingerprint,
            "class_names": layer.source.class_names,
        }
        for layer in learner.graph.data_layers
    }
    unreported = {name: list(pair) for name, pair in learner.unreported.sums.items()}
    return arrays, Progress(learner.step, job.text, str(job.path.resolve()), data, unreported, learner.reported)


def restore(learner: Learner, checkpoint: Checkpoint) -> None:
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
    learner.step, learner.reported = progress.step, progress.reported
    learner.unreported = Means({name: (total, samples) for name, (total, samples) in progress.unreported.items()})
