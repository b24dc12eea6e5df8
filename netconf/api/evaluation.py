"""What `netconf test` does."""

import logging
from typing import Any

from netconf.api.devices import open_backend
from netconf.api.pitfalls import pitfalls
from netconf.api.weights.trained import TrainedJob
from netconf.config.paths import PathLike
from netconf.net.graph import lone_graph
from netconf.train.confusion import Confusion
from netconf.train.epochs import has_length, in_steps
from netconf.train.evaluator import Evaluator, take_text
from netconf.train.parts import can_be_tested, no_test_data
from netconf.train.watching import main_scorers


def evaluate_job(path: PathLike, device: str = "auto", threads: int | None = None, **choices: Any) -> dict[str, Any]:
    """`choices` are those of a `TrainedJob`."""
    trained = TrainedJob(path, **choices)
    job, run = trained.conf, trained.opened.run
    if not can_be_tested(job):
        raise no_test_data(job)
    graph = lone_graph(job, "test", open_backend(device, job, threads), trained.learnt)
    trained.load_into(graph, "test")
    progress = trained.files[-1].progress if trained.files else None
    graph.job = in_steps(job, progress.epoch_steps if progress else 0)  # the schedule says where a partial test starts
    (evaluator := Evaluator(graph)).prepare()
    for warning in pitfalls(None, [evaluator]):
        logging.getLogger(__name__).info("%s", warning)
    confusions = [Confusion(graph)] if main_scorers(graph) else []
    metrics, text = evaluator.evaluate(progress.step if progress else job.step, watchers=confusions), take_text(graph)
    if not metrics and not text and has_length(job):
        raise job.neuralnet.error("testing needs a loss or kAccuracy layer in the test net; found none")
    return {
        "step": progress and progress.step,
        "run": run and str(run.folder),
        "checkpoint": trained.checkpoint,
        "device": graph.backend.name,
        **({"train": progress.reported} if progress else {}),
        "test": metrics,
        **(_by_class(confusions[0]) if confusions else {}),
        **({"text": text} if text else {}),
    }


def _by_class(confusion: Confusion) -> dict[str, Any]:
    return {
        "classes": confusion.classes(),
        "confusion": None if confusion.matrix is None else confusion.matrix.tolist(),
    }
