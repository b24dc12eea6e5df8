"""What `netconf test` does."""

from collections.abc import Sequence
from typing import Any

from netconf.api.devices import open_backend
from netconf.api.opening import PathLike, as_path, open_job, with_newest_run
from netconf.api.weights import chosen_weights, load_weights
from netconf.config.errors import InputError
from netconf.net.graph import lone_graph
from netconf.train.evaluator import Evaluator, take_text
from netconf.train.parts import can_be_tested, no_test_data
from netconf.train.runs import Workspace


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
    opened = open_job(path, overrides, level, stages)
    space = Workspace(opened.job, None if workspace is None else as_path(workspace, "workspace"))
    if not weights:
        opened = with_newest_run(opened, space)
    job = opened.job.conf
    if not can_be_tested(job):
        raise no_test_data(job)
    graph = lone_graph(job, "test", open_backend(device, job, threads))
    files = chosen_weights(opened, weights)
    if not files and graph.owners:
        raise InputError(
            f"there are no weights to test, so train first or pass --weights: {space.nothing_found(opened.job.path)}"
        )
    may_lack_some = graph.generates or opened.job.foreign  # SINGA's sample job has a layer too many; Caffe allows it
    if (missing := load_weights(graph, files)) and not may_lack_some:
        raise InputError(*(str(p.layer.error(f"expected {p.name!r} among the weights, found none")) for p in missing))
    progress = files[-1].progress if files else None
    metrics, text = Evaluator(graph).evaluate(progress.step if progress else job.step), take_text(graph)
    if not metrics and not text and job.has("train_steps"):
        raise job.neuralnet.error("testing needs a loss or kAccuracy layer in the test net; found none")
    return {
        "step": progress and progress.step,
        "run": opened.run and str(opened.run.folder),
        "checkpoint": str(files[-1].path) if files else None,
        "device": graph.backend.name,
        **({"train": progress.reported} if progress else {}),
        "test": metrics,
        **({"text": text} if text else {}),
    }
