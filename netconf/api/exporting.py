"""What `netconf export` does."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netconf.api.devices import open_backend
from netconf.api.output_files import check_free, output_path, write_whole
from netconf.api.predicting.graph import predicting_graph
from netconf.api.predicting.preprocessing import describe_preprocessing
from netconf.api.weights.trained import TrainedJob
from netconf.config.errors import InputError, Problems
from netconf.config.extras import import_extra
from netconf.config.paths import PathLike, exists, first_bytes
from netconf.config.tree import printable, quote
from netconf.interop.caffe.export import HEADING, DeployNet
from netconf.interop.caffe.weights import write_blobs
from netconf.net.graph import Graph
from netconf.train.checkpoint import Weights

_log = logging.getLogger(__name__)


def export_job(
    path: PathLike,
    output: PathLike,
    weights: PathLike | Sequence[PathLike] | None = None,
    force: bool = False,
    blobs: Sequence[str] = (),
    device: str = "auto",
    threads: int | None = None,
    **choices: Any,
) -> dict[str, Any]:
    """Writes the test net for ONNX or Caffe. `choices` are the others of a `TrainedJob`.

    An ONNX model is checked against netconf on `device`, where "auto" is the CPU, as a GPU may round coarsely.
    """
    target = output_path(output, ".onnx", ".caffemodel")
    if is_onnx := target.suffix.lower() == ".onnx":
        for module in ("onnx", "onnxruntime"):
            import_extra(module, "onnx", "export to ONNX")
    elif blobs:
        raise InputError("--blob applies only to ONNX; Caffe can read any blob of the deploy net")
    trained = TrainedJob(path, weights, **choices)
    for each in [target] if is_onnx else [target, _deploy_path(target)]:
        check_free(each, force, trained.paths)
    device = "reference" if not is_onnx else "cpu" if device == "auto" else device
    graph = predicting_graph(trained.conf, open_backend(device, trained.conf, threads), trained.learnt)
    result = _export_onnx(graph, trained, target, blobs, threads) if is_onnx else _export_caffe(graph, trained, target)
    _mention_standardised_labels(graph)
    return {"output": str(target), "checkpoint": trained.checkpoint} | result


def _mention_standardised_labels(graph: Graph) -> None:
    """`predict` undoes it, but an exported net does not."""
    for layer in graph.data_layers:
        for label in layer.form.fitted["labels"] if layer.form.fitted else []:
            if (scaling := (label.get("std", 1), label.get("mean", 0))) != (1, 0):
                text = "For %s in its own units, multiply its output by %g and add %g."
                _log.info(text, quote(label["name"]), *scaling)


def _export_caffe(graph: Graph, trained: TrainedJob, target: Path) -> dict[str, Any]:
    deploy, prototxt = DeployNet(graph), _deploy_path(target)
    trained.load_into(graph, "export")
    write_blobs(target, graph.job.name, deploy.blobs)
    write_whole(prototxt, deploy.text.encode())
    _log.info("Wrote %s and %s", printable(str(target)), printable(str(prototxt)))
    for name, needs in deploy.preparation.items():
        _log.info("Prepare the input %s yourself: %s", quote(name), needs)
    return {"prototxt": str(prototxt), "outputs": deploy.outputs, "preprocessing": deploy.preparation}


def _export_onnx(
    graph: Graph, trained: TrainedJob, target: Path, blobs: Sequence[str], threads: int | None
) -> dict[str, Any]:
    from netconf.interop.onnx.check import check_model
    from netconf.interop.onnx.inference_net import InferenceNet
    from netconf.interop.onnx.model import Translation

    problems = Problems()  # nobody should train a net only to learn that it cannot be exported
    with problems.collect():
        trained.load_into(graph, "export")
    with problems.collect():
        translation = Translation(net := InferenceNet(graph, blobs))
    problems.raise_any()
    metadata = _onnx_metadata(graph, net.inputs, trained.files)
    content = translation.model({key: json.dumps(value) for key, value in metadata.items()}).SerializeToString()
    error = check_model(content, translation, threads)
    write_whole(target, content)
    _log.info("Wrote %s; ONNX Runtime agrees to %.0e", printable(str(target)), error)
    shapes = {name: translation.shape(name) for name in (*net.inputs, *net.outputs)}
    for name, shape in shapes.items():
        _log.info("%s %s: (%s)", "Input" if name in net.inputs else "Output", quote(name), ", ".join(map(str, shape)))
    if not translation.free.batches:
        _log.info("The batch size is fixed, since the job's layers allow no other.")
    if metadata["preprocessing"]:
        _log.info('Prepare the input yourself, as "preprocessing" in the model\'s metadata describes.')
    return {"inputs": net.inputs, "outputs": net.outputs, "shapes": shapes, "largest_error": error} | metadata


def _onnx_metadata(graph: Graph, inputs: Sequence[str], files: Sequence[Weights]) -> dict[str, Any]:
    steps = {name: each for name, each in describe_preprocessing(graph).items() if name in inputs}
    named = [each.pop("class_names") for each in steps.values() if "class_names" in each]
    records = [record for file in files if file.progress for record in file.progress.data.values()]
    named += [list(record["vocabulary"]) for record in records if "vocabulary" in record]
    return {"preprocessing": steps} | ({"class_names": named[0]} if named else {})


def _deploy_path(caffemodel: Path) -> Path:
    """`x.prototxt`, unless that is not an earlier export: it is often the job itself."""
    plain = caffemodel.with_suffix(".prototxt")
    is_taken = exists(plain) and first_bytes(plain, len(HEADING)) != HEADING.encode()
    return caffemodel.with_suffix(".deploy.prototxt") if is_taken else plain
