"""What TensorBoard gets once, at the start of a run: the job, the graph, the hyperparameters and a batch."""

from contextlib import closing
from pathlib import Path

import numpy as np

from netconf.config.job import Job
from netconf.config.overrides import override_path
from netconf.layers.inputs import RecordInput
from netconf.net.graph import Graph
from netconf.net.passes import Pass
from netconf.report import pictures, summaries
from netconf.report.events import EventFile
from netconf.report.outline import outline
from netconf.train.confusion import class_names, labels_each_record
from netconf.train.learner import Learner
from netconf.train.watching import is_image

_IMAGES_SHOWN, _TILE = 8, 80
_NAMED_ALREADY = {"seed", "train_steps", "updater.type", "updater.momentum", "updater.weight_decay"} | {
    f"updater.learning_rate.{field}" for field in ("base_lr", "type")
}


def introduce(folder: Path, events: EventFile, job: Job, learner: Learner) -> None:
    graph, nodes = learner.graph, outline(learner.graph)
    events.add_graph(learner.step, summaries.graph_def(nodes))
    events.add(learner.step, [summaries.plain_text("job", job.text)])
    values = _hyperparameters(job, learner) | {"parameters": sum(node.parameters for node in nodes)}
    with closing(EventFile(folder, learner.step)) as whole_run:  # there, the tab finds the metrics of every phase
        whole_run.add(learner.step, [summaries.hyperparameters(values)])
    for layer in graph.data_layers:
        values_seen, labels = _next_batch(learner, layer)
        events.add(learner.step, [summaries.histogram(f"input/{layer.name}", values_seen)])
        if is_image(values_seen.shape):
            tiles = pictures.to_bytes(values_seen[:_IMAGES_SHOWN], pictures.is_bgr(graph))
            picture = pictures.sheet(tiles, _TILE, _captions(graph, labels, len(values_seen))[:_IMAGES_SHOWN])
            events.add(learner.step, [summaries.image(f"batch/{layer.name}", picture)])


def _hyperparameters(job: Job, learner: Learner) -> dict[str, str | float]:
    conf = learner.graph.job
    updater = conf.updater
    overridden = {override_path(each): each.partition("=")[2].strip() for each in job.overrides}
    return {
        "updater": updater.type,
        "learning_rate": updater.learning_rate.base_lr,
        "schedule": updater.learning_rate.type,
        "momentum": updater.momentum,
        "weight_decay": updater.weight_decay,
        "batch_size": learner.samples_in_step,
        "steps": conf.train_steps,
        "seed": conf.seed,
        **{path: _number_if_one(text) for path, text in overridden.items() if path not in _NAMED_ALREADY},
    }


def _number_if_one(text: str) -> str | float:
    try:
        return float(text) if np.isfinite(float(text)) else text
    except ValueError:
        return text


def _next_batch(learner: Learner, layer: RecordInput) -> tuple[np.ndarray, np.ndarray | None]:
    """The next step's values and labels, augmented as they will be. The step still gets them."""
    graph = learner.graph
    readers = [each for each in graph.layers if graph.sources[each] == [layer.name]]
    layers = [layer, *(each for each in readers if each.type == "kImagePreprocess")][:2]
    preview = Pass(graph, layers, (), updates_state=False)
    seen = preview.plan.keep(layers[-1].y)
    preview.compile()
    preview.run({}, [batch := learner.peek(layer)], learner.tick(learner.step))
    return preview.program.read(seen), batch.labels


def _captions(graph: Graph, labels: np.ndarray | None, count: int) -> list[list[str]]:
    if labels is None or labels.size != count:
        return []
    names = class_names(graph) if labels_each_record(graph) else []
    return [[names[int(label)] if 0 <= label < len(names) else f"{label:.4g}"] for label in labels.ravel()]
