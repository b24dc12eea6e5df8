"""What `netconf test` does."""

import logging
from collections.abc import Sequence
from typing import Any

from netconf.api.devices import open_backend
from netconf.api.opening import PathLike, open_job
from netconf.api.pitfalls import pitfalls
from netconf.api.weights.learnt import learnt_with
from netconf.api.weights.loading import load_trained, with_trained_run
from netconf.net.graph import lone_graph
from netconf.train.confusion import Confusion
from netconf.train.epochs import has_length, in_steps
from netconf.train.evaluator import Evaluator, take_text
from netconf.train.parts import can_be_tested, no_test_data
from netconf.train.watching import main_scorers


def evaluate_job(
    path: PathLike,
    weights: Sequence[PathLike] = (),
    workspace: PathLike | None = None,
    overrides: Sequence[str] = (),
    device: str = "auto",
    threads: int | None = None,
    level: int | None = None,
    stages: Sequence[str] = (),
) -> dict[str, Any]:
    """Tests `weights`, else the job's newest checkpoint, else its `checkpoint_path`."""
    opened, space = with_trained_run(open_job(path, overrides, level, stages), weights, workspace)
    job = opened.job.conf
    if not can_be_tested(job):
        raise no_test_data(job)
    graph = lone_graph(job, "test", open_backend(device, job, threads), learnt_with(opened, weights))
    files = load_trained(graph, opened, weights, space, "test")
    progress = files[-1].progress if files else None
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
        "run": opened.run and str(opened.run.folder),
        "checkpoint": str(files[-1].path) if files else None,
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
