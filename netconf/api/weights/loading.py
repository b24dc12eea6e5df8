"""Loading weights into a net, and saying what came from where."""

import logging
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from netconf.api.weights.plain import PlainWeights
from netconf.config.errors import InputError, Problems, suggest
from netconf.config.tree import quote
from netconf.interop.caffe.weights import Caffemodel
from netconf.interop.caffe.weights_matching import FRESH_ADVICE, by_saved_name, match_layers, misfit
from netconf.layers.param import Param
from netconf.net.graph import Graph
from netconf.train.checkpoint import OTHER_ARRAYS, Weights

_NAMES_SHOWN = 8
_log = logging.getLogger(__name__)


def load_weights(graph: Graph, files: Sequence[Weights], fresh: Collection[str] | None = None) -> list[Param]:
    """Later files win. Returns the parameters that none of them supplied. `fresh` is None where there is no --fresh."""
    try:
        return _load(graph, files, fresh or ())
    except InputError as error:
        if fresh is None:
            raise InputError(*(problem.partition(FRESH_ADVICE)[0] for problem in error.problems)) from None
        raise


def _load(graph: Graph, files: Sequence[Weights], fresh: Collection[str]) -> list[Param]:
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
    return arrays, sorted(name for name in unused if not (file.progress and name.startswith(OTHER_ARRAYS)))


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
