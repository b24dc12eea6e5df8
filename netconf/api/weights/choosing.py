"""Opening files of weights, and choosing those that go with a job."""

from collections.abc import Sequence
from pathlib import Path

from netconf.api.opening import Opened, as_list
from netconf.api.weights.file_kinds import describe_file
from netconf.api.weights.hub import fetch, is_hub_address
from netconf.api.weights.plain import PlainWeights
from netconf.config.errors import InputError, Problems
from netconf.config.job import Job
from netconf.config.paths import PathLike, as_path, exists, suggest_file
from netconf.config.tree import printable
from netconf.data.job_data import Learnt
from netconf.interop.caffe.weights import Caffemodel, is_caffemodel
from netconf.interop.singa.checkpoint import SingaCheckpoint, is_singa_checkpoint
from netconf.interop.singa.naming import find_checkpoint
from netconf.train.checkpoint import Checkpoint, Weights, is_safetensors
from netconf.train.state import recall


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


def given_weights(names: PathLike | Sequence[PathLike] | None) -> list[Weights]:
    return [
        _open_from_hub(each) if is_hub_address(each) else open_weights(as_path(each, "weights"))
        for each in as_list(names)
    ]


def chosen_weights(opened: Opened, given: Sequence[Weights]) -> list[Weights]:
    """The files given, else the checkpoint that the job came with, else its `checkpoint_path`."""
    if given:
        return list(given)
    if opened.checkpoint:
        return [opened.checkpoint]
    files, problems = [], Problems()
    for i in range(len(opened.job.conf.checkpoint_path)):
        with problems.collect():
            files.append(_open_starting_weights(opened.job, i))
    problems.raise_any()
    return files


def learnt_with(opened: Opened, given: Sequence[Weights] = ()) -> Learnt:
    """What the last checkpoint among those given knows of its data, or else the one that the job came with."""
    return recall(next((file for file in reversed(given) if file.progress), opened.checkpoint))
