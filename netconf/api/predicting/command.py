"""What `netconf predict` does."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from netconf.api.conversion import check_free
from netconf.api.devices import open_backend
from netconf.api.opening import PathLike, as_path, open_job
from netconf.api.predicting.graph import predicting_graph
from netconf.api.predicting.outputs import FILE_ENDINGS, Results, write_results
from netconf.api.predicting.predictor import Predictor
from netconf.api.predicting.reports import Report
from netconf.api.weights.learnt import learnt_with
from netconf.api.weights.loading import load_trained, with_trained_run
from netconf.config.errors import InputError
from netconf.config.paths import exists
from netconf.config.tree import printable
from netconf.layers.inputs import RecordInput

_log = logging.getLogger(__name__)


def predict_job(
    path: PathLike,
    inputs: Sequence[PathLike],
    show: Callable[[dict[str, Any]], None] | None = None,
    output: PathLike | None = None,
    blob: str | None = None,
    top: int | None = None,
    mean: str | None = None,
    scale: float | None = None,
    skip_unreadable: bool = False,
    force: bool = False,
    weights: Sequence[PathLike] = (),
    workspace: PathLike | None = None,
    overrides: Sequence[str] = (),
    device: str = "auto",
    threads: int | None = None,
    level: int | None = None,
    stages: Sequence[str] = (),
) -> dict[str, Any]:
    """Uses `weights`, else the job's newest checkpoint, else its `checkpoint_path`. `show` gets each prediction."""
    opened, space = with_trained_run(open_job(path, overrides, level, stages), weights, workspace)
    job, target = opened.job.conf, None if output is None else as_path(output, "the output")
    graph = predicting_graph(job, open_backend(device, job, threads), learnt_with(opened, weights))
    predictor = Predictor(graph, blob)
    if target:
        _check_apart(target, [path, *inputs, *weights, *([mean] if mean else [])])
        if target.suffix.lower() in FILE_ENDINGS:
            check_free(target, force, opened.job)
        else:
            _check_folder(target, force, predictor.segments)
    files = load_trained(graph, opened, weights, space, "predict with")
    _normalise_as_told(predictor, mean, scale)
    reader, report, count = predictor.reader(skip_unreadable), Report(predictor, top), 0

    def results() -> Results:
        nonlocal count
        for batch in predictor.batches(reader, list(inputs)):
            count += len(batch[0])
            if show:
                for entry in report.entries(*batch):
                    show(entry)
            yield batch
        if not count:
            raise InputError(f"none of the {len(reader.skipped):,} files can be read")

    if target:
        write_results(target, results(), report)
        _log.info("Wrote %s predictions to %s", f"{count:,}", printable(str(target)))
    else:
        for _ in results():
            pass
    if reader.skipped:
        _log.info("Left out %s files that cannot be read.", f"{len(reader.skipped):,}")
    return {
        "checkpoint": str(files[-1].path) if files else None,
        "device": graph.backend.name,
        "blob": predictor.answer.blob,
        "count": count,
        "skipped": reader.skipped,
        "output": target and str(target),
    }


def _normalise_as_told(predictor: Predictor, mean: str | None, scale: float | None) -> None:
    """A deploy net has a bare input, and says nothing of what was done to its images."""
    entry, how = predictor.entry, predictor.preprocessing
    if isinstance(entry, RecordInput):
        if mean is not None or scale is not None:
            raise entry.spec.error("--mean and --scale are for a bare input; this layer's own fields change with --set")
    elif mean is None and scale is None and how.decoding and len(how.shape) == 3:
        colours = ", in BGR order" * (how.decoding.bgr and how.shape[0] > 1)
        _log.info("The net states no preprocessing: images go in from 0 to 255%s. See --mean and --scale.", colours)
    else:
        how = how if mean is None else how.with_mean(mean)
        predictor.preprocessing = replace(how, scale=1 if scale is None else scale)


def _check_apart(target: Path, sources: Sequence[PathLike]) -> None:
    """Not even --force writes over an input, or among the images that are being read."""
    place, is_folder = target.resolve(), target.suffix.lower() not in FILE_ENDINGS
    for source in (as_path(each, "an input").resolve() for each in sources):
        if place == source or (is_folder and (source in place.parents or place == source.parent)):
            raise InputError(f"{printable(str(target))} is where an input lies; choose another name with --output")


def _check_folder(target: Path, force: bool, segments: bool) -> None:
    name = printable(str(target))
    if not segments or target.suffix:
        folder = ", or a folder for label images" * segments
        raise InputError(f"{name}: the ending chooses the format; expected {', '.join(FILE_ENDINGS)}{folder}")
    if exists(target) and not target.is_dir():
        raise InputError(f"{name}: expected a folder for label images, found a file")
    if exists(target) and any(target.iterdir()) and not force:
        raise InputError(f"{name} is not empty; choose another name with --output, or write into it with --force")
