"""Loading weights into a net, by parameter name."""

import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from netconf.api.opening import Opened, as_list, as_path
from netconf.config.errors import InputError, Problems, suggest
from netconf.config.paths import exists, suggest_file
from netconf.config.tree import printable
from netconf.interop.singa.checkpoint import SingaCheckpoint, is_singa_checkpoint
from netconf.interop.singa.naming import find_checkpoint
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.train.checkpoint import Checkpoint, Weights, is_safetensors

_NAMES_SHOWN = 8
_log = logging.getLogger(__name__)


def open_weights(path: Path) -> Weights:
    name = printable(str(path))
    if not exists(path):
        raise InputError(f"{name}: no such file{suggest_file([path])}")
    if is_safetensors(path):
        return Checkpoint(path)
    if is_singa_checkpoint(path):
        return SingaCheckpoint(path)
    found = "a folder" if path.is_dir() else "another kind of file"
    raise InputError(f"{name}: expected a netconf or SINGA checkpoint, or other safetensors weights, found {found}")


def chosen_weights(opened: Opened, weights: object) -> list[Weights]:
    """The files given, else the checkpoint that the job came with, else its `checkpoint_path`."""
    if given := as_list(weights):
        return [open_weights(as_path(path, "weights")) for path in given]
    if opened.checkpoint:
        return [opened.checkpoint]
    files, problems = [], Problems()
    for i in range(len(opened.job.conf.checkpoint_path)):
        with problems.collect():
            files.append(open_weights(find_checkpoint(opened.job, i)))
    problems.raise_any()
    return files


def load_weights(graph: Graph, files: Sequence[Weights], fresh: Collection[str] = ()) -> list[Param]:
    """Later files win. Returns the parameters that none of them supplied."""
    layers = [layer.name for layer in graph.layers]
    for name in set(fresh).difference(layers):
        raise InputError(f"--fresh: no layer is named {name!r}{suggest(name, layers)}")
    _check_any_match(graph, files)
    missing, problems = dict.fromkeys(graph.owners), Problems()
    for file in files:
        loaded = [param for param in graph.owners if param.name in file.names and param.layer.name not in fresh]
        for param in loaded:
            with problems.collect():
                param.value = _fitted(param, file.array(param.name), file.name)
                missing.pop(param, None)
        problems.raise_any()
        _log.info("Loaded %d of %d parameters from %s", len(loaded), len(graph.owners), file.name)
    if files and missing:
        _log.info("These start afresh: %s", _listed(param.name for param in missing))
    return list(missing)


def _check_any_match(graph: Graph, files: Sequence[Weights]) -> None:
    """In a chain of pretrained layers some files may be of no use to this net, but not all."""
    names = [param.name for param in graph.owners]
    if names and files and all(file.names.isdisjoint(names) for file in files):
        text = f"has no parameter of this net: expected any of {_listed(names)}"
        raise InputError(*(f"{file.name} {text}, found {_listed(sorted(file.names))}" for file in files))


def _fitted(param: Param, array: np.ndarray, file: str) -> np.ndarray:
    def squeezed(shape: Sequence[int]) -> list[int]:
        return [size for size in shape if size != 1]

    if squeezed(array.shape) not in (squeezed(param.shape), squeezed(param.layout)):
        text = f"parameter {param.name!r}: expected shape {param.shape}, found {array.shape} in {file}"
        raise param.layer.error(f"{text}; to start this layer afresh, use --fresh {printable(param.layer.name)}")
    return array.reshape(param.shape)


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more or "none"
