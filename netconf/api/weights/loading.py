"""Loading weights into a net, and saying what came from where."""

import logging
import shlex
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from netconf.api.opening import Opened, PathLike, as_list, as_path, with_newest_run
from netconf.api.weights.file_kinds import describe_file
from netconf.api.weights.hub import fetch, is_hub_address
from netconf.api.weights.plain import PlainWeights
from netconf.config.errors import InputError, Problems, suggest
from netconf.config.job import Job
from netconf.config.paths import exists, suggest_file
from netconf.config.tree import printable, quote
from netconf.interop.caffe.weights import Caffemodel, is_caffemodel
from netconf.interop.caffe.weights_matching import by_saved_name, match_layers, misfit
from netconf.interop.singa.checkpoint import SingaCheckpoint, is_singa_checkpoint
from netconf.interop.singa.naming import find_checkpoint
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.report.terminal import format_best
from netconf.train.checkpoint import Checkpoint, Weights, is_safetensors
from netconf.train.runs import Run, Workspace

_NAMES_SHOWN = 8
_log = logging.getLogger(__name__)


def open_weights(path: Path) -> Weights:
    name = printable(str(path))
    if not exists(path):
        raise InputError(f"{name}: no such file{suggest_file([path])}")
    if is_safetensors(path):
        return checkpoint if (checkpoint := Checkpoint(path)).progress else PlainWeights(path)
    if is_singa_checkpoint(path):
        return SingaCheckpoint(path)
    if is_caffemodel(path):
        return Caffemodel(path)
    expected = "a netconf or SINGA checkpoint, a caffemodel or safetensors weights"
    raise InputError(f"{name}: expected {expected}, found {describe_file(path)}")


def _open_from_hub(address: str) -> Weights:
    weights = open_weights(fetch(address))
    weights.name = printable(address)
    return weights


def _open_starting_weights(job: Job, index: int) -> Weights:
    if not is_hub_address(address := job.conf.checkpoint_path[index]):
        return open_weights(find_checkpoint(job, index))
    try:
        return _open_from_hub(address)
    except InputError as error:
        raise job.conf.error(str(error), "checkpoint_path", index) from None


def chosen_weights(opened: Opened, weights: object) -> list[Weights]:
    """The files given, else the checkpoint that the job came with, else its `checkpoint_path`."""
    if given := as_list(weights):
        return [
            _open_from_hub(each) if is_hub_address(each) else open_weights(as_path(each, "weights")) for each in given
        ]
    if opened.checkpoint:
        return [opened.checkpoint]
    files, problems = [], Problems()
    for i in range(len(opened.job.conf.checkpoint_path)):
        with problems.collect():
            files.append(_open_starting_weights(opened.job, i))
    problems.raise_any()
    return files


def with_trained_run(opened: Opened, weights: object, workspace: PathLike | None) -> tuple[Opened, Workspace]:
    """Without `weights`, the job goes with its newest checkpoint."""
    space = Workspace(opened.job, None if workspace is None else as_path(workspace, "workspace"))
    if not as_list(weights) and (opened := with_newest_run(opened, space)).run:
        _mention_best(opened.run)
    return opened, space


def _mention_best(run: Run) -> None:
    """After early stopping, the newest checkpoint is by definition not the best."""
    steps = run.checkpoint_steps()
    with suppress(KeyError, TypeError, ValueError):  # there is no best, or the record has been edited
        if (best := run.record()["status"]["best"])["step"] in steps[:-1]:
            path = printable(shlex.quote(str(run.checkpoint_path(best["step"]))))
            text = "Taking the newest checkpoint. For the best (%s), name %s in place of the job."
            _log.info(text, format_best(best), path)


def load_trained(graph: Graph, opened: Opened, weights: object, space: Workspace, purpose: str) -> list[Weights]:
    """For uses in which first values would give nonsense. Returns the files loaded."""
    files = chosen_weights(opened, weights)
    if not files and graph.owners:
        where = space.nothing_found(opened.job.path)
        raise InputError(f"there are no weights to {purpose}, so train first or pass --weights: {where}")
    may_lack_some = graph.generates or opened.job.foreign  # SINGA's sample job has a layer too many; Caffe allows it
    if (missing := load_weights(graph, files)) and not may_lack_some:
        raise InputError(*(str(p.layer.error(f"expected {p.name!r} among the weights, found none")) for p in missing))
    return files


def load_weights(graph: Graph, files: Sequence[Weights], fresh: Collection[str] = ()) -> list[Param]:
    """Later files win. Returns the parameters that none of them supplied."""
    fresh = {layer for name in fresh for layer in _layers_called(name, graph)}
    for file in files:
        if isinstance(file, PlainWeights):
            file.drop_wrappers(set(graph.params))
    _check_any_match(graph, files)
    missing = dict.fromkeys(graph.owners)
    for file in files:
        if isinstance(file, Caffemodel):
            arrays, unused = match_layers(graph, file, fresh)
        else:
            arrays, unused = _match_names(graph, file, fresh)
        loaded, total = _by_layer(graph, arrays), len({param.layer.name for param in graph.owners})
        count = len({param.layer.name for param in arrays})
        while arrays:
            param, array = arrays.popitem()
            param.value = array
            missing.pop(param, None)
        _log.info("Loaded %d of %d layers from %s: %s", count, total, file.name, _listed(loaded))
        if unused:
            _log.info("These saved weights go unused: %s", _listed(unused))
    if files and missing:
        _log.info("These start afresh: %s", _listed(_by_layer(graph, missing)))
    return list(missing)


def _layers_called(name: str, graph: Graph) -> list[str]:
    """The layer of this name, or else those of the block that was used under it."""
    layers = [layer.name for layer in graph.layers]
    if not (found := [name] if name in layers else [each for each in layers if each.startswith(f"{name}.")]):
        raise InputError(f"--fresh: no layer is named {name!r}{suggest(name, layers)}")
    return found


def _match_names(graph: Graph, file: Weights, fresh: Collection[str]) -> tuple[dict[Param, np.ndarray], list[str]]:
    """The values for each parameter that the file supplies, and the names of the saved ones that go unused."""
    arrays, problems = {}, Problems()
    for param in graph.owners:
        if param.name in file.names and param.layer.name not in fresh:
            with problems.collect():
                arrays[param] = _fitted(param, file.array(param.name), file.name)
    problems.raise_any()
    unused = file.names - {param.name for param in arrays}
    return arrays, sorted(name for name in unused if not (file.progress and name.startswith(("updater/", "data/"))))


def _by_layer(graph: Graph, params: Collection[Param]) -> list[str]:
    """A layer's name stands for all of its parameters."""
    partial = {param.layer.name for param in graph.owners if param not in params}
    return list(dict.fromkeys(param.name if param.layer.name in partial else param.layer.name for param in params))


def _check_any_match(graph: Graph, files: Sequence[Weights]) -> None:
    """In a chain of pretrained layers some files may be of no use to this net, but not all."""
    complaints = []
    for file in files:
        if isinstance(file, Caffemodel):
            what, wanted, saved = "layer", list(by_saved_name(graph)), [k for k, v in file.layers.items() if v]
        else:
            what, wanted, saved = "parameter", [param.name for param in graph.owners], sorted(file.names)
        if not wanted or set(wanted).intersection(saved):
            return
        text = f"expected any of {_listed(wanted)}, found {_listed(saved)}"
        complaints.append(f"{file.name} has no {what} of this net: {text}")
    if complaints:
        raise InputError(*complaints)


def _fitted(param: Param, array: np.ndarray, file: str) -> np.ndarray:
    def squeezed(shape: Sequence[int]) -> list[int]:
        return [size for size in shape if size != 1]

    if squeezed(array.shape) not in (squeezed(param.shape), squeezed(param.layout)):
        text = f"parameter {param.name!r}: expected shape {param.shape}, found {array.shape} in {file}"
        raise misfit(param.layer, text)
    return array.reshape(param.shape)


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(quote, names[:_NAMES_SHOWN])) + more or "none"
