"""Caffe's `.solverstate` files, binary and HDF5, and how their history maps onto an updater's state."""

import logging
import operator
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.errors import InputError, Problems
from netconf.config.paths import exists, first_bytes
from netconf.config.schema import message_class
from netconf.config.tree import printable, quote
from netconf.data.whole_file import whole_file
from netconf.interop.caffe.binary_model import MOST_ITEMS
from netconf.interop.caffe.blobs import array_blob, decode_blob
from netconf.interop.caffe.hdf5 import hdf5_kind, import_h5py, is_hdf5, read_arrays
from netconf.interop.caffe.weights import caffe_shape
from netconf.interop.caffe.wire import fields
from netconf.layers.param import Param
from netconf.plan.tensor import Shape, Tensor
from netconf.train.checkpoint import is_safetensors
from netconf.train.learner import Learner

_ITER_TAG = b"\x08"  # how a binary state starts
_HISTORY = 3  # its field's number


class SolverState(NamedTuple):
    path: Path
    step: int
    learned_net: str
    rate_changes: int
    history: Iterable[np.ndarray]

    @property
    def name(self) -> str:
        return printable(str(self.path))

    def find_weights(self) -> Path:
        """Beside this file, where Caffe writes them. The folder that it names could be any of the user's."""
        name = PureWindowsPath(self.learned_net).name  # takes either kind of slash
        if not name or not exists(path := self.path.parent / name):
            raise InputError(f"{self.name}: cannot find its weights; expected {quote(name)} in the same folder")
        return path


def is_solver_state(path: Path) -> bool:
    if is_hdf5(path):
        return hdf5_kind(path) == "state"
    return first_bytes(path, 1) == _ITER_TAG and not is_safetensors(path)


def read_state(path: Path) -> SolverState:
    try:
        state = _read_hdf5(path) if is_hdf5(path) else _read_binary(path)
        if not 0 <= state.step < 2**31:
            raise ValueError(f"its iteration is {state.step}")
    except (DecodeError, OSError, ValueError, RuntimeError, KeyError, TypeError) as error:
        text = "expected a whole solverstate, found a damaged or cut-off one"
        raise InputError(f"{printable(str(path))}: {text} ({error})") from None
    return state


def _read_binary(path: Path) -> SolverState:
    history, rest = list[np.ndarray](), bytearray()
    for field in fields(memoryview(path.read_bytes())):
        if field.number != _HISTORY:
            rest += field.encoded
        elif len(history) < MOST_ITEMS:
            history.append(decode_blob(field.payload))
        else:
            raise DecodeError(f"it has over {MOST_ITEMS:,} blobs")
    saved = message_class("caffe.SolverState").FromString(bytes(rest))
    return SolverState(path, saved.iter, os.fsdecode(saved.learned_net), saved.current_step, history)


def _read_hdf5(path: Path) -> SolverState:
    arrays = read_arrays(path)
    step, changes = (operator.index(arrays[name].item()) for name in ("iter", "current_step"))
    count = sum(name.startswith("history/") for name in arrays)
    history = [arrays[f"history/{i}"].astype(np.float32, copy=False) for i in range(count)]
    return SolverState(path, step, os.fsdecode(arrays["learned_net"].item()), changes, history)


def write_state(state: SolverState, hdf5: bool) -> None:
    with whole_file(state.path) as file:
        if hdf5:
            with import_h5py().File(file, "w") as root:
                root["iter"], root["current_step"] = np.array([[state.step], [state.rate_changes]], np.int32)
                name = os.fsencode(state.learned_net)
                root["learned_net"] = np.array(name, f"S{len(name) + 1}")  # Caffe expects the closing zero
                history = root.create_group("history")
                for i, array in enumerate(state.history):
                    history[str(i)] = array.astype(np.float32, copy=False)
        else:
            # Encoded messages merge when they are joined, so memory holds one blob at a time.
            kind = message_class("caffe.SolverState")
            file.write(kind(iter=state.step, learned_net=state.learned_net).SerializeToString())
            for array in state.history:
                file.write(kind(history=[array_blob(array)]).SerializeToString())
            file.write(kind(current_step=state.rate_changes).SerializeToString())


def _places(learner: Learner) -> list[tuple[Param, Shape, Tensor | None]]:
    """What each blob of the history is. Caffe has some where the updater needs none, as for frozen parameters."""
    graph, updater = learner.graph, learner.updater
    shapes = {p: caffe_shape(layer, p) for layer in graph.layers for p in layer.params if p.owner is p}
    return [
        (param, shapes[param], updater.state.get(param, {}).get(slot))
        for slot in updater.slots or [""]
        for param in graph.owners
    ]


def history_of(learner: Learner) -> Iterator[np.ndarray]:
    for _, shape, tensor in _places(learner):
        yield np.zeros(shape, np.float32) if tensor is None else learner.graph.backend.read(tensor).reshape(shape)


def restore_history(learner: Learner, state: SolverState) -> None:
    places, history, problems = _places(learner), list(state.history), Problems()
    advice = "to start a new run from its weights, use --weights"
    if len(history) != len(places):
        text = f"expected {len(places)} blobs of history for this net and solver, found {len(history)}"
        raise InputError(f"cannot resume from {state.name}: {text}; {advice}")
    for (param, shape, tensor), array in zip(places, history):
        if array.squeeze().shape != tuple(size for size in shape if size != 1):
            text = f"expected history of shape {shape} for {param.name!r}, found {array.shape}"
            problems.add(param.layer.error(f"cannot resume from {state.name}: {text}; {advice}"))
        elif tensor is not None:
            learner.graph.backend.write(tensor, array.reshape(tensor.shape))
    problems.raise_any()
    learner.step = state.step
    _note_other_rate(learner, state)


def _note_other_rate(learner: Learner, state: SolverState) -> None:
    """Caffe goes on with the saved counter, even if the solver's steps have been edited since."""
    if learner.graph.job.updater.learning_rate.type == "kMultiStep" and state.rate_changes != rate_changes(learner):
        text = "%s counts %d changes of rate, but this job's steps give %d by then; the job's rates apply."
        logging.getLogger(__name__).info(text, state.name, state.rate_changes, rate_changes(learner))


def rate_changes(learner: Learner) -> int:
    """Caffe's `current_step`: how often a stepped rate had changed by the last update."""
    rate, last = learner.graph.job.updater.learning_rate, learner.step - 1
    if rate.type == "kStep":
        return max(last, 0) // rate.step_conf.change_freq
    return sum(step <= last for step in rate.multistep_conf.step)
