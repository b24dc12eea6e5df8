"""What `netconf convert` and `netconf export` do."""

import copy
import functools
import importlib.util
import json
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from netconf.api.compact_text import compact_text
from netconf.api.devices import open_backend
from netconf.api.opening import PathLike, as_path, open_job
from netconf.api.predicting.graph import predicting_graph
from netconf.api.predicting.preprocessing import describe_preprocessing
from netconf.api.weights.learnt import learnt_with
from netconf.api.weights.loading import load_trained, with_trained_run
from netconf.config.errors import InputError, Problems
from netconf.config.job import Job
from netconf.config.paths import exists, expand_home
from netconf.config.tree import printable, quote
from netconf.data.whole_file import whole_file
from netconf.interop.caffe.export import HEADING, DeployNet
from netconf.interop.caffe.tidying import tidy
from netconf.interop.caffe.weights import write_blobs
from netconf.net.graph import Graph
from netconf.train.checkpoint import Weights, first_bytes

_Exported: TypeAlias = tuple[list[Weights], dict[str, Any]]  # the files loaded, and what to report
_log = logging.getLogger(__name__)


def convert_job(
    path: PathLike,
    output: PathLike,
    overrides: Sequence[str] = (),
    force: bool = False,
    level: int | None = 0,
    stages: Sequence[str] = (),
) -> dict[str, Any]:
    """Writes a Caffe net or solver as a netconf job, into which its caffemodels load."""
    job, target = open_job(path, overrides, level, stages).job, as_path(output, "the output")
    if not job.foreign:
        raise InputError(f"{printable(str(job.path))}: expected a Caffe net or solver, found a netconf job")
    check_free(target, force, job)
    message = copy.deepcopy(job.conf.message)
    tidy(job.conf, message)
    _keep_files_in_reach(message, job.path.parent, target.parent)
    with whole_file(target) as file:
        file.write(f"# Converted from Caffe's {quote(job.path.name)}.\n{compact_text(message)}".encode())
    _log.info("Wrote %s", printable(str(target)))
    return {"output": str(target), "layers": len(message.neuralnet.layer)}


def export_job(
    path: PathLike,
    output: PathLike,
    weights: PathLike | Sequence[PathLike] | None = (),
    workspace: PathLike | None = None,
    overrides: Sequence[str] = (),
    force: bool = False,
    level: int | None = 0,
    stages: Sequence[str] = (),
    blobs: Sequence[str] = (),
    device: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Writes the test net for ONNX or Caffe, with the weights that `test` would take.

    An ONNX model is checked against netconf on `device`, where "auto" is the CPU, as a GPU may round coarsely.
    """
    target = as_path(output, "the output")
    if (ending := target.suffix.lower()) not in (".onnx", ".caffemodel"):
        text = "the ending chooses the format; expected a name that ends in .onnx or .caffemodel"
        raise InputError(f"{printable(str(target))}: {text}")
    if is_onnx := ending == ".onnx":
        _require_onnx()
    elif blobs:
        raise InputError("--blob applies only to ONNX; Caffe can read any blob of the deploy net")
    opened = open_job(path, overrides, level, stages)
    for each in [target] if is_onnx else [target, _deploy_path(target)]:
        check_free(each, force, opened.job)
    opened, space = with_trained_run(opened, weights, workspace)
    device = "reference" if not is_onnx else "cpu" if device == "auto" else device
    graph = predicting_graph(
        opened.job.conf, open_backend(device, opened.job.conf, threads), learnt_with(opened, weights)
    )
    load = functools.partial(load_trained, graph, opened, weights, space, "export")
    files, result = _export_onnx(graph, load, target, blobs, threads) if is_onnx else _export_caffe(graph, load, target)
    _mention_standardised_labels(graph)
    return {"output": str(target), "checkpoint": str(files[-1].path) if files else None} | result


def _mention_standardised_labels(graph: Graph) -> None:
    """`predict` undoes it, but an exported net does not."""
    for layer in graph.data_layers:
        for label in layer.form.fitted["labels"] if layer.form.fitted else []:
            if (scaling := (label.get("std", 1), label.get("mean", 0))) != (1, 0):
                _log.info(
                    "For %s in its own units, multiply its output by %g and add %g.", quote(label["name"]), *scaling
                )


def _export_caffe(graph: Graph, load: Callable[[], list[Weights]], target: Path) -> _Exported:
    deploy, files, prototxt = DeployNet(graph), load(), _deploy_path(target)
    write_blobs(target, graph.job.name, deploy.blobs)
    with whole_file(prototxt) as file:
        file.write(deploy.text.encode())
    _log.info("Wrote %s and %s", printable(str(target)), printable(str(prototxt)))
    for name, needs in deploy.preparation.items():
        _log.info("Prepare the input %s yourself: %s", quote(name), needs)
    return files, {"prototxt": str(prototxt), "outputs": deploy.outputs, "preprocessing": deploy.preparation}


def _export_onnx(
    graph: Graph, load: Callable[[], list[Weights]], target: Path, blobs: Sequence[str], threads: int | None
) -> _Exported:
    from netconf.interop.onnx.check import check_model
    from netconf.interop.onnx.inference_net import InferenceNet
    from netconf.interop.onnx.model import Translation

    problems = Problems()  # nobody should train a net only to learn that it cannot be exported
    with problems.collect():
        files = load()
    with problems.collect():
        translation = Translation(net := InferenceNet(graph, blobs))
    problems.raise_any()
    metadata = _onnx_metadata(graph, net.inputs, files)
    content = translation.model({key: json.dumps(value) for key, value in metadata.items()}).SerializeToString()
    error = check_model(content, translation, threads)
    with whole_file(target) as file:
        file.write(content)
    _log.info("Wrote %s; ONNX Runtime agrees to %.0e", printable(str(target)), error)
    shapes = {name: translation.shape(name) for name in (*net.inputs, *net.outputs)}
    for name, shape in shapes.items():
        _log.info("%s %s: (%s)", "Input" if name in net.inputs else "Output", quote(name), ", ".join(map(str, shape)))
    if not translation.free.batches:
        _log.info("The batch size is fixed, since the job's layers allow no other.")
    if metadata["preprocessing"]:
        _log.info('Prepare the input yourself, as "preprocessing" in the model\'s metadata describes.')
    return files, {"inputs": net.inputs, "outputs": net.outputs, "shapes": shapes, "largest_error": error} | metadata


def _onnx_metadata(graph: Graph, inputs: Sequence[str], files: Sequence[Weights]) -> dict[str, Any]:
    steps = {name: each for name, each in describe_preprocessing(graph).items() if name in inputs}
    named = [each.pop("class_names") for each in steps.values() if "class_names" in each]
    records = [record for file in files if file.progress for record in file.progress.data.values()]
    named += [list(record["vocabulary"]) for record in records if "vocabulary" in record]
    return {"preprocessing": steps} | ({"class_names": named[0]} if named else {})


def _require_onnx() -> None:
    if missing := [name for name in ("onnx", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise InputError(f"export to ONNX needs {' and '.join(missing)}: pip install 'netconf-train[onnx]'")


def _deploy_path(caffemodel: Path) -> Path:
    """`x.prototxt`, unless that is not an earlier export: it is often the job itself."""
    plain = caffemodel.with_suffix(".prototxt")
    is_taken = exists(plain) and first_bytes(plain, len(HEADING)) != HEADING.encode()
    return caffemodel.with_suffix(".deploy.prototxt") if is_taken else plain


def check_free(target: Path, force: bool, job: Job) -> None:
    name = printable(str(target))
    if not exists(target.parent):
        raise InputError(f"cannot write {name}: there is no folder {quote(str(target.parent))}")
    if not exists(target):
        return
    if not target.is_file():
        raise InputError(f"{name}: expected a name for a file, found {'a folder' if target.is_dir() else 'a device'}")
    if exists(job.path) and target.samefile(job.path):
        raise InputError(f"{name} is the job itself; choose another name with -o")
    if not force:
        raise InputError(f"{name} already exists; choose another name with -o, or replace it with --force")


def _keep_files_in_reach(job: Any, old_folder: Path, new_folder: Path) -> None:
    """A file that was found beside the old job has to be found from the new one."""

    def moved(name: str) -> str:
        if exists(expand_home(name)) or not exists(old_folder / name):
            return name
        return os.path.relpath((old_folder / name).resolve(), new_folder.resolve())

    job.checkpoint_path[:] = map(moved, list(job.checkpoint_path))
    for net in (job.neuralnet, *(test.neuralnet for test in job.extra_test)):
        for store in (layer.store_conf for layer in net.layer if layer.store_conf.batchsize):
            for field in filter(store.HasField, ("path", "mean_file")):
                setattr(store, field, moved(getattr(store, field)))
