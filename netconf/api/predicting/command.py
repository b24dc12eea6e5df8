"""What `netconf predict` does."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from netconf.api.devices import open_backend
from netconf.api.output_files import check_free, check_writable, output_path
from netconf.api.predicting.graph import predicting_graph
from netconf.api.predicting.inputs import listed_images
from netconf.api.predicting.outputs import FILE_ENDINGS, Results, write_results
from netconf.api.predicting.predictor import Predictor
from netconf.api.predicting.reports import Report
from netconf.api.weights.trained import TrainedJob
from netconf.config.errors import InputError
from netconf.config.paths import PathLike, as_path, exists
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
    device: str = "auto",
    threads: int | None = None,
    **choices: Any,
) -> dict[str, Any]:
    """`show` gets each prediction. `choices` are those of a `TrainedJob`."""
    trained, target = TrainedJob(path, **choices), None if output is None else output_path(output)
    graph = predicting_graph(trained.conf, open_backend(device, trained.conf, threads), trained.learnt)
    predictor = Predictor(graph, blob)
    if target and target.suffix.lower() in FILE_ENDINGS:
        check_free(target, force, [*trained.paths, *inputs, *([mean] if mean else [])])
    elif target:
        _check_folder(target, force, predictor, inputs)
    trained.load_into(graph, "predict with")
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
        _log.info("Wrote %s prediction(s) to %s", f"{count:,}", printable(str(target)))
    else:
        for _ in results():
            pass
    if reader.skipped:
        _log.info("Left out %s files that cannot be read.", f"{len(reader.skipped):,}")
    return {
        "checkpoint": trained.checkpoint,
        "device": graph.backend.name,
        "blob": predictor.answer.blob,
        "count": count,
        "skipped": reader.skipped,
        "output": target and str(target),
    }


def _normalise_as_told(predictor: Predictor, mean: str | None, scale: float | None) -> None:
    """A deploy net has a bare input, and says nothing of what was done to its images."""
    entry, how = predictor.entry, predictor.preprocessing
    if scale is not None and not math.isfinite(scale):
        raise InputError(f"--scale: expected a finite number, found {scale}")
    if isinstance(entry, RecordInput):
        if mean is not None or scale is not None:
            raise entry.spec.error("--mean and --scale are for a bare input; this layer's own fields change with --set")
    elif mean is None and scale is None and how.decoding and len(how.shape) == 3:
        colours = ", in BGR order" * (how.decoding.bgr and how.shape[0] > 1)
        _log.info("The net states no preprocessing: images go in from 0 to 255%s. See --mean and --scale.", colours)
    else:
        how = how if mean is None else how.with_mean(mean)
        predictor.preprocessing = replace(how, scale=1 if scale is None else scale)


def _check_folder(target: Path, force: bool, predictor: Predictor, inputs: Sequence[PathLike]) -> None:
    """Not even --force writes among the images that are being read."""
    name = printable(str(target))
    if not predictor.segments or target.suffix:
        folder = ", or a folder for label images" * predictor.segments
        raise InputError(f"{name}: the ending chooses the format; expected {', '.join(FILE_ENDINGS)}{folder}")
    if exists(target) and not target.is_dir():
        raise InputError(f"{name}: expected a folder for label images, found a file")
    check_writable(target, target if exists(target) else target.parent)
    paths, place = [as_path(each, "an input") for each in inputs], target.resolve()
    if is_used := exists(target) and any(target.iterdir()):
        paths += [image for path in paths for image in listed_images(path, predictor.preprocessing)]
    if any(place.is_relative_to(path) or place == path.parent for path in map(Path.resolve, paths)):
        raise InputError(f"{name} is where an input lies; choose another name with --output")
    if is_used and not force:
        raise InputError(f"{name} is not empty; choose another name with --output, or write into it with --force")
