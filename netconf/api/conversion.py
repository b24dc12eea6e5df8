"""What `netconf convert` and `netconf export` do."""

import copy
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netconf.api.compact_text import compact_text
from netconf.api.devices import open_backend
from netconf.api.opening import PathLike, as_path, open_job
from netconf.api.weights import load_trained, with_trained_run
from netconf.config.errors import InputError
from netconf.config.job import Job
from netconf.config.paths import exists, expand_home
from netconf.config.tree import printable, quote
from netconf.interop.caffe.export import HEADING, DeployNet
from netconf.interop.caffe.tidying import tidy
from netconf.interop.caffe.weights import whole_file, write_blobs
from netconf.net.graph import lone_graph
from netconf.train.checkpoint import first_bytes

_log = logging.getLogger(__name__)


def convert_job(path: PathLike, output: PathLike, overrides: Sequence[str] = (), force: bool = False) -> dict[str, Any]:
    """Writes a Caffe net or solver as a netconf job, into which its caffemodels load."""
    job, target = open_job(path, overrides).job, as_path(output, "the output")
    if not job.foreign:
        raise InputError(f"{printable(str(job.path))}: expected a Caffe net or solver, found a netconf job")
    _check_free(target, force, job)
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
) -> dict[str, Any]:
    """Writes the test net for Caffe, with `weights`, else the job's newest checkpoint, else its `checkpoint_path`."""
    target = _caffemodel_path(output)
    opened, prototxt = open_job(path, overrides), _deploy_path(target)
    for each in (target, prototxt):
        _check_free(each, force, opened.job)
    opened, space = with_trained_run(opened, weights, workspace)
    job = opened.job.conf
    graph = lone_graph(job, "test", open_backend("reference", job))
    deploy, files = DeployNet(graph), load_trained(graph, opened, weights, space, "export")
    write_blobs(target, job.name, deploy.blobs)
    with whole_file(prototxt) as file:
        file.write(deploy.text.encode())
    _log.info("Wrote %s and %s", printable(str(target)), printable(str(prototxt)))
    for name, needs in deploy.preparation.items():
        _log.info("Prepare the input %s yourself: %s", quote(name), needs)
    return {
        "output": str(target),
        "prototxt": str(prototxt),
        "checkpoint": str(files[-1].path) if files else None,
        "outputs": deploy.outputs,
        "preprocessing": deploy.preparation,
    }


def _caffemodel_path(output: PathLike) -> Path:
    path = as_path(output, "the output")
    if path.suffix.lower() != ".caffemodel":
        is_onnx = path.suffix.lower() == ".onnx"
        reason = "export to ONNX is not supported yet" if is_onnx else "the ending chooses the format"
        raise InputError(f"{printable(str(path))}: {reason}; expected a name that ends in .caffemodel")
    return path


def _deploy_path(caffemodel: Path) -> Path:
    """`x.prototxt`, unless that is not an earlier export: it is often the job itself."""
    plain = caffemodel.with_suffix(".prototxt")
    is_taken = exists(plain) and first_bytes(plain, len(HEADING)) != HEADING.encode()
    return caffemodel.with_suffix(".deploy.prototxt") if is_taken else plain


def _check_free(target: Path, force: bool, job: Job) -> None:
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
