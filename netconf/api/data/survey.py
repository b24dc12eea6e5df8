"""Opens data without a job, and measures it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netconf.config.errors import InputError
from netconf.config.job import job_text, parse_job
from netconf.config.paths import exists, expand_home, suggest_file
from netconf.config.schema import message_class
from netconf.config.section import Section
from netconf.config.tree import printable
from netconf.data.datasets import find_dataset
from netconf.data.formats import FromTraining, Opening
from netconf.data.images.decoding import Decoding
from netconf.data.images.framing import Framing
from netconf.data.listing import find_listed
from netconf.data.source import Batch, Source
from netconf.data.stored import quoted, reading

Fields: TypeAlias = dict[str, Any]  # of a message; a dict is a message within it

_BATCH_VALUES = 1 << 22
_SAMPLE_VALUES = 1 << 27
_LABEL = "data"


class Moments(NamedTuple):
    """Of each channel, or of each element."""

    mean: np.ndarray
    std: np.ndarray


class Look(NamedTuple):
    """What some images are like, on the whole."""

    channels: int
    height: int
    width: int
    are_alike: bool  # in size


def store_fields(name: str) -> Fields:
    """The `store_conf` for a path, or for the name of a data set."""
    if name and exists(path := expand_home(name)):
        return {"path": str(path.absolute())}
    if dataset := find_dataset(name):
        return {"dataset": dataset}
    raise InputError(f"{printable(name)}: no such file, folder or data set{suggest_file([expand_home(name)])}")


def message_of(kind: str, fields: Fields) -> Any:
    try:
        return message_class(kind)(**fields)
    except UnicodeError as error:
        raise InputError(f"a job can hold only UTF-8 names; rename {printable(str(fields))}") from error


def open_store(fields: Fields, phase: str = "train", training: Source | None = None) -> Source:
    text = job_text(message_of("JobProto", {"neuralnet": {"layer": [{"name": _LABEL, "store_conf": fields}]}}))
    try:
        store = parse_job(text, Path(_LABEL)).conf.neuralnet.layer[0].store_conf
        return open_after(training, store, phase)
    except InputError as error:  # the user wrote no job, so a place in one would mislead
        raise InputError(*(_without_place(problem) for problem in error.problems)) from None


def open_after(training: Source | None, store: Section, phase: str) -> Source:
    """A source with the classes and encodings of that of training."""
    learnt = FromTraining(training.class_names, training.fitted) if training else FromTraining()
    return Opening(store, phase, from_training=lambda: learnt).source()


def _without_place(problem: str) -> str:
    _, found, rest = problem.partition(f": layer {_LABEL!r}: ")
    return rest.partition(": ")[2] if found else problem


def sample_of(source: Source, most: int = 1000) -> np.ndarray:
    """The numbers of some records, enough to estimate a mean."""
    count = min(source.count, most, max(_SAMPLE_VALUES // int(np.prod(source.shape)), 16))
    return np.sort(np.random.default_rng(0).choice(source.count, count, replace=False))


def look_of(store: Fields, source: Source) -> Look | None:
    """None unless the records are images."""
    if source.backend != "images":
        is_image = len(source.shape) == 3 and source.shape[0] in (1, 3) and min(source.shape[1:]) >= 8
        return Look(source.shape[0], source.shape[1], source.shape[2], True) if is_image else None
    decoding, sizes, are_grey = Decoding(3, framing=Framing(size=(32, 32))), [], True
    for number in sample_of(source, 200).tolist():
        path = find_listed(source.record_name(number), Path(store["path"]), number + 1)
        with reading(quoted(path)):
            values, size = decoding.picture(path.read_bytes(), quoted(path))
        sizes.append(size)
        are_grey &= bool((values == values[0]).all())
    height, width = np.median(sizes, axis=0).astype(int).tolist()
    return Look(1 if are_grey else 3, height, width, len(set(sizes)) == 1)


def batches_of(source: Source, numbers: np.ndarray) -> Iterator[Batch]:
    size = max(_BATCH_VALUES // int(np.prod(source.shape)), 1)
    return (source.batch(numbers[start : start + size], 0) for start in range(0, len(numbers), size))


def element_moments(source: Source, numbers: np.ndarray) -> Moments:
    origin = source.read(numbers[:1])[0].astype(np.float64)  # sums about a record lose less than sums about 0
    total, squares = np.zeros((2, *source.shape))
    for batch in batches_of(source, numbers):
        values = batch.data - origin
        total += values.sum(axis=0)
        squares += np.einsum("n...,n...->...", values, values)
    mean = total / len(numbers)
    return Moments(origin + mean, np.sqrt(np.maximum(squares / len(numbers) - mean**2, 0)))


def channel_moments(elements: Moments) -> Moments:
    mean, std = (each.reshape(len(each), -1) for each in elements)
    return Moments(mean.mean(axis=1), np.sqrt((std**2).mean(axis=1) + mean.var(axis=1)))


def all_labels(source: Source) -> np.ndarray | None:
    if source.label_shape is None or source.labels is not None:
        return source.labels
    return np.concatenate([np.asarray(batch.labels) for batch in batches_of(source, np.arange(source.count))])


def rounded(values: np.ndarray | float, digits: int = 4) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in np.ravel(values)]
